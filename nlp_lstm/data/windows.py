"""Windows over series: what the model reads, what follows it, and what the baselines say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from nlp_lstm.checks import check_fields
from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.buckets import EvaluationBuckets
from nlp_lstm.data.series import Recording
from nlp_lstm.data.timeline import LONGEST_SEASON
from nlp_lstm.errors import UserError

# Beyond it, sums of squares could overflow fp32.
_MOST_DEVIATIONS = 1e15


@dataclass(frozen=True)
class Span:
    """In steps: how far the model looks back and ahead, and the period of the seasonal baseline."""

    lookback: int
    horizon: int
    season: int

    def __post_init__(self) -> None:
        check_fields("data", self)

    @property
    def context(self) -> int:
        """What a scored window needs before it, for the model and the baselines alike."""
        return max(self.lookback, self.season)


@dataclass(frozen=True)
class Scaling:
    """Each column's mean and deviation. It works in float64, so a large offset costs no digits."""

    means: Sequence[float]
    deviations: Sequence[float]

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        varies = np.nanmax(values, 0) > np.nanmin(values, 0)
        return cls(np.nanmean(values, 0).tolist(), np.where(varies, np.nanstd(values, 0), 1.0).tolist())

    def standardised(self, values: np.ndarray, name: str) -> np.ndarray:
        """`name` is that of the recording."""
        scaled = (values - self.means) / self.deviations
        if (is_far := np.abs(scaled) > _MOST_DEVIATIONS).any():
            raise UserError(f"The value {values[is_far][0]:g} in {name} is too far from those of training.")
        return scaled.astype(np.float32)

    def restored(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.float64) * self.deviations + self.means


@dataclass(frozen=True)
class Part:
    """The rows of a recording that a split forecasts. Its windows may read the rows before them."""

    recording: Recording
    start: int
    stop: int


def filled(values: np.ndarray) -> np.ndarray:
    """A missing value of [T, C] becomes the one before it, so that nothing is known ahead of its time.

    Those before a column's first value become that one.
    """
    known = ~np.isnan(values)
    latest = np.maximum.accumulate(np.where(known, np.arange(len(values))[:, None], known.argmax(0)), axis=0)
    return np.take_along_axis(values, latest, 0)


def find_season(values: np.ndarray) -> int:
    """The lag at which standardised `values` [T, C] repeat best, or 1 where they do not."""
    recent = filled(values)[-20 * LONGEST_SEASON :]
    lags = range(1, min(len(recent) // 2, LONGEST_SEASON) + 2)
    errors = np.array(
        [np.var(recent[lag:] - recent[:-lag], axis=0).mean() for lag in lags if lag < len(recent)]
    )
    # Only a clear dip counts, and a multiple of the season that is better by chance does not.
    dips = [
        index
        for index in range(1, len(errors) - 1)
        if errors[index] <= min(errors[index - 1 : index + 2])
        and errors[index] < 0.6 * errors[:index].max() - 1e-9
    ]
    return next((index + 1 for index in dips if errors[index] <= 1.2 * errors[dips].min() + 1e-9), 1)


class Windows:
    """Every window of some parts, one step apart. Scored ones also carry the seasonal baseline and a label."""

    def __init__(self, parts: Sequence[Part], span: Span, scaling: Scaling, scored: bool) -> None:
        self._span, self._scored = span, scored
        inputs, targets, origins, phases, self._labels = [], [], [], [], []
        offset = 0
        for part in parts:
            values = scaling.standardised(part.recording.values[: part.stop], part.recording.name)
            inputs.append(np.nan_to_num(filled(values)))
            targets.append(values)
            first = max(part.start, span.context if scored else span.lookback)
            rows = np.arange(first, part.stop - span.horizon + 1)
            origins.append(rows + offset)
            phases.append(part.recording.phases_of(rows, span.season))
            offset += len(values)
            if scored and len(rows):
                dates = part.recording.dates_of(rows) or [f"row {row + 1}" for row in rows]
                key = "" if part.recording.key is None else f"{part.recording.key}, "
                self._labels += [f"{key}{date}" for date in dates]
        self._inputs, self._targets = np.concatenate(inputs), np.concatenate(targets)
        self._known_before = np.pad((~np.isnan(self._targets)).cumsum(0, dtype=np.int32), ((1, 0), (0, 0)))
        # The first forecast row of each window.
        every = np.concatenate(origins)
        counts = (self._known(every, every + span.horizon) * self._has_history(every)).sum(1)
        self._kept = np.flatnonzero(counts)
        self._origins, self._counts = every[self._kept], counts[self._kept]
        self._phases = np.concatenate(phases)[self._kept]

    @classmethod
    def of_whole(cls, recordings: Sequence[Recording], span: Span, scaling: Scaling) -> Self:
        """The scored windows of held-out files, whose first rows are only read."""
        windows = cls([Part(each, 0, len(each.values)) for each in recordings], span, scaling, scored=True)
        if not windows:
            longest = max(recordings, key=lambda each: len(each.values))
            raise UserError(
                f"Scoring needs {span.context} steps to read and {span.horizon} to forecast, with values in them, "
                f"but {longest.name} has {len(longest.values):,} steps."
            )
        return windows

    def __len__(self) -> int:
        return len(self._origins)

    def batches(self, batch_size: int, shard: Shard) -> EvaluationBuckets:
        """In the order of time."""
        return EvaluationBuckets(np.zeros(len(self)), self.collate, batch_size, shard)

    def collate(self, indices: np.ndarray, shard: Shard) -> Batch:
        """All but "phase" [B] are [B, steps, C]. An index past the last window starts again from the first."""
        indices = indices % len(self)
        own, span = indices[shard.rows], self._span
        origins, ahead = self._origins[own, None], np.arange(span.horizon)
        future = self._targets[origins + ahead]
        arrays = {
            "history": self._inputs[origins + np.arange(-span.lookback, 0)],
            "phase": self._phases[own],
            "future": np.nan_to_num(future),
            "known": ~np.isnan(future) & self._has_history(origins),
        }
        if self._scored:
            arrays["seasonal"] = self._inputs[origins - span.season + ahead % span.season]
        count = int(self._counts[indices].sum())
        return Batch(
            {name: torch.from_numpy(array) for name, array in arrays.items()},
            global_count=count,
            global_tokens=count,
            texts=[self._labels[index] for index in self._kept[own]] if self._scored else (),
        )

    def _known(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        return self._known_before[stops] - self._known_before[starts]

    def _has_history(self, origins: np.ndarray) -> np.ndarray:
        return self._known(origins - self._span.lookback, origins) > 0
