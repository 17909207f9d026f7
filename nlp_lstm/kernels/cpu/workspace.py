"""Large CPU buffers, reused from call to call.

The C library hands a large block back to the system when it is freed, and faulting its pages in again can cost
as much as the arithmetic done on it.
"""

import math
import threading
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_SMALLEST_BYTES = 1 << 18
_MOST_IDLE_BYTES = 1 << 29
_ALIGNMENT = 64
_CPU = torch.device("cpu")
# Oldest first. Only single dictionary operations touch it, as finalizers run on any thread at any moment.
_idle: dict[int, np.ndarray] = {}
_per_thread = threading.local()


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device = _CPU) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    block = _take(size + _ALIGNMENT)
    start = -block.ctypes.data % _ALIGNMENT
    lent = block[start : start + size].reshape(*shape[:-1], -1)
    # The tensor's storage keeps `lent` alive, so this runs when the last view of it is gone.
    weakref.finalize(lent, _give_back, block).atexit = False
    return torch.from_numpy(lent).view(dtype)


def scratch(floats: int) -> int:
    """The address of memory for one kernel call. It is this thread's own, and good until the next request."""
    if floats > getattr(_per_thread, "floats", -1):
        _per_thread.block = np.empty(4 * floats + _ALIGNMENT, np.uint8)
        _per_thread.address = -(-_per_thread.block.ctypes.data // _ALIGNMENT) * _ALIGNMENT
        _per_thread.floats = floats
    return _per_thread.address


def _take(size: int) -> np.ndarray:
    fitting = [block for block in reversed(_idle.copy().values()) if size <= block.size <= 2 * size]
    for block in sorted(fitting, key=len):
        if _idle.pop(id(block), None) is not None:
            return block
    # Rounded up, so that the next batch of nearly this size fits too.
    unit = 1 << (size.bit_length() - 3)
    return np.empty(-(-size // unit) * unit, np.uint8)


def _give_back(block: np.ndarray) -> None:
    _idle[id(block)] = block
    blocks = list(_idle.copy().values())
    excess = sum(map(len, blocks)) - _MOST_IDLE_BYTES
    for oldest in blocks:
        if excess <= 0:
            break
        _idle.pop(id(oldest), None)
        excess -= len(oldest)
