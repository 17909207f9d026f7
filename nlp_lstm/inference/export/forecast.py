"""The forecaster in ONNX, from values in their own units to a forecast in them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from nlp_lstm.inference.export.exporter import Comparison, Exporter, Run
from nlp_lstm.inference.export.graph import DOUBLE, FLOAT, INT64, Graph, Value
from nlp_lstm.inference.export.recurrence import Padded, recur
from nlp_lstm.tasks.forecast import Forecaster
from nlp_lstm.tasks.forecast_network import LEAST_VARIANCE, PROFILE_SCALE, ForecastNetwork


class ForecasterExporter(Exporter[Forecaster]):
    def graphs(self, int8: bool) -> dict[str, Graph]:
        graph, task = Graph(int8), self.task
        span, columns = task.span, len(task.columns)
        means, deviations = np.array(task.scaling.means), np.array(task.scaling.deviations)
        history = graph.input("history", DOUBLE, ["batch", span.lookback, columns])
        windows, usual = ((history - means) / deviations).to(FLOAT), None
        if task.network.profile is not None:
            steps = graph.input("phase", INT64, ["batch"]).unsqueeze(1) + np.arange(
                -span.lookback, span.horizon
            )
            usual = graph.constant(PROFILE_SCALE * task.network.profile).select(0, steps % span.season)
            windows = windows - usual.slice(1, 0, span.lookback)
        ahead = _forecast(task.network, windows.permute(0, 2, 1), columns, span.lookback).permute(0, 2, 1)
        ahead = ahead if usual is None else ahead + usual.slice(1, span.lookback)
        graph.output(
            "forecast", ahead.to(DOUBLE) * deviations + means, DOUBLE, ["batch", span.horizon, columns]
        )
        return {"model": graph}

    def facts(self) -> dict[str, Any]:
        return {"columns": self.task.columns, **asdict(self.task.span)}

    def compare(self, run: Run, lengths: Sequence[int], random: np.random.Generator) -> Iterator[Comparison]:
        task, scaling = self.task, self.task.scaling
        history = random.standard_normal((len(lengths), task.span.lookback, len(task.columns)), np.float32)
        phase = torch.from_numpy(random.integers(task.span.season, size=len(lengths)))
        inputs = {"history": torch.from_numpy(scaling.restored(history))}
        found = run("model", inputs if task.network.profile is None else inputs | {"phase": phase})[
            "forecast"
        ]
        # On the standardised scale, where a large mean can hide no error.
        standardised = (found.numpy() - scaling.means) / scaling.deviations
        yield (
            "forecast",
            torch.from_numpy(standardised),
            task.network(torch.from_numpy(history), phase).double(),
        )


def _forecast(network: ForecastNetwork, windows: Value, columns: int, lookback: int) -> Value:
    """[B, C, horizon] from [B, C, lookback], as `ForecastNetwork` computes it."""
    graph, last = windows.graph, windows.slice(2, lookback - 1)
    changes = windows - last
    mean = changes.op("ReduceMean", [2])
    spread = changes - mean
    scale = ((spread * spread).op("ReduceMean", [2]) + LEAST_VARIANCE).op("Sqrt") if network.rescale else 1.0
    shift = mean if network.centre == "mean" else last.op("Neg") if network.centre == "none" else 0.0
    padded = ((changes - shift) / scale).op("Pad", [0, 0, network.padding, 0, 0, 0])
    segments = padded.reshape(0, 0, -1, network.segment).permute(2, 0, 1, 3)
    embedded = graph.apply(network.embedding, segments).relu() + network.column_vectors
    rows = embedded.reshape(0, -1, network.embedding.out_features)  # [T, B * C, E]
    sizes = rows.op("Shape")
    lengths = sizes.select(0, 0).op("Expand", sizes.slice(0, 1, 2))
    states, _ = recur(network.recurrent, rows, Padded(rows, lengths))
    summary, size = states.select(0, -1), network.recurrent.hidden_size
    if network.recurrent.bidirectional:
        summary = graph.cat([summary.slice(1, 0, size), states.select(0, 0).slice(1, size)], 1)
    ahead = graph.apply(network.output, summary).reshape(-1, columns, network.output.out_features)
    return ahead * scale + (last + shift)
