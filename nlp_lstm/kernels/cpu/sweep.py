"""One pass of a layer as a row program and a list of products, laid out once for the kernel that runs it."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from nlp_lstm.kernels.cpu import tiles
from nlp_lstm.kernels.cpu.packing import reading
from nlp_lstm.kernels.cpu.processor import FAST_PAIRS, LANES
from nlp_lstm.kernels.cpu.rows import row_routine, row_scratch
from nlp_lstm.kernels.cpu.team import integers, launch
from nlp_lstm.kernels.cpu.workspace import scratch
from nlp_lstm.kernels.engine import Tensors, library_matmul
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.program import Program, Scope


class Matrix(NamedTuple):
    """One direction's rows of a named tensor.

    Each direction has a `SHARED` tensor of its own, and all read the same `SOURCE` [N, width].
    """

    name: str
    scope: Scope
    width: int
    dtype: torch.dtype
    transposed: bool = False

    @property
    def T(self) -> Self:
        return self._replace(transposed=not self.transposed)

    def view(self, tensors: Tensors, direction: int) -> Tensor:
        whole = tensors[self.name]
        if self.scope is Scope.TOKEN:
            whole = whole.narrow(1, direction * self.width, self.width)
        elif self.scope is Scope.SEQUENCE:
            whole = whole[direction]
        return whole.T if self.transposed else whole


class Product(NamedTuple):
    """`out` = (`out` +) `left` @ `right`."""

    left: Matrix
    right: Matrix
    out: Matrix
    accumulate: bool = False


class Sweep:
    """Forward, each step is the products `in_loop` and then the program. Backward, it is the other way round.

    Direction 1 goes from the last step to the first, and the backward pass turns both around. The products
    `outside` take all tokens at once, before a forward loop or after a backward one: in our kernel or, with
    `by_library`, in torch's. The program's buffers are fp32, but for those in `narrow`, which are bf16.
    """

    def __init__(
        self,
        program: Program,
        narrow: set[str],
        shape: tuple[int, int],
        products: tuple[Sequence[Product], Sequence[Product]],
        by_library: bool,
        backward: bool,
    ) -> None:
        (self._directions, width), (in_loop, outside) = shape, products
        self._library = outside if by_library else ()
        outside = () if by_library else outside
        self._backward = backward
        own = [buffer.name for buffer in program.buffers]
        matrices = [matrix for product in (*in_loop, *outside) for matrix in product[:3]]
        self._names = list(dict.fromkeys(own + [matrix.name for matrix in matrices]))
        before, after = ((), outside) if backward else (outside, ())
        records, self._packed_words = [], 0
        for product in (*before, *in_loop, *after):
            records += self._describe(product)
            if product in in_loop:
                columns = -(-product.out.width // LANES) * LANES
                self._packed_words += -(-product.left.width // (1 + _is_paired(product))) * columns
        function = row_routine(program, tuple(name in narrow for name in own))
        floats = row_scratch(program, width)
        self._worker_words = floats + tiles.MATMUL_SCRATCH
        head = [function, width, self._directions, backward, len(self._names), floats, self._packed_words]
        self._plan = integers([*head, len(before), len(in_loop), len(after), *records])

    def __call__(self, tensors: Sequence[Tensors], layout: Layout, workers: int, apart: bool) -> None:
        """`tensors` has all that is named, for each direction."""
        if not self._backward:
            self._run_library(tensors)
        memory = scratch(self._directions * self._packed_words + workers * self._worker_words)
        arguments = [ctypes.addressof(self._plan), memory, layout.address, layout.steps, layout.rows, apart]
        arguments += [own[name].data_ptr() for own in tensors for name in self._names]
        launch("sweep.sweep", workers, arguments)
        if self._backward:
            self._run_library(tensors)

    def _run_library(self, tensors: Sequence[Tensors]) -> None:
        for *matrices, accumulate in self._library:
            for direction, own in enumerate(tensors):
                left, right, out = (matrix.view(own, direction) for matrix in matrices)
                library_matmul(left, right, out, accumulate)

    def _describe(self, product: Product) -> list[int]:
        """As `jit/sweep.py` reads it. A size of 0 stands for the number of tokens."""
        left, right, out, accumulate = product
        paired = _is_paired(product)
        shape = [left.width, 0] if left.transposed else [0, left.width]
        return [
            *self._place(left, paired, not left.transposed, is_left=True),
            *self._place(right, paired, right.transposed),
            *self._place(out),
            *tiles.method(paired, out.dtype == torch.bfloat16),
            *(*shape, out.width, accumulate, self._packed_words),
        ]

    def _place(
        self, matrix: Matrix, paired: bool | None = None, along: bool = True, is_left: bool = False
    ) -> list[int]:
        """Where its rows lie and, for a factor, how it is read: `along` the depth, or across it."""
        size = matrix.dtype.itemsize
        row = matrix.width * size
        pitch = row * self._directions if matrix.scope is Scope.TOKEN else row
        strides = {Scope.TOKEN: (pitch, row, 0), Scope.SEQUENCE: (0, 0, row), Scope.SOURCE: (row, 0, 0)}
        place = [self._names.index(matrix.name), *strides.get(matrix.scope, (0, 0, 0))]
        if paired is None:
            return [*place, size, pitch, 0, 0]
        steps = (size, pitch) if along else (pitch, size)
        return [*place, *reading(size, matrix.width, steps, paired, is_left)]


def _is_paired(product: Product) -> bool:
    return FAST_PAIRS and product.left.dtype == torch.bfloat16
