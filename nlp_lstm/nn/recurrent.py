"""Drop-in replacements for torch's recurrent layers."""

from typing import Any, Literal

from nlp_lstm.cells.equations import CELLS, GRUCell, LSTMCell, RNNCell
from nlp_lstm.nn.stack import RecurrentStack

CELL_NAMES = tuple(CELLS)


class LSTM(RecurrentStack):
    """`torch.nn.LSTM`, with the options of `RecurrentStack` and two of its own.

    Args:
        peephole: the input and forget gates see the old cell state, and the output gate the new one.
        forget_gate: False gives the cell of 1997, whose weights hold three gates.
    """

    def __init__(self, *args: Any, peephole: bool = False, forget_gate: bool = True, **options: Any) -> None:
        super().__init__(LSTMCell(forget_gate, peephole), *args, **options)


class GRU(RecurrentStack):
    """`torch.nn.GRU`, with the options of `RecurrentStack`."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(GRUCell(), *args, **options)


class RNN(RecurrentStack):
    """`torch.nn.RNN`, with the options of `RecurrentStack`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        *args: Any,
        **options: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"Unknown nonlinearity {nonlinearity!r}. Select from 'tanh' or 'relu'.")
        super().__init__(RNNCell(nonlinearity), input_size, hidden_size, num_layers, *args, **options)
        self.nonlinearity = nonlinearity


def recurrent_layer(
    cell: str,
    input_size: int,
    hidden_size: int,
    *,
    num_layers: int = 1,
    dropout: float = 0.0,
    locked_dropout: bool = True,
    orthogonal: bool = True,
    **options: Any,
) -> RecurrentStack:
    """A layer on a cell of `CELL_NAMES` as our models use it: with a forget bias and orthogonal weights."""
    if cell not in CELLS:
        raise ValueError(f"cell must be one of {', '.join(CELLS)}, not {cell!r}")
    options.setdefault("forget_bias", 1.0 if CELLS[cell].keep_gate else None)
    return RecurrentStack(
        CELLS[cell],
        input_size,
        hidden_size,
        num_layers,
        dropout=dropout if num_layers > 1 else 0.0,
        locked_dropout=locked_dropout,
        orthogonal=orthogonal,
        **options,
    )
