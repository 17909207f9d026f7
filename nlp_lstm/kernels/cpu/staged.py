"""The kernel that runs a list of stages over time, and the one that packs their weights."""

from typing import Any

import numba

from nlp_lstm.kernels.cpu.loops import call_row, own_sequences
from nlp_lstm.kernels.cpu.products import (
    FLOAT,
    PANEL,
    block_depth,
    integers_at,
    multiply_rows,
    pack,
    padded,
    share,
)
from nlp_lstm.kernels.cpu.team import barrier, device_function, worker_count, worker_number

# The integers that describe a stage. A row program's are its function and the addresses of its buffers' addresses
# and of its spans. A product's start with a zero, and `_multiply` names the rest.
STAGE_SIZE = 9


@device_function
def _own_columns(columns: int, part: int, parts: int) -> tuple[int, int]:
    start, stop = share(-(-columns // PANEL), part, parts)
    return start * PANEL, min(stop * PANEL, columns)


def pack_matrix(arguments: Any) -> None:
    right, depth_stride, column_stride, depth, columns, packed = numba.carray(arguments, 6)
    first, stop = _own_columns(columns, numba.int64(worker_number()), numba.int64(worker_count()))
    for k in range(0, depth, block_depth(depth)):
        span = min(block_depth(depth), depth - k)
        source = right + FLOAT * (k * depth_stride + first * column_stride)
        target = packed + FLOAT * (k * padded(columns) + first * span)
        pack(source, depth_stride, column_stride, span, stop - first, target)


@device_function
def _multiply(stage: Any, first_token: int, rows: tuple[int, int], part: int, parts: int) -> None:
    _, left, left_by_token, packed, depth, columns, out, out_by_token, accumulate = stage
    left += FLOAT * first_token * left_by_token * depth
    out += FLOAT * first_token * out_by_token * columns
    own = _own_columns(columns, part, parts)
    multiply_rows(left, packed, out, columns, (depth, columns), rows, own, accumulate != 0)


@device_function
def _run_rows(stage: Any, first_token: int, rows: tuple[int, int], width: int, scratch: int) -> None:
    function, addresses, spans = stage[0], stage[1], integers_at(stage[2])
    for row in range(rows[0], rows[1]):
        start, stop = (spans[2 * row], spans[2 * row + 1]) if stage[2] else (0, 1)
        for source in range(start, stop):
            call_row(function, (addresses, first_token + row, row, 0, 0, source, width, scratch))


def run_stages(arguments: Any) -> None:
    """Workers that are `apart` each take whole sequences. Otherwise they share each stage and meet after it."""
    table, stage_count, scratch, scratch_each, width, steps, offsets, backward, apart = numba.carray(
        arguments, 9
    )
    worker, workers = numba.int64(worker_number()), numba.int64(worker_count())
    stages, starts = numba.carray(integers_at(table), (stage_count, STAGE_SIZE)), integers_at(offsets)
    own = own_sequences(starts, steps, worker, workers)
    for done in range(steps):
        step = steps - 1 - done if backward else done
        count = starts[step + 1] - starts[step]
        rows = (min(own[0], count), min(own[1], count)) if apart else share(count, worker, workers)
        for number in range(stage_count):
            if stages[number, 0]:
                _run_rows(stages[number], starts[step], rows, width, scratch + FLOAT * worker * scratch_each)
            elif apart:
                _multiply(stages[number], starts[step], rows, 0, 1)
            else:
                _multiply(stages[number], starts[step], (0, count), worker, workers)
            if workers > 1 and not apart:
                barrier()
