"""An attending decoder's time loop in plain PyTorch, and the terms that the fused one shares with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from nlp_lstm.cells.attention import attentional, score_term
from nlp_lstm.cells.step import Step
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.reference import Weights, advance

# [B, H] each: the last attentional vector, and then each layer's hidden state and memory.
Carried = tuple[Tensor, ...]


class Source(NamedTuple):
    """What the rows attend to."""

    # [positions, H] each, sentence after sentence.
    keys: Tensor
    values: Tensor
    # [B, 2]: where each row's sentence starts and stops. Rows may share one only where no gradient is wanted.
    spans: Tensor
    longest: int


class Masks(NamedTuple):
    """One layer's dropout, [B, H] each, the same at every step."""

    input: Tensor | None = None
    recurrent: Tensor | None = None


@dataclass(frozen=True)
class Decoder:
    step: Step
    # The first layer's "weight_ih" is for the fed attentional vector alone, and absent without input feeding.
    layers: Sequence[Weights]
    # "weight_own" and, for additive attention, "weight_query" and "score".
    attention: Weights

    def __call__(
        self,
        layout: Layout,
        projected: Tensor,
        carried: Carried,
        source: Source,
        masks: Sequence[Masks],
        attended: list[Tensor] | None = None,
    ) -> tuple[Tensor, Carried]:
        """The attentional vectors [N, H] for the inputs' projections [N, G * H], and the last step's state.

        Each step's attention weights [rows, S] are appended to a given `attended`.
        """
        starts, stops = source.spans.split(1, 1)
        places = starts + torch.arange(source.longest, device=starts.device)  # [B, S]
        beyond, places = places >= stops, places.minimum(stops - 1)
        keys, values = source.keys[places], source.values[places]
        dtype, outputs = carried[0].dtype, []

        def project(rows: Tensor, weight: Tensor, mask: Tensor | None = None) -> Tensor:
            rows = rows if mask is None else rows * mask[: len(rows)]
            return functional.linear(rows.to(weight.dtype), weight).to(dtype)

        for own_input in projected.to(dtype).split(layout.sizes):
            active = len(own_input)
            below, *states = (part[:active] for part in carried)
            for layer, (weights, mask) in enumerate(zip(self.layers, masks, strict=True)):
                x = torch.zeros_like(own_input) if layer else own_input
                if "weight_ih" in weights:
                    x = x + project(below, weights["weight_ih"], mask.input)
                r = project(states[2 * layer], weights["weight_hh"], mask.recurrent)
                below, memory, _ = advance(self.step, x, r, states[2 * layer + 1], weights)
                states[2 * layer : 2 * layer + 2] = below, memory
            vector = self.attention.get("score")
            query = below if vector is None else project(below, self.attention["weight_query"])
            scores = score_term(query[:, None], keys[:active], vector).sum(-1)
            shares = scores.masked_fill(beyond[:active], -math.inf).softmax(-1)  # [rows, S]
            context = (shares[..., None] * values[:active]).sum(1)
            carried = (attentional(project(below, self.attention["weight_own"]), context), *states)
            outputs.append(carried[0])
            if attended is not None:
                attended.append(shares)
        return torch.cat(outputs), carried
