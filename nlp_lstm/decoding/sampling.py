"""Draw tokens from logits.

The arithmetic is NumPy's, whose calls cost a fraction of torch's on one row of logits.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nlp_lstm.checks import check_integer, check_number
from nlp_lstm.errors import UserError

# From fp32 logits [V] to a token.
Picker = Callable[[np.ndarray], int]

# A running sum is slow, so from many entries a block of this many is drawn first.
_BLOCK = 256
_SMALLEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Sampling:
    """Temperature applies first, then top-k, then top-p. Temperature 0 always takes the likeliest token."""

    temperature: float = 1.0
    top_k: int = 0  # 0 keeps all.
    top_p: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature)
        check_integer("top-k", self.top_k, 0)
        if not isinstance(self.top_p, int | float) or not 0 < self.top_p <= 1:
            raise UserError(f"top-p must be above 0 and at most 1, not {self.top_p!r}.")
        if self.seed is not None:
            check_integer("seed", self.seed, 0)

    def picker(self) -> Picker:
        # A generator of our own leaves the global ones alone, and draws the same for every device.
        generator = random.Random(self.seed)
        return lambda logits: _pick(logits, self, generator)


def _pick(logits: np.ndarray, sampling: Sampling, generator: random.Random) -> int:
    best = logits.argmax()
    if sampling.temperature < _SMALLEST:
        return int(best)
    peak, candidates = logits[best], None
    if 0 < sampling.top_k < len(logits):
        candidates = _largest(logits, sampling.top_k)
        logits = logits[candidates]
    # Shifted first, so that a tiny temperature can only take an entry to a weight of zero.
    weights = logits - peak
    with np.errstate(over="ignore"):
        weights /= min(sampling.temperature, _LARGEST)
    np.exp(weights, out=weights)
    if sampling.top_p < 1:
        held = np.sort(weights)[::-1].cumsum(dtype=np.float64)
        kept = _largest(weights, 1 + int(held[:-1].searchsorted(sampling.top_p * held[-1], "right")))
        weights, candidates = weights[kept], kept if candidates is None else candidates[kept]
    choice = _draw(weights, generator)
    return choice if candidates is None else int(candidates[choice])


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Their places, in order, as the order that a partition leaves depends on the processor."""
    return np.sort(values.argpartition(-count)[-count:])


def _draw(weights: np.ndarray, generator: random.Random) -> int:
    if len(weights) > 4 * _BLOCK:
        start = _BLOCK * _draw(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)), generator)
        return start + _draw(weights[start : start + _BLOCK], generator)
    # The point lies in (0, 1] of the way, so it never lands on an entry of weight zero.
    cumulative = np.add.accumulate(weights, dtype=np.float64)
    return int(cumulative.searchsorted((1 - generator.random()) * cumulative[-1]))
