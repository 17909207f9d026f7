"""The kernels that run a compiled row program over independent rows, and how time loops divide sequences."""

from typing import Any

from nlp_lstm.kernels.cpu.jit.compiler import call, device_function, integers_at, own_turn, tuple_at
from nlp_lstm.kernels.cpu.jit.products import (
    share,
)
from nlp_lstm.kernels.cpu.tiles import WORD


def map_rows(arguments: Any) -> None:
    function, addresses, scratch, scratch_each, rows, directions, width = tuple_at(arguments, 0, 7)
    worker, workers = own_turn()
    first, stop = share(rows, worker, workers)
    scratch += WORD * worker * scratch_each
    for direction in range(directions):
        total = worker * directions + direction
        for row in range(first, stop):
            token, sequence = row * directions + direction, direction * rows + row
            call(function, (addresses, token, sequence, direction, total, 0, width, scratch))


def map_pieces(arguments: Any) -> None:
    """The rows are pieces of many tensors. After the first nine arguments come their addresses, buffer by buffer."""
    function, buffers, by_entry, scratch_each, sizes, tensors, entries, length, scratch = tuple_at(
        arguments, 0, 9
    )
    worker, workers = own_turn()
    first, stop = share(entries, worker, workers)
    table = scratch + WORD * worker * scratch_each
    passed = piece = 0
    for tensor in range(tensors):
        size = integers_at(sizes)[tensor]
        for start in range(0, size, length):
            if first <= passed + start < stop:
                for buffer in range(buffers):
                    offset = WORD * start * (by_entry >> buffer & 1)
                    integers_at(table)[buffer] = arguments[9 + buffer * tensors + tensor] + offset
                call(
                    function, (table, 0, piece, tensor, 0, 0, min(length, size - start), table + 64 * buffers)
                )
            piece += 1
        passed += size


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
