"""Compiles a row program for the CPU: one SIMD loop over the columns for each pass."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from nlp_lstm.kernels.cpu.lanes import FLOATS, INDEX, Lanes
from nlp_lstm.kernels.cpu.processor import LANES
from nlp_lstm.kernels.cpu.routines import routine
from nlp_lstm.kernels.program import Buffer, Pass, Program, Scope
from nlp_lstm.kernels.symbols import Symbol


@cache
def _kept_between_passes(program: Program) -> dict[Symbol, int]:
    """The values that wait in scratch memory for a later pass, each with its slot there."""
    computed_in: dict[Symbol, int] = {}
    kept: dict[Symbol, int] = {}

    def visit(value: Symbol, number: int) -> None:
        # One operation on loaded values is cheaper to repeat than to keep.
        cheap = value.op in ("add", "sub", "mul") and all(
            arg.is_scalar or arg.op == "load" for arg in value.args
        )
        if value.is_scalar or value.op == "load" or cheap:
            return
        if value not in computed_in:
            computed_in[value] = number
            for arg in value.args:
                visit(arg, number)
        elif computed_in[value] < number:
            kept.setdefault(value, len(kept))

    for number, each in enumerate(program.passes):
        for result in each.results:
            visit(result, number)
    return kept


def row_scratch(program: Program, width: int) -> int:
    """The floats that the program's routine needs."""
    return len(_kept_between_passes(program)) * -(-width // 16) * 16


@cache
def row_routine(program: Program, bfloat: tuple[bool, ...]) -> int:
    """The routine for bf16 in the buffers marked.

    It takes the address of the buffers' addresses, the row's index in each scope, the width and the scratch memory.
    """

    def emit(lanes: Lanes, *args: Any) -> None:
        _Row(lanes, program, bfloat, args).emit()

    return routine(emit, 8, f"{program.listing} {bfloat}")


class _Row:
    def __init__(self, lanes: Lanes, program: Program, bfloat: Sequence[bool], args: Any) -> None:
        self.lanes, self.builder, self.program = lanes, lanes.builder, program
        addresses, *indices, self.width, scratch = args
        index_in = dict(zip(Scope, indices, strict=True))
        table = self.builder.inttoptr(addresses, INDEX.as_pointer())
        self.starts: dict[Buffer, Any] = {}
        for number, buffer in enumerate(program.buffers):
            base = lanes.pointer(self.builder.load(lanes.at(table, number)), bfloat[number])
            row_length = self.builder.mul(INDEX(buffer.slots), INDEX(1) if buffer.is_scalar else self.width)
            self.starts[buffer] = lanes.at(base, self.builder.mul(index_in[buffer.scope], row_length))
        self.scratch = lanes.pointer(scratch)
        self.kept = _kept_between_passes(program)
        self.in_scratch: set[Symbol] = set()
        # Scalars are held as vectors with equal lanes.
        self.scalars: dict[Symbol, Any] = {}

    def emit(self) -> None:
        for number, each in enumerate(self.program.passes):
            self._compute_scalars(number)
            self._emit_pass(each)
        self._compute_scalars(len(self.program.passes))
        for store in self.program.scalar_stores:
            value = self.builder.extract_element(self.scalars[store.value], INDEX(0))
            self.builder.store(value, self.lanes.at(self.starts[store.buffer], store.slot))

    def _compute_scalars(self, level: int) -> None:
        lanes = self.lanes
        for value in self.program.symbols:
            if not value.is_scalar or value.level != level or value in self.scalars:
                continue
            if value.op == "constant":
                result = lanes.constant(value.detail)
            elif value.op == "width":
                result = lanes.splat(self.builder.sitofp(self.width, FLOATS.element))
            elif value.op == "load":
                buffer, slot = value.detail
                result = lanes.splat(self.builder.load(lanes.at(self.starts[buffer], slot)))
            else:
                result = getattr(lanes, value.op)(*(self.scalars[arg] for arg in value.args))
            self.scalars[value] = result

    def _emit_pass(self, each: Pass) -> None:
        lanes, builder = self.lanes, self.builder
        kinds = {
            "row_sum": (lanes.add, lanes.constant(0.0)),
            "row_max": (lanes.at_least, lanes.constant(-math.inf)),
        }
        partials = {value: lanes.variable(kinds[value.op][1]) for value in each.reductions}

        def body(column: Any, mask: Any) -> dict[Symbol, Any]:
            known: dict[Symbol, Any] = {}
            for reduction, partial in partials.items():
                combine, neutral = kinds[reduction.op]
                term = self._vector(reduction.args[0], column, mask, known)
                term = term if mask is None else builder.select(mask, term, neutral)
                builder.store(combine(builder.load(partial), term), partial)
            values = [self._vector(store.value, column, mask, known) for store in each.stores]
            for store, value in zip(each.stores, values, strict=True):
                target = self._place(store.buffer, store.slot, column)
                if store.buffer.scope is Scope.TOTAL:
                    value = lanes.add(lanes.load(target, mask), value)
                lanes.store(target, value, mask)
            return known

        remainder = builder.urem(self.width, INDEX(LANES))
        whole = builder.sub(self.width, remainder)
        with lanes.each(whole, LANES) as column:
            computed = body(column, None)
        with builder.if_then(builder.icmp_signed(">", remainder, INDEX(0))):
            body(whole, lanes.first(remainder))
        self.in_scratch |= computed.keys() & self.kept.keys()
        for reduction, partial in partials.items():
            self.scalars[reduction] = lanes.across(kinds[reduction.op][0], builder.load(partial))

    def _vector(self, value: Symbol, column: Any, mask: Any, known: dict[Symbol, Any]) -> Any:
        lanes, builder = self.lanes, self.builder
        if value.is_scalar:
            return self.scalars[value]
        if value in known:
            return known[value]
        if value in self.in_scratch:
            result = lanes.load(self._scratch_place(value, column))
        elif value.op == "load":
            result = lanes.load(self._place(value.detail[0], value.detail[1], column), mask)
        else:
            args = [self._vector(arg, column, mask, known) for arg in value.args]
            if value.op == "at_column":
                here = builder.fcmp_ordered(
                    "==", builder.sitofp(lanes.counting_from(column), FLOATS), args[1]
                )
                result = builder.select(here, args[0], lanes.constant(0.0))
            else:
                result = getattr(lanes, value.op)(*args)
            if value in self.kept:
                lanes.store(self._scratch_place(value, column), result)
        known[value] = result
        return result

    def _place(self, buffer: Buffer, slot: int, column: Any) -> Any:
        return self.lanes.at(
            self.starts[buffer], self.builder.add(self.builder.mul(INDEX(slot), self.width), column)
        )

    def _scratch_place(self, value: Symbol, column: Any) -> Any:
        # Interleaved by column, so that a pass reads the scratch memory as one stream.
        start = self.builder.mul(column, INDEX(len(self.kept)))
        return self.lanes.at(self.scratch, self.builder.add(start, INDEX(self.kept[value] * LANES)))
