"""Routines: compiled functions of a few integers, which kernels call by address.

So a kernel is compiled once, whichever row programs and number formats it meets.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nlp_lstm.kernels.cpu.lanes import INDEX, Lanes
from nlp_lstm.kernels.cpu.team import compiled


def routine(emit: Callable[..., None], count: int, variant: str) -> Any:
    """Compile what `emit(lanes, *integers)` writes. `variant` names it in the disk cache."""

    @intrinsic
    def emitted(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            lanes = Lanes(builder)
            emit(lanes, *(builder.load(lanes.at(values[0], index)) for index in range(count)))

        return types.void(arguments), generate

    return compiled(FunctionType(_routine.__code__, globals() | {"_emitted": emitted}), variant)


# Replaced for each routine. Numba cannot cache a closure over an intrinsic.
_emitted: Any = None


def _routine(arguments: Any) -> None:
    _emitted(arguments)


@intrinsic
def call(_: Any, address: Any, integers: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [INDEX.as_pointer()])
        arguments = builder.bitcast(cgutils.alloca_once_value(builder, values[1]), INDEX.as_pointer())
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), [arguments])

    return types.void(types.int64, types.UniTuple(types.int64, len(integers))), generate


@intrinsic
def floats_at(_: Any, address: Any) -> Any:
    pointer = types.CPointer(types.float32)
    return pointer(types.int64), lambda context, builder, signature, args: Lanes(builder).pointer(args[0])


@intrinsic
def integers_at(_: Any, address: Any) -> Any:
    pointer = types.CPointer(types.int64)
    return pointer(types.int64), lambda context, builder, signature, args: builder.inttoptr(
        args[0], INDEX.as_pointer()
    )
