"""What a task shows of itself, as plain data. `nlp_lstm.pictures` draws it, and the dashboards show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import Tensor

# Rows in a table of examples, and tokens along the side of a picture.
MOST_EXAMPLES = 20
MOST_TOKENS = 100


@dataclass(frozen=True)
class Examples:
    """A table of texts. `name` is its key in a dashboard."""

    name: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class HeatMap:
    title: str
    # [rows, columns], on the CPU.
    values: Tensor
    # Shaded from 0 to 1, from 0 to the largest, evenly about 0, or by each count's share of its row.
    kind: Literal["share", "weight", "signed", "count"]
    # A label for each column, and for each row or for each of several equal bands of rows.
    columns: Sequence[str]
    rows: Sequence[str] = ()
    column_title: str = ""
    row_title: str = ""


@dataclass(frozen=True)
class LinePlot:
    title: str
    steps: Sequence[int]
    # By name, a value for each step. NaN leaves a gap.
    lines: Mapping[str, np.ndarray]
    step_title: str = ""
    # Steps before which a rule is drawn.
    rules: Sequence[int] = ()


@dataclass(frozen=True)
class Picture:
    """Line plots and then heat maps, one above another. `name` is that of its file."""

    name: str
    title: str
    maps: Sequence[HeatMap]
    plots: Sequence[LinePlot] = ()


Exhibit = Examples | Picture


def packed_row(values: Tensor, batch_sizes: Tensor, row: int) -> list[int]:
    """One sequence of packed `values` [N]."""
    starts = batch_sizes.cumsum(0) - batch_sizes
    return values[starts[batch_sizes > row] + row].tolist()
