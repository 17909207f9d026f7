"""The text classifier in ONNX. Its layers work on packed rows, and these are their forms for padded ones."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pack_sequence

from nlp_lstm.inference.export.exporter import Comparison, Exporter, Run, padded_inputs, random_rows
from nlp_lstm.inference.export.graph import FLOAT, Graph, Value, quantize
from nlp_lstm.inference.export.recurrence import Padded, recur
from nlp_lstm.nn.pooling import Pooling
from nlp_lstm.nn.self_attention import SelfAttention
from nlp_lstm.tasks.class_evidence import PAIR_MULTIPLIER, ClassEvidence
from nlp_lstm.tasks.sentiment import Classifier


class ClassifierExporter(Exporter[Classifier]):
    def graphs(self, int8: bool) -> dict[str, Graph]:
        graph, task = Graph(int8), self.task
        padded = Padded.input(graph, task.tokenizer.line_end).never_empty()
        if task.max_tokens is not None:
            padded = Padded(
                padded.ids.slice(0, 0, task.max_tokens), padded.lengths.op("Min", task.max_tokens)
            )
        embedded = graph.apply(task.encoder.embedding, padded.ids) * float(task.encoder.embedding_scale)
        votes = None
        if task.evidence is not None:
            hints, votes = _evidence(task.evidence, padded)
            embedded = hints + embedded * graph.constant(task.embedding_gates[:, None]).select(0, padded.ids)
        features, _ = recur(task.encoder.recurrent, embedded, padded)
        if isinstance(task.self_attention, SelfAttention):
            features = _self_attention(task.self_attention, features, padded)
        logits = graph.apply(task.output, _pool(task.pooling, features, task.encoder.output_size, padded))
        logits = logits if votes is None else logits + votes
        graph.output("probabilities", logits.op("Softmax"), FLOAT, ["batch", len(task.labels)])
        graph.output("logits", logits, FLOAT, ["batch", len(task.labels)])
        return {"model": graph}

    def facts(self) -> dict[str, Any]:
        return {"max_tokens": self.task.max_tokens}

    def compare(self, run: Run, lengths: Sequence[int], random: np.random.Generator) -> Iterator[Comparison]:
        rows = random_rows(len(self.task.tokenizer), lengths, random)
        found = run("model", padded_inputs(rows))
        packed = pack_sequence([row[: self.task.max_tokens] for row in rows])
        logits = self.task(packed.data, packed.batch_sizes)
        yield "logits", found["logits"], logits
        yield "probabilities", found["probabilities"], logits.softmax(1)


def _sum_steps(values: Value, padded: Padded) -> Value:
    """[B, size] from [T, B, size]."""
    return values.where(padded.real.unsqueeze(2), 0.0).sum(0)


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
    votes = _sum_steps((ratios * evidence.gains[:, None]).sum(2), padded)
    votes = votes / padded.lengths.to(FLOAT).op("Sqrt").unsqueeze(1)
    return graph.apply(evidence.projection, ratios.reshape(0, 0, -1)), votes


def _self_attention(layer: SelfAttention, rows: Value, padded: Padded) -> Value:
    graph, width = rows.graph, layer.output.in_features // layer.heads
    query, key, value = (
        part.reshape(0, 0, layer.heads, width).permute(1, 2, 0, 3)  # [B, heads, T, width]
        for part in graph.apply(layer.inputs, graph.apply(layer.norm, rows)).chunk(3)
    )
    scores = (query * width**-0.5).op("MatMul", key.permute(0, 1, 3, 2))
    weights = scores.where(padded.real.permute(1, 0).unsqueeze(1, 2), -torch.inf).op("Softmax")
    return rows + graph.apply(layer.output, weights.op("MatMul", value).permute(2, 0, 1, 3).reshape(0, 0, -1))


def _pool(pooling: Pooling, rows: Value, size: int, padded: Padded) -> Value:
    graph = rows.graph
    if pooling.kind == "max":
        return rows.where(padded.real.unsqueeze(2), -torch.inf).amax(0)
    if pooling.kind == "mean":
        return _sum_steps(rows, padded) / padded.lengths.to(FLOAT).unsqueeze(1)
    last = rows.permute(1, 0, 2).op("GatherND", (padded.lengths - 1).unsqueeze(1), batch_dims=1)
    if pooling.bidirectional:
        last = graph.cat([last.slice(1, 0, size // 2), rows.select(0, 0).slice(1, size // 2)], 1)
    if pooling.kind == "last":
        return last
    query = graph.apply(pooling.query, last)
    if pooling.attention == "additive":
        scores = graph.apply(pooling.score, (graph.apply(pooling.key, rows) + query).tanh()).sum(2)
    else:
        scores = (rows * query).sum(2) * size**-0.5
    return _sum_steps(rows * scores.where(padded.real, -torch.inf).op("Softmax", axis=0).unsqueeze(2), padded)
