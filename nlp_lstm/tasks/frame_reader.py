"""How a model on frames reads its inputs, and what such models have in common."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import tee
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from nlp_lstm.data.buckets import map_in_buckets
from nlp_lstm.data.frame_format import FrameFormat
from nlp_lstm.data.frame_sources import FrameFiles, read_frame_inputs
from nlp_lstm.data.frame_splits import FrameSplit
from nlp_lstm.data.frame_tables import FrameColumns, listed_path
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.tables import is_table
from nlp_lstm.data.text_files import DEFAULT_ENCODING
from nlp_lstm.errors import UserError
from nlp_lstm.nn.frames import FrameProjection
from nlp_lstm.tasks.base import Record, Task
from nlp_lstm.tasks.text_encoder import TextEncoderSettings


@dataclass(frozen=True)
class FrameReader:
    format: FrameFormat
    # Those of the training table.
    columns: FrameColumns
    # A user's choices for other tables.
    source_column: str | None = None
    target_column: str | None = None

    @classmethod
    def from_json(cls, settings: Mapping[str, Any]) -> Self:
        return cls(FrameFormat(**settings["frames"]), FrameColumns(**settings["columns"]))

    def to_json(self) -> dict[str, Any]:
        columns = {key: value for key, value in asdict(self.columns).items() if key != "trained"}
        return {"frames": asdict(self.format), "columns": columns}

    def projection(self, settings: TextEncoderSettings) -> FrameProjection:
        features, stack = self.format.features, self.format.stack
        return FrameProjection(features, stack, settings.embedding_size, settings.embedding_dropout)

    def choosing(self, source: str | None, target: str | None) -> Self:
        return replace(
            self, source_column=source or self.source_column, target_column=target or self.target_column
        )

    def inputs(self, file: Path, encoding: str) -> Iterator[Any]:
        return read_frame_inputs(file, encoding, self._chosen)

    def split(self, files: Sequence[Path], encoding: str) -> FrameSplit:
        clips, _ = FrameFiles(list(files), encoding).read(self._chosen)
        return FrameSplit.read(clips, self.format)

    def steps(self, inputs: Iterable[Any]) -> list[np.ndarray]:
        return [self.format.steps(each) for each in inputs]

    def inspected(self, source: Any) -> Tensor:
        """The steps of one input, or of a table's first sequence."""
        if isinstance(source, str | Path) and is_table(Path(source)):
            table = listed_path(Path(), str(source))
            if (source := next(filter(None, self.inputs(table, DEFAULT_ENCODING)), None)) is None:
                raise UserError(f"There are no sequences in {table}.")
        return torch.from_numpy(self.format.steps(source))

    @property
    def typical_file(self) -> str:
        return "frames.npy" if self.format.highest_frequency is None else "recording.wav"

    @property
    def _chosen(self) -> FrameColumns:
        return self.columns.for_use(self.source_column, self.target_column)


def answer_every_row(
    inputs: Iterable[Any], predict: Callable[[Iterable[Any]], Iterator[Record]], keys: Sequence[str]
) -> Iterator[Record]:
    """An empty row or line names no frames. It gets None under `keys`, so that the answers stay in line."""

    def is_empty(given: Any) -> bool:
        return isinstance(given, str) and not given.strip()

    everything, ahead = tee(inputs)
    records = predict(each for each in ahead if not is_empty(each))
    return (dict.fromkeys(keys) if is_empty(each) else next(records) for each in everything)


class ReadsFrames(Task):
    """A task that makes its records from one pass over the steps."""

    reader: FrameReader

    @property
    def typical_file(self) -> str:
        return self.reader.typical_file

    def with_options(self, **options: Any) -> Self:
        """`source_column` has the paths of a manifest or the ids of a long table."""
        view = copy.copy(self)  # It shares the weights.
        view.reader = self.reader.choosing(
            options.pop("source_column", None), options.pop("target_column", None)
        )
        super().with_options(**options)  # It refuses what is left.
        return view

    def use_columns(self, text: str | None, label: str | None) -> None:
        role, chosen = self.reader.columns.role, {"text": text, "label": label}
        target = chosen.pop(role)
        if any(chosen.values()):
            raise UserError(
                f"A {self.name} model's columns are chosen with --source-column and --{role}-column."
            )
        self.reader = replace(self.reader, target_column=target)

    def read_for_prediction(self, file: Path, encoding: str) -> Iterator[Any]:
        return self.reader.inputs(file, encoding)

    def _predict_packed(
        self, inputs: Iterable[Any], batch_size: int, records: Callable[[Tensor, Tensor], Iterable[Record]]
    ) -> Iterator[Record]:
        """`records` gets packed steps on the device, and their `batch_sizes`."""

        def process(sequences: list[np.ndarray]) -> list[Record]:
            steps, batch_sizes = Ragged.of(sequences).pack(np.arange(len(sequences)))
            with self.evaluating(inference=True):
                return list(records(steps.to(self.device), batch_sizes))

        keys = ("label", "probabilities") if self.reader.columns.role == "label" else ("text", "score")
        return answer_every_row(
            inputs, lambda filled: map_in_buckets(filled, batch_size, self.reader.steps, process), keys
        )
