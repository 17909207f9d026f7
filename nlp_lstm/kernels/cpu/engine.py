"""The Numba backend's side of `kernels.engine.Engine`."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from llvmlite import binding
from torch import Tensor

from nlp_lstm.kernels.cpu import loops, products
from nlp_lstm.kernels.cpu.lanes import LANES
from nlp_lstm.kernels.cpu.rows import compile_row
from nlp_lstm.kernels.cpu.team import available_workers, integers, launch
from nlp_lstm.kernels.cpu.workspace import empty as empty
from nlp_lstm.kernels.engine import Tensors
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.program import Program

LATENCY_BOUND = False
# torch's fp32 products come from MKL, which is only fast on Intel's processors.
_OWN_MATMUL = torch.backends.mkl.is_available() and "+sse4a" in binding.get_host_cpu_features().flatten()
# Multiply-adds that make a thread worth its wait at a barrier, and what one unit of a row program counts as.
_WORK_PER_THREAD = 40_000
_WORK_PER_UNIT = 200
# With fewer rows, packing the right matrix costs more than it saves.
_FEWEST_ROWS_TO_PACK = 12


def operand_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32


def matmul(left: Tensor, right: Tensor, out: Tensor, accumulate: bool = False) -> Tensor:
    (rows, depth), columns = left.shape, right.shape[1]
    fp32 = left.dtype == right.dtype == out.dtype == torch.float32
    if _OWN_MATMUL and fp32 and rows >= _FEWEST_ROWS_TO_PACK and depth and columns:
        if right.shape[0] != depth or out.shape != (rows, columns) or not out.is_contiguous():
            raise ValueError(
                f"cannot multiply {tuple(left.shape)} by {tuple(right.shape)} into {tuple(out.shape)}"
            )
        workers = available_workers(rows * depth * columns, 8 * _WORK_PER_THREAD)
        scratch = empty((workers, products.MATMUL_SCRATCH), torch.float32, out.device)
        sizes = [rows, depth, columns, accumulate, scratch.data_ptr(), out.data_ptr(), columns]
        launch(
            products.matmul,
            workers,
            [*sizes, left.data_ptr(), *left.stride(), right.data_ptr(), *right.stride()],
        )
        return out
    if left.dtype == out.dtype:
        return torch.addmm(out, left, right, beta=int(accumulate), out=out)
    result = torch.mm(left, right, out=empty(out.shape, left.dtype, out.device))
    return out.add_(result) if accumulate else out.copy_(result)


def map_rows(program: Program, tensors: Tensors, rows: int, directions: int, width: int) -> Tensors:
    workers = min(max(rows, 1), available_workers(rows * width * _WORK_PER_UNIT, 8 * _WORK_PER_THREAD))
    return _run(loops.map_rows, program, tensors, workers, (rows, directions, width))


def sweep(program: Program, tensors: Tensors, layout: Layout, weight: Tensor, backward: bool) -> Tensors:
    directions, gate_width, width = weight.shape
    operand, product = tensors["operand"], tensors["product"]
    if layout.steps == 1 and not backward:
        # Generation: one step does not repay packing the weight.
        for direction in range(directions):
            matmul(operand[direction], weight[direction].T, product[direction])
        return map_rows(program, tensors, layout.rows, directions, width)
    workers = available_workers(layout.rows * width * (gate_width + _WORK_PER_UNIT), _WORK_PER_THREAD)
    packed = empty(((gate_width + LANES) * (width + LANES),), torch.float32, weight.device)
    addresses = [tensor.data_ptr() for tensor in (weight, packed, operand, product)]
    loop = [gate_width, layout.steps, layout.offsets.data_ptr(), backward, *addresses]
    return _run(loops.sweep, program, tensors, workers, (layout.rows, directions, width), loop)


def _run(
    kernel: Callable[[Any], None],
    program: Program,
    tensors: Tensors,
    workers: int,
    shape: tuple[int, int, int],
    more: Sequence[int] = (),
) -> Tensors:
    _, directions, width = shape
    cpu = torch.device("cpu")
    totals = {
        buffer.name: torch.zeros(workers, directions, buffer.slots * width, dtype=torch.float32, device=cpu)
        for buffer in program.totals
    }
    buffers = {
        buffer.name: (totals if buffer.name in totals else tensors)[buffer.name] for buffer in program.buffers
    }
    bfloat = tuple(name for name, tensor in buffers.items() if tensor.dtype == torch.bfloat16)
    function, kept = compile_row(program, bfloat)
    scratch = empty((workers, kept * (width + LANES)), torch.float32, cpu)
    addresses = integers([buffers[buffer.name].data_ptr() for buffer in program.buffers])
    row = [function.address, ctypes.addressof(addresses), scratch.data_ptr(), scratch.shape[1]]
    launch(kernel, workers, [*row, *shape, *more])
    return {name: total.sum(0) for name, total in totals.items()}
