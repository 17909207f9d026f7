"""The transcriber in ONNX: each step's log-probabilities, for the caller's own decoding."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from nlp_lstm.inference.export.exporter import Comparison, Exporter, Run
from nlp_lstm.inference.export.frames import embed_frames, frame_facts, random_frames
from nlp_lstm.inference.export.graph import FLOAT, INT64, Graph
from nlp_lstm.inference.export.recurrence import recur
from nlp_lstm.tasks.transcribe import Transcriber


class TranscriberExporter(Exporter[Transcriber]):
    def graphs(self, int8: bool) -> dict[str, Graph]:
        graph, task = Graph(int8), self.task
        embedded, padded = embed_frames(graph, task.reader.format, task.encoder)
        features, _ = recur(task.encoder.recurrent, embedded, padded)
        scores = graph.apply(task.output, features).op("LogSoftmax").permute(1, 0, 2)
        graph.output("log_probabilities", scores, FLOAT, ["batch", "steps", len(task.tokenizer)])
        graph.output("step_counts", padded.lengths, INT64, ["batch"])
        return {"model": graph}

    def facts(self) -> dict[str, Any]:
        tokenizer = self.task.tokenizer
        return {
            **frame_facts(self.task.reader),
            "blank_id": tokenizer.line_end,
            "unknown_id": tokenizer.unknown,
        }

    def compare(self, run: Run, lengths: Sequence[int], random: np.random.Generator) -> Iterator[Comparison]:
        inputs, rows = random_frames(self.task.reader.format, self.task.encoder, lengths, random)
        found, packed = run("model", inputs), pack_sequence(rows)
        yield "step_counts", found["step_counts"], torch.tensor([len(row) for row in rows])
        expected = unpack_sequence(self.task(packed.data, packed.batch_sizes))
        for scores, wanted in zip(found["log_probabilities"], expected, strict=True):
            yield "log_probabilities", scores[: len(wanted)], wanted
