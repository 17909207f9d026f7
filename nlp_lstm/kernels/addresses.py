"""Arrays of float64 at an address, for the kernels of the losses over paths."""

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
