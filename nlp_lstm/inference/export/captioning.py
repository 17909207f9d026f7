"""The captioner in ONNX: the translator's graphs, with an encoder that reads frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from nlp_lstm.inference.export.frames import embed_frames, frame_facts, random_frames
from nlp_lstm.inference.export.graph import INT64, Graph, Value
from nlp_lstm.inference.export.recurrence import Padded
from nlp_lstm.inference.export.seq2seq import TranslatorExporter
from nlp_lstm.tasks.captioning import Captioner


class CaptionerExporter(TranslatorExporter):
    task: Captioner

    def _embed(self, graph: Graph) -> tuple[Value, Padded]:
        embedded, padded = embed_frames(graph, self.task.reader.format, self.task.network.encoder)
        graph.output("step_counts", padded.lengths, INT64, ["batch"])
        return embedded, padded

    def _source_facts(self) -> dict[str, Any]:
        return frame_facts(self.task.reader)

    def _random_sources(
        self, lengths: Sequence[int], random: np.random.Generator
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        return random_frames(self.task.reader.format, self.task.network.encoder, lengths, random)
