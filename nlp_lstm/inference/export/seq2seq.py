"""The translator in ONNX: an encoder, and one step of the decoder for the caller's own search."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_sequence

from nlp_lstm.cells.attention import attentional, score_term
from nlp_lstm.data.pairs import as_sentence
from nlp_lstm.inference.export.exporter import Comparison, Exporter, Run, padded_inputs, random_rows
from nlp_lstm.inference.export.graph import FLOAT, INT64, Graph, Shape, Value
from nlp_lstm.inference.export.layers import embed_tokens, pool
from nlp_lstm.inference.export.recurrence import Padded, advance, recur, state_names
from nlp_lstm.tasks.seq2seq import Translator

_CHECKED_STEPS = 4


class TranslatorExporter(Exporter[Translator]):
    def graphs(self, int8: bool) -> dict[str, Graph]:
        return {"encoder": self._encoder(Graph(int8)), "decoder": self._decoder(Graph(int8))}

    @property
    def _carried(self) -> dict[str, Shape]:
        """What one step hands to the next."""
        settings = self.task.settings
        fed: dict[str, Shape] = {"feed": ["batch", settings.hidden_size]} if settings.input_feeding else {}
        shape: Shape = ["batch", settings.num_layers, settings.hidden_size]
        return fed | dict.fromkeys(state_names(settings.cell), shape)

    def _embed(self, graph: Graph) -> tuple[Value, Padded]:
        encoder = self.task.network.encoder
        padded = Padded.input(graph, self.task.tokenizers.source.line_end).never_empty()
        return embed_tokens(encoder, padded.ids), padded

    def _encoder(self, graph: Graph) -> Graph:
        encoder, decoder, settings = self.task.network.encoder, self.task.network.decoder, self.task.settings
        width, names = settings.hidden_size, state_names(settings.cell)
        embedded, padded = self._embed(graph)
        rows, _ = recur(encoder.recurrent, embedded, padded)
        keys = rows.reshape(0, 0, -1, width).sum(2) if decoder.key is None else graph.apply(decoder.key, rows)
        for name, value in (("keys", keys), ("values", graph.apply(decoder.value, rows))):
            graph.output(name, value.permute(1, 0, 2), FLOAT, ["batch", "length", width])
        bridged = graph.apply(decoder.bridge, pool(decoder.last_states, rows, encoder.output_size, padded))
        states = bridged.tanh().reshape(0, settings.num_layers, len(names), width)
        first = {name: states.select(2, index) for index, name in enumerate(names)}
        for name, shape in self._carried.items():
            graph.output(
                name, first[name] if name in first else first["hidden"].select(1, 0) * 0.0, FLOAT, shape
            )
        return graph

    def _decoder(self, graph: Graph) -> Graph:
        network, settings = self.task.network, self.task.settings
        decoder, names = network.decoder, state_names(settings.cell)
        tokens, lengths = (graph.input(name, INT64, ["batch"]) for name in ("tokens", "lengths"))
        keys, values = (
            graph.input(name, FLOAT, ["batch", "length", settings.hidden_size]) for name in ("keys", "values")
        )
        carried = {name: graph.input(name, FLOAT, shape) for name, shape in self._carried.items()}

        below = graph.apply(network.embedding, tokens) * float(network.encoder.embedding_scale)
        below = graph.cat([below, carried["feed"]], 1) if settings.input_feeding else below
        states = []
        for layer in range(settings.num_layers):
            (weights,) = decoder.recurrent.layer_weights(layer)
            before = [carried[name].select(1, layer) for name in names]
            states.append(
                advance(decoder.recurrent.step, weights, graph.linear(below, weights["weight_ih"]), before)
            )
            below = states[-1][0]

        query = below if decoder.query is None else graph.apply(decoder.query, below)
        vector = None if decoder.score is None else graph.constant(decoder.score.weight[0])
        real = keys.positions(1) < lengths.op("Max", 1).unsqueeze(1)
        shares = score_term(query.unsqueeze(1), keys, vector).sum(2).where(real, -math.inf).op("Softmax")
        context = shares.unsqueeze(1).op("MatMul", values).select(1, 0)
        output = attentional(graph.apply(decoder.own, below), context)

        features = graph.apply(network.projection, graph.apply(network.norm, output))
        logits = graph.linear(features, network.output_weight, network.output_bias)
        graph.output("logits", logits, FLOAT, ["batch", len(self.task.tokenizers.target)])
        graph.output("attention", shares, FLOAT, ["batch", "length"])
        after = dict(zip(names, (graph.stack(parts, 1) for parts in zip(*states, strict=True)), strict=True))
        after["feed"] = output
        for name, shape in self._carried.items():
            graph.output(f"next_{name}", after[name], FLOAT, shape)
        return graph

    def facts(self) -> dict[str, Any]:
        target = self.task.tokenizers.target
        return {**self._source_facts(), "line_end_id": target.line_end, "unknown_id": target.unknown}

    def _source_facts(self) -> dict[str, Any]:
        return {"source_prefix": as_sentence("a", self.task.tokenizers.source.kind).removesuffix("a")}

    def _random_sources(
        self, lengths: Sequence[int], random: np.random.Generator
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The encoder's inputs, and the same rows for the model."""
        rows = random_rows(len(self.task.tokenizers.source), lengths, random)
        return padded_inputs(rows), rows

    def compare(self, run: Run, lengths: Sequence[int], random: np.random.Generator) -> Iterator[Comparison]:
        network, tokenizers = self.task.network, self.task.tokenizers
        inputs, rows = self._random_sources(lengths, random)
        targets = random_rows(len(tokenizers.target), [_CHECKED_STEPS] * len(rows), random)
        encoded = run("encoder", inputs)
        inputs = {"lengths": encoded.pop("step_counts", inputs["lengths"]), **encoded}  # Frames are stacked.
        steps = []
        for tokens in torch.stack(targets, 1):
            steps.append(run("decoder", inputs | {"tokens": tokens}))
            inputs |= {name: steps[-1][f"next_{name}"] for name in self._carried}
        packed = pack_sequence(rows), pack_sequence(targets)
        logits = torch.nn.functional.linear(network(*packed), network.output_weight, network.output_bias)
        yield "logits", torch.cat([step["logits"] for step in steps]), logits
        yield "attention", torch.stack([step["attention"] for step in steps], 1), network.attention(*packed)
