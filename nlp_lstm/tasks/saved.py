"""The files of a model folder: for saving the model, loading it, or starting another from it."""

import json
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from nlp_lstm.errors import UserError

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
TOKENIZER_FILE = "tokenizer.json"
# In the weights file's metadata, as JSON: the CRC-32 of its tensors and of each file beside it.
_CHECKSUMS = "checksums"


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
    if not isinstance(version, int) or version < 1:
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


def write_weights(model: nn.Module, folder: Path) -> None:
    """After the folder's other files, as it records their checksums."""
    # Copies, because safetensors refuses views of one buffer, which is how cuDNN keeps its weights.
    weights = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in own_weights(model).items()}
    checksums = {path.name: zlib.crc32(path.read_bytes()) for path in sorted(folder.iterdir())}
    checksums[WEIGHTS_FILE] = _checksum(weights)
    # `save_file` would ignore the umask, and hide a full disk in an error type of its own.
    (folder / WEIGHTS_FILE).write_bytes(safetensors.torch.save(weights, {_CHECKSUMS: json.dumps(checksums)}))


def _checksum(weights: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(weights):
        checksum = zlib.crc32(weights[name].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def _saved_checksums(folder: Path) -> dict[str, int]:
    """Empty if another program wrote the weights."""
    with safe_open(folder / WEIGHTS_FILE, "pt") as file:
        return dict(json.loads((file.metadata() or {}).get(_CHECKSUMS, "{}")))


def changed_assets(folder: Path) -> list[Path]:
    """The tokenizer and label files that differ from those saved with the weights, as far as these can tell."""
    try:
        checksums = _saved_checksums(folder)
        return [
            path
            for path in sorted(folder.iterdir())
            if path.name in checksums.keys() - {CONFIG_FILE, WEIGHTS_FILE}
            and zlib.crc32(path.read_bytes()) != checksums[path.name]
        ]
    except (OSError, SafetensorError, TypeError, ValueError):
        return []


def read_weights(folder: Path) -> dict[str, Tensor]:
    path = folder / WEIGHTS_FILE
    try:
        saved, checksum = safetensors.torch.load_file(path), _saved_checksums(folder).get(WEIGHTS_FILE)
    except (OSError, SafetensorError, TypeError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged: {error}") from error
    if checksum is not None and checksum != _checksum(saved):
        raise UserError(f"{path} is damaged: its weights do not match their checksum.")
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
                f"{folder / WEIGHTS_FILE} does not match {CONFIG_FILE} and the other files beside it: "
                f"{name} is {found}, not {wanted}."
            )
        weights[name].copy_(saved[name])
