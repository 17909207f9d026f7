"""The compiled side of `kernels.crf`. Each worker takes whole sequences, in turn with the others."""

import math
from collections import namedtuple
from typing import Any

from nlp_lstm.kernels.cpu.jit.compiler import (
    device_function,
    integers_at,
    own_turn,
    tuple_at,
)
from nlp_lstm.kernels.cpu.jit.sequences import doubles, extent

# A smaller sum of weights may have lost terms to underflow, so it is taken again from their logarithms.
_LEAST_SAFE_SUM = 1e-200

# For each step and tag [T, K]: `totals`, the log of the summed weight of the paths that end there; `shares`,
# their exponentials over that of the step's greatest; and `reaching`, the shares of the step before times the
# weights of the pairs.
Trellis = namedtuple("Trellis", "totals shares reaching")
# The `table` [K + 1, K + 1], the greatest of its pairs, and their `weights` exp(pair - top) [K, K].
Pairs = namedtuple("Pairs", "table top weights transposed")


def losses(arguments: Any) -> None:
    """Each sequence's loss and, unless their addresses are 0, the gradients. Each worker has a `d_table`."""
    scores_at, table_at, sizes_at, tokens, steps, count, work_at = tuple_at(arguments, 0, 7)
    tags_at, losses_at, d_scores_at, d_tables_at = tuple_at(arguments, 7, 4)
    worker, workers = own_turn()
    sizes, tags = integers_at(sizes_at), integers_at(tags_at)
    scores, d_scores = doubles(scores_at, (tokens, count)), doubles(d_scores_at, (tokens, count))
    table = doubles(table_at, (count + 1, count + 1))
    d_table = doubles(d_tables_at, (workers, count + 1, count + 1))[worker]
    work = doubles(work_at, (workers, 3, steps + count, count))[worker]
    trellis, pair_sums = Trellis(work[0, :steps], work[1, :steps], work[2, :steps]), work[2, steps:]
    pairs = _weigh(table, work[0, steps:], work[1, steps:])
    pair_sums[:] = 0.0
    for first in range(worker, sizes[0], workers):
        length, last = extent(sizes, steps, first)
        log_partition = _sum_paths(scores, pairs, sizes, first, length, trellis)
        if d_scores_at:
            _marginals(pairs, sizes, last, length, trellis, d_scores, d_table, pair_sums)
        given, before, token = 0.0, count, first
        for step in range(length):
            tag = tags[token]
            given += scores[token, tag] + table[before, tag]
            if d_scores_at:
                d_scores[token, tag] -= 1
                d_table[before, tag] -= 1
            before, token = tag, token + sizes[step]
        if d_scores_at:
            d_table[before, count] -= 1
        doubles(losses_at, sizes[0])[first] = log_partition - (given + table[before, count])
    for before in range(count if d_scores_at else 0):
        for tag in range(count):
            d_table[before, tag] += pairs.weights[before, tag] * pair_sums[before, tag]


def best_paths(arguments: Any) -> None:
    """Viterbi's search. It keeps only scores, and finds the one pointer of each step that it needs again."""
    scores_at, table_at, sizes_at, tokens, steps, count, work_at, tags_at = tuple_at(arguments, 0, 8)
    sizes, tags = integers_at(sizes_at), integers_at(tags_at)
    scores, table = doubles(scores_at, (tokens, count)), doubles(table_at, (count + 1, count + 1))
    worker, workers = own_turn()
    best = doubles(work_at, (workers, steps, count))[worker]
    for first in range(worker, sizes[0], workers):
        length, token = extent(sizes, steps, first)[0], first
        for tag in range(count):
            best[0, tag] = scores[token, tag] + table[count, tag]
        for step in range(1, length):
            token += sizes[step - 1]
            now = best[step]
            now[:] = -math.inf
            for before in range(count):
                so_far, row = best[step - 1, before], table[before]
                for tag in range(count):
                    now[tag] = max(now[tag], so_far + row[tag])
            for tag in range(count):
                now[tag] += scores[token, tag]
        after = count
        for step in range(length - 1, -1, -1):
            tags[token] = after = _best_before(best[step], table, after)[0]
            token -= sizes[max(step - 1, 0)]


@device_function
def _best_before(totals: Any, table: Any, after: int) -> tuple[int, float]:
    """The first of the tags with the greatest total once `after` has followed, and that total."""
    best, most = 0, -math.inf
    for tag in range(len(totals)):
        total = totals[tag] + table[tag, after]
        if total > most:
            best, most = tag, total
    return best, most


@device_function
def _log_reaching(totals: Any, table: Any, after: int) -> float:
    """The log of the summed weight of the paths that go on to `after`, however far apart they are."""
    most, weight = _best_before(totals, table, after)[1], 0.0
    for tag in range(len(totals)):
        total = totals[tag] + table[tag, after]
        if total != -math.inf:
            weight += math.exp(total - most)
    return most + math.log(weight)


@device_function
def _weigh(table: Any, weights: Any, transposed: Any) -> Pairs:
    count, top = len(weights), -math.inf
    for before in range(count):
        for tag in range(count):
            top = max(top, table[before, tag])
    top = top if top > -math.inf else 0.0
    for before in range(count):
        for tag in range(count):
            weights[before, tag] = transposed[tag, before] = math.exp(table[before, tag] - top)
    return Pairs(table, top, weights, transposed)


@device_function
def _multiply(vector: Any, matrix: Any, out: Any) -> None:
    out[:] = 0.0
    for row in range(len(vector)):
        factor, entries = vector[row], matrix[row]
        for column in range(len(out)):
            out[column] += factor * entries[column]


@device_function
def _sum_paths(scores: Any, pairs: Pairs, sizes: Any, token: int, length: int, trellis: Trellis) -> float:
    """Fill the trellis, and return the log of the summed weight of all paths."""
    table, count = pairs.table, len(pairs.weights)
    for tag in range(count):
        trellis.totals[0, tag] = scores[token, tag] + table[count, tag]
    for step in range(1, length):
        token += sizes[step - 1]
        before, shares, reaching = trellis.totals[step - 1], trellis.shares[step - 1], trellis.reaching[step]
        most = -math.inf
        for tag in range(count):
            most = max(most, before[tag])
        for tag in range(count):
            shares[tag] = math.exp(before[tag] - most)
        _multiply(shares, pairs.weights, reaching)
        for tag in range(count):
            if reaching[tag] < _LEAST_SAFE_SUM:
                reached = _log_reaching(before, table, tag)
            else:
                reached = most + pairs.top + math.log(reaching[tag])
            trellis.totals[step, tag] = reached + scores[token, tag]
    return _log_reaching(trellis.totals[length - 1], table, count)


@device_function
def _pass_back(marginal: float, totals: Any, table: Any, after: int, earlier: Any, d_table: Any) -> None:
    """Divide the probability of `after` among the tags before it, from logarithms."""
    if marginal != 0:
        reached = _log_reaching(totals, table, after)
        for tag in range(len(totals)):
            part = marginal * math.exp(totals[tag] + table[tag, after] - reached)
            earlier[tag] += part
            d_table[tag, after] += part


@device_function
def _marginals(
    pairs: Pairs, sizes: Any, token: int, length: int, trellis: Trellis, out: Any, d_table: Any, sums: Any
) -> None:
    """Each tag's probability at each step, from the last `token` back.

    Those of the pairs are added to `d_table`, or to `sums`, which still lack their weights.
    """
    table, count = pairs.table, len(sums)
    out[token] = 0.0
    _pass_back(1.0, trellis.totals[length - 1], table, count, out[token], d_table)
    for step in range(length - 1, 0, -1):
        now, earlier = out[token], out[token - sizes[step - 1]]
        token -= sizes[step - 1]
        shares, reaching, ratios = trellis.shares[step - 1], trellis.reaching[step], trellis.shares[step]
        for tag in range(count):
            ratios[tag] = 0.0 if reaching[tag] < _LEAST_SAFE_SUM else now[tag] / reaching[tag]
        _multiply(ratios, pairs.transposed, earlier)
        for before in range(count):
            share, row = shares[before], sums[before]
            earlier[before] *= share
            for tag in range(count):
                row[tag] += share * ratios[tag]
        for tag in range(count):
            if reaching[tag] < _LEAST_SAFE_SUM:
                _pass_back(now[tag], trellis.totals[step - 1], table, tag, earlier, d_table)
    for tag in range(count):
        d_table[count, tag] += out[token, tag]
