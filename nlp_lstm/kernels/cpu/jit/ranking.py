"""The kernel of `kernels.ranking`. It reads each entry once, and keeps a group's best in a heap, worst on top."""

from typing import Any

import numba
import numpy as np

from nlp_lstm.kernels.cpu.jit.compiler import (
    barrier,
    device_function,
    floats_at,
    integers_at,
    own_turn,
    tuple_at,
)
from nlp_lstm.kernels.cpu.jit.products import share
from nlp_lstm.kernels.cpu.tiles import WORD

# Entries that are tested together, with vector instructions. Few such runs hold a new entry.
_RUN = 32


@device_function
def _is_worse(total: float, place: int, other_total: float, other_place: int) -> bool:
    return total < other_total or (total == other_total and place > other_place)


@device_function
def _replace_worst(totals: Any, places: Any, size: int, total: float, place: int) -> None:
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _is_worse(totals[child + 1], places[child + 1], totals[child], places[child]):
            child += 1
        if not _is_worse(totals[child], places[child], total, place):
            break
        totals[at], places[at], at = totals[child], places[child], child
    totals[at], places[at] = total, place


@device_function
def _offer_row(values: Any, width: int, offset: float, first_place: int, totals: Any, places: Any) -> None:
    for start in range(0, width, _RUN):
        if start + _RUN <= width:
            least, reaches = numba.float32(totals[0] - offset), False
            for column in range(_RUN):
                reaches |= values[start + column] >= least
            if not reaches:
                continue
        for column in range(start, min(start + _RUN, width)):
            total = offset + values[column]
            if total > totals[0]:
                _replace_worst(totals, places, len(totals), total, first_place + column)


@device_function
def _sort_heap(totals: Any, places: Any) -> None:
    for last in range(len(totals) - 1, 0, -1):
        total, place = totals[last], places[last]
        totals[last], places[last] = totals[0], places[0]
        _replace_worst(totals, places, last, total, place)


@device_function
def _close_gaps(totals: Any, places: Any, columns: Any, width: int) -> int:
    """Moves the filled entries to the front and counts them. Their `places` become rows and `columns`."""
    found = 0
    for at in range(len(totals)):
        if totals[at] > -np.inf:
            totals[found] = totals[at]
            places[found], columns[found] = divmod(places[at], width)
            found += 1
    return found


def rank_groups(arguments: Any) -> None:
    """A group goes to the worker whose share of the rows holds its first."""
    values, rows, width, address, size = tuple_at(arguments, 0, 5)
    table = numba.carray(integers_at(address), (7, size))
    offsets, groups, counts = table[0].view(np.float64), table[1], table[2]
    all_totals, all_places, columns = table[3].view(np.float64), table[4], table[5]
    worker, workers = own_turn()
    own = share(rows, worker, workers)
    first = filled = 0
    while first < rows:
        stop, count = first + 1, counts[groups[first]]
        while stop < rows and groups[stop] == groups[first]:
            stop += 1
        if own[0] <= first < own[1] and count:
            totals, places = all_totals[filled : filled + count], all_places[filled : filled + count]
            for at in range(count):
                totals[at], places[at] = -np.inf, 0
            for row in range(first, stop):
                entries = floats_at(values + WORD * row * width)
                _offer_row(entries, width, offsets[row], row * width, totals, places)
            _sort_heap(totals, places)
        first, filled = stop, filled + count
    barrier()
    if worker == 0:
        table[6, 0] = _close_gaps(all_totals[:filled], all_places, columns, width)
