"""A trained model as a self-contained folder. It is data, never code: JSON and safetensors."""

import json
from importlib import import_module
from pathlib import Path

import safetensors.torch
import torch

from nlp_lstm.data.staging import staged_folder
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.base import Task
from nlp_lstm.tasks.saved import (
    CONFIG_FILE,
    FORMAT_VERSION,
    WEIGHTS_FILE,
    load_weights,
    own_weights,
    read_config,
)

# A folder can name only these. Each is imported when it is needed.
_TASKS = {
    "lm": ("nlp_lstm.tasks.lm", "LanguageModel"),
    "sentiment": ("nlp_lstm.tasks.sentiment", "Classifier"),
    "tagging": ("nlp_lstm.tasks.tagging", "Tagger"),
    "seq2seq": ("nlp_lstm.tasks.seq2seq", "Translator"),
}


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
            name: tensor.to("cpu", copy=True).contiguous() for name, tensor in own_weights(model).items()
        }
        # `save_file` would ignore the umask, and hide a full disk in an error type of its own.
        (staging / WEIGHTS_FILE).write_bytes(safetensors.torch.save(weights))


def load(folder: Path, device: str | torch.device = "cpu") -> Task:
    """The model in `folder`, in evaluation mode."""
    config = read_config(folder)
    if str(config.get("task")) not in _TASKS:
        raise UserError(
            f"{folder / CONFIG_FILE} names the task {config.get('task')!r}, not one of: {', '.join(_TASKS)}."
        )
    module, name = _TASKS[config["task"]]
    task: type[Task] = getattr(import_module(module), name)
    try:
        # Initial weights must not use up the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            model = task.from_assets(folder, config["settings"])
    except (KeyError, TypeError, ValueError) as error:
        if str(folder) in str(error) and isinstance(error, UserError):  # It already names a file.
            raise
        raise UserError(f"{folder / CONFIG_FILE} has a missing or impossible setting: {error}") from error
    load_weights(model, folder)
    return model.to(device).eval()
