"""The input layer for frames in ONNX, and their classifier."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_sequence, pad_sequence

from nlp_lstm.data.frame_format import FrameFormat
from nlp_lstm.inference.export.exporter import Comparison, Exporter, Run
from nlp_lstm.inference.export.graph import FLOAT, INT64, Graph, Value
from nlp_lstm.inference.export.recurrence import Padded
from nlp_lstm.inference.export.sentiment import class_comparisons, class_logits, output_classes
from nlp_lstm.nn.frames import FrameProjection
from nlp_lstm.tasks.frame_reader import FrameReader
from nlp_lstm.tasks.frames import FrameClassifier
from nlp_lstm.tasks.text_encoder import TextEncoder


class FrameClassifierExporter(Exporter[FrameClassifier]):
    def graphs(self, int8: bool) -> dict[str, Graph]:
        graph, task = Graph(int8), self.task
        output_classes(task, class_logits(task, *embed_frames(graph, task.reader.format, task.encoder)))
        return {"model": graph}

    def facts(self) -> dict[str, Any]:
        return frame_facts(self.task.reader)

    def compare(self, run: Run, lengths: Sequence[int], random: np.random.Generator) -> Iterator[Comparison]:
        inputs, rows = random_frames(self.task.reader.format, self.task.encoder, lengths, random)
        packed = pack_sequence(rows)
        return class_comparisons(run("model", inputs), self.task(packed.data, packed.batch_sizes))


def embed_frames(graph: Graph, frame_format: FrameFormat, encoder: TextEncoder) -> tuple[Value, Padded]:
    """Steps [T, B, E] from the graph's inputs "frames" and "lengths". The padding is never read."""
    stack, projection = frame_format.stack, encoder.embedding
    frames = graph.input("frames", FLOAT, ["batch", "frames", frame_format.features])
    available = frames.op("Shape").select(0, 1)
    lengths = graph.input("lengths", INT64, ["batch"]).op("Min", available).op("Max", 1)
    places = graph.op("Range", 0, available, stack).unsqueeze(1) + np.arange(stack)
    places = places.op("Min", (lengths - 1).unsqueeze(1, 2))  # [B, T, stack]
    steps = frames.op("GatherND", places.unsqueeze(3), batch_dims=1).permute(1, 0, 2, 3)
    standardized = ((steps - projection.mean) / projection.deviation).reshape(0, 0, -1)
    embedded = graph.apply(projection, standardized) * float(encoder.embedding_scale)
    return embedded, Padded(places.select(2, 0).permute(1, 0), (lengths + (stack - 1)) / stack)


def frame_facts(reader: FrameReader) -> dict[str, Any]:
    return {**asdict(reader.format), "feature_columns": reader.columns.features}


def random_frames(
    frame_format: FrameFormat, encoder: TextEncoder, lengths: Sequence[int], random: np.random.Generator
) -> tuple[dict[str, Tensor], list[Tensor]]:
    """A graph's inputs, whose padding would spoil any output that read it, and the model's steps."""
    projection = encoder.embedding
    assert isinstance(projection, FrameProjection)
    noise = [
        torch.from_numpy(random.standard_normal((length, frame_format.features), np.float32))
        for length in lengths
    ]
    rows = [projection.mean + projection.deviation * each for each in noise]
    inputs = {
        "frames": pad_sequence(rows, batch_first=True, padding_value=math.nan),
        "lengths": torch.tensor(lengths),
    }
    return inputs, [torch.from_numpy(frame_format.steps(row)) for row in rows]
