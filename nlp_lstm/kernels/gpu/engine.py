"""The Triton backend's side of `kernels.engine.Engine`."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nlp_lstm.kernels.engine import Tensors, library_matmul
from nlp_lstm.kernels.gpu import loops
from nlp_lstm.kernels.gpu.rows import rows_function
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.program import Program, Scope
from nlp_lstm.kernels.stages import Packed, Product, Rows, Stage

# The widest row that is held in registers.
_WIDEST_BLOCK = 2048
_TILE_SIDES = (16, 32, 64, 128)
_STAGES = 3

matmul = library_matmul


def factor(weight: Tensor, dtype: torch.dtype) -> Tensor:
    return weight.to(dtype)


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


@cache
def _capacity(device: torch.device) -> tuple[int, int]:
    """Blocks that surely run together, and each one's bytes of shared memory."""
    if device.type != "cuda":
        # The interpreter runs one block after the other, so a second would never reach a barrier.
        return 1, 1 << 16
    properties: Any = torch.cuda.get_device_properties(device)
    return properties.multi_processor_count, properties.shared_memory_per_block_optin


def _ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def _power_of_two(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()


@cache
def row_options(program: Program, width: int) -> dict[str, Any]:
    block = min(_power_of_two(width), _WIDEST_BLOCK)
    function = rows_function(program, looped=width > block)
    return {"RUN_ROWS": function, "WIDTH": width, "BLOCK": block, "num_warps": 4 if block <= 512 else 8}


@cache
def _tiling(
    gates: int, width: int, rows: int, itemsize: int, blocks: int, shared: int
) -> tuple[tuple[int, int, int], int]:
    """The tile (units, rows, depth) with which a block reads the least in a step, and the number of tiles."""

    def tiles(sides: tuple[int, int]) -> int:
        return gates * _ceil_div(width, sides[0]) * _ceil_div(rows, sides[1])

    sides = min(
        itertools.product(_TILE_SIDES, _TILE_SIDES),
        key=lambda each: (_ceil_div(tiles(each), blocks) * (sum(each) + 16), each[1]),
    )
    depth = 16
    while depth < min(width, 256) and (_STAGES + 1) * sum(sides) * 2 * depth * itemsize <= shared * 0.9:
        depth *= 2
    return (*sides, depth), tiles(sides)


def _precision(dtype: torch.dtype) -> str:
    exact = dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision != "tf32"
    return "tf32x3" if exact else "tf32"


def _launch(kernel: Any, grid: tuple[int, int], device: torch.device, *args: Any, **options: Any) -> None:
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        kernel[grid](*args, **options)


def map_rows(program: Program, tensors: Tensors, rows: int, directions: int, width: int) -> Tensor | None:
    device = tensors[program.buffers[0].name].device
    options = row_options(program, width)
    blocks, totals = max(rows, 1), None
    if program.totals:
        # Each block has totals of its own, which keeps the order of the additions fixed.
        blocks = min(
            blocks, (4 if options["BLOCK"] <= 512 or width > _WIDEST_BLOCK else 1) * _capacity(device)[0]
        )
        allocate = torch.zeros if width > options["BLOCK"] else torch.empty
        totals = allocate(
            (blocks, directions, program.totals.slots * width), dtype=torch.float32, device=device
        )
    buffers = tuple(
        totals if buffer == program.totals else tensors[buffer.name] for buffer in program.buffers
    )
    _launch(loops.map_rows, (blocks, directions), device, buffers, 0, rows, rows, **options)
    return None if totals is None else totals.sum(0)


def sweep(program: Program, tensors: Tensors, layout: Layout, weight: Tensor, backward: bool) -> None:
    """The time loop, for `weight` [D * G * H, H].

    Forward, each step is "product" = "operand" @ `weight`.T and then the program. Backward, the steps run in the
    opposite order, each the program and then "product" = "operand" @ `weight`.
    """
    operand, device = tensors["operand"], weight.device
    directions, width = operand.shape[0], weight.shape[1]
    gates = weight.shape[0] // (directions * width)
    # The product's rows are padded with zeros to whole 16-byte loads, and both sides run along its depth.
    pitch = _ceil_div(width, 16) * 16
    by_gate = weight.view(directions * gates, width, width)
    by_gate = by_gate.transpose(1, 2) if backward else by_gate
    if pitch == width:
        packed = by_gate.to(operand.dtype, memory_format=torch.contiguous_format).contiguous()
    else:
        packed = operand.new_zeros(directions * gates, width, pitch)
        packed[..., :width] = by_gate
        operand = functional.pad(operand.view(-1, width), (0, pitch - width))
    buffers = tuple(
        operand if buffer.name == "operand" else tensors[buffer.name] for buffer in program.buffers
    )

    most_blocks, shared = _capacity(device)
    most_blocks = max(1, most_blocks // directions)
    # Rounded, so that batches of changing size share a few compiled kernels.
    tile, tiles = _tiling(
        gates, width, _power_of_two(layout.rows), operand.element_size(), most_blocks, shared
    )
    _launch(
        loops.sweep,
        (min(most_blocks, max(tiles, layout.rows)), directions),
        device,
        *(buffers, operand, packed, tensors["product"], layout.offsets),
        *(torch.zeros(32 * directions, dtype=torch.int32, device=device), layout.rows, layout.steps),
        **row_options(program, width),
        BACKWARD=int(backward),
        GATES=gates,
        PITCH=pitch,
        TILE=tile,
        PRECISION=_precision(operand.dtype),
        num_stages=_STAGES,
        launch_cooperative_grid=True,
    )


def pack(right: Tensor, dtype: torch.dtype) -> Packed:
    # A stage's product takes no longer than its launch, so a cast of its rows would cost more than it saves.
    return Packed(right.float(), *right.shape)


def run_stages(stages: Sequence[Stage], layout: Layout, width: int, backward: bool) -> None:
    """Each stage of each step is a launch of its own."""
    runs = [
        partial(_multiply, stage) if isinstance(stage, Product) else _rows_launcher(stage, layout, width)
        for stage in stages
    ]
    steps = list(zip(itertools.accumulate(layout.sizes, initial=0), layout.sizes, strict=False))
    for first_token, count in reversed(steps) if backward else steps:
        for run in runs:
            run(first_token, count)


def _multiply(stage: Product, first_token: int, count: int) -> None:
    left, out = (
        tensor.narrow(0, first_token if scope is Scope.TOKEN else 0, count)
        for tensor, scope in ((stage.left, stage.left_scope), (stage.out, stage.out_scope))
    )
    matmul(left, stage.right.values, out, stage.accumulate)


def _rows_launcher(stage: Rows, layout: Layout, width: int) -> Callable[[int, int], None]:
    names = [buffer.name for buffer in stage.program.buffers] + ["spans"] * stage.program.attends
    buffers, options = tuple(stage.tensors[name] for name in names), row_options(stage.program, width)
    return lambda first_token, count: _launch(
        loops.map_rows, (max(count, 1), 1), layout.device, buffers, first_token, count, layout.rows, **options
    )
