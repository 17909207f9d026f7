"""Compiles kernels, and runs each on all of torch's threads at once.

The threads are those of torch's own OpenMP pool. A second pool would fight it for the cores, as both spin while
they wait. Where torch has no such pool, a kernel runs on the calling thread.
"""

import ctypes
import hashlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import torch
from llvmlite import binding
from numba import types

from nlp_lstm.kernels.cpu.lanes import LANES
from nlp_lstm.kernels.program import Program

_torch_library = ctypes.CDLL(torch._C.__file__)
_HAS_POOL = hasattr(_torch_library, "GOMP_parallel")
if _HAS_POOL:
    _parallel = _torch_library.GOMP_parallel
    _parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    _parallel.restype = None
_alone = {
    name: ctypes.CFUNCTYPE(ctypes.c_int)(lambda answer=answer: answer)
    for name, answer in [("zero", 0), ("one", 1)]
}


def _openmp(name: str, result: Any, without_pool: Any) -> Any:
    function = getattr(_torch_library, name) if _HAS_POOL else without_pool
    binding.add_symbol(f"nlp_lstm_{name}", ctypes.cast(function, ctypes.c_void_p).value)
    return types.ExternalFunction(f"nlp_lstm_{name}", result())


worker_number = _openmp("omp_get_thread_num", types.int32, _alone["zero"])
worker_count = _openmp("omp_get_num_threads", types.int32, _alone["one"])
barrier = _openmp("GOMP_barrier", types.void, _alone["zero"])

# Numba's cache notices an edit to a kernel's own file only, not to what the kernel calls.
_SOURCES = [*Path(__file__).parent.glob("*.py"), Path(inspect.getfile(Program))]
_SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_SOURCES))).hexdigest()

# For the functions that kernels call, which are cached as part of them. Nothing in them allocates.
device_function = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def available_workers(work: float, least_each: float) -> int:
    """How many threads to give `work`, if one is only worth waking for `least_each`."""
    return max(1, min(torch.get_num_threads(), int(work / least_each))) if _HAS_POOL else 1


def compiled(function: Callable[[Any], None], variant: str = "") -> Any:
    """A C function of a pointer to integers, cached on disk. `variant` must describe the globals it was given."""
    digest = hashlib.sha256(f"{_SOURCE_DIGEST} {LANES} {variant}".encode()).hexdigest()[:20]
    function.__qualname__ = f"{function.__name__}_{digest}"
    compiler = partial(numba.cfunc, types.void(types.CPointer(types.int64)), error_model="numpy")
    try:
        return compiler(cache=True)(function)
    except RuntimeError as error:
        if "no locator available" not in str(error):
            raise
        return compiler()(function)  # No folder can be written, as in a read-only container.


_kernel = cache(compiled)


def integers(values: Sequence[int]) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * len(values))(*values)


def launch(kernel: Callable[[Any], None], workers: int, arguments: Sequence[int]) -> None:
    """Call `kernel` with a pointer to the arguments. OpenMP may grant fewer workers, so it asks how many."""
    if _HAS_POOL:
        _parallel(_kernel(kernel).address, integers(arguments), workers, 0)
    else:
        _kernel(kernel).ctypes(integers(arguments))
