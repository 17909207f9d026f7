"""The Numba backend's side of `kernels.engine.Engine`."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from llvmlite import binding
from torch import Tensor

from nlp_lstm.kernels.cpu import loops, products, staged
from nlp_lstm.kernels.cpu.lanes import LANES
from nlp_lstm.kernels.cpu.rows import compile_row
from nlp_lstm.kernels.cpu.team import available_workers, integers, launch
from nlp_lstm.kernels.cpu.workspace import empty as empty
from nlp_lstm.kernels.cpu.workspace import scratch
from nlp_lstm.kernels.engine import Tensors, library_matmul
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.program import Program, Scope
from nlp_lstm.kernels.stages import Packed, Product, Stage

LATENCY_BOUND = False
# torch's fp32 products come from MKL, which is only fast on Intel's processors.
_OWN_MATMUL = torch.backends.mkl.is_available() and "+sse4a" in binding.get_host_cpu_features().flatten()
# Multiply-adds that make a thread worth its wait at a barrier, and what one unit of a row program counts as.
_WORK_PER_THREAD = 40_000
_WORK_PER_UNIT = 200
# With fewer rows, packing the right matrix costs more than it saves.
_FEWEST_ROWS_TO_PACK = 12
_LEAST_OWN_PRODUCT = 1 << 20
# The entries of a weight that stays in a core's own cache, and the sequences that let a worker go its own way.
_CACHED_WEIGHT = 1 << 17
_ROWS_FOR_CACHED_WEIGHT = 2
_ROWS_FOR_ANY_WEIGHT = 16


def operand_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32


def matmul(left: Tensor, right: Tensor, out: Tensor, accumulate: bool = False) -> Tensor:
    (rows, depth), columns = left.shape, right.shape[1]
    fp32 = left.dtype == right.dtype == out.dtype == torch.float32
    if not (
        _OWN_MATMUL and fp32 and rows >= _FEWEST_ROWS_TO_PACK and rows * depth * columns >= _LEAST_OWN_PRODUCT
    ):
        return library_matmul(left, right, out, accumulate)
    if right.shape[0] != depth or out.shape != (rows, columns) or not out.is_contiguous():
        raise ValueError(
            f"cannot multiply {tuple(left.shape)} by {tuple(right.shape)} into {tuple(out.shape)}"
        )
    workers = available_workers(rows * depth * columns, 8 * _WORK_PER_THREAD)
    sizes = [
        rows,
        depth,
        columns,
        accumulate,
        scratch(workers * products.MATMUL_SCRATCH),
        out.data_ptr(),
        columns,
    ]
    launch(
        products.matmul, workers, [*sizes, left.data_ptr(), *left.stride(), right.data_ptr(), *right.stride()]
    )
    return out


def map_rows(program: Program, tensors: Tensors, rows: int, directions: int, width: int) -> Tensor | None:
    workers = min(max(rows, 1), available_workers(rows * width * _WORK_PER_UNIT, 8 * _WORK_PER_THREAD))
    return _run(loops.map_rows, program, tensors, workers, (rows, directions, width))


def sweep(
    program: Program, tensors: Tensors, layout: Layout, weight: Tensor, backward: bool
) -> Tensor | None:
    operand, product, weight = tensors["operand"], tensors["product"], weight.float()
    directions, width = operand.shape[0], weight.shape[1]
    gate_width, shape = weight.shape[0] // directions, (layout.rows, directions, width)
    if layout.steps == 1 and not backward:
        # Generation: one step does not repay packing the weight.
        for direction, own in enumerate(weight.chunk(directions)):
            matmul(operand[direction], own.T, product[direction])
        return map_rows(program, tensors, *shape)
    workers = available_workers(layout.rows * width * (gate_width + _WORK_PER_UNIT), _WORK_PER_THREAD)
    apart = _go_apart(layout, workers, gate_width * width)
    addresses = [tensor.data_ptr() for tensor in (weight, operand, product)]
    loop = [gate_width, layout.steps, layout.offsets.data_ptr(), backward, apart, *addresses]
    return _run(loops.sweep, program, tensors, workers, shape, loop, (gate_width + LANES) * (width + LANES))


def pack(right: Tensor, dtype: torch.dtype) -> Packed:
    (depth, columns), right = right.shape, right.float()
    values = empty((depth, -(-columns // LANES) * LANES), torch.float32, right.device)
    workers = available_workers(depth * columns, _WORK_PER_THREAD)
    launch(
        staged.pack_matrix, workers, [right.data_ptr(), *right.stride(), depth, columns, values.data_ptr()]
    )
    return Packed(values, depth, columns)


def run_stages(stages: Sequence[Stage], layout: Layout, width: int, backward: bool) -> None:
    prepare_stages(stages, layout, width, backward)()


def prepare_stages(stages: Sequence[Stage], layout: Layout, width: int, backward: bool) -> Callable[[], None]:
    """`run_stages` for any number of calls, one at a time."""
    table: list[int] = []
    held: list[Any] = [stages, layout]  # Keeps alive all that the addresses point to.
    scratch_each = weights = 0
    for stage in stages:
        if isinstance(stage, Product):
            packed, depth, columns = stage.right
            table += [0, stage.left.data_ptr(), stage.left_scope is Scope.TOKEN, packed.data_ptr(), depth]
            table += [columns, stage.out.data_ptr(), stage.out_scope is Scope.TOKEN, stage.accumulate]
            weights += depth * columns
        else:
            function, addresses, floats = _bind(stage.program, stage.tensors, width)
            spans = stage.tensors["spans"].data_ptr() if stage.program.attends else 0
            table += [function, ctypes.addressof(addresses), spans, *[0] * (staged.STAGE_SIZE - 3)]
            held.append(addresses)
            scratch_each = max(scratch_each, floats)
    workers = available_workers(layout.rows * weights, len(stages) * _WORK_PER_THREAD)
    held.append(integers(table))
    loop = [width, layout.steps, layout.offsets.data_ptr(), backward, _go_apart(layout, workers, weights)]
    head = [ctypes.addressof(held[-1]), len(stages)]

    def run(_: object = held) -> None:
        launch(staged.run_stages, workers, [*head, scratch(workers * scratch_each), scratch_each, *loop])

    return run


def _go_apart(layout: Layout, workers: int, weights: int) -> bool:
    """Workers that own whole sequences never wait for each other, but each reads all weights at every step."""
    fewest = _ROWS_FOR_CACHED_WEIGHT if weights <= _CACHED_WEIGHT else _ROWS_FOR_ANY_WEIGHT
    return layout.rows // workers >= fewest


def _bind(program: Program, tensors: Tensors, width: int) -> tuple[int, "ctypes.Array[ctypes.c_int64]", int]:
    """The compiled program's address, its buffers' addresses, and the scratch floats that a worker needs."""
    buffers = [tensors[buffer.name] for buffer in program.buffers]
    function, kept = compile_row(program, tuple([tensor.dtype == torch.bfloat16 for tensor in buffers]))
    return function.address, integers([tensor.data_ptr() for tensor in buffers]), kept * -(-width // 16) * 16


def _run(
    kernel: Callable[[Any], None],
    program: Program,
    tensors: Tensors,
    workers: int,
    shape: tuple[int, int, int],
    more: Sequence[int] = (),
    shared_scratch: int = 0,
) -> Tensor | None:
    """The kernel's scratch memory holds each worker's floats for the row program, and then the shared ones."""
    _, directions, width = shape
    totals = None
    if program.totals:
        totals = torch.zeros(
            workers, directions, program.totals.slots * width, dtype=torch.float32, device="cpu"
        )
        tensors = {**tensors, program.totals.name: totals}
    function, addresses, each = _bind(program, tensors, width)
    row = [function, ctypes.addressof(addresses), scratch(workers * each + shared_scratch), each]
    launch(kernel, workers, [*row, *shape, *more])
    return None if totals is None else totals.sum(0)
