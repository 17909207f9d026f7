"""A trained model as a self-contained folder. It is data, never code: JSON and safetensors."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from nlp_lstm.data.staging import staged_folder
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.base import Task

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"

# A folder can name only these. Each is imported when it is needed.
_TASKS = {"lm": ("nlp_lstm.tasks.lm", "LanguageModel")}


def save(model: Task, folder: Path) -> None:
    """Write or replace the model in `folder`. After a failure the previous model is still there."""
    if folder.exists() and not (folder / CONFIG_FILE).is_file() and any(folder.iterdir()):
        raise UserError(f"{folder} holds something other than a model, and will not be replaced.")
    with staged_folder(folder) as staging:
        config = {
            "format_version": FORMAT_VERSION,
            "task": model.name,
            "settings": model.save_assets(staging),
        }
        (staging / CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        # Copies, because safetensors refuses views of one buffer, which is how cuDNN keeps its weights.
        weights = {
            name: tensor.detach().to("cpu", copy=True).contiguous()
            for name, tensor in _weights(model).items()
        }
        # `save_file` would ignore the umask, and hide a full disk in an error type of its own.
        (staging / WEIGHTS_FILE).write_bytes(safetensors.torch.save(weights))


def load(folder: Path, device: str | torch.device = "cpu") -> Task:
    """The model in `folder`, in evaluation mode."""
    config = _read_config(folder)
    module, name = _TASKS[config["task"]]
    task: type[Task] = getattr(import_module(module), name)
    try:
        with torch.random.fork_rng(
            devices=[]
        ):  # Initial weights must not use up the caller's random numbers.
            model = task.from_assets(folder, config["settings"])
    except (KeyError, TypeError, ValueError) as error:
        if str(folder) in str(error) and isinstance(error, UserError):  # It already names a file.
            raise
        raise UserError(f"{folder / CONFIG_FILE} has a missing or impossible setting: {error}") from error
    _load_weights(model, folder / WEIGHTS_FILE)
    return model.to(device).eval()


def _weights(model: Task) -> dict[str, Tensor]:
    """The model's own tensors. A tied one appears once, under its first name."""
    unique: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        unique.setdefault(id(tensor), (name, tensor))
    return dict(unique.values())


def _read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG_FILE
    if not folder.is_dir():
        raise UserError(f"There is no model folder {folder}.")
    if not path.exists() and (folder / "model" / CONFIG_FILE).exists():
        raise UserError(f"{folder} is a run. Its model folder is {folder / 'model'}.")
    try:
        config = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged: {error}") from error
    version = config.get("format_version") if isinstance(config, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} has no format_version, so it does not describe a model of nlp-lstm.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade nlp-lstm to read it."
        )
    if str(config.get("task")) not in _TASKS:
        raise UserError(f"{path} names the task {config.get('task')!r}, not one of: {', '.join(_TASKS)}.")
    return config


def _load_weights(model: Task, path: Path) -> None:
    try:
        saved = safetensors.torch.load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} is missing or damaged: {error}") from error
    weights = _weights(model)
    for name in sorted(weights.keys() | saved.keys()):
        found, wanted = (list(side[name].shape) if name in side else "absent" for side in (saved, weights))
        if found != wanted:
            raise UserError(
                f"{path} does not match the other files beside it: {name} is {found}, not {wanted}."
            )
        if saved[name].isnan().any():
            raise UserError(f"{path} is damaged: {name} holds NaN.")
        weights[name].detach().copy_(saved[name])
