"""One time step around a cell: biases, layer norm and the cell's two halves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nlp_lstm.cells.equations import Cell, Gates, Value, by_gate

NORM_EPSILON = 1e-5

# Gives the values of one row zero mean and unit variance, taken over all of them together.
Standardize = Callable[[Sequence[Value]], Sequence[Value]]


@dataclass(frozen=True)
class Step:
    cell: Cell
    bias: bool = True
    layer_norm: bool = False

    def __hash__(self) -> int:
        # Steps are the keys of caches that every call looks in, and hashing the cell is slow.
        return hash((type(self.cell), self.bias, self.layer_norm))

    @cached_property
    def vectors(self) -> dict[str, int]:
        """The step's elementwise parameters, each with its length in multiples of H."""
        gates = len(self.cell.gates)
        cell_norm = self.layer_norm and self.cell.has_cell_state
        lengths = {
            "bias_ih": gates * self.bias,
            "bias_hh": gates * self.bias,
            "gain_ih": gates * self.layer_norm,
            "gain_hh": gates * self.layer_norm,
            "gain_cell": int(cell_norm),
            "bias_cell": int(cell_norm and self.bias),
            "peephole": len(self.cell.peepholes),
        }
        return {name: length for name, length in lengths.items() if length}

    def __call__(
        self,
        projected: Sequence[Value],
        recurrent: Sequence[Value],
        memory: Value,
        vectors: Mapping[str, Sequence[Value]],
        standardize: Standardize,
    ) -> tuple[Value, Value, Gates]:
        """The output, the new memory and the gate activations. Sequences hold one value for each gate."""

        def affine(values: Sequence[Value], site: str) -> Sequence[Value]:
            if gains := vectors.get(f"gain_{site}"):
                values = [value * gain for value, gain in zip(standardize(values), gains, strict=True)]
            if biases := vectors.get(f"bias_{site}"):
                values = [value + bias for value, bias in zip(values, biases, strict=True)]
            return values

        x = by_gate(self.cell.gates, affine(projected, "ih"))
        r = by_gate(self.cell.gates, affine(recurrent, "hh"))
        peephole = by_gate(self.cell.peepholes, vectors.get("peephole", ()))
        memory, update_gates = self.cell.update(x, r, peephole, memory)
        output, emit_gates = self.cell.emit(x, r, peephole, affine([memory], "cell")[0])
        return output, memory, update_gates | emit_gates
