"""Train and use recurrent networks."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nlp_lstm.inference.model import Model

__all__ = ["load"]


def load(folder: str | Path, device: str = "cpu") -> "Model":
    """The trained model in `folder`, ready to `predict`, `generate` and `evaluate`."""
    from nlp_lstm.inference.model import Model  # Imports torch, which takes seconds.

    return Model(folder, device)
