"""Batches of packed lines, for a language model that reads in both directions.

A batch holds `inputs` and `targets` [2, N], forward then backward, `characters_per_token`, and on the host
the `batch_sizes` of the packing. Each direction starts from a line end and predicts the line's tokens, then
a line end.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch

from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.corpus import TokenStream
from nlp_lstm.data.streams import even_bounds
from nlp_lstm.errors import UserError

# Longer lines are cut into pieces, which bounds the memory of a step.
MAX_LINE_TOKENS = 512
# Training sorts this many batches' worth of lines by length: rows end together, yet batches still vary.
_BATCHES_PER_POOL = 16
_SCAN_TOKENS = 1 << 22


class TrainingSentences:
    """Shuffled lines. Every token is a target exactly once in each direction in an epoch."""

    def __init__(self, stream: TokenStream, line_end: int, batch_size: int, shard: Shard, seed: int) -> None:
        shard.check_batch_size(batch_size)
        self._stream, self._shard, self._seed = stream, shard, seed
        self._bounds = _line_bounds(stream, line_end)
        lines = len(self._bounds) - 1
        if lines < shard.world_size:
            raise UserError(
                f"The training text has only {lines} lines for {shard.world_size} ranks. Use fewer devices."
            )
        # Even batches, so that none is too small to give every rank a row.
        self._batches = even_bounds(lines, min(math.ceil(lines / batch_size), lines // shard.world_size))

    def __len__(self) -> int:
        return len(self._batches) - 1

    def epoch(self, number: int, start: int = 0) -> Iterator[Batch]:
        random = np.random.default_rng([self._seed, number])
        lengths = np.diff(self._bounds)
        order = random.permutation(len(lengths))
        for pool in np.split(order, self._batches[_BATCHES_PER_POOL:-1:_BATCHES_PER_POOL]):
            pool[:] = pool[np.argsort(-lengths[pool], kind="stable")]
        for index in random.permutation(len(self))[start:]:
            lines = order[self._batches[index] : self._batches[index + 1]]
            yield _pack(self._stream, self._bounds, lines, self._shard)


class EvaluationSentences:
    """Every line once, longest first."""

    def __init__(self, stream: TokenStream, line_end: int, batch_size: int, shard: Shard) -> None:
        self._stream, self._shard = stream, shard
        self._bounds = _line_bounds(stream, line_end)
        order = np.argsort(-np.diff(self._bounds), kind="stable")
        batches = np.split(order, range(batch_size, len(order), batch_size))
        self._batches = [lines for lines in batches if shard.rank < len(lines)]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Batch]:
        return (_pack(self._stream, self._bounds, lines, self._shard) for lines in self._batches)


def _line_bounds(stream: TokenStream, line_end: int) -> np.ndarray:
    """Where each line or piece of a line starts, and where the last one ends."""
    ends = [
        np.flatnonzero(stream.tokens[first : first + _SCAN_TOKENS] == line_end) + first + 1
        for first in range(0, len(stream), _SCAN_TOKENS)
    ]
    bounds = np.unique(np.concatenate([np.array([0, len(stream)]), *ends]))
    cuts = [
        np.arange(bounds[line], bounds[line + 1], MAX_LINE_TOKENS)
        for line in np.flatnonzero(np.diff(bounds) > MAX_LINE_TOKENS)
    ]
    return np.unique(np.concatenate([bounds, *cuts]))


def _pack(stream: TokenStream, bounds: np.ndarray, lines: np.ndarray, shard: Shard) -> Batch:
    """This rank's share of `lines`, which come longest first."""
    count = int((bounds[lines + 1] - bounds[lines]).sum())
    starts, ends = bounds[lines[shard.rows]], bounds[lines[shard.rows] + 1]
    real = np.arange(ends[0] - starts[0])[:, None] < ends - starts  # [T, B]
    step, row = np.nonzero(real)  # [N] each, in packed order
    forward, backward = starts[row] + step, ends[row] - 1 - step
    tensors = {
        "inputs": torch.from_numpy(stream.tokens[np.stack([forward - 1, backward])].astype(np.int64)),
        "targets": torch.from_numpy(stream.tokens[np.stack([forward, backward - 1])].astype(np.int64)),
        "characters_per_token": torch.tensor(stream.characters / len(stream)),
    }
    host = {"batch_sizes": torch.from_numpy(real.sum(1))}
    return Batch(tensors, global_count=count, global_tokens=count, host=host)
