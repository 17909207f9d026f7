"""The checkpoint file, and whether a run may continue from it.

It holds only tensors and plain values, keyed by parameter name. Nothing in it is a structure of Lightning's
or of an optimizer's, so it does not depend on their versions, and it loads with `weights_only=True`.
"""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nlp_lstm.errors import UserError
from nlp_lstm.training.run_folder import write_atomically

FORMAT_VERSION = 1

# What the saved position and state mean depends on these.
_FIXED_SETTINGS = (
    "seed",
    "data.batch_size",
    "data.batch_tokens",
    "data.bptt",
    "data.lookback",
    "data.horizon",
    "optimizer",
    "averaging.kind",
    "trainer.accumulate_grad_batches",
    "trainer.limit_train_batches",
    "model.select_by",
    # These change what the weights compute, even where their shapes stay the same.
    "model.cell",
    "model.pooling",
    "model.attention",
    "model.heads",
    "model.scale_embeddings",
    "model.embedding_scale",
    "model.centre",
    "model.rescale",
)


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    # Digests and sizes of the data, under names fit for a message.
    fingerprint: dict[str, str]
    # The fields of `Progress`.
    progress: dict[str, Any]
    weights: dict[str, Tensor]
    best_weights: dict[str, Tensor]
    average: dict[str, Tensor]
    # By "parameter name/state name".
    optimizer: dict[str, Tensor]
    # Sums for the next line of the history, and the loss scale.
    counters: dict[str, Tensor]
    # The recurrent state of the global batch, rows on axis 0.
    carried: list[Tensor]

    def write(self, path: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **vars(self)}
        write_atomically(path, lambda file: torch.save(content, file))

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            content = dict(torch.load(path, map_location="cpu", weights_only=True))
            version = content.pop("format_version")
            if version <= FORMAT_VERSION:
                return cls(**content)
        except PermissionError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error
        except (
            OSError,
            EOFError,
            RuntimeError,
            LookupError,
            TypeError,
            ValueError,
            pickle.PickleError,
        ) as error:
            raise UserError(f"{path} is damaged, or is not a checkpoint of nlp-lstm.") from error
        raise UserError(
            f"{path} has format version {version}, and this program reads {FORMAT_VERSION}. Upgrade it."
        )

    def changed_settings(self, config: Mapping[str, Any]) -> dict[str, str]:
        """A description of each setting that now has another value, by key."""
        before, now = dict(flattened(self.config)), dict(flattened(config))
        return {
            key: f"{key} was {before[key]} and is now {value}"
            for key, value in now.items()
            if key in before and before[key] != value and key not in ("resume", "run_dir")
        }

    def check_continues(
        self, config: Mapping[str, Any], fingerprint: Mapping[str, str], weights: Mapping[str, Tensor]
    ) -> None:
        changed = self.changed_settings(config)
        if "data" in changed:  # Its class, and with it nearly every setting.
            raise UserError(
                "Cannot resume, because the saved run is of another task. Repeat the whole command that "
                "started it, with resume=true, or choose another run_dir."
            )
        other_data = differing_data(self.fingerprint, fingerprint)
        advice = "Repeat the settings in the run's config.yaml, or choose another run_dir."
        if other_data and all(key.startswith("trainer.") and key not in _FIXED_SETTINGS for key in changed):
            advice = (
                "No setting explains this, so the files were changed, or this version of nlp-lstm reads them "
                "differently. Resume with the files and the version that started the run, or choose another run_dir."
            )
        differences = [changed.pop(key) for key in _FIXED_SETTINGS if key in changed]
        differences += [f"the {name} changed" for name in other_data]
        reshaped = [
            f"the shape of {name} was {_shape(self.weights, name)} and is now {_shape(weights, name)}"
            for name in {**self.weights, **weights}
            if _shape(self.weights, name) != _shape(weights, name)
        ]
        differences += reshaped[:1]
        if differences:
            causes = [text for key, text in changed.items() if key.startswith(("data.", "model."))]
            listed = "".join(f"\n  - {text}" for text in differences + causes)
            raise UserError(f"Cannot resume, because this is not the run that was saved:{listed}\n{advice}")


def differing_data(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    """The parts of two fingerprints that differ, named for a message."""
    splits = {"train": "training data", "val": "validation data", "test": "test data"}
    return [splits.get(name, name) for name in {**one, **other} if one.get(name) != other.get(name)]


def flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of a nested configuration, under their dotted keys."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        elif key == "_target_":  # Only the name of the class, which outlives a move to another module.
            yield prefix.removesuffix("."), value.rpartition(".")[2]
        else:
            yield f"{prefix}{key}", value


def _shape(weights: Mapping[str, Tensor], name: str) -> str:
    return str(list(weights[name].shape)) if name in weights else "absent"
