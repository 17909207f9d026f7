"""The Numba backend's side of `kernels.engine.Engine`."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nlp_lstm.kernels.cpu import tiles
from nlp_lstm.kernels.cpu.packing import Order, packing_routine
from nlp_lstm.kernels.cpu.processor import FAST_PAIRS, IS_AMD, LANES
from nlp_lstm.kernels.cpu.rows import row_routine
from nlp_lstm.kernels.cpu.team import available_workers, integers, launch
from nlp_lstm.kernels.cpu.tiles import tile_routine
from nlp_lstm.kernels.cpu.workspace import empty as empty
from nlp_lstm.kernels.cpu.workspace import scratch
from nlp_lstm.kernels.engine import Tensors, library_matmul
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.program import Program, Scope
from nlp_lstm.kernels.stages import Packed, Product, Stage

LATENCY_BOUND = False
# torch's products come from MKL and oneDNN, which are at their best on Intel's processors only.
_OWN_MATMUL = torch.backends.mkl.is_available() and IS_AMD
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
# The integers that describe a stage. A row program's are its function and the addresses of its buffers' addresses
# and of its spans. A product's start with a zero, and `staged._multiply` names the rest.
_STAGE_SIZE = 16


def operand_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if FAST_PAIRS else torch.float32


def factor(weight: Tensor, dtype: torch.dtype) -> Tensor:
    # Our products round a matrix as they pack it.
    return weight if _OWN_MATMUL and weight.dtype == torch.float32 else weight.to(dtype)


def _is_bfloat(tensor: Tensor) -> bool:
    return tensor.dtype == torch.bfloat16


def _method(paired: bool, bfloat_out: bool = False) -> tuple[int, int, int]:
    words = tiles.MOST_BLOCK_WORDS if bfloat_out else tiles.BLOCK_WORDS
    return tile_routine(paired, bfloat_out), 1 + paired, words


def _as_read(matrix: Tensor, paired: bool, is_left: bool = False) -> tuple[int, ...]:
    """For [..., across, depth], which is contiguous in one of the two."""
    (stride, depth_stride), size = matrix.stride()[-2:], matrix.element_size()
    order: Order = "depths" if depth_stride != 1 else "rows" if is_left else "columns"
    in_place = order == "rows" and (size == 2 and matrix.shape[-1] % 2 == 0 if paired else size == 4)
    packer = 0 if in_place else packing_routine(order, size == 2, paired)
    return matrix.data_ptr(), depth_stride * size, stride * size, packer, depth_stride == 1


def _readable(matrix: Tensor) -> Tensor:
    """In a type and an order that the packing routines take."""
    matrix = matrix if _is_bfloat(matrix) else matrix.float()
    return matrix if 1 in matrix.stride() else matrix.contiguous()


def matmul(left: Tensor, right: Tensor, out: Tensor, accumulate: bool = False) -> Tensor:
    (rows, depth), columns = left.shape, right.shape[1]
    if not (_OWN_MATMUL and rows >= _FEWEST_ROWS_TO_PACK and rows * depth * columns >= _LEAST_OWN_PRODUCT):
        return library_matmul(left, right, out, accumulate)
    if right.shape[0] != depth or out.shape != (rows, columns) or not out.is_contiguous():
        raise ValueError(
            f"cannot multiply {tuple(left.shape)} by {tuple(right.shape)} into {tuple(out.shape)}"
        )
    left, right, paired = _readable(left), _readable(right), FAST_PAIRS and _is_bfloat(left)
    workers = available_workers(rows * depth * columns, 8 * _WORK_PER_THREAD)
    sizes = [rows, depth, columns, accumulate, scratch(workers * tiles.MATMUL_SCRATCH)]
    factors = [*_as_read(left, paired, is_left=True), *_as_read(right.T, paired)]
    result = [out.data_ptr(), columns * out.element_size(), out.element_size()]
    launch("products.matmul", workers, [*sizes, *factors, *_method(paired, _is_bfloat(out)), *result])
    return out


def map_rows(program: Program, tensors: Tensors, rows: int, directions: int, width: int) -> Tensor | None:
    workers = min(max(rows, 1), available_workers(rows * width * _WORK_PER_UNIT, 8 * _WORK_PER_THREAD))
    return _run("loops.map_rows", program, tensors, workers, (rows, directions, width))


def sweep(
    program: Program, tensors: Tensors, layout: Layout, weight: Tensor, backward: bool
) -> Tensor | None:
    operand, product, weight = tensors["operand"], tensors["product"], _readable(weight.contiguous())
    directions, width = operand.shape[0], weight.shape[1]
    gate_width, shape = weight.shape[0] // directions, (layout.rows, directions, width)
    if layout.steps == 1 and not backward:
        # Generation: one step does not repay packing the weight.
        for direction, own in enumerate(weight.chunk(directions)):
            matmul(operand[direction].float(), own.T, product[direction])
        return map_rows(program, tensors, *shape)
    workers = available_workers(layout.rows * width * (gate_width + _WORK_PER_UNIT), _WORK_PER_THREAD)
    apart = _go_apart(layout, workers, gate_width * width)
    paired = _is_bfloat(operand)
    loop = [gate_width, layout.steps, layout.offsets.data_ptr(), backward, apart, product.data_ptr()]
    factors = [*_as_read(operand, paired, is_left=True), *_as_read(weight.T if backward else weight, paired)]
    shared = workers * tiles.LEFT_SCRATCH + (gate_width + LANES) * (width + LANES)
    return _run("loops.sweep", program, tensors, workers, shape, [*loop, *factors, *_method(paired)], shared)


def pack(right: Tensor, dtype: torch.dtype) -> Packed:
    (depth, columns), right = right.shape, _readable(right)
    paired = FAST_PAIRS and dtype == torch.bfloat16
    shape = (-(-depth // (1 + paired)), -(-columns // LANES) * LANES, 1 + paired)
    values = empty(shape, torch.bfloat16 if paired else torch.float32, right.device)
    arguments = [depth, columns, values.data_ptr(), *_as_read(right.T, paired), *_method(paired)]
    launch("staged.pack_matrix", available_workers(depth * columns, _WORK_PER_THREAD), arguments)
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
            table += [*_as_read(stage.left.view(-1, depth), paired, is_left=True), *_method(paired)]
            weights += depth * columns
        else:
            function, addresses, floats = _bind(stage.program, stage.tensors, width)
            spans = stage.tensors["spans"].data_ptr() if stage.program.attends else 0
            table += [function, ctypes.addressof(addresses), spans, *[0] * (_STAGE_SIZE - 3)]
            held.append(addresses)
            scratch_each = max(scratch_each, floats)
    workers = available_workers(layout.rows * weights, len(stages) * _WORK_PER_THREAD)
    held.append(integers(table))
    loop = [width, layout.steps, layout.offsets.data_ptr(), backward, _go_apart(layout, workers, weights)]
    head = [ctypes.addressof(held[-1]), len(stages), _STAGE_SIZE]

    def run(_: object = held) -> None:
        launch("staged.run_stages", workers, [*head, scratch(workers * scratch_each), scratch_each, *loop])

    return run


def _go_apart(layout: Layout, workers: int, weights: int) -> bool:
    """Workers that own whole sequences never wait for each other, but each reads all weights at every step."""
    fewest = _ROWS_FOR_CACHED_WEIGHT if weights <= _CACHED_WEIGHT else _ROWS_FOR_ANY_WEIGHT
    return layout.rows // workers >= fewest


def _bind(program: Program, tensors: Tensors, width: int) -> tuple[int, "ctypes.Array[ctypes.c_int64]", int]:
    """The compiled program's address, its buffers' addresses, and the scratch floats that a worker needs."""
    buffers = [tensors[buffer.name] for buffer in program.buffers]
    function, kept = row_routine(program, tuple(map(_is_bfloat, buffers)))
    return function, integers([tensor.data_ptr() for tensor in buffers]), kept * -(-width // 16) * 16


def _run(
    kernel: str,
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
