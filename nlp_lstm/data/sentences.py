"""Batches of packed lines, for a language model that reads in both directions.

A batch holds `inputs` and `targets` [2, N], forward then backward, `characters_per_token`, and on the host
the `batch_sizes` of the packing. Each direction starts from a line end and predicts the line's tokens, then
a line end.
"""

from functools import partial

import numpy as np
import torch

from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.buckets import EvaluationBuckets, TrainingBuckets
from nlp_lstm.data.corpus import TokenStream
from nlp_lstm.data.ragged import packed_order

# Longer lines are cut into pieces, which bounds the memory of a step.
MAX_LINE_TOKENS = 512
_SCAN_TOKENS = 1 << 22


class TrainingSentences(TrainingBuckets):
    """Shuffled lines. Every token is a target exactly once in each direction in an epoch."""

    def __init__(self, stream: TokenStream, line_end: int, batch_size: int, shard: Shard, seed: int) -> None:
        bounds = _line_bounds(stream, line_end)
        super().__init__(np.diff(bounds), partial(_pack, stream, bounds), batch_size, shard, seed)


class EvaluationSentences(EvaluationBuckets):
    """Every line once, longest first."""

    def __init__(self, stream: TokenStream, line_end: int, batch_size: int, shard: Shard) -> None:
        bounds = _line_bounds(stream, line_end)
        super().__init__(np.diff(bounds), partial(_pack, stream, bounds), batch_size, shard)


def _line_bounds(stream: TokenStream, line_end: int) -> np.ndarray:
    """Where each line or piece of a line starts, and where the last one ends."""
    before_last = stream.tokens[:-1]
    starts = [
        np.flatnonzero(before_last[first : first + _SCAN_TOKENS] == line_end) + first + 1
        for first in range(0, len(before_last), _SCAN_TOKENS)
    ]
    bounds = np.concatenate([np.array([0]), *starts, np.array([len(stream)])])
    cuts = [
        cut
        for line in np.flatnonzero(np.diff(bounds) > MAX_LINE_TOKENS)
        for cut in range(bounds[line] + MAX_LINE_TOKENS, bounds[line + 1], MAX_LINE_TOKENS)
    ]
    return np.insert(bounds, np.searchsorted(bounds, cuts), cuts)


def _pack(stream: TokenStream, bounds: np.ndarray, lines: np.ndarray, shard: Shard) -> Batch:
    """This rank's share of `lines`, which come longest first."""
    count = int((bounds[lines + 1] - bounds[lines]).sum())
    starts, ends = bounds[lines[shard.rows]], bounds[lines[shard.rows] + 1]
    step, row, batch_sizes = packed_order(ends - starts)
    forward, backward = starts[row] + step, ends[row] - 1 - step
    tensors = {
        "inputs": torch.from_numpy(stream.tokens[np.stack([forward - 1, backward])].astype(np.int64)),
        "targets": torch.from_numpy(stream.tokens[np.stack([forward, backward - 1])].astype(np.int64)),
        "characters_per_token": torch.tensor(stream.characters / len(stream)),
    }
    return Batch(tensors, global_count=count, global_tokens=count, host={"batch_sizes": batch_sizes})
