"""The classifier of sequences of frames: the text classifier with another input layer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.data.batch import Batch, EvaluationBatches, Shard
from nlp_lstm.data.buckets import MOST_STEPS, EvaluationBuckets
from nlp_lstm.data.frame_splits import FrameSplit
from nlp_lstm.data.labels import Labels
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.base import Record
from nlp_lstm.tasks.class_exhibits import class_exhibits, class_inspection, pooling_map, read_one
from nlp_lstm.tasks.classifier import PooledClassifier, PoolingSettings
from nlp_lstm.tasks.exhibits import Exhibit, HeatMap, Picture
from nlp_lstm.tasks.frame_pictures import frames_map, packed_steps, step_extent, step_labels
from nlp_lstm.tasks.frame_reader import FrameReader, ReadsFrames
from nlp_lstm.tasks.text_encoder import TextEncoder


@dataclass(frozen=True)
class LabelledFrames:
    split: FrameSplit
    labels: np.ndarray

    @classmethod
    def encode(cls, split: FrameSplit, labels: Labels) -> Self:
        check_labelled(split)
        return cls(split, np.array(list(map(labels.id, split.targets, split.places)), np.int64))

    def collate(self, chosen: np.ndarray, shard: Shard) -> Batch:
        """`steps` [N, stack, features] and `labels` [B], and on the host the packing's `batch_sizes`."""
        own = chosen[shard.rows]
        steps, batch_sizes = self.split.steps.pack(own)
        return Batch(
            {"steps": steps, "labels": torch.from_numpy(self.labels[own])},
            global_count=len(chosen),
            global_tokens=self.split.steps.total_length(chosen),
            host={"batch_sizes": batch_sizes},
            names=[self.split.names[index] for index in own],
        )

    def for_evaluation(self, batch_size: int, shard: Shard) -> EvaluationBatches:
        return EvaluationBuckets(self.split.steps.lengths, self.collate, batch_size, shard, MOST_STEPS)


def check_labelled(split: FrameSplit) -> None:
    if "" in split.targets:
        place = split.places[split.targets.index("")]
        raise UserError(f"{place}: this sequence has no label. Add one, or remove it.")


class FrameClassifier(ReadsFrames, PooledClassifier):
    name = "frames"
    prediction_batch_size = 64

    def __init__(
        self, reader: FrameReader, labels: Labels, settings: PoolingSettings, orthogonal: bool = True
    ) -> None:
        super().__init__()
        self.reader, self.labels, self.settings = reader, labels, settings
        self.encoder = TextEncoder(reader.projection(settings), settings, orthogonal=orthogonal)
        self._add_head()

    def forward(self, steps: Tensor, batch_sizes: Tensor) -> Tensor:
        """Logits [B, classes] for packed steps [N, stack, features]."""
        return self.classify(PackedSequence(self.encoder.embed(steps), batch_sizes))

    def logits(self, batch: Batch) -> Tensor:
        return self(batch.tensors["steps"], batch.host["batch_sizes"])

    def read_for_evaluation(self, files: Sequence[Path], batch_size: int, encoding: str) -> EvaluationBatches:
        split = LabelledFrames.encode(self.reader.split(files, encoding), self.labels)
        return split.for_evaluation(batch_size, Shard())

    def predict(self, inputs: Iterable[Any], batch_size: int) -> Iterator[Record]:
        return self._predict_packed(inputs, batch_size, lambda *packed: self.class_records(self(*packed)))

    def exhibits(self, batches: Iterable[Batch], split: str) -> list[Exhibit]:
        def attend(batch: Batch, row: int, title: str) -> HeatMap:
            steps = packed_steps(batch.tensors["steps"], batch.host["batch_sizes"], row)
            return pooling_map(self, read_one(self, steps)[2], step_labels(steps), title + step_extent(steps))

        return class_exhibits(self, batches, split, "sequence", lambda batch, row: batch.names[row], attend)

    def inspect(self, text: Any) -> Picture:
        steps = self.reader.inspected(text).to(self.device)
        verdict, maps = class_inspection(self, read_one(self, steps), step_labels(steps), "step")
        shown = frames_map(self.reader, self.encoder, steps)
        return Picture("inspection", verdict + step_extent(steps), [shown, *maps])

    def save_assets(self, folder: Path) -> dict[str, Any]:
        self.labels.save(folder)
        return {**self.reader.to_json(), "model": self.settings.portable()}

    @classmethod
    def from_assets(cls, folder: Path, settings: Mapping[str, Any]) -> Self:
        reader, model = FrameReader.from_json(settings), PoolingSettings(**settings["model"])
        return cls(reader, Labels.load(folder), model, orthogonal=False)
