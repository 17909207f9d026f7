"""The text classifier in ONNX."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.utils.rnn import pack_sequence

from nlp_lstm.inference.export.exporter import Comparison, Exporter, Run, padded_inputs, random_rows
from nlp_lstm.inference.export.graph import FLOAT, Graph, Value, quantize
from nlp_lstm.inference.export.layers import embed_tokens, pool, self_attention, sum_steps
from nlp_lstm.inference.export.recurrence import Padded, recur
from nlp_lstm.nn.self_attention import SelfAttention
from nlp_lstm.tasks.class_evidence import PAIR_MULTIPLIER, ClassEvidence
from nlp_lstm.tasks.classifier import PooledClassifier
from nlp_lstm.tasks.sentiment import Classifier


class ClassifierExporter(Exporter[Classifier]):
    def graphs(self, int8: bool) -> dict[str, Graph]:
        graph, task = Graph(int8), self.task
        padded = Padded.input(graph, task.tokenizer.line_end).never_empty()
        if task.max_tokens is not None:
            padded = Padded(
                padded.ids.slice(0, 0, task.max_tokens), padded.lengths.op("Min", task.max_tokens)
            )
        embedded = embed_tokens(task.encoder, padded.ids)
        votes = None
        if task.evidence is not None:
            hints, votes = _evidence(task.evidence, padded)
            embedded = hints + embedded * graph.constant(task.embedding_gates[:, None]).select(0, padded.ids)
        logits = class_logits(task, embedded, padded)
        output_classes(task, logits if votes is None else logits + votes)
        return {"model": graph}

    def facts(self) -> dict[str, Any]:
        return {"max_tokens": self.task.max_tokens}

    def compare(self, run: Run, lengths: Sequence[int], random: np.random.Generator) -> Iterator[Comparison]:
        rows = random_rows(len(self.task.tokenizer), lengths, random)
        found = run("model", padded_inputs(rows))
        packed = pack_sequence([row[: self.task.max_tokens] for row in rows])
        return class_comparisons(found, self.task(packed.data, packed.batch_sizes))


def class_logits(task: PooledClassifier, embedded: Value, padded: Padded) -> Value:
    features, _ = recur(task.encoder.recurrent, embedded, padded)
    if isinstance(task.self_attention, SelfAttention):
        features = self_attention(task.self_attention, features, padded)
    return embedded.graph.apply(task.output, pool(task.pooling, features, task.encoder.output_size, padded))


def output_classes(task: PooledClassifier, logits: Value) -> None:
    logits.graph.output("probabilities", logits.op("Softmax"), FLOAT, ["batch", len(task.labels)])
    logits.graph.output("logits", logits, FLOAT, ["batch", len(task.labels)])


def class_comparisons(found: Mapping[str, Tensor], logits: Tensor) -> Iterator[Comparison]:
    yield "logits", found["logits"], logits
    yield "probabilities", found["probabilities"], logits.softmax(1)


def _evidence(evidence: ClassEvidence, padded: Padded) -> tuple[Value, Value]:
    graph, ids, (token_rows, pair_rows) = padded.ids.graph, padded.ids, evidence.rows
    earlier = (ids + 1).op("Pad", [1, 0, 0, 0]).slice(0, 0, -1)
    pairs = earlier * PAIR_MULTIPLIER + ids
    rows = graph.stack([ids % token_rows, pairs % pair_rows + token_rows], 2)
    table = evidence.log_ratios(evidence.counts)
    if graph.int8:
        # A scale for each class, as one for each of these short rows would save nothing.
        integers, scales = quantize(table, 0)
        ratios = graph.constant(integers).select(0, rows).to(FLOAT) * scales
    else:
        ratios = graph.lookup(table, rows)  # [T, B, 2, classes]
    votes = sum_steps((ratios * evidence.gains[:, None]).sum(2), padded)
    votes = votes / padded.lengths.to(FLOAT).op("Sqrt").unsqueeze(1)
    return graph.apply(evidence.projection, ratios.reshape(0, 0, -1)), votes
