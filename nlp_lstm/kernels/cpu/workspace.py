"""Large CPU buffers, reused from call to call.

The C library hands a large block back to the system when it is freed, and faulting its pages in again can cost
as much as the arithmetic done on it.
"""

import math
import sys
import threading
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_SMALLEST_BYTES = 1 << 18
_MOST_IDLE_BYTES = 1 << 29
_ALIGNMENT = 64
_CPU = torch.device("cpu")
# Oldest first. Only single dictionary operations touch it, as loans end on any thread at any moment.
_idle: dict[int, "_Block"] = {}
_per_thread = threading.local()


class _Block(NamedTuple):
    size: int
    address: int
    memory: np.ndarray


class _Loan:
    """Part of a block as an array. A tensor's storage keeps it alive until the last view of that is gone."""

    def __init__(self, block: _Block, shape: tuple[int, ...]) -> None:
        self._block = block
        self.__array_interface__ = {
            "data": (block.address, False),
            "shape": shape,
            "typestr": "|u1",
            "version": 3,
        }

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # By then this module's names may be gone.
            _give_back(self._block)


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device = _CPU) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_BYTES:
        return torch.empty(*shape, dtype=dtype, device=device)
    loan = _Loan(_take(size), (*shape[:-1], shape[-1] * dtype.itemsize))
    return torch.from_numpy(np.asarray(loan)).view(dtype)


def scratch(floats: int) -> int:
    """The address of memory for one kernel call. It is this thread's own, and good until the next request."""
    block = getattr(_per_thread, "block", None)
    if block is None or block.size < 4 * floats:
        block = _per_thread.block = _allocate(4 * floats)
    return block.address


def _allocate(size: int) -> _Block:
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return _Block(size, -(-memory.ctypes.data // _ALIGNMENT) * _ALIGNMENT, memory)


def _take(size: int) -> _Block:
    """The smallest idle block that fits and, of those, the one that is most likely to be in a cache still."""
    fitting = [block for block in reversed(_idle.copy().values()) if size <= block.size <= 2 * size]
    for block in sorted(fitting, key=itemgetter(0)):
        if _idle.pop(block.address, None) is not None:
            return block
    # Rounded up, so that the next batch of nearly this size fits too.
    unit = 1 << (size.bit_length() - 3)
    return _allocate(-(-size // unit) * unit)


def _give_back(block: _Block) -> None:
    _idle[block.address] = block
    blocks = list(_idle.copy().values())
    excess = sum(map(itemgetter(0), blocks)) - _MOST_IDLE_BYTES
    for oldest in blocks:
        if excess <= 0:
            break
        _idle.pop(oldest.address, None)
        excess -= oldest.size
