"""A forecaster's errors, always beside those of the two baselines."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

# Of the model, of repeating the last value, and of repeating the last season.
_PREFIXES = ("", "last_value_", "seasonal_")
_MOST_LISTED = 20


def error_sums(errors: Tensor) -> Tensor:
    """[forecasters, 2, C]: the squared and the absolute `errors` [forecasters, B, steps, C] of each, summed."""
    return torch.stack([errors.square().sum(1), errors.abs().sum(1)], 1).sum(2)


def error_metrics(
    sums: Tensor, counts: Tensor, columns: Sequence[str], deviations: Sequence[float]
) -> dict[str, float]:
    """The means over all columns are on the standardised scale, and each column's own are in its units."""
    overall, details = {}, {}
    scored = counts.nonzero()[:, 0].tolist()
    means, own = (sums.sum(2) / counts.sum()).tolist(), (sums / counts).tolist()
    for prefix, (mse, mae), (squared, absolute) in zip(_PREFIXES, means, own, strict=True):
        overall[f"{prefix}mse"], overall[f"{prefix}mae"] = mse, mae
        for index in scored:
            column, deviation = columns[index], deviations[index]
            details[f"{prefix}rmse/{column}"] = math.sqrt(squared[index]) * deviation
            details[f"{prefix}mae/{column}"] = absolute[index] * deviation
    return overall | details


def error_table(metrics: Mapping[str, float], columns: Sequence[str], season: int) -> str:
    scored = [column for column in columns if f"mae/{column}" in metrics]
    titles = ("model", "last value", f"season of {season}")
    width = max(len("mean absolute error"), *map(len, scored[:_MOST_LISTED]))
    lines = [f"{'mean absolute error':{width}}" + "".join(f"{title:>15}" for title in titles)]
    for column in scored[:_MOST_LISTED]:
        figures = (metrics[f"{prefix}mae/{column}"] for prefix in _PREFIXES)
        lines.append(f"{column:{width}}" + "".join(f"{figure:>15,.6g}" for figure in figures))
    if len(scored) > _MOST_LISTED:
        lines.append(f"metrics.json has the other {len(scored) - _MOST_LISTED:,} columns.")
    if metrics["mse"] > min(metrics[f"{prefix}mse"] for prefix in _PREFIXES[1:]):
        lines.append("A baseline has a lower squared error than the model.")
    return "\n".join(lines)
