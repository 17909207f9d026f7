"""Windows over series: what the model reads, what follows it, and what the baselines say."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch

from nlp_lstm.checks import check_fields
from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.buckets import EvaluationBuckets
from nlp_lstm.data.number_spellings import is_complete, sum_of_squares
from nlp_lstm.data.series import Recording
from nlp_lstm.data.timeline import LONGEST_SEASON
from nlp_lstm.errors import UserError

# Beyond it, sums of squares could overflow fp32.
_MOST_DEVIATIONS = 1e15
_LONG_AXIS = 2048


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
        if not is_complete(values):
            varies = np.nanmax(values, 0) > np.nanmin(values, 0)
            return cls(np.nanmean(values, 0).tolist(), np.where(varies, np.nanstd(values, 0), 1.0).tolist())
        means = values.mean(0)
        squares = _by_column(np.subtract, values, means)
        deviations = np.sqrt(np.square(squares, out=squares).mean(0))
        for column in np.flatnonzero(values[0] == values[-1]):
            if not np.ptp(values[:, column]):
                deviations[column] = 1.0
        return cls(means.tolist(), deviations.tolist())

    def standardised(self, values: np.ndarray, *names: str) -> np.ndarray:
        """Of one recording's [T, C], or of [B, T, C] with the name of each one's recording."""
        scaled = _by_column(np.subtract, values, self.means)
        scaled = _by_column(np.divide, scaled, self.deviations, out=scaled)
        if (
            not sum_of_squares(scaled) < _MOST_DEVIATIONS**2
            and (is_far := abs(scaled) > _MOST_DEVIATIONS).any()
        ):
            name = names[is_far.argmax() * len(names) // is_far.size]
            raise UserError(f"The value {values[is_far][0]:g} in {name} is too far from those of training.")
        return scaled.astype(np.float32)

    def restored(self, values: np.ndarray) -> np.ndarray:
        scaled = _by_column(np.multiply, values, self.deviations)
        return _by_column(np.add, scaled, self.means, out=scaled)


def _by_column(
    operation: np.ufunc,
    values: np.ndarray,
    columns: Sequence[float] | np.ndarray,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """`operation(values [..., C], columns [C])` in float64, over long rows, as NumPy is slow over short ones."""
    out = np.empty(values.shape) if out is None else out
    tiled = np.tile(np.asarray(columns, np.float64), max(1, _LONG_AXIS // len(columns)))
    given, found = values.reshape(-1), out.reshape(-1)
    whole = given.size - given.size % len(tiled)
    operation(given[:whole].reshape(-1, len(tiled)), tiled, out=found[:whole].reshape(-1, len(tiled)))
    operation(given[whole:], tiled[: given.size - whole], out=found[whole:])
    return out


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
    if is_complete(values):
        return values
    known = ~np.isnan(values)
    latest = np.maximum.accumulate(np.where(known, np.arange(len(values))[:, None], known.argmax(0)), axis=0)
    return np.take_along_axis(values, latest, 0)


def find_season(values: np.ndarray) -> int:
    """The lag at which standardised `values` [T, C] repeat best, or 1 where they do not."""
    recent = filled(values)[-20 * LONGEST_SEASON :]
    errors = _change_variances(recent, min(len(recent) // 2 + 1, LONGEST_SEASON + 1, len(recent) - 1))
    # Between lags that all but tie, the transform's rounding is not to decide.
    ties = np.flatnonzero(np.isclose(errors[1:], errors[:-1], 1e-4, 0))
    for index in {*ties, *(ties + 1)}:
        errors[index] = np.var(recent[index + 1 :] - recent[: -index - 1], axis=0).mean()
    # Only a clear dip counts, and a multiple of the season that is better by chance does not.
    dips = [
        index
        for index in range(1, len(errors) - 1)
        if errors[index] <= min(errors[index - 1 : index + 2])
        and errors[index] < 0.6 * errors[:index].max() - 1e-9
    ]
    return next((index + 1 for index in dips if errors[index] <= 1.2 * errors[dips].min() + 1e-9), 1)


def _change_variances(values: np.ndarray, most: int) -> np.ndarray:
    """For the lags from 1 to `most`: the variance of each column's change over so many steps, averaged."""
    columns, lags = np.array(values.T, np.float64, order="C"), np.arange(1, most + 1)
    size, counts = 1 << (len(values) + most).bit_length(), len(values) - lags
    products = np.fft.irfft((np.abs(np.fft.rfft(columns, size)) ** 2).mean(0), size)[lags]
    sums, squares = columns.cumsum(1), np.square(columns).mean(0).cumsum()
    means = (sums[:, -1:] - sums[:, lags - 1] - sums[:, counts - 1]) / counts
    mean_squares = (squares[-1] - squares[lags - 1] + squares[counts - 1] - 2 * products) / counts
    return mean_squares - np.square(means).mean(0)


class Windows:
    """Every window of some parts, one step apart. Scored ones also carry the seasonal baseline and a label."""

    def __init__(self, parts: Sequence[Part], span: Span, scaling: Scaling, scored: bool) -> None:
        self._span, self._scored = span, scored
        # The first forecast row of each window, part by part.
        self._rows: list[tuple[Recording, np.ndarray]] = []
        targets, origins, phases = [], [], []
        offset = 0
        for part in parts:
            targets.append(scaling.standardised(part.recording.values[: part.stop], part.recording.name))
            first = max(part.start, span.context if scored else span.lookback)
            rows = np.arange(first, part.stop - span.horizon + 1)
            self._rows.append((part.recording, rows))
            origins.append(rows + offset)
            phases.append(part.recording.phases_of(rows, span.season))
            offset += len(targets[-1])
        self._inputs = self._targets = np.concatenate(targets)
        every = np.concatenate(origins)
        # Which values are known, and how many before each row. They are None where all are.
        self._is_known = self._known_before = None
        if is_complete(self._targets):
            counts = np.full(len(every), span.horizon * self._targets.shape[1])
        else:
            self._is_known = ~np.isnan(self._targets)
            self._known_before = np.pad(self._is_known.cumsum(0, dtype=np.int32), ((1, 0), (0, 0)))
            self._inputs = np.nan_to_num(np.concatenate(list(map(filled, targets))))
            self._targets = np.nan_to_num(self._targets)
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
        origins = self._origins[own]
        future = _stretches(self._targets, origins, span.horizon)
        if self._is_known is None:
            known = np.ones(future.shape, bool)
        else:
            known = _stretches(self._is_known, origins, span.horizon) & self._has_history(origins[:, None])
        history = _stretches(self._inputs, origins - span.lookback, span.lookback)
        arrays = {"history": history, "phase": self._phases[own], "future": future, "known": known}
        if self._scored:
            seasonal = origins[:, None] - span.season + np.arange(span.horizon) % span.season
            arrays["seasonal"] = self._inputs.take(seasonal, 0)
        count = int(self._counts[indices].sum())
        return Batch(
            {name: torch.from_numpy(array) for name, array in arrays.items()},
            global_count=count,
            global_tokens=count,
            texts=[self._labels[index] for index in self._kept[own].tolist()] if self._scored else (),
        )

    @cached_property
    def _labels(self) -> list[str]:
        labels = []
        for recording, rows in self._rows:
            dates = (len(rows) and recording.dates_of(rows)) or [f"row {row + 1}" for row in rows.tolist()]
            key = "" if recording.key is None else f"{recording.key}, "
            labels += [f"{key}{date}" for date in dates]
        return labels

    def _known(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        assert self._known_before is not None
        return self._known_before[stops] - self._known_before[starts]

    def _has_history(self, origins: np.ndarray) -> np.ndarray:
        return self._known(origins - self._span.lookback, origins) > 0


def _stretches(values: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """[B, length, C] from [T, C], each copied in one piece."""
    shape, strides = (len(values) - length + 1, length, values.shape[1]), (values.strides[0], *values.strides)
    return np.ndarray(shape, values.dtype, values, 0, strides)[starts]
