"""One sequence on a CPU, a few tokens at a time. All is prepared once, so that a call is little but launches."""

from collections.abc import Callable, Sequence
from itertools import chain, cycle

import numpy as np
import torch
from torch import Tensor

from nlp_lstm.cells.step import Step
from nlp_lstm.kernels.cpu import engine
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.program import Scope
from nlp_lstm.kernels.reference import Weights
from nlp_lstm.kernels.stages import Product, Rows, Stage
from nlp_lstm.kernels.step_programs import forward_program, normalizing_program

_CPU = torch.device("cpu")


class SingleSequence:
    """A stack of fp32 layers, then a layer norm if `norm` gives its gain and bias, and then `matrices` in turn.

    It packs the weights, so make a new one when they change. It holds the state, so it serves one thread.
    """

    def __init__(
        self,
        step: Step,
        layers: Sequence[Weights],
        norm: Sequence[Tensor],
        matrices: Sequence[Tensor],
        most_steps: int,
    ) -> None:
        self._width = width = layers[0]["weight_hh"].shape[1]
        # In turn, stages that take all steps at once and stages that take one after the other.
        self._groups: list[list[Stage]] = [[]]
        self._launches: dict[int, list[Callable[[], None]]] = {}

        def empty(size: int) -> Tensor:
            return engine.empty((most_steps, size), torch.float32, _CPU)

        def multiplied(rows: Tensor, weight: Tensor) -> Tensor:
            out = empty(len(weight))
            self._groups[-1].append(Product(rows, engine.pack(weight.T, torch.float32), out))
            return out

        below = empty(layers[0]["weight_ih"].shape[1])
        self._input = below.numpy()
        # [layers, H] each.
        self._state = np.zeros((2, len(layers), width), np.float32)
        self.hidden, self.memory = torch.from_numpy(self._state)
        for weights, hidden, memory in zip(layers, self.hidden, self.memory, strict=True):
            tensors = {name: weights[name].contiguous() for name in step.vectors}
            tensors |= {"hidden": hidden, "operand": hidden, "memory": memory, "output": empty(width)}
            tensors["projected"] = multiplied(below, weights["weight_ih"])
            tensors["product"] = product = engine.empty((len(weights["weight_hh"]),), torch.float32, _CPU)
            packed = engine.pack(weights["weight_hh"].T, torch.float32)
            recurrent = Product(hidden, packed, product, Scope.SEQUENCE, Scope.SEQUENCE)
            self._groups += [[recurrent, Rows(forward_program(step, False, False), tensors)], []]
            below = tensors["output"]
        if norm:
            tensors = {"input": below, "gain": norm[0], "bias": norm[1], "output": empty(width)}
            self._groups[-1].append(Rows(normalizing_program(), tensors))
            below = tensors["output"]
        for matrix in matrices:
            below = multiplied(below, matrix)
        self._output = below.numpy()

    def __call__(self, rows: np.ndarray, afresh: bool) -> np.ndarray:
        """The results for up to `most_steps` more rows, or for the first. The next call overwrites them."""
        steps = len(rows)
        if afresh:
            self._state.fill(0)
        self._input[:steps] = rows
        if steps not in self._launches:
            self._launches[steps] = self._prepare(steps)
        for launch in self._launches[steps]:
            launch()
        return self._output[:steps]

    def _prepare(self, steps: int) -> list[Callable[[], None]]:
        # For one step the two layouts are the same, so one launch does it all.
        groups = self._groups if steps > 1 else [list(chain.from_iterable(self._groups))]
        layouts = cycle([Layout(1, steps, _CPU), Layout(steps, 1, _CPU)])
        return [
            engine.prepare_stages(stages, layout, self._width, backward=False)
            for stages, layout in zip(groups, layouts, strict=False)
            if stages
        ]
