"""The forms for padded rows [T, B, size] of the layers that work on packed ones."""

import math

from nlp_lstm.inference.export.graph import FLOAT, Value
from nlp_lstm.inference.export.recurrence import Padded
from nlp_lstm.nn.pooling import Pooling
from nlp_lstm.nn.self_attention import SelfAttention
from nlp_lstm.tasks.text_encoder import TextEncoder


def embed_tokens(encoder: TextEncoder, ids: Value) -> Value:
    return ids.graph.apply(encoder.embedding, ids) * float(encoder.embedding_scale)


def sum_steps(values: Value, padded: Padded) -> Value:
    """[B, size] from [T, B, size]."""
    return values.where(padded.real.unsqueeze(2), 0.0).sum(0)


def self_attention(layer: SelfAttention, rows: Value, padded: Padded) -> Value:
    graph, width = rows.graph, layer.output.in_features // layer.heads
    query, key, value = (
        part.reshape(0, 0, layer.heads, width).permute(1, 2, 0, 3)  # [B, heads, T, width]
        for part in graph.apply(layer.inputs, graph.apply(layer.norm, rows)).chunk(3)
    )
    scores = (query * width**-0.5).op("MatMul", key.permute(0, 1, 3, 2))
    weights = scores.where(padded.real.permute(1, 0).unsqueeze(1, 2), -math.inf).op("Softmax")
    return rows + graph.apply(layer.output, weights.op("MatMul", value).permute(2, 0, 1, 3).reshape(0, 0, -1))


def pool(pooling: Pooling, rows: Value, size: int, padded: Padded) -> Value:
    graph = rows.graph
    if pooling.kind == "max":
        return rows.where(padded.real.unsqueeze(2), -math.inf).amax(0)
    if pooling.kind == "mean":
        return sum_steps(rows, padded) / padded.lengths.to(FLOAT).unsqueeze(1)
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
    return sum_steps(rows * scores.where(padded.real, -math.inf).op("Softmax", axis=0).unsqueeze(2), padded)
