"""Symbolic values for the arithmetic of one row, and their derivatives."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

REDUCTIONS = ("row_sum", "row_max")
_serials = itertools.count()

# From the gradient of a result to the gradients of what it was computed from.
Derivative = Callable[["Symbol"], Iterable[tuple["Symbol", "Symbol"]]]


class Symbol:
    """One fp32 value for each column of a row or, if `is_scalar`, one for the whole row."""

    def __init__(self, op: str, *args: "Symbol", detail: Any = None, is_scalar: bool | None = None) -> None:
        self.op = op
        self.args = args
        # The number of a "constant"; the buffer and slot of a "load".
        self.detail = detail
        self.is_scalar: bool = all(arg.is_scalar for arg in args) if is_scalar is None else is_scalar
        # How many passes over the row must end before the value is known.
        self.level: int = max((arg.level for arg in args), default=0) + (op in REDUCTIONS)
        self.serial = next(_serials)
        self.derivative: Derivative | None = None

    def with_derivative(self, derivative: Derivative) -> "Symbol":
        self.derivative = derivative
        return self

    def __add__(self, other: "Symbol | float") -> "Symbol":
        right = symbol(other)
        return Symbol("add", self, right).with_derivative(lambda grad: [(self, grad), (right, grad)])

    def __sub__(self, other: "Symbol | float") -> "Symbol":
        right = symbol(other)
        return Symbol("sub", self, right).with_derivative(lambda grad: [(self, grad), (right, -grad)])

    def __mul__(self, other: "Symbol | float") -> "Symbol":
        right = symbol(other)
        product = Symbol("mul", self, right)
        return product.with_derivative(lambda grad: [(self, grad * right), (right, grad * self)])

    def __truediv__(self, other: "Symbol | float") -> "Symbol":
        right = symbol(other)
        result = Symbol("div", self, right)
        return result.with_derivative(lambda grad: [(self, grad / right), (right, -grad * result / right)])

    def __neg__(self) -> "Symbol":
        return Symbol("neg", self).with_derivative(lambda grad: [(self, -grad)])

    def __rsub__(self, other: float) -> "Symbol":
        return symbol(other) - self

    def __rtruediv__(self, other: float) -> "Symbol":
        return symbol(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def sigmoid(self) -> "Symbol":
        result = Symbol("sigmoid", self)
        return result.with_derivative(lambda grad: [(self, grad * (result - result * result))])

    def tanh(self) -> "Symbol":
        result = Symbol("tanh", self)
        return result.with_derivative(lambda grad: [(self, grad * (1 - result * result))])

    def relu(self) -> "Symbol":
        return self.unless_negative(self).with_derivative(lambda grad: [(self, grad.unless_negative(self))])

    # The operations below are never differentiated.

    def unless_negative(self, test: "Symbol") -> "Symbol":
        """Zero where `test` is zero or less. NaN is not less, so it passes."""
        return Symbol("unless_negative", self, test)

    def at_least(self, floor: "Symbol") -> "Symbol":
        return Symbol("at_least", self, floor)

    def at_column(self, index: "Symbol") -> "Symbol":
        """Zero except in the column `index`."""
        return Symbol("at_column", self, index, is_scalar=False)

    def exp(self) -> "Symbol":
        """For arguments of zero or less."""
        return Symbol("exp", self)

    def log(self) -> "Symbol":
        return Symbol("log", self)

    def sqrt(self) -> "Symbol":
        return Symbol("sqrt", self)

    def row_sum(self) -> "Symbol":
        return Symbol("row_sum", self, is_scalar=True)

    def row_max(self) -> "Symbol":
        return Symbol("row_max", self, is_scalar=True)

    def row_log_sum_exp(self) -> "Symbol":
        peak = self.row_max()
        return peak + (self - peak).exp().row_sum().log()


def symbol(value: Symbol | float) -> Symbol:
    return value if isinstance(value, Symbol) else Symbol("constant", detail=float(value))


def row_width() -> Symbol:
    return Symbol("width")


def total(values: Sequence[Symbol]) -> Symbol:
    return reduce(Symbol.__add__, values)


def gradients(seeds: Iterable[tuple[Symbol, Symbol]]) -> dict[Symbol, Symbol]:
    """The gradient of every symbol that the seeded ones depend on.

    The gradient of a scalar is left per column: its own derivative sums it.
    """
    pending: dict[Symbol, Symbol] = {}
    finished: dict[Symbol, Symbol] = {}

    def accumulate(contributions: Iterable[tuple[Symbol, Symbol]]) -> None:
        for value, grad in contributions:
            pending[value] = pending[value] + grad if value in pending else grad

    accumulate(seeds)
    while pending:
        # Whatever uses a symbol was made after it, so the newest one has all its contributions.
        value = max(pending, key=lambda candidate: candidate.serial)
        finished[value] = pending.pop(value)
        if value.derivative:
            accumulate(value.derivative(finished[value]))
    return finished
