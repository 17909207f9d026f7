"""A stack of recurrent layers as ONNX nodes: ONNX's own operators where they serve, and else a loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from nlp_lstm.cells.equations import CELLS, Cell, GRUCell, LSTMCell, RNNCell
from nlp_lstm.cells.step import NORM_EPSILON, Step
from nlp_lstm.inference.export.graph import INT32, INT64, Graph, Value, quantize
from nlp_lstm.nn.stack import RecurrentStack

Weights = Mapping[str, Tensor]

_LSTM_GATES = ("input", "output", "forget", "candidate")
# The cells that ONNX has an operator for: its name, its order of the gates, and its attributes.
_OPERATORS: dict[Cell, tuple[str, tuple[str, ...], dict[str, Any]]] = {
    LSTMCell(): ("LSTM", _LSTM_GATES, {}),
    LSTMCell(peephole=True): ("LSTM", _LSTM_GATES, {}),
    GRUCell(): ("GRU", ("update", "reset", "candidate"), {"linear_before_reset": 1}),
    RNNCell(): ("RNN", ("candidate",), {}),
}


@dataclass(frozen=True)
class Padded:
    """Ids [T, B] with their lengths [B]."""

    ids: Value
    lengths: Value

    @classmethod
    def of(cls, ids: Value, lengths: Value, filler: int) -> Self:
        """From [B, T]. Whatever lies past a row's length becomes `filler`, so it need not be a valid id."""
        given = cls(ids.permute(1, 0), lengths.op("Min", ids.op("Shape").select(0, 1)))
        return cls(given.ids.where(given.real, filler), given.lengths)

    @classmethod
    def input(cls, graph: Graph, filler: int) -> Self:
        """The graph's inputs "tokens" and "lengths"."""
        tokens = graph.input("tokens", INT64, ["batch", "length"])
        return cls.of(tokens, graph.input("lengths", INT64, ["batch"]), filler)

    def never_empty(self) -> Self:
        """An empty row is read as one filler."""
        return type(self)(self.ids, self.lengths.op("Max", 1))

    @cached_property
    def real(self) -> Value:
        """Booleans [T, B], false at padding."""
        return self.ids.positions(0).unsqueeze(1) < self.lengths


def state_names(cell: str) -> tuple[str, ...]:
    return ("hidden", "cell") if CELLS[cell].has_cell_state else ("hidden",)


def recur(
    stack: RecurrentStack, values: Value, padded: Padded, initial: Sequence[Value] = ()
) -> tuple[Value, list[Value]]:
    """The output [T, B, output_size] for `values` [T, B, I], and the final state. Padded steps hold anything.

    Each part of a state is [layers * D, B, H], and none is a state of zeros.
    """
    graph, directions = values.graph, 1 + stack.bidirectional
    if not initial:
        shape = graph.cat(
            [[stack.num_layers * directions], padded.lengths.op("Shape"), [stack.hidden_size]], 0
        )
        initial = [shape.op("ConstantOfShape")] * (1 + stack.step.cell.has_cell_state)
    # ONNX Runtime has 8-bit products in its LSTM only.
    operator = _OPERATORS.get(stack.step.cell)
    served = operator and not stack.step.layer_norm and (operator[0] == "LSTM" or not graph.int8)
    finals = []
    for layer, state in enumerate(zip(*(part.chunk(stack.num_layers, 0) for part in initial), strict=True)):
        run = _by_operator if served else _by_loop
        values, final = run(stack.step, stack.layer_weights(layer), values, padded, state)  # [T, B, D, H]
        values = values.sum(2) if stack.merge == "sum" else values.reshape(0, 0, -1)
        finals.append(final)
    return values, [graph.cat(parts, 0) for parts in zip(*finals, strict=True)]


def advance(step: Step, weights: Weights, projected: Value, state: Sequence[Value]) -> list[Value]:
    """The state after one step, from the input's projection [B, G * H] and the state's parts [B, H]."""
    graph, gates = projected.graph, len(step.cell.gates)
    width = weights["weight_hh"].shape[1]

    def standardize(values: Sequence[Value]) -> list[Value]:
        gains = np.ones(len(values) * width, np.float32)
        return graph.cat(values, -1).op("LayerNormalization", gains, epsilon=NORM_EPSILON).chunk(len(values))

    vectors = {
        name: [graph.constant(part) for part in weights[name].chunk(count)]
        for name, count in step.vectors.items()
    }
    recurrent = graph.linear(state[0], weights["weight_hh"])
    hidden, memory, _ = step(projected.chunk(gates), recurrent.chunk(gates), state[-1], vectors, standardize)
    return [hidden, memory][: len(state)]


def _by_loop(
    step: Step, weights: Sequence[Weights], values: Value, padded: Padded, initial: Sequence[Value]
) -> tuple[Value, list[Value]]:
    graph, real = values.graph, padded.real.unsqueeze(2)

    def sweep(direction: int) -> list[Value]:
        def body(*arguments: Value) -> list[Value]:
            *state, projected, active = arguments
            new = advance(step, weights[direction], projected, state)
            return [*(part.where(active, old) for part, old in zip(new, state, strict=True)), new[0]]

        projected = graph.linear(values, weights[direction]["weight_ih"])
        state = [part.select(0, direction) for part in initial]
        return graph.scan(body, state, [projected, real], reverse=direction == 1)

    *finals, outputs = zip(*map(sweep, range(len(weights))), strict=True)
    return graph.stack(outputs, 2), [graph.stack(parts, 0) for parts in finals]


def _by_operator(
    step: Step, weights: Sequence[Weights], values: Value, padded: Padded, initial: Sequence[Value]
) -> tuple[Value, list[Value]]:
    graph, cell = values.graph, step.cell
    kind, order, attributes = _OPERATORS[cell]

    def reordered(name: str, gates: tuple[str, ...] = cell.gates) -> Tensor:
        """[D, ...], with the gates in ONNX's order."""
        blocks = torch.stack([own[name] for own in weights]).chunk(len(gates), 1)
        return torch.cat([blocks[gates.index(gate)] for gate in order if gate in gates], 1)

    matrices = [reordered("weight_ih"), reordered("weight_hh")]
    bias = torch.cat([reordered("bias_ih"), reordered("bias_hh")], 1) if step.bias else None
    others: list[Any] = [bias, padded.lengths.to(INT32), *initial]
    if kind == "LSTM":
        others.append(reordered("peephole", cell.peepholes) if cell.peepholes else None)
    attributes = {
        **attributes,
        "hidden_size": matrices[1].shape[2],
        "direction": "bidirectional" if len(weights) == 2 else "forward",
    }
    if graph.int8:
        kind, attributes["domain"] = "DynamicQuantizeLSTM", "com.microsoft"
        for index, (integers, scales) in enumerate([quantize(matrix) for matrix in matrices]):
            matrices[index] = integers.mT
            others += [scales, torch.zeros_like(scales, dtype=torch.int8)]
    output, *finals = graph.node(kind, [values, *matrices, *others], 1 + len(initial), **attributes)
    # The operators would give a row of no tokens a state of zeros.
    read = (padded.lengths > 0).unsqueeze(1)
    return output.permute(0, 2, 1, 3), [
        new.where(read, old) for new, old in zip(finals, initial, strict=True)
    ]
