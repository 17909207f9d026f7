"""Routines: compiled functions of a few integers, which kernels call by address.

So a kernel is compiled once, whichever row programs and number formats it meets.
"""

from collections.abc import Callable

from llvmlite import ir

from nlp_lstm.kernels.cpu import machine_code
from nlp_lstm.kernels.cpu.lanes import INDEX, Lanes

# The type of routines, and of kernels too.
SIGNATURE = ir.FunctionType(ir.VoidType(), [INDEX.as_pointer()])


def routine(emit: Callable[..., None], count: int, description: str) -> int:
    """The address of what `emit(lanes, *integers)` writes. `description` names it on disk."""

    def emit_body(lanes: Lanes, integers: ir.Value) -> None:
        emit(lanes, *(lanes.builder.load(lanes.at(integers, index)) for index in range(count)))

    return machine_code.address(description, lambda name: [function_text(name, emit_body)])


def function_text(name: str, emit_body: Callable[[Lanes, ir.Value], None]) -> str:
    """A module with one function of `SIGNATURE`."""
    function = ir.Function(ir.Module(), SIGNATURE, name)
    lanes = Lanes(ir.IRBuilder(function.append_basic_block()))
    emit_body(lanes, *function.args)
    lanes.builder.ret_void()
    return str(function.module)
