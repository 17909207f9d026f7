"""From a Python function to the LLVM modules of a kernel, and what such functions can call."""

import importlib
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nlp_lstm.kernels.cpu.lanes import INDEX, Lanes
from nlp_lstm.kernels.cpu.routines import SIGNATURE, function_text

# For kernels and all that they call. They run without Numba's runtime, so they must neither allocate nor raise.
device_function = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)

_thread_number = types.ExternalFunction("nlp_lstm_omp_get_thread_num", types.int32())
_thread_count = types.ExternalFunction("nlp_lstm_omp_get_num_threads", types.int32())
barrier = types.ExternalFunction("nlp_lstm_GOMP_barrier", types.void())


def modules(kernel: str, name: str) -> list[str]:
    module, function = kernel.split(".")
    compiled = device_function(getattr(importlib.import_module(f"{__package__}.{module}"), function))
    signature = (types.CPointer(types.int64),)
    compiled.compile(signature)

    def emit_call(lanes: Lanes, arguments: ir.Value) -> None:
        # Numba's functions first take places for a result and an exception, and return a status.
        places = [lanes.variable(arguments) for _ in range(2)]
        lanes.call(compiled.overloads[signature].fndesc.mangled_name, ir.IntType(32), *places, arguments)

    text = compiled.inspect_llvm(signature)
    return [function_text(name, emit_call), text, _runtime_traps(text)]


def _runtime_traps(text: str) -> str:
    """Stands in for Numba's runtime, which code on arrays names but reaches only if it allocates or raises."""
    module = ir.Module()
    for function in binding.parse_assembly(text).functions:
        if function.is_declaration and function.name.startswith(("NRT_", "numba_")):
            lanes = Lanes(ir.IRBuilder(ir.Function(module, SIGNATURE, function.name).append_basic_block()))
            lanes.call("llvm.trap", ir.VoidType())
            lanes.builder.unreachable()
    return str(module)


@device_function
def own_turn() -> tuple[int, int]:
    """This worker's number, and how many there are."""
    return numba.int64(_thread_number()), numba.int64(_thread_count())


@intrinsic
def call(_: Any, address: Any, integers: Any) -> Any:
    """Call a routine."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = builder.bitcast(cgutils.alloca_once_value(builder, values[1]), INDEX.as_pointer())
        builder.call(builder.inttoptr(values[0], SIGNATURE.as_pointer()), [arguments])

    return types.void(types.int64, types.UniTuple(types.int64, len(integers))), generate


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda context, builder, signature, values: builder.ptrtoint(
        values[0], INDEX
    )


def _pointer_to(element: Any) -> Any:
    @intrinsic
    def pointer_at(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), generate

    return pointer_at


floats_at, doubles_at, integers_at = map(_pointer_to, (types.float32, types.float64, types.int64))


@intrinsic(prefer_literal=True)
def tuple_at(_: Any, integers: Any, start: Any, count: Any) -> Any:
    """So many integers from a pointer's entry `start` on. `count` is a constant."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.bitcast(builder.gep(values[0], [values[1]]), kind))

    return types.UniTuple(types.int64, count.literal_value)(integers, types.int64, count), generate
