"""Sequences of different lengths, kept end to end and gathered into packed rows without any padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Ragged:
    values: np.ndarray
    # Where each sequence starts, and where the last one ends.
    bounds: np.ndarray

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int] | np.ndarray]) -> Self:
        """Of lists of ids, or of arrays [T, ...] of frames."""
        bounds = np.cumsum([0, *map(len, sequences)])
        if sequences and isinstance(sequences[0], np.ndarray) and sequences[0].ndim > 1:
            return cls(np.concatenate(sequences), bounds)
        return cls(np.fromiter(chain.from_iterable(sequences), np.int32, bounds[-1]), bounds)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        lengths = np.concatenate([[0], *(part.lengths for part in parts)])
        return cls(np.concatenate([part.values for part in parts]), lengths.cumsum())

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    def total_length(self, chosen: np.ndarray) -> int:
        return int((self.bounds[chosen + 1] - self.bounds[chosen]).sum())

    def pack(self, chosen: np.ndarray) -> tuple[Tensor, Tensor]:
        """The `data` [N, ...] and `batch_sizes` [T] of a `PackedSequence`. `chosen` come longest first."""
        starts = self.bounds[chosen]
        step, row, batch_sizes = packed_order(self.bounds[chosen + 1] - starts)
        rows = self.values[starts[row] + step]
        return torch.from_numpy(rows.astype(np.int64) if rows.ndim == 1 else rows), batch_sizes

    def select(self, kept: np.ndarray) -> Self:
        """The sequences where `kept` is true."""
        if kept.all():
            return self
        return type(self)(self.values[kept.repeat(self.lengths)], np.append(0, self.lengths[kept].cumsum()))


def unpack(rows: Tensor, batch_sizes: Tensor) -> list[np.ndarray]:
    """Each sequence of packed `rows` [N]."""
    real = np.arange(int(batch_sizes[0]))[:, None] < batch_sizes.numpy()  # [B, T]
    padded = np.zeros(real.shape, (values := rows.cpu().numpy()).dtype)
    padded.T[real.T] = values
    return [row[:length] for row, length in zip(padded, real.sum(1).tolist(), strict=True)]


def packed_order(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, Tensor]:
    """The step [N] and the sequence [N] of each packed row, and `batch_sizes` [T], for falling `lengths`."""
    sizes = np.searchsorted(-lengths, -np.arange(lengths[0]))
    step = np.repeat(np.arange(len(sizes)), sizes)
    return step, np.arange(len(step)) - (np.cumsum(sizes) - sizes)[step], torch.from_numpy(sizes)
