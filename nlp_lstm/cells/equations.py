"""The equations of each cell, for one hidden unit.

They use only arithmetic and the methods `sigmoid`, `tanh` and `relu`. The reference backend calls them with
tensors. The fused backends call them with symbols, and derive their forward and backward kernels from that.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

# A tensor [B, H], or a symbol that stands for one.
Value: TypeAlias = Any
Gates: TypeAlias = dict[str, Value]


class Cell(ABC):
    """A step in two halves, so that the memory can be normalised between them.

    `x` and `r` are the input and recurrent projections, one value for each gate in the order of the weights.
    """

    # Whether the memory is a state of its own, or just the last output.
    has_cell_state = False

    @property
    @abstractmethod
    def gates(self) -> tuple[str, ...]: ...

    @property
    def peepholes(self) -> tuple[str, ...]:
        """The gates that look at the memory."""
        return ()

    @property
    def keep_gate(self) -> str | None:
        """The gate that keeps the old memory when it is open."""
        return next((gate for gate in self.gates if gate in ("forget", "update")), None)

    @abstractmethod
    def update(self, x: Gates, r: Gates, peephole: Gates, memory: Value) -> tuple[Value, Gates]:
        """The new memory, and the gate activations that made it."""

    def emit(self, x: Gates, r: Gates, peephole: Gates, memory: Value) -> tuple[Value, Gates]:
        """The output for the new memory, and the gate activations that made it."""
        return memory, {}


@dataclass(frozen=True)
class LSTMCell(Cell):
    """Hochreiter and Schmidhuber's cell, with Gers's forget gate and peepholes as options."""

    forget_gate: bool = True
    peephole: bool = False
    has_cell_state = True

    @property
    def gates(self) -> tuple[str, ...]:
        return (
            ("input", "forget", "candidate", "output")
            if self.forget_gate
            else ("input", "candidate", "output")
        )

    @property
    def peepholes(self) -> tuple[str, ...]:
        return tuple(gate for gate in self.gates if self.peephole and gate != "candidate")

    def _gate(self, name: str, x: Gates, r: Gates, peephole: Gates, memory: Value) -> Value:
        total = x[name] + r[name]
        return (total + peephole[name] * memory if self.peephole else total).sigmoid()

    def update(self, x: Gates, r: Gates, peephole: Gates, memory: Value) -> tuple[Value, Gates]:
        gates = {
            "input": self._gate("input", x, r, peephole, memory),
            "candidate": (x["candidate"] + r["candidate"]).tanh(),
        }
        if self.forget_gate:
            gates["forget"] = self._gate("forget", x, r, peephole, memory)
            memory = gates["forget"] * memory
        return memory + gates["input"] * gates["candidate"], gates

    def emit(self, x: Gates, r: Gates, peephole: Gates, memory: Value) -> tuple[Value, Gates]:
        output = self._gate("output", x, r, peephole, memory)
        return output * memory.tanh(), {"output": output}


@dataclass(frozen=True)
class GRUCell(Cell):
    """Cho's cell in torch's form, where the reset gate acts after the recurrent product."""

    @property
    def gates(self) -> tuple[str, ...]:
        return ("reset", "update", "candidate")

    def update(self, x: Gates, r: Gates, peephole: Gates, memory: Value) -> tuple[Value, Gates]:
        reset = (x["reset"] + r["reset"]).sigmoid()
        update = (x["update"] + r["update"]).sigmoid()
        candidate = (x["candidate"] + reset * r["candidate"]).tanh()
        gates = {"reset": reset, "update": update, "candidate": candidate}
        return candidate + update * (memory - candidate), gates


@dataclass(frozen=True)
class RNNCell(Cell):
    """Elman's cell."""

    nonlinearity: Literal["tanh", "relu"] = "tanh"

    @property
    def gates(self) -> tuple[str, ...]:
        return ("candidate",)

    def update(self, x: Gates, r: Gates, peephole: Gates, memory: Value) -> tuple[Value, Gates]:
        total = x["candidate"] + r["candidate"]
        candidate = total.tanh() if self.nonlinearity == "tanh" else total.relu()
        return candidate, {"candidate": candidate}


# By their names in `conf/cell` and in model folders.
CELLS: dict[str, Cell] = {
    "lstm": LSTMCell(),
    "peephole": LSTMCell(peephole=True),
    "lstm1997": LSTMCell(forget_gate=False),
    "gru": GRUCell(),
    "rnn": RNNCell(),
}


def by_gate(names: Sequence[str], values: Sequence[Value]) -> Gates:
    return dict(zip(names, values, strict=True))
