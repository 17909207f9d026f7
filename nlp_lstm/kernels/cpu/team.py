"""Runs a kernel on all of torch's threads at once.

The threads are those of torch's own OpenMP pool. A second pool would fight it for the cores, as both spin while
they wait. Where torch has no such pool, a kernel runs on the calling thread.
"""

import ctypes
import importlib
import struct
from collections.abc import Sequence
from functools import cache, reduce

import torch
from llvmlite import binding
from torch import Tensor

from nlp_lstm.kernels.cpu import machine_code

_torch_library = ctypes.CDLL(torch._C.__file__)
_HAS_POOL = hasattr(_torch_library, "GOMP_parallel")
if _HAS_POOL:
    _parallel = _torch_library.GOMP_parallel
    _parallel.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint]
    _parallel.restype = None
_Kernel = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_zero, _one = (ctypes.CFUNCTYPE(ctypes.c_int)(lambda answer=answer: answer) for answer in (0, 1))

for _name, _alone in [("omp_get_thread_num", _zero), ("omp_get_num_threads", _one), ("GOMP_barrier", _zero)]:
    _function = getattr(_torch_library, _name) if _HAS_POOL else _alone
    binding.add_symbol(f"nlp_lstm_{_name}", ctypes.cast(_function, ctypes.c_void_p).value)


def available_workers(work: float, least_each: float) -> int:
    """How many threads to give `work`, if one is only worth waking for `least_each`."""
    return max(1, min(torch.get_num_threads(), int(work / least_each))) if _HAS_POOL else 1


def sum_workers(totals: Tensor) -> Tensor:
    """The sum of `totals` [workers, ...], in the first worker's place. For so few terms, torch's `sum` is slower."""
    return reduce(Tensor.add_, totals.unbind())


@cache
def kernel_address(kernel: str) -> int:
    """`kernel` is a function of the package `jit`, as "module.function". Only compiling it imports that."""

    def write(name: str) -> list[str]:
        return importlib.import_module(f"{__package__}.jit.compiler").modules(kernel, name)

    return machine_code.address(kernel, write)


def integers(values: Sequence[int]) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * len(values)).from_buffer_copy(struct.pack(f"{len(values)}q", *values))


def launch(kernel: str, workers: int, arguments: Sequence[int]) -> None:
    """Call the kernel with a pointer to the arguments. OpenMP may grant fewer workers, so it asks how many."""
    packed = struct.pack(f"{len(arguments)}q", *arguments)
    if _HAS_POOL:
        _parallel(kernel_address(kernel), packed, workers, 0)
    else:
        _Kernel(kernel_address(kernel))(packed)
