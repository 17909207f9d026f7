"""Read the files of a model folder, for loading the model or for starting another from it."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from nlp_lstm.errors import UserError

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
TOKENIZER_FILE = "tokenizer.json"


def own_weights(model: nn.Module) -> dict[str, Tensor]:
    """The model's own tensors, not copies. A tied one appears once, under its first name."""
    unique: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        unique.setdefault(id(tensor), (name, tensor.detach()))
    return dict(unique.values())


def read_config(folder: Path) -> dict[str, Any]:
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
    return config


def is_model_folder(folder: Path) -> bool:
    try:
        return bool(read_config(folder))
    except UserError:
        return False


def read_weights(folder: Path) -> dict[str, Tensor]:
    path = folder / WEIGHTS_FILE
    try:
        saved = safetensors.torch.load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} is missing or damaged: {error}") from error
    for name, tensor in saved.items():
        if tensor.isnan().any():
            raise UserError(f"{path} is damaged: {name} holds NaN.")
    return saved


def load_weights(model: nn.Module, folder: Path, skipped: Collection[str] = ()) -> None:
    """Fill every weight but those whose names start with one of `skipped`."""
    saved, weights = read_weights(folder), own_weights(model)
    for name in sorted(weights.keys() | saved.keys()):
        if name.startswith(tuple(skipped)):
            continue
        found, wanted = (list(side[name].shape) if name in side else "absent" for side in (saved, weights))
        if found != wanted:
            raise UserError(
                f"{folder / WEIGHTS_FILE} does not match the other files beside it: "
                f"{name} is {found}, not {wanted}."
            )
        weights[name].copy_(saved[name])
