"""One sequence on a CPU, a token at a time. All is prepared once, so that a step is little but one launch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nlp_lstm.cells.step import Step
from nlp_lstm.kernels.cpu import engine
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.reference import Weights
from nlp_lstm.kernels.stages import Product, Rows, Stage
from nlp_lstm.kernels.step_programs import forward_program, normalizing_program

_LAYOUT = Layout(1, 1, torch.device("cpu"))


class SingleSequence:
    """A stack of fp32 layers, then a layer norm if `norm` gives its gain and bias, and then `matrices` in turn.

    It packs the weights, so make a new one when they change. It holds the state, so it serves one thread.
    """

    def __init__(
        self, step: Step, layers: Sequence[Weights], norm: Sequence[Tensor], matrices: Sequence[Tensor]
    ) -> None:
        width = layers[0]["weight_hh"].shape[1]
        stages: list[Stage] = []

        def multiplied(row: Tensor, weight: Tensor) -> Tensor:
            stages.append(Product(row, engine.pack(weight.T, torch.float32), out := torch.empty(len(weight))))
            return out

        below = torch.empty(layers[0]["weight_ih"].shape[1])
        self._input = below.numpy()
        # [layers, H] each.
        self.hidden, self.memory = torch.zeros(2, len(layers), width)
        for weights, hidden, memory in zip(layers, self.hidden, self.memory, strict=True):
            tensors = {name: weights[name].contiguous() for name in step.vectors}
            tensors |= dict.fromkeys(("output", "hidden", "operand"), hidden) | {"memory": memory}
            tensors["projected"] = multiplied(below, weights["weight_ih"])
            tensors["product"] = multiplied(hidden, weights["weight_hh"])
            stages.append(Rows(forward_program(step, False, False), tensors))
            below = hidden
        if norm:
            tensors = {"input": below, "gain": norm[0], "bias": norm[1], "output": torch.empty(width)}
            stages.append(Rows(normalizing_program(), tensors))
            below = tensors["output"]
        for matrix in matrices:
            below = multiplied(below, matrix)
        self._output = below.numpy()
        self._launch = engine.prepare_stages(stages, _LAYOUT, width, backward=False)

    def __call__(self, row: np.ndarray) -> np.ndarray:
        """The result for one more input. The next call overwrites it."""
        self._input[:] = row
        self._launch()
        return self._output
