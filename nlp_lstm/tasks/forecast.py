"""The forecaster: its loss, its metrics beside the baselines', and its predictions."""

import copy
import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from nlp_lstm.data.batch import Batch, EvaluationBatches, Shard
from nlp_lstm.data.series import Recording, SeriesFormat, SeriesReader
from nlp_lstm.data.sheets import as_sheet, read_sheet
from nlp_lstm.data.text_files import find_files
from nlp_lstm.data.timeline import Spacing
from nlp_lstm.data.windows import Scaling, Span, Windows, filled
from nlp_lstm.errors import UserError
from nlp_lstm.tasks import forecast_exhibits
from nlp_lstm.tasks.base import Record, State, Step, Task
from nlp_lstm.tasks.exhibits import Exhibit, Picture
from nlp_lstm.tasks.forecast_metrics import error_metrics, error_sums, error_table
from nlp_lstm.tasks.forecast_network import ForecasterSettings, ForecastNetwork

_log = logging.getLogger(__name__)

_SERIES_FILE = "series.json"


class Ending(NamedTuple):
    """What a forecast needs of a recording."""

    name: str
    # Its last [lookback, C] values, none of them missing.
    window: np.ndarray
    # The place in the season of the step after them.
    phase: int
    # The series and the dates, for the record.
    heading: Record


class Forecaster(Task):
    name = "forecast"
    selection = ("mse", "min")
    prediction_batch_size = 256
    evaluation_batch_size = 128
    typical_file = "series.csv"

    def __init__(
        self,
        format: SeriesFormat,
        span: Span,
        scaling: Scaling,
        settings: ForecasterSettings,
        orthogonal: bool = True,
    ) -> None:
        super().__init__()
        self.format, self.span, self.scaling, self.settings = format, span, scaling, settings
        self.columns = list(format.target_columns or ())
        if not len(self.columns) == len(scaling.means) == len(scaling.deviations):
            raise ValueError("every target column needs one mean and one deviation")
        self.network = ForecastNetwork(span, len(self.columns), settings, orthogonal)

    def step(self, batch: Batch, state: State) -> Step:
        history, future, known = (batch.tensors[name] for name in ("history", "future", "known"))
        forecast = self.network(history, batch.tensors["phase"])
        squares = self.settings.loss == "mse"
        if self.training:
            errors = (forecast - future).mul_(known)
            loss = errors.square().sum() if squares else errors.abs().sum()
            return Step(loss, {"loss": loss.detach(), "count": known.sum()})
        forecasts = torch.stack([forecast, history[:, -1:].expand_as(future), batch.tensors["seasonal"]])
        sums, counts = error_sums(forecasts.sub_(future).mul_(known)), known.sum(0).sum(0)
        loss = sums[0, 0 if squares else 1].sum()
        return Step(
            loss, {"loss": loss.detach(), "count": counts.sum(), "errors": sums.detach(), "counts": counts}
        )

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, float]:
        return {
            "loss": float(totals["loss"] / totals["count"]),
            **error_metrics(totals["errors"], totals["counts"], self.columns, self.scaling.deviations),
        }

    def breakdown(self, metrics: Mapping[str, float]) -> str:
        return error_table(metrics, self.columns, self.span.season)

    def with_options(self, **options: Any) -> Self:
        """`decimal` and `date_order`, for a table that leaves them open."""
        chosen = {key: options.pop(key) for key in ("decimal", "date_order") if key in options}
        super().with_options(**options)  # It refuses what is left.
        view = copy.copy(self)  # It shares the weights.
        view.format = replace(self.format, **chosen)
        return view

    def read_for_evaluation(self, files: Sequence[Path], batch_size: int, encoding: str) -> EvaluationBatches:
        recordings = [each for file in find_files(files) for each in self.read(read_sheet(file, encoding))]
        return Windows.of_whole(recordings, self.span, self.scaling).batches(batch_size, Shard())

    def read_for_prediction(self, file: Path, encoding: str) -> Iterator[Any]:
        """A file is one input, and so is each file in a folder."""
        return (read_sheet(each, encoding) for each in find_files([file]))

    def read(self, given: Any, name: str = "the input") -> list[Recording]:
        reader = SeriesReader(self.format, is_settled=True)
        recordings = reader.read(as_sheet(given, name))
        check_dated(recordings, self.settings)
        for note in reader.told():
            _log.warning("%s", note)
        return recordings

    def ending(self, recording: Recording) -> Ending:
        lookback, count = self.span.lookback, len(recording.values)
        if count < lookback:
            advice = " A line of input is a whole history. For a value on each line, give a file." * (
                count == 1
            )
            raise UserError(
                f"The model reads the last {lookback} steps, but {recording.name} has {count}.{advice}"
            )
        if (empty := np.isnan(recording.values[-lookback:]).all(0)).any():
            column = self.columns[empty.argmax()]
            raise UserError(f"{column!r} has no value in the last {lookback} steps of {recording.name}.")
        heading: Record = {} if recording.key is None else {"series": recording.key}
        phase = 0
        if recording.dates is not None:
            heading["dates"] = recording.dates_of(count + np.arange(self.span.horizon))
            phase = int(recording.phases_of(np.array(count), self.span.season))
        return Ending(recording.name, _last(filled(recording.values), lookback), phase, heading)

    def predict(self, inputs: Iterable[Any], batch_size: int) -> Iterator[Record]:
        """An input with a series column has a record for each of its series."""
        if isinstance(inputs, Mapping) or hasattr(inputs, "reset_index"):
            raise UserError("predict takes a list of inputs. For a single table, write predict([table]).")
        endings = self._endings(inputs)
        while batch := list(islice(endings, batch_size)):
            for ending, values in zip(batch, self.forecast(batch).mT.tolist(), strict=True):
                yield {**ending.heading, "forecast": dict(zip(self.columns, values, strict=True))}

    def forecast(self, endings: Sequence[Ending]) -> np.ndarray:
        """[B, horizon, C] in the original units."""
        names, windows, phases, _ = zip(*endings, strict=True)
        history = self.scaling.standardised(np.array(windows), *names)
        inputs = (torch.from_numpy(each).to(self.device) for each in (history, np.array(phases)))
        with self.evaluating(inference=True):
            found = self.network(*inputs)
        return self.scaling.restored(found.cpu().numpy())

    def _endings(self, inputs: Iterable[Any]) -> Iterator[Ending]:
        reader, lookback = SeriesReader(self.format, is_settled=True), self.span.lookback
        for number, given in enumerate(inputs, 1):
            name = f"input {number}"
            values = None if self.settings.season_profile else reader.read_array(given)  # It has no dates.
            if values is None or len(values) < lookback:
                yield from map(self.ending, self.read(given, name))
            else:
                yield Ending(name, _last(values, lookback), 0, {})

    def exhibits(self, batches: Iterable[Batch], split: str) -> list[Exhibit]:
        return forecast_exhibits.exhibits(self, batches, split)

    def inspect(self, text: str) -> Picture:
        return forecast_exhibits.inspect(self, text)

    def save_assets(self, folder: Path) -> dict[str, Any]:
        # The user's choices described the training files. For others they are only the likely ones.
        format = replace(
            self.format,
            decimal=None,
            date_order=None,
            likely_decimal=self.format.decimal or self.format.likely_decimal,
            likely_date_order=self.format.date_order or self.format.likely_date_order,
        )
        series = {"format": asdict(format), "scaling": asdict(self.scaling)}
        (folder / _SERIES_FILE).write_text(json.dumps(series, indent=2) + "\n", encoding="utf-8")
        settings = replace(self.settings, segment_length=self.network.segment)
        return {"span": asdict(self.span), "model": settings.portable()}

    @classmethod
    def from_assets(cls, folder: Path, settings: Mapping[str, Any]) -> Self:
        path = folder / _SERIES_FILE
        try:
            series = json.loads(path.read_text(encoding="utf-8"))
            spacing = series["format"].pop("spacing")
            format = SeriesFormat(**series["format"], spacing=spacing and Spacing(**spacing))
            scaling = Scaling(**series["scaling"])
        except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
            raise UserError(f"{path} is missing or damaged: {error}") from error
        model = ForecasterSettings(**settings["model"])
        # Orthogonal weights are slow to draw, and these are about to be replaced.
        return cls(format, Span(**settings["span"]), scaling, model, orthogonal=False)


def _last(values: np.ndarray, count: int) -> np.ndarray:
    """A view would keep all of a long recording in memory."""
    return values if len(values) == count else values[-count:].copy()


def check_dated(recordings: Iterable[Recording], settings: ForecasterSettings) -> None:
    for recording in recordings:
        if settings.season_profile and recording.dates is None:
            raise UserError(f"A model with model.season_profile needs dates, and {recording.name} has none.")
