"""The language model in ONNX."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from nlp_lstm.inference.export.exporter import Comparison, Exporter, Run, padded_inputs, random_rows
from nlp_lstm.inference.export.graph import FLOAT, Graph, Shape, Value
from nlp_lstm.inference.export.recurrence import Padded, recur, state_names
from nlp_lstm.tasks.lm import LanguageModel

_LOGITS = ("logits", "backward_logits")


class LanguageExporter(Exporter[LanguageModel]):
    """A one-way model takes and returns its state. A two-way model reads whole lines, and so has none."""

    def graphs(self, int8: bool) -> dict[str, Graph]:
        graph, network = Graph(int8), self.task.network
        padded = Padded.input(graph, self.task.tokenizer.line_end)
        shapes = self._state_shapes
        initial = [graph.input(name, FLOAT, shape).permute(1, 0, 2) for name, shape in shapes.items()]
        embedded = graph.apply(network.embedding, padded.ids) * network.embedding_scale

        def flip(values: Value, direction: int) -> Value:
            return values.op("ReverseSequence", padded.lengths) if direction else values

        for direction, reader in enumerate(network.readers):
            output, finals = flip(embedded, direction), []
            for stack, own in reader.share_out(initial):
                output, final = recur(stack, output, padded, own)
                finals += final
            features = graph.apply(reader.projection, graph.apply(reader.norm, flip(output, direction)))
            logits = graph.linear(features.permute(1, 0, 2), network.output_weight, network.output_bias)
            graph.output(_LOGITS[direction], logits, FLOAT, ["batch", "length", len(self.task.tokenizer)])
        for (name, shape), part in zip(shapes.items(), finals, strict=False):
            graph.output(f"next_{name}", part.permute(1, 0, 2), FLOAT, shape)
        return {"model": graph}

    @property
    def _state_shapes(self) -> dict[str, Shape]:
        settings, reader = self.task.settings, self.task.network.readers[0]
        return {
            prefix + name: ["batch", stack.num_layers, stack.hidden_size]
            for prefix, stack in zip(("", "last_"), reader.stacks, strict=False)
            for name in (() if settings.bidirectional else state_names(settings.cell))
        }

    def facts(self) -> dict[str, Any]:
        return {"line_end_id": self.task.tokenizer.line_end, "unknown_id": self.task.tokenizer.unknown}

    def compare(self, run: Run, lengths: Sequence[int], random: np.random.Generator) -> Iterator[Comparison]:
        network, size = self.task.network, len(self.task.tokenizer)
        rows = random_rows(size, lengths, random)
        _, _, state = network(torch.stack(random_rows(size, [len(rows)] * 3, random)))
        state = state[: len(self._state_shapes)]
        found = run("model", padded_inputs(rows) | dict(zip(self._state_shapes, state, strict=True)))
        for index, row in enumerate(rows):
            for direction, name in enumerate(_LOGITS[: len(network.readers)]):
                order = torch.arange(len(row)).flip(0) if direction else torch.arange(len(row))
                own = tuple(part[index, None] for part in state)
                features, _, final = network(row[order, None], own, direction)
                yield name, found[name][index, order], network.logits(features[:, 0])
            for name, part in zip(self._state_shapes, final, strict=False):
                yield f"next_{name}", found[f"next_{name}"][index], part[0]
