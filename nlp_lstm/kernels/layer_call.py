"""One call of a fused layer, apart from the tensors that get gradients."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nlp_lstm.cells.step import Step
from nlp_lstm.kernels.layout import Layout


class LayerCall(NamedTuple):
    """Its inputs are the rows, the initial hidden state and memory, and then each direction's `names`."""

    step: Step
    layout: Layout
    mask: Tensor | None
    # The type of activations and products. States and sums are fp32.
    dtype: torch.dtype

    @property
    def names(self) -> tuple[str, ...]:
        return ("weight_ih", "weight_hh", *self.step.vectors)

    def by_direction(self, flat: Sequence[Tensor]) -> list[dict[str, Tensor]]:
        names = self.names
        return [dict(zip(names, flat[at:], strict=False)) for at in range(0, len(flat), len(names))]
