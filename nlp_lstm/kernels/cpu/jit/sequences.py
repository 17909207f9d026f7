"""What the kernels that follow one sequence through packed rows share."""

from typing import Any

import numba

from nlp_lstm.kernels.cpu.jit.compiler import (
    device_function,
    doubles_at,
)


@device_function
def doubles(address: int, shape: Any) -> Any:
    return numba.carray(doubles_at(address), shape)


@device_function
def extent(sizes: Any, steps: int, first: int) -> tuple[int, int]:
    """The length and the last packed row of the sequence whose first is `first`."""
    length, last = 1, first
    while length < steps and first < sizes[length]:
        length, last = length + 1, last + sizes[length - 1]
    return length, last
