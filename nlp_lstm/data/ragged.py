"""Sequences of different lengths, kept end to end and gathered into packed rows without any padding."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import accumulate, chain, count, pairwise
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

Item = TypeVar("Item", bound=Hashable)


@dataclass(frozen=True)
class Ragged:
    values: np.ndarray
    # Where each sequence starts, and where the last one ends.
    bounds: np.ndarray

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int] | np.ndarray]) -> Self:
        """Of lists or arrays of ids, or of arrays [T, ...] of frames."""
        bounds = bounds_of(sequences)
        if sequences and isinstance(sequences[0], np.ndarray):
            return cls(np.concatenate(sequences), bounds)
        return cls(np.fromiter(chain.from_iterable(sequences), np.int32, bounds[-1]), bounds)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([[0], *(part.lengths for part in parts)])
        return cls(np.concatenate([part.values for part in parts]), lengths.cumsum())

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:end] for start, end in pairwise(self.bounds.tolist()))

    def tolist(self) -> list[list[Any]]:
        values = self.values.tolist()
        return [values[start:end] for start, end in pairwise(self.bounds.tolist())]

    @property
    def lengths(self) -> np.ndarray:
        return self.bounds[1:] - self.bounds[:-1]

    def total_length(self, chosen: np.ndarray) -> int:
        return int((self.bounds[chosen + 1] - self.bounds[chosen]).sum())

    def pack(self, chosen: np.ndarray) -> tuple[Tensor, Tensor]:
        """The `data` [N, ...] and `batch_sizes` [T] of a `PackedSequence`. `chosen` come longest first."""
        starts = self.bounds[chosen]
        if len(chosen) == 1:
            rows = self.values[starts[0] : self.bounds[chosen[0] + 1]].copy()
            batch_sizes = torch.from_numpy(np.ones(len(rows), np.int64))
        else:
            step, row, batch_sizes = packed_order(self.bounds[chosen + 1] - starts)
            rows = self.values[starts[row] + step]
        return torch.from_numpy(rows.astype(np.int64) if rows.ndim == 1 else rows), batch_sizes

    def select(self, kept: np.ndarray) -> Self:
        """The sequences where `kept` is true."""
        if kept.all():
            return self
        return type(self)(self.values[kept.repeat(self.lengths)], np.append(0, self.lengths[kept].cumsum()))

    def take(self, chosen: np.ndarray) -> Self:
        starts = self.bounds[chosen]
        places, bounds = span_places(starts, self.bounds[chosen + 1] - starts)
        return type(self)(self.values[places], bounds)

    def heads(self, most: int | None) -> Self:
        """The first `most` values of each sequence."""
        if most is None:
            return self
        places, bounds = span_places(self.bounds[:-1], np.minimum(self.lengths, most))
        return type(self)(self.values[places], bounds)

    def ended(self, value: int, where: np.ndarray | None = None) -> Self:
        """With `value` after each sequence, or after those where `where` is true."""
        where = np.ones(len(self), bool) if where is None else where
        values = np.insert(self.values, self.bounds[1:][where], value)
        return type(self)(values, self.bounds + np.append(0, where.cumsum()))

    def never_empty(self, value: int) -> Self:
        """With `value` for each empty sequence, which packed rows cannot hold."""
        lengths = self.lengths
        return self if np.count_nonzero(lengths) == len(lengths) else self.ended(value, lengths == 0)

    def replaced(self, source: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Self:
        """With each value `v` replaced by the span of `source` at `starts[v]` and of `lengths[v]`."""
        if (lengths == 1).all():
            return type(self)(source[starts].take(self.values), self.bounds)
        places, bounds = span_places(starts.take(self.values), lengths.take(self.values))
        return type(self)(source.take(places), bounds[self.bounds])


def numbered(items: Iterable[Item]) -> tuple[np.ndarray, list[Item]]:
    """Each item's index among the distinct ones, and those, in the order in which they first come."""
    numbers: dict[Item, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, items), np.int32), list(numbers)


def bounds_of(sequences: Sequence[Sized]) -> np.ndarray:
    return np.fromiter(accumulate(map(len, sequences), initial=0), np.int64, len(sequences) + 1)


def span_places(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every index in these spans, end to end, and the bounds of each span among them."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=bounds[1:])
    places = (starts - bounds[:-1]).repeat(lengths)
    places += np.arange(len(places))
    return places, bounds


def unpack(rows: Tensor, batch_sizes: Tensor) -> list[np.ndarray]:
    """Each sequence of packed `rows` [N]."""
    real = np.arange(int(batch_sizes[0]))[:, None] < batch_sizes.numpy()  # [B, T]
    padded = np.zeros(real.shape, (values := rows.cpu().numpy()).dtype)
    padded.T[real.T] = values
    return [row[:length] for row, length in zip(padded, real.sum(1).tolist(), strict=True)]


def packed_order(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, Tensor]:
    """The step [N] and the sequence [N] of each packed row, and `batch_sizes` [T], for falling `lengths`."""
    steps = np.arange(lengths[0])
    sizes = (-lengths).searchsorted(-steps)
    step = steps.repeat(sizes)
    return step, np.arange(len(step)) - (sizes.cumsum() - sizes)[step], torch.from_numpy(sizes)
