"""Explicit SIMD in LLVM. LLVM does not vectorise loops over this many arrays by itself."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from nlp_lstm.kernels.cpu.processor import HAS_BFLOAT, LANES

INDEX = ir.IntType(64)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)
_SHORTS = ir.VectorType(ir.IntType(16), LANES)

# Minimax fits, lowest power first. tanh(x) = x P(x^2) / Q(x^2) on [-9, 9], to a relative 2.2e-8.
_TANH_LIMIT = 9.0
_TANH_P = (1.0, 1.338397246e-01, 3.498986752e-03, 2.066110894e-05, 1.341961275e-08)
_TANH_Q = (1.0, 4.671729395e-01, 2.589017102e-02, 3.291023089e-04, 7.804642776e-07)
# 2^x on [-1/2, 1/2], to a relative 9.2e-8.
_EXP2 = (1.0, 6.931469776e-01, 2.402224207e-01, 5.550733749e-02, 9.671513413e-03, 1.326472768e-03)
# Far below any probability that counts, and far above the denormal numbers, which slow products down.
_EXP2_FLOOR = -80.0


def _interleaved(start: int, count: int) -> list[int]:
    """The places of `count` lanes from `start` on, in two vectors by turns."""
    return [lane + LANES * second for lane in range(start, start + count) for second in (0, 1)]


class Lanes:
    """Emits operations on vectors of fp32. All of them let NaN through."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def call(self, name: str, result: ir.Type, *args: Any) -> Any:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        module = self.builder.module
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), args)

    def variable(self, first: Any) -> Any:
        """A place for a value that changes, which LLVM will keep in a register."""
        with self.builder.goto_entry_block():
            place = self.builder.alloca(first.type)
        self.builder.store(first, place)
        return place

    @contextmanager
    def each(self, stop: Any, step: Any = 1) -> Iterator[Any]:
        """A loop over `range(0, stop, step)`."""
        builder, counter = self.builder, self.variable(INDEX(0))
        test, body, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = builder.load(counter)
        builder.cbranch(builder.icmp_signed("<", index, stop), body, done)
        builder.position_at_end(body)
        yield index
        builder.store(self.offset(index, 1, step), counter)
        builder.branch(test)
        builder.position_at_end(done)

    def constant(self, number: float) -> Any:
        return FLOATS([number] * LANES)

    def splat(self, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
        first = self.builder.insert_element(empty, scalar, _INT(0))
        return self.builder.shuffle_vector(first, empty, _INTS([0] * LANES))

    def counting_from(self, start: Any) -> Any:
        return self.builder.add(self.splat(self.builder.trunc(start, _INT)), _INTS(list(range(LANES))))

    def first(self, count: Any) -> Any:
        """A mask of the first `count` lanes."""
        limit = self.splat(self.builder.trunc(count, _INT))
        return self.builder.icmp_signed("<", _INTS(list(range(LANES))), limit)

    def pointer(self, address: Any, bfloat: bool = False) -> Any:
        return self.builder.inttoptr(address, (_SHORTS if bfloat else FLOATS).element.as_pointer())

    def at(self, pointer: Any, offset: Any) -> Any:
        return self.builder.gep(pointer, [INDEX(offset) if isinstance(offset, int) else offset])

    def offset(self, start: Any, count: Any, stride: Any) -> Any:
        """The integer `start + count * stride`."""
        count, stride = (INDEX(each) if isinstance(each, int) else each for each in (count, stride))
        return self.builder.add(start, self.builder.mul(count, stride))

    def load(self, pointer: Any, mask: Any = None) -> Any:
        """From fp32 or bf16. Lanes outside the mask are zero, and their memory is not touched."""
        kind, suffix = self._vector_at(pointer)
        source = self.builder.bitcast(pointer, kind.as_pointer())
        if mask is None:
            value = self.builder.load(source, align=2)
        else:
            value = self.call(f"llvm.masked.load.{suffix}.p0", kind, source, _INT(2), mask, kind(None))
        if kind == FLOATS:
            return value
        return self.builder.bitcast(self.builder.shl(self.builder.zext(value, _INTS), _INTS(16)), FLOATS)

    def store(self, pointer: Any, value: Any, mask: Any = None) -> None:
        kind, suffix = self._vector_at(pointer)
        target = self.builder.bitcast(pointer, kind.as_pointer())
        value = value if kind == FLOATS else self._to_bfloat(value)
        if mask is None:
            self.builder.store(value, target, align=2)
        else:
            self.call(f"llvm.masked.store.{suffix}.p0", ir.VoidType(), value, target, _INT(2), mask)

    def prefetch(self, pointer: Any, cache_level: int = 1) -> None:
        pointer = self.builder.bitcast(pointer, FLOATS.element.as_pointer())
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(4 - cache_level), _INT(1))

    @staticmethod
    def _vector_at(pointer: Any) -> tuple[Any, str]:
        return (
            (FLOATS, f"v{LANES}f32") if pointer.type.pointee == FLOATS.element else (_SHORTS, f"v{LANES}i16")
        )

    def _to_bfloat(self, value: Any) -> Any:
        """Rounds to the nearest, and ties to even."""
        builder = self.builder
        if HAS_BFLOAT:
            return self._instruction("vcvtneps2bf16 $1, $0", "=v,v", _SHORTS, value)
        bits = builder.bitcast(value, _INTS)
        odd = builder.and_(builder.lshr(bits, _INTS(16)), _INTS(1))
        rounded = builder.lshr(builder.add(builder.add(bits, odd), _INTS(0x7FFF)), _INTS(16))
        is_nan = builder.fcmp_unordered("uno", value, value)
        return builder.trunc(builder.select(is_nan, _INTS(0x7FC0), rounded), _SHORTS)

    def _instruction(self, text: str, constraints: str, result: ir.Type, *args: Any) -> Any:
        """In assembly, as LLVM's own functions for bf16 change their types from version to version."""
        signature = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.asm(signature, text, constraints, args, side_effect=False)

    def pairs_along(self, first: Any, second: Any) -> Any:
        """The numbers of `first` and then of `second` as bf16, two to a lane. Pairs need `FAST_PAIRS`."""
        return self._instruction("vcvtne2ps2bf16 $1, $2, $0", "=v,v,v", FLOATS, first, second)

    def pairs_across(self, first: Any, second: Any) -> Any:
        """In each lane, that lane of `first` and of `second` as bf16."""
        halves = self.builder.bitcast(
            self.pairs_along(first, second), ir.VectorType(_SHORTS.element, 2 * LANES)
        )
        order = ir.VectorType(_INT, 2 * LANES)(_interleaved(0, LANES))
        return self.builder.bitcast(self.builder.shuffle_vector(halves, halves, order), FLOATS)

    def add_pair_products(self, total: Any, left: Any, right: Any) -> Any:
        return self._instruction("vdpbf16ps $3, $2, $0", "=v,0,v,v", FLOATS, total, left, right)

    def transpose(self, vectors: Sequence[Any]) -> Sequence[Any]:
        half = LANES // 2
        for _ in range(half.bit_length()):
            vectors = [
                self.builder.shuffle_vector(upper, lower, _INTS(_interleaved(start, half)))
                for upper, lower in zip(vectors[:half], vectors[half:], strict=True)
                for start in (0, half)
            ]
        return vectors

    def add(self, left: Any, right: Any) -> Any:
        return self.builder.fadd(left, right, flags=["contract"])

    def sub(self, left: Any, right: Any) -> Any:
        return self.builder.fsub(left, right, flags=["contract"])

    def mul(self, left: Any, right: Any) -> Any:
        return self.builder.fmul(left, right, flags=["contract"])

    def div(self, left: Any, right: Any) -> Any:
        return self.builder.fdiv(left, right)

    def neg(self, value: Any) -> Any:
        return self.builder.fneg(value)

    def sqrt(self, value: Any) -> Any:
        return self.call(f"llvm.sqrt.v{LANES}f32", FLOATS, value)

    def log(self, value: Any) -> Any:
        return self.call(f"llvm.log.v{LANES}f32", FLOATS, value)

    def at_least(self, value: Any, floor: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", floor, value), floor, value)

    def at_most(self, value: Any, ceiling: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered("<", ceiling, value), ceiling, value)

    def unless_negative(self, value: Any, test: Any) -> Any:
        zero = self.constant(0.0)
        return self.builder.select(self.builder.fcmp_ordered("<=", test, zero), zero, value)

    def _polynomial(self, x: Any, coefficients: Sequence[float]) -> Any:
        result = self.constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = self.add(self.mul(result, x), self.constant(coefficient))
        return result

    def tanh(self, x: Any) -> Any:
        x = self.at_most(self.at_least(x, self.constant(-_TANH_LIMIT)), self.constant(_TANH_LIMIT))
        square = self.mul(x, x)
        ratio = self.div(self.mul(x, self._polynomial(square, _TANH_P)), self._polynomial(square, _TANH_Q))
        # Rounding can overshoot, and a forget gate above one would grow the memory.
        return self.at_most(self.at_least(ratio, self.constant(-1.0)), self.constant(1.0))

    def sigmoid(self, x: Any) -> Any:
        half = self.constant(0.5)
        return self.add(self.mul(self.tanh(self.mul(x, half)), half), half)

    def exp(self, x: Any) -> Any:
        power = self.at_least(self.mul(x, self.constant(math.log2(math.e))), self.constant(_EXP2_FLOOR))
        # Adding this leaves the nearest integer, with fp32's exponent bias, in the low bits.
        shifter = self.constant(1.5 * 2**23 + 127)
        shifted = self.builder.fadd(power, shifter)
        fraction = self.builder.fsub(power, self.builder.fsub(shifted, shifter))
        whole = self.builder.bitcast(
            self.builder.shl(self.builder.bitcast(shifted, _INTS), _INTS(23)), FLOATS
        )
        return self.mul(self._polynomial(fraction, _EXP2), whole)

    def across(self, combine: Any, value: Any) -> Any:
        """Every lane becomes all the lanes combined."""
        for bit in range(LANES.bit_length() - 1):
            partners = _INTS([lane ^ (1 << bit) for lane in range(LANES)])
            value = combine(value, self.builder.shuffle_vector(value, value, partners))
        return value
