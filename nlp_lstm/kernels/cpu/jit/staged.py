"""The kernel that runs a list of stages over time, and the one that packs their weights."""

from typing import Any

from nlp_lstm.kernels.cpu.jit.compiler import barrier, call, device_function, integers_at, own_turn, tuple_at
from nlp_lstm.kernels.cpu.jit.loops import own_sequences
from nlp_lstm.kernels.cpu.jit.products import multiply_rows, pack_share, panel_share, share
from nlp_lstm.kernels.cpu.tiles import WORD


def pack_matrix(arguments: Any) -> None:
    depth, columns, packed = tuple_at(arguments, 0, 3)
    pack_share(tuple_at(arguments, 3, 5), tuple_at(arguments, 8, 3), depth, (0, columns), packed, own_turn())


@device_function
def _multiply(
    stage: Any, first_token: int, rows: tuple[int, int], turn: tuple[int, int], scratch: int
) -> None:
    left_by_token, packed, depth, columns, out, out_by_token, accumulate = tuple_at(stage, 1, 7)
    left, method = tuple_at(stage, 8, 5), tuple_at(stage, 13, 3)
    left = (left[0] + first_token * left_by_token * left[2],) + left[1:]  # noqa: RUF005
    result = out + WORD * first_token * out_by_token * columns, WORD * columns, WORD
    own = panel_share(columns, *turn)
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
    table, stage_count, stage_size, scratch, scratch_each, width, steps, offsets, backward, apart = tuple_at(
        arguments, 0, 10
    )
    worker, workers = own_turn()
    starts = integers_at(offsets)
    own = own_sequences(starts, steps, worker, workers)
    scratch += WORD * worker * scratch_each
    for done in range(steps):
        step = steps - 1 - done if backward else done
        count = starts[step + 1] - starts[step]
        rows = (min(own[0], count), min(own[1], count)) if apart else share(count, worker, workers)
        for number in range(stage_count):
            stage = integers_at(table + 8 * number * stage_size)
            if stage[0]:
                _run_rows(stage, starts[step], rows, width, scratch)
            elif apart:
                _multiply(stage, starts[step], rows, (0, 1), scratch)
            else:
                _multiply(stage, starts[step], (0, count), (worker, workers), scratch)
            if workers > 1 and not apart:
                barrier()
