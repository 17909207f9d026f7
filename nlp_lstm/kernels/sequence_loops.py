"""What the kernels that follow one sequence through packed rows share."""

from typing import Any

import numba
from numba import types
from numba.extending import intrinsic

from nlp_lstm.kernels.cpu.team import device_function


@intrinsic
def _doubles_at(_: Any, address: Any) -> Any:
    pointer = types.CPointer(types.float64)
    return pointer(types.int64), lambda context, builder, signature, args: builder.inttoptr(
        args[0], context.get_value_type(pointer)
    )


@device_function
def doubles(address: int, shape: Any) -> Any:
    return numba.carray(_doubles_at(address), shape)


@device_function
def extent(sizes: Any, steps: int, first: int) -> tuple[int, int]:
    """The length and the last packed row of the sequence whose first is `first`."""
    length, last = 1, first
    while length < steps and first < sizes[length]:
        length, last = length + 1, last + sizes[length - 1]
    return length, last
