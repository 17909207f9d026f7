"""The `model` settings that every task has."""

from dataclasses import asdict, dataclass
from typing import Any

from nlp_lstm.checks import check_choice, check_fields
from nlp_lstm.nn import BACKENDS, CELL_NAMES


@dataclass(frozen=True)
class RecurrentSettings:
    """A task's settings extend these. Numbers and flags are checked by their annotations."""

    embedding_size: int
    hidden_size: int
    num_layers: int = 1
    cell: str = "lstm"
    layer_norm: bool = False
    bidirectional: bool = False
    dropout: float = 0.0
    recurrent_dropout: float = 0.0
    weight_dropout: float = 0.0
    embedding_dropout: float = 0.0
    backend: str = "auto"

    def __post_init__(self) -> None:
        check_choice("cell", self.cell, CELL_NAMES)
        check_choice("model.backend", self.backend, BACKENDS)
        check_fields("model", self)

    def layer_options(self) -> dict[str, Any]:
        """The arguments of `recurrent_layer` that do not depend on a stack's place in the model."""
        names = ("layer_norm", "dropout", "recurrent_dropout", "weight_dropout", "backend")
        return {name: getattr(self, name) for name in names}

    def portable(self) -> dict[str, Any]:
        """For a model folder. The backend belongs to the machine that trained."""
        return {name: value for name, value in asdict(self).items() if name != "backend"}
