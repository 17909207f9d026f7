"""The time loop in plain PyTorch: for any device and type, and the standard for the other backends."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from nlp_lstm.cells.step import NORM_EPSILON, Step
from nlp_lstm.kernels.engine import compute_dtype
from nlp_lstm.kernels.layout import Layout

# One direction's "weight_ih", "weight_hh", the step's vectors and, in a projected LSTM, "weight_hr".
Weights = Mapping[str, Tensor]
# The gate activations, and the state as "cell" or "hidden", at every token: [N, D * H] each.
Trace = dict[str, Tensor]


def _standardize(values: Sequence[Tensor]) -> Sequence[Tensor]:
    joined = torch.cat(list(values), -1)
    return functional.layer_norm(joined, joined.shape[-1:], eps=NORM_EPSILON).chunk(len(values), -1)


def advance(
    step: Step, x: Tensor, r: Tensor, memory: Tensor, weights: Weights
) -> tuple[Tensor, Tensor, Trace]:
    """`step` on the input and recurrent projections [B, G * H]."""
    gates = len(step.cell.gates)
    vectors = {name: weights[name].to(memory.dtype).chunk(count) for name, count in step.vectors.items()}
    return step(x.chunk(gates, -1), r.chunk(gates, -1), memory, vectors, _standardize)


def recur(
    step: Step,
    layout: Layout,
    rows: Tensor,
    hidden: Tensor,
    memory: Tensor,
    mask: Tensor | None,
    weights: Sequence[Weights],
    trace: Trace | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """One layer over packed `rows` [N, I]: the output [N, D * H], and the final hidden state and memory.

    The states and the recurrent dropout `mask` are [D, B, H]. A given `trace` is filled in.
    """

    def project(values: Tensor, weight: Tensor) -> Tensor:
        return functional.linear(values.to(weight.dtype), weight).to(memory.dtype)

    sequences, final_hidden, final_memory = [], [], []
    for direction, own in enumerate(weights):
        h, c = hidden[direction], memory[direction]
        order = slice(None, None, -1 if direction else 1)
        records = []
        for x in project(rows, own["weight_ih"]).split(layout.sizes)[order]:
            active = x.shape[0]
            r = project(
                h[:active] if mask is None else h[:active] * mask[direction, :active], own["weight_hh"]
            )
            new_h, new_c, opened = advance(step, x, r, c[:active], own)
            if "weight_hr" in own:
                new_h = project(new_h, own["weight_hr"])
            h = new_h if active == layout.rows else torch.cat([new_h, h[active:]])
            c = new_c if active == layout.rows else torch.cat([new_c, c[active:]])
            records.append({"hidden": new_h})
            if trace is not None:
                records[-1] |= opened | ({"cell": new_c} if step.cell.has_cell_state else {})
        sequences.append(
            {name: torch.cat([record[name] for record in records[order]]) for name in records[0]}
        )
        final_hidden.append(h)
        final_memory.append(c)
    joined = {name: torch.cat([sequence[name] for sequence in sequences], -1) for name in sequences[0]}
    if trace is not None:
        trace.update(joined)
    return joined["hidden"].to(compute_dtype(rows)), torch.stack(final_hidden), torch.stack(final_memory)
