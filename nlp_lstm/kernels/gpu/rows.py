"""Writes a row program as the source of a Triton function."""

import hashlib
import linecache
from collections.abc import Iterator
from functools import cache
from typing import Any

import triton
import triton.language as tl

from nlp_lstm.kernels.program import Buffer, Pass, Program, Scope
from nlp_lstm.kernels.symbols import REDUCTIONS, Symbol

_EXPRESSIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "sigmoid": "1.0 / (1.0 + tl.exp(-{}))",
    "tanh": "1.0 - 2.0 / (1.0 + tl.exp(2.0 * {}))",
    "at_least": "tl.where({1} > {0}, {1}, {0})",
    "exp": "tl.exp({})",
    "log": "tl.log({})",
    "sqrt": "tl.sqrt({})",
    "unless_negative": "tl.where({1} <= 0.0, 0.0, {0})",
    "at_column": "tl.where(columns.to(tl.float32) == {1}, {0}, 0.0)",
    "width": "tl.full([], WIDTH, tl.float32)",
}
# For each reduction: its neutral element, how two terms combine, and how a block does.
_REDUCTIONS = {
    "row_sum": ("0.0", "{} + {}", "tl.sum"),
    "row_max": ("float('-inf')", "tl.maximum({}, {})", "tl.max"),
}
_INDICES = {
    Scope.TOKEN: "((first_token + row) * directions + direction).to(tl.int64)",
    Scope.SEQUENCE: "(direction * rows + row).to(tl.int64)",
    Scope.SHARED: "direction",
    Scope.SOURCE: "source",
    Scope.TOTAL: "(tl.program_id(0) * directions + direction).to(tl.int64)",
}


@cache
def rows_function(program: Program, looped: bool) -> Any:
    """A function that runs the program on this block's share of the first `count` sequences.

    A row is held in registers if it fits in BLOCK columns. If not, it is `looped`: each pass walks over it and
    computes again what it needs. The slots of "operand" are PITCH apart, and all others WIDTH.
    A program that attends is given its spans after its buffers.
    """
    source = "\n".join(_Writer(program, looped).lines()) + "\n"
    # Triton reads a function's source through `inspect`.
    filename = f"<row program {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace: dict[str, Any] = {"tl": tl, "__name__": __name__}
    exec(compile(source, filename, "exec"), namespace)
    return triton.jit(namespace["run_rows"])


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return ("    " + line for line in lines)


class _Writer:
    def __init__(self, program: Program, looped: bool) -> None:
        self.program, self.looped = program, looped
        self.names = {value: f"v{number}" for number, value in enumerate(program.symbols)}
        self.known: set[Symbol] = set()
        # Unless the row is looped, totals add up in registers and are stored once.
        self.totals = (
            [] if looped else [store for store in program.stores if store.buffer.scope is Scope.TOTAL]
        )

    def lines(self) -> Iterator[str]:
        sizes = "WIDTH: tl.constexpr, PITCH: tl.constexpr, BLOCK: tl.constexpr"
        yield f"def run_rows(buffers, first_token, count, rows, {sizes}):"
        yield from _indented(self._function())

    def _function(self) -> Iterator[str]:
        yield "direction, directions = tl.program_id(1), tl.num_programs(1)"
        if not self.looped:
            yield from self._columns("0")
        for store in self.totals:
            yield f"total{store.slot} = tl.zeros([BLOCK], tl.float32)"
        yield "for row in range(tl.program_id(0), count, tl.num_programs(0)):"
        yield from _indented(self._positions() if self.program.attends else self._row())
        for store in self.totals:
            yield f"tl.store({self._place(store.buffer, store.slot)}, total{store.slot}, inside)"

    def _columns(self, start: str) -> Iterator[str]:
        yield f"columns = {start} + tl.arange(0, BLOCK)"
        yield "inside = columns < WIDTH"

    def _positions(self) -> Iterator[str]:
        yield "for source in range(tl.load(buffers[{0}] + 2 * row), tl.load(buffers[{0}] + 2 * row + 1)):".format(
            len(self.program.buffers)
        )
        yield from _indented(self._row())
        # The next position reads what other threads have just stored.
        yield "    tl.debug_barrier()"

    def _row(self) -> Iterator[str]:
        # Loads come first, so that their latencies overlap.
        for load in self.program.loads:
            if load.is_scalar or not self.looped:
                yield from self._compute(load)
        for number, each in enumerate(self.program.passes):
            for value in self.program.symbols:
                if value.is_scalar and value.level == number:
                    yield from self._compute(value)
            yield from self._looped_pass(each) if self.looped else self._pass(each)
        for store in self.program.scalar_stores:
            yield from self._compute(store.value)
            yield f"tl.store({self._place(store.buffer, store.slot)}, {self.names[store.value]})"

    def _looped_pass(self, each: Pass) -> Iterator[str]:
        for value in each.reductions:
            yield f"{self.names[value]}_terms = tl.full([BLOCK], {_REDUCTIONS[value.op][0]}, tl.float32)"
        yield "for start in range(0, WIDTH, BLOCK):"
        yield from _indented(self._columns("start"))
        yield from _indented(self._pass(each))
        self.known = {value for value in self.known if value.is_scalar}
        for value in each.reductions:
            yield f"{self.names[value]} = {_REDUCTIONS[value.op][2]}({self.names[value]}_terms, 0)"

    def _pass(self, each: Pass) -> Iterator[str]:
        for result in each.results:
            yield from self._compute(result)
        for value in each.reductions:
            neutral, combine, reduce = _REDUCTIONS[value.op]
            name, term = self.names[value], f"tl.where(inside, {self.names[value.args[0]]}, {neutral})"
            yield (
                f"{name}_terms = {combine.format(f'{name}_terms', term)}"
                if self.looped
                else f"{name} = {reduce}({term}, 0)"
            )
            self.known.add(value)
        if any(store.buffer in self.program.read for store in each.stores):
            # Several threads may load an element that one of them overwrites.
            yield "tl.debug_barrier()"
        for store in each.stores:
            place, name = self._place(store.buffer, store.slot), self.names[store.value]
            if store in self.totals:
                yield f"total{store.slot} += {name}"
            elif store.buffer.scope is Scope.TOTAL:
                yield f"tl.atomic_add({place}, {name}, inside, sem='relaxed')"
            else:
                yield f"tl.store({place}, {name}, inside)"

    def _compute(self, value: Symbol) -> Iterator[str]:
        if value in self.known or value.op in REDUCTIONS:
            return
        for arg in value.args:
            yield from self._compute(arg)
        if value.op == "constant":
            expression = f"tl.full([], {value.detail!r}, tl.float32)"
        elif value.op == "load":
            masking = "" if value.is_scalar else ", inside, 0.0"
            expression = f"tl.load({self._place(*value.detail)}{masking}).to(tl.float32)"
        else:
            expression = _EXPRESSIONS[value.op].format(*(self.names[arg] for arg in value.args))
        self.known.add(value)
        yield f"{self.names[value]} = {expression}"

    def _place(self, buffer: Buffer, slot: int) -> str:
        number, index = self.program.buffers.index(buffer), _INDICES[buffer.scope]
        start = f"buffers[{number}] + ({index} * {buffer.slots} + {slot})"
        return (
            start
            if buffer.is_scalar
            else f"{start} * {'PITCH' if buffer.name == 'operand' else 'WIDTH'} + columns"
        )
