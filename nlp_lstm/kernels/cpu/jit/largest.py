"""The few largest entries of each long row, in one pass. `torch.topk` first copies and indexes every entry."""

from typing import Any

from nlp_lstm.kernels.cpu.jit.compiler import floats_at, integers_at, own_turn, tuple_at
from nlp_lstm.kernels.cpu.jit.products import share
from nlp_lstm.kernels.cpu.tiles import WORD

# Entries that are tested together, with vector instructions. Few such runs hold a new entry.
_RUN = 16
_ENTRIES_PER_THREAD = 50_000


def largest(arguments: Any) -> None:
    all_values, all_best, all_places, rows, width, count = tuple_at(arguments, 0, 6)
    first, stop = share(rows, *own_turn())
    for row in range(first, stop):
        values = floats_at(all_values + WORD * row * width)
        best, places = floats_at(all_best + WORD * row * count), integers_at(all_places + 8 * row * count)
        for start in range(0, width, _RUN):
            if start + _RUN <= width:
                least, any_above = best[count - 1], False
                for offset in range(_RUN):
                    any_above |= values[start + offset] > least
                if not any_above:
                    continue
            for column in range(start, min(start + _RUN, width)):
                value, place = values[column], count - 1
                if value > best[place]:
                    while place and value > best[place - 1]:
                        best[place], places[place] = best[place - 1], places[place - 1]
                        place -= 1
                    best[place], places[place] = value, column
