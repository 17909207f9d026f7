"""The Numba backend's side of `kernels.engine.Engine`."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nlp_lstm.kernels.cpu import policy, tiles
from nlp_lstm.kernels.cpu.packing import reading
from nlp_lstm.kernels.cpu.processor import FAST_PAIRS, LANES
from nlp_lstm.kernels.cpu.rows import row_routine, row_scratch
from nlp_lstm.kernels.cpu.team import available_workers, integers, launch, sum_workers
from nlp_lstm.kernels.cpu.workspace import empty as empty
from nlp_lstm.kernels.cpu.workspace import scratch
from nlp_lstm.kernels.engine import Tensors, library_matmul
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.program import Program, Scope
from nlp_lstm.kernels.stages import Packed, Product, Stage

# The integers that describe a stage. A row program's are its function and the addresses of its buffers' addresses
# and of its spans. A product's start with a zero, and `staged._multiply` names the rest.
_STAGE_SIZE = 16


def factor(weight: Tensor, dtype: torch.dtype) -> Tensor:
    # Our products round a matrix as they pack it.
    return weight if policy.OWN_PRODUCTS and weight.dtype == torch.float32 else weight.to(dtype)


def _is_bfloat(tensor: Tensor) -> bool:
    return tensor.dtype == torch.bfloat16


def _as_read(matrix: Tensor, paired: bool, is_left: bool = False) -> tuple[int, ...]:
    """A `jit.products.Factor` for [across, depth], which is contiguous in one of the two."""
    (stride, depth_stride), size = matrix.stride(), matrix.element_size()
    strides = depth_stride * size, stride * size
    return matrix.data_ptr(), *reading(size, matrix.shape[1], strides, paired, is_left)


def _readable(matrix: Tensor) -> Tensor:
    """In a type and an order that the packing routines take."""
    matrix = matrix if _is_bfloat(matrix) else matrix.float()
    return matrix if 1 in matrix.stride() else matrix.contiguous()


def matmul(left: Tensor, right: Tensor, out: Tensor, accumulate: bool = False) -> Tensor:
    (rows, depth), columns = left.shape, right.shape[1]
    work = rows * depth * columns
    # A large matrix is not worth packing for a few rows, except in bf16, where torch compiles for each new shape.
    repays = rows >= policy.FEWEST_ROWS_TO_PACK or depth * columns <= policy.SMALL_MATRIX or _is_bfloat(left)
    if not (policy.OWN_PRODUCTS and work and repays):
        return library_matmul(left, right, out, accumulate)
    if right.shape[0] != depth or out.shape != (rows, columns) or not out.is_contiguous():
        raise ValueError(
            f"cannot multiply {tuple(left.shape)} by {tuple(right.shape)} into {tuple(out.shape)}"
        )
    left, right, paired = _readable(left), _readable(right), FAST_PAIRS and _is_bfloat(left)
    workers = available_workers(work, policy.WORK_PER_LAUNCH)
    sizes = [rows, depth, columns, accumulate, scratch(workers * tiles.MATMUL_SCRATCH)]
    factors = [*_as_read(left, paired, is_left=True), *_as_read(right.T, paired)]
    result = [out.data_ptr(), columns * out.element_size(), out.element_size()]
    launch("products.matmul", workers, [*sizes, *factors, *tiles.method(paired, _is_bfloat(out)), *result])
    return out


def map_rows(program: Program, tensors: Tensors, rows: int, directions: int, width: int) -> Tensor | None:
    workers = min(
        max(rows, 1), available_workers(rows * width * policy.WORK_PER_UNIT, policy.WORK_PER_LAUNCH)
    )
    totals = None
    if program.totals:
        totals = torch.zeros(
            workers, directions, program.totals.slots * width, dtype=torch.float32, device="cpu"
        )
        tensors = {**tensors, program.totals.name: totals}
    function, addresses, each = _bind(program, tensors, width)
    row = [function, ctypes.addressof(addresses), scratch(workers * each), each]
    launch("loops.map_rows", workers, [*row, rows, directions, width])
    return None if totals is None else sum_workers(totals)


def pack(right: Tensor, dtype: torch.dtype) -> Packed:
    (depth, columns), right = right.shape, _readable(right)
    paired = FAST_PAIRS and dtype == torch.bfloat16
    shape = (-(-depth // (1 + paired)), -(-columns // LANES) * LANES, 1 + paired)
    values = empty(shape, torch.bfloat16 if paired else torch.float32, right.device)
    arguments = [depth, columns, values.data_ptr(), *_as_read(right.T, paired), *tiles.method(paired)]
    launch("staged.pack_matrix", available_workers(depth * columns, policy.WORK_PER_MEETING), arguments)
    return Packed(values, depth, columns)


def run_stages(stages: Sequence[Stage], layout: Layout, width: int, backward: bool) -> None:
    prepare_stages(stages, layout, width, backward)()


def prepare_stages(stages: Sequence[Stage], layout: Layout, width: int, backward: bool) -> Callable[[], None]:
    """`run_stages` for any number of calls, one at a time."""
    table: list[int] = []
    held: list[Any] = [stages, layout]  # Keeps alive all that the addresses point to.
    scratch_each, weights = tiles.LEFT_SCRATCH, 0
    for stage in stages:
        if isinstance(stage, Product):
            packed, depth, columns = stage.right
            paired = _is_bfloat(packed)
            table += [0, stage.left_scope is Scope.TOKEN, packed.data_ptr(), depth, columns]
            table += [stage.out.data_ptr(), stage.out_scope is Scope.TOKEN, stage.accumulate]
            table += [*_as_read(stage.left.view(-1, depth), paired, is_left=True), *tiles.method(paired)]
            weights += depth * columns
        else:
            function, addresses, floats = _bind(stage.program, stage.tensors, width)
            spans = stage.tensors["spans"].data_ptr() if stage.program.attends else 0
            table += [function, ctypes.addressof(addresses), spans, *[0] * (_STAGE_SIZE - 3)]
            held.append(addresses)
            scratch_each = max(scratch_each, floats)
    workers, apart = policy.stages_team(layout, len(stages), weights, width)
    held.append(integers(table))
    loop = [width, layout.steps, layout.address, backward, apart]
    head = [ctypes.addressof(held[-1]), len(stages), _STAGE_SIZE]

    def run(_: object = held) -> None:
        launch("staged.run_stages", workers, [*head, scratch(workers * scratch_each), scratch_each, *loop])

    return run


def _bind(program: Program, tensors: Tensors, width: int) -> tuple[int, "ctypes.Array[ctypes.c_int64]", int]:
    """The compiled program's address, its buffers' addresses, and the scratch floats that a worker needs."""
    buffers = [tensors[buffer.name] for buffer in program.buffers]
    function = row_routine(program, tuple(map(_is_bfloat, buffers)))
    return function, integers([tensor.data_ptr() for tensor in buffers]), row_scratch(program, width)
