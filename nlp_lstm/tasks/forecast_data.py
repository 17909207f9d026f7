"""A forecaster's data for one run: read, split in the order of time, and scaled by the training part."""

import hashlib
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nlp_lstm.checks import check_integer
from nlp_lstm.data.batch import EvaluationBatches, Shard, TrainingBatches
from nlp_lstm.data.buckets import TrainingBuckets
from nlp_lstm.data.download import download
from nlp_lstm.data.generated_visits import generate_visits
from nlp_lstm.data.hub import HubDataset
from nlp_lstm.data.origin import SPLITS, Origin
from nlp_lstm.data.series import Recording, SeriesFormat, SeriesReader
from nlp_lstm.data.sheets import Sheet, read_sheet, table_sheet
from nlp_lstm.data.tables import hub_table
from nlp_lstm.data.text_files import DEFAULT_ENCODING, check_encoding, find_files
from nlp_lstm.data.text_sources import Paths, path_names
from nlp_lstm.data.windows import Part, Scaling, Span, Windows, find_season
from nlp_lstm.errors import UserError
from nlp_lstm.limits import SERIES_STEPS
from nlp_lstm.tasks.forecast import Forecaster, check_dated
from nlp_lstm.tasks.forecast_network import ForecasterSettings

_log = logging.getLogger(__name__)

# Without data.lookback, the model reads this many horizons or seasons, and at least so many steps.
_CYCLES_READ, _FEWEST_READ = 4, 16


@dataclass(frozen=True)
class Prepared:
    format: SeriesFormat
    span: Span
    scaling: Scaling
    parts: dict[str, list[Part]]
    windows: dict[str, Windows]
    notes: list[str]


class ForecastData:
    """The `TaskData` of `task=forecast`. Its arguments are the `data` settings of conf/task/forecast.yaml."""

    def __init__(
        self,
        *,
        batch_size: int,
        train: Paths | None = None,
        val: Paths | None = None,
        test: Paths | None = None,
        hub: str | None = None,
        hub_config: str | None = None,
        lookback: int | None = None,
        horizon: int | None = None,
        season: int | None = None,
        split: Sequence[float] = (0.7, 0.15, 0.15),
        target_columns: str | Sequence[str] | None = None,
        date_column: str | None = None,
        series_column: str | None = None,
        duplicates: str = "error",
        decimal: str | None = None,
        date_order: str | None = None,
        min_batches: int = 1,
        encoding: str = DEFAULT_ENCODING,
        preset: Mapping[str, Any] | None = None,
    ) -> None:
        check_integer("data.batch_size", batch_size)
        check_integer("data.min_batches", min_batches)
        for name, value in (("lookback", lookback), ("horizon", horizon), ("season", season)):
            if value is not None:
                SERIES_STEPS.check_setting(f"data.{name}", value)
        _check_split(split)
        check_encoding(encoding)
        self._origin = Origin(train, val, test, hub, hub_config, preset)
        # `str` mends names that the configuration took for numbers.
        targets = None if target_columns is None else path_names(target_columns)
        if targets == []:
            raise UserError("data.target_columns is empty. Name a column, or leave it null for all.")
        date, series = (None if name is None else str(name) for name in (date_column, series_column))
        self._format = SeriesFormat(targets, date, series, duplicates, decimal, date_order)
        self._lookback, self._horizon, self._season, self._split = lookback, horizon, season, split
        self._batch_size, self._min_batches, self._encoding = batch_size, min_batches, encoding

    @cached_property
    def prepared(self) -> Prepared:
        reader = SeriesReader(self._format)
        read = {
            split: recordings
            for split in self._origin.paths
            if (recordings := [each for sheet in self._sheets(split) for each in reader.read(sheet)])
        }
        if "train" not in read:
            raise UserError("There is no training data. Set data.train to a file or folder.")
        # A test part can only follow a validation part, which is why it is split off with that alone.
        held = [] if "val" in read or not self._origin.validates else ["val"]
        held += ["test"] if held and "test" in self._origin.paths and "test" not in read else []
        span = self._span(read["train"], held, reader.format)
        parts = self._parts(read.pop("train"), held, span, reader.notes)
        scaling = _fit_scaling(parts["train"], reader.format)
        windows = {split: Windows(own, span, scaling, split != "train") for split, own in parts.items()}
        for split, own in windows.items():
            if not own:
                raise UserError(
                    f"The {split} part has no window of {span.lookback} steps in and {span.horizon} out with "
                    "values in it. Lower data.lookback or data.horizon, or change data.split."
                )
        for split, recordings in read.items():
            parts[split] = [Part(each, 0, len(each.values)) for each in recordings]
            windows[split] = Windows.of_whole(recordings, span, scaling)
        return Prepared(reader.format, span, scaling, parts, windows, reader.told())

    def prepare(self) -> None:
        prepared = self.prepared
        span, format = prepared.span, prepared.format
        columns = list(format.target_columns or ())
        _log.info(
            "Forecasting %s%s: %d step(s) from the last %d, %s. The seasonal baseline repeats the last %d.",
            ", ".join(map(repr, columns[:12])),
            f" and {len(columns) - 12:,} more" * (len(columns) > 12),
            *(span.horizon, span.lookback),
            f"{format.spacing} apart by {format.date_column!r}" if format.spacing else "with no dates",
            span.season,
        )
        sizes = (
            f"{sum(part.stop - part.start for part in parts):,} {split} ({len(prepared.windows[split]):,})"
            for split, parts in prepared.parts.items()
        )
        _log.info("Rows (windows): %s.", ", ".join(sizes))
        for note in prepared.notes:
            _log.warning("%s", note)

    def build_model(self, **settings: Any) -> Forecaster:
        prepared, checked = self.prepared, ForecasterSettings(**settings)
        check_dated((part.recording for parts in prepared.parts.values() for part in parts), checked)
        return Forecaster(prepared.format, prepared.span, prepared.scaling, checked)

    def fingerprint(self) -> dict[str, str]:
        digests = {"lookback, horizon or season": str(self.prepared.span)}
        for split, parts in self.prepared.parts.items():
            digest = hashlib.sha256()
            for part in parts:
                digest.update(part.recording.values[part.start : part.stop].tobytes() + b"end")
            digests[f"{split} split"] = digest.hexdigest()
        return digests

    def training_batches(self, shard: Shard, seed: int) -> TrainingBatches:
        windows = self.prepared.windows["train"]
        passes = max(1, round(self._min_batches * self._batch_size / len(windows)))
        return TrainingBuckets(
            np.zeros(passes * len(windows)), windows.collate, self._batch_size, shard, seed
        )

    def evaluation_batches(self, split: Literal["val", "test"], shard: Shard) -> EvaluationBatches | None:
        windows = self.prepared.windows.get(split)
        return None if windows is None else windows.batches(self._batch_size, shard)

    def _sheets(self, split: str) -> Iterator[Sheet]:
        paths, preset = self._origin.paths[split], self._origin.preset
        if paths is not None:
            yield from (read_sheet(file, self._encoding) for file in find_files(path_names(paths)))
        elif preset.hub is not None:
            if table := hub_table(HubDataset(preset.hub, preset.hub_config), split):
                yield table_sheet(table)
        elif split == "train":
            if preset.downloads.keys() == {"train"}:
                yield read_sheet(download(**preset.downloads[split]), "utf-8")
            elif preset.demo == "visits":
                yield generate_visits()
            else:
                raise UserError("This data preset is for another task: it has no series of numbers.")

    def _sizes(self, count: int, held: Sequence[str], horizon: int) -> dict[str, int]:
        """The rows of each part of a recording. The share of a part that is not split off goes to training."""
        asked = dict(zip(SPLITS, self._split, strict=True))
        if _counts_rows(self._split):
            return {split: int(asked[split]) if held else count for split in ("train", *held) if asked[split]}
        sizes = {split: max(horizon, round(asked[split] * count)) for split in held if asked[split]}
        return {"train": count - sum(sizes.values()), **sizes}

    def _span(self, recordings: Sequence[Recording], held: Sequence[str], format: SeriesFormat) -> Span:
        longest = max(recordings, key=lambda each: len(each.values))
        values = longest.values[: max(2, self._sizes(len(longest.values), held, self._horizon or 1)["train"])]
        season = self._season or (format.spacing and format.spacing.season)
        if not season or (self._season is None and 2 * season > len(values)):
            values = values[:, ~np.isnan(values).all(0)]
            season = find_season(Scaling.fit(values).standardised(values, longest.name))
        horizon = self._horizon or max(1, min(season, len(values) // 6))
        wanted = max(_CYCLES_READ * max(horizon, season), _FEWEST_READ)
        # Half of what is left stays free, so that there are many windows.
        room = max(2, (len(values) - horizon) // 2)
        return Span(self._lookback or min(wanted, room, SERIES_STEPS.most), horizon, season)

    def _parts(
        self, recordings: Sequence[Recording], held: Sequence[str], span: Span, notes: list[str]
    ) -> dict[str, list[Part]]:
        parts: dict[str, list[Part]] = {}
        needed = max(span.lookback + span.horizon, span.season)
        for recording in recordings:
            count = len(recording.values)
            # A short recording gives up its test part first, and then its validation part.
            choices = (self._sizes(count, held[:kept], span.horizon) for kept in range(len(held), -1, -1))
            sizes = next((each for each in choices if each["train"] >= needed), None)
            if sizes is None:
                short = (
                    f"{recording.name} has {count:,} steps, and training needs {needed:,} for data.lookback="
                    f"{span.lookback}, data.horizon={span.horizon} and data.season={span.season}"
                )
                if len(recordings) == 1 or all(len(each.values) < needed for each in recordings):
                    raise UserError(f"{short}. Lower them, or give more data.")
                notes.append(f"{short}. It is left out.")
                continue
            if sum(sizes.values()) > count:
                raise UserError(
                    f"data.split asks for {sum(sizes.values()):,} rows, and {recording.name} has {count:,}."
                )
            if lacking := [split for split in self._sizes(count, held, 1) if split not in sizes]:
                notes.append(
                    f"There are too few steps in {recording.name} for a {' or '.join(lacking)} part."
                )
            start = 0
            for split, size in sizes.items():
                parts.setdefault(split, []).append(Part(recording, start, start + size))
                start += size
        return parts


def _counts_rows(split: Sequence[float]) -> bool:
    return split[0] > 1


def _check_split(split: Any) -> None:
    parts = split if isinstance(split, list | tuple) else ()
    if len(parts) == len(SPLITS) and all(type(each) in (int, float) and each >= 0 for each in parts):
        are_whole = all(type(each) is int for each in parts)
        if are_whole if _counts_rows(parts) else parts[0] and math.isclose(sum(parts), 1):
            return
    raise UserError(
        "data.split gives the training, validation and test parts, as shares that add up to 1 or as numbers of "
        f"rows: [0.7,0.15,0.15] or [800,100,100], not {split!r}."
    )


def _fit_scaling(parts: Sequence[Part], format: SeriesFormat) -> Scaling:
    stretches = [part.recording.values[: part.stop] for part in parts]
    values = np.concatenate(stretches) if stretches[1:] else stretches[0]
    for at, column in enumerate(format.target_columns or ()):
        if np.isnan(values[0, at]) and np.isnan(values[:, at]).all():
            raise UserError(
                f"{column!r} has no value in the training part. Leave it out with data.target_columns."
            )
    return Scaling.fit(values)
