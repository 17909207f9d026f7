"""Batches of examples of similar length, for any kind of example."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.streams import even_bounds
from nlp_lstm.errors import UserError

# Given the indices of a global batch, longest first, it builds the batch of `indices[shard.rows]`, one at least.
Collate = Callable[[np.ndarray, Shard], Batch]
Input = TypeVar("Input")
Encoded = TypeVar("Encoded", bound=Sized)
Output = TypeVar("Output")

# This many batches' worth of examples are sorted by length: rows end together, yet batches still vary.
_BATCHES_PER_POOL = 16
# A batch of long inputs to predict or score is made smaller, so that a size which suits short ones is always safe.
MOST_STEPS = 1 << 15


class TrainingBuckets:
    """Shuffled examples, each exactly once in an epoch."""

    def __init__(
        self, lengths: np.ndarray, collate: Collate, batch_size: int, shard: Shard, seed: int
    ) -> None:
        shard.check_batch_size(batch_size)
        self._lengths, self._collate, self._shard, self._seed = lengths, collate, shard, seed
        count = len(lengths)
        if not count:
            raise UserError("The training data has no examples.")
        # Even batches, so that no step rests on a few examples that were left over.
        self._bounds = even_bounds(count, math.ceil(count / batch_size))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def epoch(self, number: int, start: int = 0) -> Iterator[Batch]:
        random = np.random.default_rng([self._seed, number])
        order = random.permutation(len(self._lengths))
        for pool in np.split(order, self._bounds[_BATCHES_PER_POOL:-1:_BATCHES_PER_POOL]):
            pool[:] = pool[longest_first(self._lengths[pool])]
        for index in random.permutation(len(self))[start:]:
            yield _share(self._collate, order[self._bounds[index] : self._bounds[index + 1]], self._shard)


class TokenBuckets:
    """As `TrainingBuckets`, but a batch has about `batch_tokens` of the examples' `tokens`."""

    def __init__(
        self,
        lengths: np.ndarray,
        tokens: np.ndarray,
        collate: Collate,
        batch_tokens: int,
        shard: Shard,
        seed: int,
    ) -> None:
        self._lengths, self._tokens, self._collate = lengths, tokens, collate
        self._shard, self._seed = shard, seed
        self._count = min(math.ceil(tokens.sum() / batch_tokens), len(tokens))
        if len(tokens) < self._count * shard.world_size:
            raise UserError(
                f"data.batch_tokens={batch_tokens} is shared among all {shard.world_size} ranks, and gives "
                "fewer rows than that. Raise it, add data, or use fewer devices."
            )

    def __len__(self) -> int:
        return self._count

    def epoch(self, number: int, start: int = 0) -> Iterator[Batch]:
        random = np.random.default_rng([self._seed, number])
        shuffled = self._cut(random.permutation(len(self._tokens)), len(self))
        batches = []
        for first in range(0, len(self), _BATCHES_PER_POOL):
            parts = shuffled[first : first + _BATCHES_PER_POOL]
            pool = np.concatenate(parts)
            batches += self._cut(pool[longest_first(self._lengths[pool])], len(parts))
        for index in random.permutation(len(self))[start:]:
            yield _share(self._collate, batches[index], self._shard)

    def _cut(self, order: np.ndarray, parts: int) -> list[np.ndarray]:
        """Runs with about equal numbers of tokens, none of them empty."""
        tokens, before = self._tokens[order], np.arange(1, parts)
        cuts = np.searchsorted(tokens.cumsum() - tokens / 2, before * (tokens.sum() / parts))
        spare = np.maximum.accumulate(cuts - before).clip(0, len(order) - parts)
        return np.split(order, before + spare)


class EvaluationBuckets:
    """Every example once, longest first. `most_steps` bounds a batch's rows times its longest length."""

    def __init__(
        self,
        lengths: np.ndarray,
        collate: Collate,
        batch_size: int,
        shard: Shard,
        most_steps: int | None = None,
    ) -> None:
        self._collate, self._shard = collate, shard
        order, batches = longest_first(lengths), []
        while len(order):
            size = batch_size if most_steps is None else _rows(batch_size, most_steps, lengths[order[0]])
            batches.append(order[:size])
            order = order[size:]
        self._batches = [batch for batch in batches if shard.rank < len(batch)]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Batch]:
        return (self._collate(batch, self._shard) for batch in self._batches)


def map_in_buckets(
    inputs: Iterable[Input],
    batch_size: int,
    encode: Callable[[list[Input]], Sequence[Encoded]],
    process: Callable[[list[Encoded]], Iterable[Output]],
) -> Iterator[Output]:
    """One output for every input, in order, in bounded memory. `process` gets batches, longest first."""
    remaining = iter(inputs)
    # At batch size 1 nothing is read ahead, so a person or a program can wait for each answer.
    while pool := list(islice(remaining, batch_size * min(batch_size, _BATCHES_PER_POOL))):
        encoded = encode(pool)
        if len(pool) == 1:
            yield from process(list(encoded))
            continue
        lengths = list(map(len, encoded))
        outputs: dict[int, Any] = dict.fromkeys(range(len(pool)))
        order, first = sorted(outputs, key=lengths.__getitem__, reverse=True), 0
        while first < len(order):
            batch = order[first : first + _rows(batch_size, MOST_STEPS, lengths[order[first]])]
            outputs.update(zip(batch, process([encoded[index] for index in batch]), strict=True))
            first += len(batch)
        yield from outputs.values()


def longest_first(lengths: np.ndarray) -> np.ndarray:
    return np.argsort(-lengths, kind="stable")


def _share(collate: Collate, chosen: np.ndarray, shard: Shard) -> Batch:
    """Batches do not depend on the number of ranks, so a small one leaves some ranks only its counts."""
    if shard.rank < len(chosen):
        return collate(chosen, shard)
    first = collate(chosen, replace(shard, rank=0))
    return Batch({}, first.global_count, first.global_tokens)


def _rows(batch_size: int, most_steps: int, longest: int) -> int:
    return min(batch_size, max(1, most_steps // max(1, longest)))
