"""The kernel of `tasks.class_evidence`, whose `look_up` says what it computes."""

import math
from typing import Any

from numba import carray, float32

from nlp_lstm.kernels.cpu.jit.compiler import floats_at, integers_at, own_turn, tuple_at
from nlp_lstm.kernels.cpu.jit.loops import own_sequences


def look_up(arguments: Any) -> None:
    ids_at, labels_at, offsets, steps, sequences, classes = tuple_at(arguments, 0, 6)
    counts_at, imagined_at, token_rows, pair_rows, multiplier, ratios_at, votes_at = tuple_at(arguments, 6, 7)
    ids, labels, starts = integers_at(ids_at), integers_at(labels_at), integers_at(offsets)
    counts, imagined = carray(floats_at(counts_at), (token_rows + pair_rows, classes)), floats_at(imagined_at)
    ratios = carray(floats_at(ratios_at), (starts[steps], 2, classes))
    votes = carray(floats_at(votes_at), (sequences, 2, classes))
    first, stop = own_sequences(starts, steps, *own_turn())
    votes[first:stop] = 0
    for step in range(steps):
        following = starts[step + 2] - starts[step + 1] if step + 1 < steps else 0
        for sequence in range(first, min(stop, starts[step + 1] - starts[step])):
            token, own = starts[step] + sequence, labels[sequence] if labels_at else -1
            pair = (ids[starts[step - 1] + sequence] + 1 if step else 0) * multiplier + ids[token]
            for table, row in enumerate((ids[token] % token_rows, token_rows + pair % pair_rows)):
                total = float32(0)
                for label in range(classes):
                    count = counts[row, label] - float32(label == own)
                    ratio = math.log(float32(1) + count / imagined[label]) if count > 0 else float32(0)
                    ratios[token, table, label] = ratio
                    total += ratio
                for label in range(classes):
                    ratios[token, table, label] -= total / float32(classes)
                    votes[sequence, table, label] += ratios[token, table, label]
                    if sequence >= following:
                        votes[sequence, table, label] /= math.sqrt(step + 1)
