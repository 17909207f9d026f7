"""What the export needs to know about a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from nlp_lstm.inference.export.graph import Graph
from nlp_lstm.tasks.base import Task

# Runs the exported graph of a name on named inputs, and returns its named outputs.
Run = Callable[[str, Mapping[str, Tensor]], dict[str, Tensor]]
# An output's name, what the export gave and what the model gave.
Comparison = tuple[str, Tensor, Tensor]
AnyTask = TypeVar("AnyTask", bound=Task)


class Exporter(ABC, Generic[AnyTask]):
    def __init__(self, task: AnyTask) -> None:
        self.task = task

    @abstractmethod
    def graphs(self, int8: bool) -> dict[str, Graph]:
        """By the names of their files, without the suffix."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """What a caller needs beside the graphs and the tokenizer, as JSON."""

    @abstractmethod
    def compare(self, run: Run, lengths: Sequence[int], random: np.random.Generator) -> Iterator[Comparison]:
        """Give the export and the model one random batch, whose `lengths` come longest first."""


def random_rows(vocabulary_size: int, lengths: Sequence[int], random: np.random.Generator) -> list[Tensor]:
    return [torch.from_numpy(random.integers(vocabulary_size, size=length)) for length in lengths]


def padded_inputs(rows: Sequence[Tensor]) -> dict[str, Tensor]:
    """The padding is no valid id, so an export that reads it fails its check."""
    return {
        "tokens": pad_sequence(list(rows), batch_first=True, padding_value=-(2**31)),
        "lengths": torch.tensor([len(row) for row in rows]),
    }
