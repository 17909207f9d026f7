"""A row program: what a fused kernel computes for one row, in a form that every backend can compile."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from nlp_lstm.kernels.symbols import REDUCTIONS, Symbol


class Scope(Enum):
    """What selects a buffer's row. D is the number of directions, and each row is [slots, width]."""

    TOKEN = "token"  # [N, D, ...]
    SEQUENCE = "sequence"  # [D, B, ...]: state, overwritten from step to step
    SHARED = "shared"  # [D, ...]: parameters
    TOTAL = "total"  # [D, ...]: a sum over all tokens. At most one; the backend allocates and returns it.
    SOURCE = "source"  # [positions, ...]: what a sequence attends to. See `stages.Rows`.


@dataclass(frozen=True)
class Buffer:
    name: str
    scope: Scope
    slots: int = 1
    # One number for each slot, instead of one for each column.
    is_scalar: bool = False

    def load(self, slot: int = 0) -> Symbol:
        return Symbol("load", detail=(self, slot), is_scalar=self.is_scalar)

    def load_all(self) -> list[Symbol]:
        return [self.load(slot) for slot in range(self.slots)]


@dataclass(frozen=True, eq=False)
class Store:
    buffer: Buffer
    slot: int
    value: Symbol


def stores(name: str, scope: Scope, values: Sequence[Symbol], is_scalar: bool = False) -> list[Store]:
    buffer = Buffer(name, scope, len(values), is_scalar)
    return [Store(buffer, slot, value) for slot, value in enumerate(values)]


@dataclass(frozen=True)
class Pass:
    """One loop over the columns. All its values are computed before any is stored."""

    reductions: list[Symbol]
    stores: list[Store]

    @property
    def results(self) -> list[Symbol]:
        return [reduction.args[0] for reduction in self.reductions] + [store.value for store in self.stores]


class Program:
    def __init__(self, outputs: Sequence[Store]) -> None:
        self.stores = [store for store in outputs if not store.buffer.is_scalar]
        self.scalar_stores = [store for store in outputs if store.buffer.is_scalar]
        self.symbols = _in_order([store.value for store in outputs])
        self.loads = [value for value in self.symbols if value.op == "load"]
        self.read = [load.detail[0] for load in self.loads]
        self.buffers: list[Buffer] = list(dict.fromkeys(self.read + [store.buffer for store in outputs]))
        self.totals = next((buffer for buffer in self.buffers if buffer.scope is Scope.TOTAL), None)
        self.attends = any(buffer.scope is Scope.SOURCE for buffer in self.buffers)

    @cached_property
    def listing(self) -> str:
        """The whole program as text, which tells compiled kernels apart on disk."""
        number = {value: index for index, value in enumerate(self.symbols)}
        values = [(value.op, value.detail, [number[arg] for arg in value.args]) for value in self.symbols]
        return repr(
            (values, [(out.buffer, out.slot, number[out.value]) for out in self.stores + self.scalar_stores])
        )

    @cached_property
    def passes(self) -> list[Pass]:
        reductions = [value for value in self.symbols if value.op in REDUCTIONS]
        last = max([store.value.level for store in self.stores] + [value.level - 1 for value in reductions])

        def level(store: Store) -> int:
            # A buffer that is also read must keep its old values until the last pass.
            return last if store.buffer in self.read else store.value.level

        return [
            Pass(
                [value for value in reductions if value.level == number + 1],
                [store for store in self.stores if level(store) == number],
            )
            for number in range(last + 1)
        ]


def _in_order(results: Sequence[Symbol]) -> list[Symbol]:
    """Everything that the results need, each after its arguments."""
    needed: set[Symbol] = set()
    unvisited = list(results)
    while unvisited:
        value = unvisited.pop()
        if value not in needed:
            needed.add(value)
            unvisited.extend(value.args)
    return sorted(needed, key=lambda value: value.serial)
