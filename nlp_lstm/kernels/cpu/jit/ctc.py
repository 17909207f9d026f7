"""The compiled side of `kernels.ctc`. Each worker takes whole sequences, in turn with the others.

A transcript's **states** are its tokens with a blank around each. At one step, their probabilities differ by
more than a float64 can hold, and logarithms would cost three exponentials and a logarithm for each. So they are
**wide** numbers: an int64 laid out like a float, with a signed exponent in its upper half and the fraction in its
lower half. Those compare as integers do, and shifts convert them, all in vector instructions.
"""

import math
from typing import Any

import numba
import numpy as np

from nlp_lstm.kernels.cpu.jit.compiler import (
    device_function,
    floats_at,
    integers_at,
    own_turn,
    tuple_at,
)
from nlp_lstm.kernels.cpu.jit.sequences import doubles, extent
from nlp_lstm.kernels.ctc import MARGIN

_FRACTION_BITS = 32
# What a float64 has more: bits of fraction, and a bias on the exponent.
_CUT_BITS, _BIAS = 52 - _FRACTION_BITS, 1023 << _FRACTION_BITS
_ONE, _ZERO = 0, -(1 << 61)
_LN2 = math.log(2)
_LEAST_LOG = (_ZERO >> _FRACTION_BITS) * _LN2
# Products of smaller marginals would be subnormal, which is slow.
_LEAST_MARGINAL = 1e-30


def losses(arguments: Any) -> None:
    """Each sequence's loss and, unless `d_scores_at` is 0, the gradient. Each worker keeps `kept` steps."""
    scores_at, sizes_at, tokens, steps, vocabulary, targets_at, bounds_at = tuple_at(arguments, 0, 7)
    blank, losses_at, d_scores_at, kept, width, integer_work_at, work_at = tuple_at(arguments, 7, 7)
    worker, workers = own_turn()
    sizes, targets, bounds = integers_at(sizes_at), integers_at(targets_at), integers_at(bounds_at)
    scores = numba.carray(floats_at(scores_at), (tokens, vocabulary))
    d_scores = numba.carray(floats_at(d_scores_at), (tokens, vocabulary))
    integer_work = numba.carray(integers_at(integer_work_at), (workers, 2 + kept, width))[worker]
    work, trellis = doubles(work_at, (workers, 4, width))[worker], integer_work[2:]
    for first in range(worker, sizes[0], workers):
        length, last = extent(sizes, steps, first)
        count = 2 * (bounds[first + 1] - bounds[first]) + 1
        states, skips = integer_work[0, :count], integer_work[1, :count]
        states[:], skips[:], needed = blank, 0, 0
        for state in range(1, count, 2):
            states[state] = targets[bounds[first] + state // 2]
            # A blank must stand between two equal tokens.
            repeats = state > 1 and states[state] == states[state - 2]
            skips[state], needed = not repeats, needed + 1 + repeats
        loss = _sum_paths(scores, sizes, first, length, states, skips, trellis, work[0])
        if needed > length and not math.isnan(loss):
            loss = 0.0
        elif d_scores_at and math.isfinite(loss):
            _subtract_marginals(d_scores, sizes, last, length, states, skips, trellis, work)
        elif d_scores_at:
            d_scores[first] = math.nan
        doubles(losses_at, sizes[0])[first] = loss


@device_function
def _narrow(wide: int, scale: int) -> float:
    """`wide` over the power of two `scale`, which is no less than half of it."""
    return np.int64(max(wide - scale + _BIAS, 0) << _CUT_BITS).view(np.float64)


@device_function
def _widen(value: float, scale: int) -> Any:
    """`value` times the power of two `scale`."""
    return max((np.float64(value).view(np.int64) >> _CUT_BITS) - _BIAS + scale, _ZERO)


@device_function
def _ways_in(before: Any, state: int, skips: int) -> tuple[float, float, float, int]:
    """The probabilities of the state and of the one and two before it, over the power of two that follows."""
    stay, move, skip = before[state + 2], before[state + 1], before[state]
    skip = skip if skips else _ZERO
    scale = max(stay, move, skip) >> _FRACTION_BITS << _FRACTION_BITS
    return _narrow(stay, scale), _narrow(move, scale), _narrow(skip, scale), scale


@device_function
def _exp(log: float) -> tuple[float, Any]:
    """A number near 1, and the power of two that it is to be multiplied by."""
    exponent = np.rint(log * (1 / _LN2))
    rest, series = log - exponent * _LN2, 1.0
    for power in range(8, 0, -1):
        series = 1 + series * (rest * (1 / power))
    return series, np.int64(exponent) << _FRACTION_BITS


@device_function
def _sum_paths(
    scores: Any, sizes: Any, token: int, length: int, states: Any, skips: Any, trellis: Any, logs: Any
) -> float:
    """The loss. Row t + 1 of the trellis, which wraps around, is each state's probability after step t."""
    count = len(states)
    trellis[0], trellis[:, :MARGIN] = _ZERO, _ZERO
    trellis[0, MARGIN], broken = _ONE, False
    for step in range(length):
        before, now = trellis[step % len(trellis)], trellis[(step + 1) % len(trellis), MARGIN:]
        for state in range(count):
            log = scores[token, states[state]]
            broken |= math.isnan(log)
            logs[state] = log if log > _LEAST_LOG else _LEAST_LOG
        for state in range(count):
            stay, move, skip, scale = _ways_in(before, state, skips[state])
            factor, own_scale = _exp(logs[state])
            now[state] = _widen((stay + move + skip) * factor, scale + own_scale)
        token += sizes[step]
    # A path ends on the last token or on the blank after it.
    stay, move, _, scale = _ways_in(trellis[length % len(trellis)], count - 1, 0)
    loss = -math.log(stay + move) - (scale >> _FRACTION_BITS) * _LN2
    # Sums of `_ZERO` drift a little above it.
    return math.nan if broken else loss if loss < -_LEAST_LOG / 2 else math.inf


@device_function
def _subtract_marginals(
    d_scores: Any, sizes: Any, token: int, length: int, states: Any, skips: Any, trellis: Any, work: Any
) -> None:
    """From the last `token` back, each state's marginal is divided among the ways into it."""
    count, marginals, stays, moves, skipped = len(states), work[0], work[1], work[2], work[3]
    work[:] = 0.0
    marginals[count - 1] = 1.0
    for step in range(length - 1, -1, -1):
        after = trellis[step + 1]
        for state in range(count):
            stay, move, skip, _ = _ways_in(after, state, skips[state])
            ratio = marginals[state] / (stay + move + skip)
            stays[state], moves[state], skipped[state] = ratio * stay, ratio * move, ratio * skip
        for state in range(count):
            marginal = stays[state] + moves[state + 1] + skipped[state + 2]
            marginals[state] = marginal if marginal > _LEAST_MARGINAL else 0.0
        for state in range(count):
            if marginals[state]:
                d_scores[token, states[state]] -= marginals[state]
        token -= sizes[max(step - 1, 0)]
