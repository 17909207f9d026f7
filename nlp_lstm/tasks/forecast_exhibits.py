"""What a forecaster shows: forecasts against the truth, its error by the step ahead, and its gates."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from nlp_lstm.data.batch import Batch
from nlp_lstm.data.sheets import read_sheet
from nlp_lstm.data.text_files import DEFAULT_ENCODING
from nlp_lstm.tasks.exhibits import MOST_EXAMPLES, MOST_TOKENS, Examples, Exhibit, LinePlot, Picture
from nlp_lstm.tasks.inspection import gate_maps, watching

if TYPE_CHECKING:
    from nlp_lstm.tasks.forecast import Forecaster

_MOST_COLUMNS = 8
# Forecasts are laid end to end over about this many steps, or at least twice.
_STEPS_SHOWN = 120
_NAMES = ("forecast", "seasonal baseline", "last value")


def exhibits(model: "Forecaster", batches: Iterable[Batch], split: str) -> list[Exhibit]:
    horizon, columns = model.span.horizon, model.columns[:_MOST_COLUMNS]
    squared, counts = torch.zeros(len(_NAMES), horizon), torch.zeros(horizon)
    # Every `horizon`-th window from the start of the split, so the choice cannot flatter the model.
    wanted, seen = max(2, _STEPS_SHOWN // horizon), 0
    labels: list[str] = []
    shown: list[torch.Tensor] = []
    for batch in batches:
        history, future, known = (batch.tensors[name] for name in ("history", "future", "known"))
        forecast = model.network(history, batch.tensors["phase"])
        found = torch.stack([forecast, batch.tensors["seasonal"], history[:, -1:].expand_as(future)])
        squared += ((found - future) * known).square().sum((1, 3)).cpu()
        counts += known.sum((0, 2)).cpu()
        for row in range(-seen % horizon, len(history), horizon)[: wanted - len(shown)]:
            shown.append(torch.cat([future[row].where(known[row], torch.nan)[None], found[:2, row]]).cpu())
            labels.append(batch.texts[row])
        seen += len(history)
    if not shown:
        return []

    values = model.scaling.restored(torch.stack(shown, 1).numpy())  # [3, windows, horizon, C]
    lines = dict(zip(("truth", *_NAMES[:2]), values.reshape(3, -1, values.shape[-1]), strict=True))
    steps = range(len(shown) * horizon)
    starts = steps[::horizon] if horizon > 1 else ()
    plots = [
        LinePlot(
            column,
            steps,
            {name: line[:, index] for name, line in lines.items()},
            f"steps from {labels[0]}",
            starts,
        )
        for index, column in enumerate(columns)
    ]
    rows = [
        (label, column, *(_listed(line) for line in values[:2, window, :, index]))
        for window, label in enumerate(labels)
        for index, column in enumerate(columns)
    ]
    errors = dict(zip(_NAMES, (squared / counts).numpy(), strict=True))
    by_step = LinePlot("mean squared error, standardised", range(1, horizon + 1), errors, "steps ahead")
    return [
        Examples("forecasts", ("from", "column", "truth", "forecast"), rows[:MOST_EXAMPLES]),
        Picture("forecast", f"Forecasts of {horizon} step(s), end to end, on the {split} split", [], plots),
        Picture("error_by_step", f"The error at each step ahead, on the {split} split", [], [by_step]),
    ]


def inspect(model: "Forecaster", text: str) -> Picture:
    """`text` is a line of input or the path of a file. The gates are those of the first column."""
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own methods raise for a long line of values)
    is_file = os.path.isfile(path)  # noqa: PTH113
    recording = model.read(read_sheet(path, DEFAULT_ENCODING) if is_file else text)[0]
    lookback, horizon, length = model.span.lookback, model.span.horizon, model.network.segment
    with watching(model.network.recurrent) as inputs:
        forecast = model.forecast([model.ending(recording)])[0]
    lines = {
        "history": np.pad(recording.values[-lookback:], ((0, horizon), (0, 0)), constant_values=np.nan),
        "forecast": np.pad(forecast, ((lookback, 0), (0, 0)), constant_values=np.nan),
    }
    steps = range(1 - lookback, horizon + 1)
    plots = [
        LinePlot(
            column, steps, {name: line[:, index] for name, line in lines.items()}, "steps from the last value"
        )
        for index, column in enumerate(model.columns[:_MOST_COLUMNS])
    ]
    count = len(inputs[0])
    segments = torch.arange(count)[-MOST_TOKENS:]
    ends = ((segments + 1 - count) * length).tolist()
    labels = [f"{max(end - length + 1, 1 - lookback)} to {end}" if length > 1 else str(end) for end in ends]
    maps = gate_maps(model.network.recurrent, inputs[0][:, 0], labels, segments)
    return Picture(
        "inspection", f"The forecast, and the gates over the segments of {model.columns[0]}", maps, plots
    )


def _listed(values: np.ndarray) -> str:
    return " ".join(f"{value:.5g}" for value in values[:12]) + " …" * (len(values) > 12)
