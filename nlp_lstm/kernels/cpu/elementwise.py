"""A row program over every entry of many tensors, in one launch."""

import ctypes
from collections.abc import Mapping, Sequence

from torch import Tensor

from nlp_lstm.kernels.cpu.policy import WORK_PER_MEETING
from nlp_lstm.kernels.cpu.rows import row_routine, row_scratch
from nlp_lstm.kernels.cpu.team import available_workers, integers, launch
from nlp_lstm.kernels.cpu.workspace import scratch
from nlp_lstm.kernels.program import Program

# A row is a piece of a tensor. Its length is fixed, so that sums do not depend on the number of threads.
_PIECE = 4096


class Elementwise:
    """For lists of contiguous fp32 tensors with these `sizes`.

    A scalar buffer is one tensor for the whole list. Its row is that of the piece if its scope is `SEQUENCE`, that
    of the tensor if it is `SHARED`, and otherwise the first.
    """

    def __init__(self, program: Program, sizes: Sequence[int]) -> None:
        buffers = self._buffers = program.buffers
        self.pieces = sum(-(-size // _PIECE) for size in sizes)
        self._count, self._entries, self._sizes = len(sizes), sum(sizes), integers(sizes)
        self._floats = row_scratch(program, _PIECE) + 16 * len(buffers)
        by_entry = sum(1 << number for number, buffer in enumerate(buffers) if not buffer.is_scalar)
        self._head = [row_routine(program, (False,) * len(buffers)), len(buffers), by_entry, self._floats]
        self._head += [ctypes.addressof(self._sizes), self._count, self._entries, _PIECE]

    def __call__(self, lists: Mapping[str, Sequence[Tensor]], scalars: Mapping[str, Tensor]) -> None:
        workers = available_workers(self._entries, WORK_PER_MEETING // 2)
        arguments = [*self._head, scratch(workers * self._floats)]
        for buffer in self._buffers:
            if buffer.is_scalar:
                arguments += [scalars[buffer.name].data_ptr()] * self._count
            else:
                arguments += map(Tensor.data_ptr, lists[buffer.name])
        launch("loops.map_pieces", workers, arguments)
