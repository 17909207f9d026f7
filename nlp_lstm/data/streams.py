"""Batches for truncated BPTT: each row reads on through the text from one batch to the next.

A batch holds `inputs` [T, B], `targets` [T, B] (negative past a row's end) and `characters_per_token`.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch

from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.corpus import TokenStream
from nlp_lstm.errors import UserError

PADDING = -1
# Evaluation starts from a blank state this often at most: seldom enough to cost next to nothing, yet it
# gives a batch its rows.
SEGMENT_TOKENS = 4096
EVALUATION_WINDOW = 128


class TrainingStreams:
    """The text as `batch_size` rows. Every token is a target exactly once in an epoch."""

    def __init__(self, stream: TokenStream, batch_size: int, bptt: int, shard: Shard, seed: int) -> None:
        shard.check_batch_size(batch_size)
        if len(stream) < 2 * batch_size:
            raise UserError(
                f"The training text has only {len(stream)} tokens, too few for data.batch_size={batch_size}. "
                "Lower it, or give more text."
            )
        self._stream, self._shard, self._seed = stream, shard, seed
        self._rows = even_bounds(len(stream), batch_size)
        # Even windows, because a last one of a few tokens would get a whole, noisy optimizer step. There
        # are two lengths at most.
        longest = math.ceil(len(stream) / batch_size)
        self._windows = even_bounds(longest, math.ceil(longest / bptt))

    def __len__(self) -> int:
        return len(self._windows) - 1

    def epoch(self, number: int, start: int = 0) -> Iterator[Batch]:
        # Turning the ring moves the places where gradients are cut, and which tokens share a batch.
        offset = np.random.default_rng([self._seed, number]).integers(len(self._stream))
        rows = self._rows + offset
        for index in range(start, len(self)):
            yield _window(self._stream, rows, self._windows[index], self._windows[index + 1], self._shard)


class EvaluationStreams:
    """Every token once, in segments that depend on neither the batch size nor the ranks."""

    def __init__(self, stream: TokenStream, batch_size: int, shard: Shard) -> None:
        self._stream, self._shard = stream, shard
        segments = even_bounds(len(stream), math.ceil(len(stream) / SEGMENT_TOKENS))
        groups = (
            segments[first : first + batch_size + 1] for first in range(0, len(segments) - 1, batch_size)
        )
        self._groups = [(rows, int(np.diff(rows).max())) for rows in groups if shard.rank < len(rows) - 1]

    def __len__(self) -> int:
        return sum(math.ceil(longest / EVALUATION_WINDOW) for _, longest in self._groups)

    def __iter__(self) -> Iterator[Batch]:
        for rows, longest in self._groups:
            for begin in range(0, longest, EVALUATION_WINDOW):
                yield _window(self._stream, rows, begin, min(begin + EVALUATION_WINDOW, longest), self._shard)


def even_bounds(total: int, parts: int) -> np.ndarray:
    """The `parts + 1` bounds of parts whose sizes differ by one at most, the larger ones first."""
    size, larger = divmod(total, parts)
    index = np.arange(parts + 1)
    return index * size + np.minimum(index, larger)


def _window(stream: TokenStream, rows: np.ndarray, begin: int, end: int, shard: Shard) -> Batch:
    """Steps `begin` to `end` of the rows that lie between the bounds `rows`."""
    starts, lengths = rows[:-1], np.diff(rows)
    count = int((lengths.clip(begin, end) - begin).sum())
    steps = np.arange(begin - 1, end)[:, None]
    tokens = stream.tokens[(starts[shard.rows] + steps) % len(stream)].astype(np.int64)  # [T + 1, B]
    tensors = {
        "inputs": torch.from_numpy(tokens[:-1]),
        "targets": torch.from_numpy(np.where(steps[1:] < lengths[shard.rows], tokens[1:], PADDING)),
        "characters_per_token": torch.tensor(stream.characters / len(stream)),
    }
    return Batch(tensors, global_count=count, global_tokens=count, continues=bool(begin > 0))
