"""The kernel that runs a list of stages over time, and the one that packs their weights."""

from typing import Any

import numba

from nlp_lstm.kernels.cpu.loops import own_sequences
from nlp_lstm.kernels.cpu.products import factor_at, multiply_rows, pack_columns, share, triple_at
from nlp_lstm.kernels.cpu.routines import call, integers_at
from nlp_lstm.kernels.cpu.team import barrier, device_function, worker_count, worker_number
from nlp_lstm.kernels.cpu.tiles import PANEL, WORD

# The integers that describe a stage. A row program's are its function and the addresses of its buffers' addresses
# and of its spans. A product's start with a zero, and `_multiply` names the rest.
STAGE_SIZE = 16


@device_function
def _own_columns(columns: int, part: int, parts: int) -> tuple[int, int]:
    start, stop = share(-(-columns // PANEL), part, parts)
    return start * PANEL, min(stop * PANEL, columns)


def pack_matrix(arguments: Any) -> None:
    depth, columns, packed = numba.carray(arguments, 3)
    own = _own_columns(columns, numba.int64(worker_number()), numba.int64(worker_count()))
    pack_columns(factor_at(arguments, 3), triple_at(arguments, 8), depth, own, packed, columns, (0, 1))


@device_function
def _multiply(
    stage: Any, first_token: int, rows: tuple[int, int], turn: tuple[int, int], scratch: int
) -> None:
    left_by_token, packed, depth, columns, out, out_by_token, accumulate = stage[1:8]
    left, method = factor_at(stage, 8), triple_at(stage, 13)
    left = (left[0] + first_token * left_by_token * left[2],) + left[1:]  # noqa: RUF005
    result = out + WORD * first_token * out_by_token * columns, WORD * columns, WORD
    own = _own_columns(columns, *turn)
    multiply_rows(left, method, packed, (depth, columns), rows, own, result, accumulate != 0, scratch)


@device_function
def _run_rows(stage: Any, first_token: int, rows: tuple[int, int], width: int, scratch: int) -> None:
    function, addresses, spans = stage[0], stage[1], integers_at(stage[2])
    for row in range(rows[0], rows[1]):
        start, stop = (spans[2 * row], spans[2 * row + 1]) if stage[2] else (0, 1)
        for source in range(start, stop):
            call(function, (addresses, first_token + row, row, 0, 0, source, width, scratch))


def run_stages(arguments: Any) -> None:
    """Workers that are `apart` each take whole sequences. Otherwise they share each stage and meet after it."""
    table, stage_count, scratch, scratch_each, width, steps, offsets, backward, apart = numba.carray(
        arguments, 9
    )
    worker, workers = numba.int64(worker_number()), numba.int64(worker_count())
    stages, starts = numba.carray(integers_at(table), (stage_count, STAGE_SIZE)), integers_at(offsets)
    own = own_sequences(starts, steps, worker, workers)
    scratch += WORD * worker * scratch_each
    for done in range(steps):
        step = steps - 1 - done if backward else done
        count = starts[step + 1] - starts[step]
        rows = (min(own[0], count), min(own[1], count)) if apart else share(count, worker, workers)
        for number in range(stage_count):
            if stages[number, 0]:
                _run_rows(stages[number], starts[step], rows, width, scratch)
            elif apart:
                _multiply(stages[number], starts[step], rows, (0, 1), scratch)
            else:
                _multiply(stages[number], starts[step], (0, count), (worker, workers), scratch)
            if workers > 1 and not apart:
                barrier()
