"""The kernels that run a compiled row program: over independent rows, and over time with the recurrent product."""

from typing import Any

from nlp_lstm.kernels.cpu.jit.compiler import barrier, call, device_function, integers_at, own_turn, tuple_at
from nlp_lstm.kernels.cpu.jit.products import (
    column_parts,
    column_share,
    multiply_rows,
    pack_columns,
    share,
)
from nlp_lstm.kernels.cpu.tiles import LEFT_SCRATCH, WORD


@device_function
def _run_rows(
    arguments: Any, direction: int, first_token: int, own_rows: tuple[int, int], worker: int
) -> None:
    function, addresses, scratch, scratch_each, rows, directions, width = tuple_at(arguments, 0, 7)
    total, own_scratch = worker * directions + direction, scratch + WORD * worker * scratch_each
    for row in range(own_rows[0], own_rows[1]):
        token, sequence = (first_token + row) * directions + direction, direction * rows + row
        call(function, (addresses, token, sequence, direction, total, 0, width, own_scratch))


def map_rows(arguments: Any) -> None:
    rows, directions = arguments[4], arguments[5]
    worker, workers = own_turn()
    for direction in range(directions):
        _run_rows(arguments, direction, 0, share(rows, worker, workers), worker)


@device_function
def _sequences_holding(starts: Any, steps: int, tokens: int) -> int:
    """How many of the first sequences it takes to hold so many tokens."""
    sequences, held, length = 0, 0, steps
    while held < tokens:
        while starts[length] - starts[length - 1] <= sequences:
            length -= 1
        held += length
        sequences += 1
    return sequences


@device_function
def own_sequences(starts: Any, steps: int, worker: int, workers: int) -> tuple[int, int]:
    """A range of the sequences that holds the worker's share of the tokens."""
    first_token, token_stop = share(starts[steps], worker, workers)
    return _sequences_holding(starts, steps, first_token), _sequences_holding(starts, steps, token_stop)


def sweep(arguments: Any) -> None:
    """Workers that are `apart` each take whole sequences, with equal shares of the tokens.

    Otherwise each keeps some columns of the weight, which stay in its own cache, and they meet twice a step.
    """
    scratch, scratch_each, rows, directions, width, gate_width = tuple_at(arguments, 2, 6)
    steps, offsets, backward, apart, products = tuple_at(arguments, 8, 5)
    operands, weights, method = (
        tuple_at(arguments, 13, 5),
        tuple_at(arguments, 18, 5),
        tuple_at(arguments, 23, 3),
    )
    worker, workers = own_turn()
    starts = integers_at(offsets)
    depth, columns = (gate_width, width) if backward else (width, gate_width)
    parts = 1 if apart else column_parts(rows, columns, workers)
    first_column, column_stop = column_share(columns, worker % parts, parts)
    own_columns, turn = (0, column_stop - first_column), (worker // parts, workers // parts)
    scratch += WORD * workers * scratch_each
    own_scratch = scratch + WORD * worker * LEFT_SCRATCH
    own_packed = scratch + WORD * (workers * LEFT_SCRATCH + depth * first_column)
    own = own_sequences(starts, steps, worker, workers)

    for direction in range(directions):
        start = direction * gate_width * weights[1 if backward else 2] + first_column * weights[2]
        weight = (weights[0] + start,) + weights[1:]  # noqa: RUF005
        operand = (operands[0] + direction * rows * operands[2],) + operands[1:]  # noqa: RUF005
        product = products + WORD * (direction * rows * columns + first_column), WORD * columns, WORD
        # Workers with the same columns share the packing.
        pack_columns(weight, method, depth, own_columns, own_packed, own_columns[1], turn)
        # Phases alternate between the product and the row program; the backward pass starts with the program.
        for phase in range(2 * steps):
            if workers > 1 and (phase == 0 or not apart):
                barrier()
            step = phase // 2 if direction == backward else steps - 1 - phase // 2
            count = starts[step + 1] - starts[step]
            own_rows = min(own[0], count), min(own[1], count)
            if phase % 2 != backward:
                own_rows = own_rows if apart else share(count, worker, workers)
                _run_rows(arguments, direction, starts[step], own_rows, worker)
            else:
                own_rows, shape = own_rows if apart else share(count, *turn), (depth, own_columns[1])
                multiply_rows(
                    operand, method, own_packed, shape, own_rows, own_columns, product, False, own_scratch
                )
        if workers > 1:
            barrier()
