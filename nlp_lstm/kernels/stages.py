"""A time step as a list of products and row programs, which an engine repeats over a layout.

All buffers are fp32, and there is one direction.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from nlp_lstm.kernels.program import Program, Scope


class Packed(NamedTuple):
    """A matrix [depth, columns] from `Engine.pack`, in the order in which that engine reads it."""

    values: Tensor
    depth: int
    columns: int


@dataclass(frozen=True)
class Product:
    """`out` = (`out` +) `left` @ `right`, on the step's rows. Each scope is that of a token or a sequence."""

    left: Tensor
    right: Packed
    out: Tensor
    left_scope: Scope = Scope.TOKEN
    out_scope: Scope = Scope.TOKEN
    accumulate: bool = False


@dataclass(frozen=True)
class Rows:
    """A program without totals, on each of the step's rows.

    If it has buffers of `Scope.SOURCE`, it runs once for each of their rows in the sequence's range, in order.
    `tensors["spans"]` [B, 2] holds the start and stop of those ranges.
    """

    program: Program
    tensors: Mapping[str, Tensor]


Stage = Product | Rows
