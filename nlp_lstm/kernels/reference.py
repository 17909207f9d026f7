"""The time loop in plain PyTorch: for any device and type, and the standard for the other backends."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from nlp_lstm.cells.step import NORM_EPSILON, Step
from nlp_lstm.kernels.layout import Layout

# The gate activations, and the state as "cell" or "hidden", at every token: [N, D * H] each.
Trace = dict[str, Tensor]


def _standardize(values: Sequence[Tensor]) -> Sequence[Tensor]:
    joined = torch.cat(list(values), -1)
    return functional.layer_norm(joined, joined.shape[-1:], eps=NORM_EPSILON).chunk(len(values), -1)


def recur(
    step: Step,
    layout: Layout,
    projected: Tensor,
    hidden: Tensor,
    memory: Tensor,
    mask: Tensor | None,
    weights: Mapping[str, Tensor],
    trace: Trace | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output [N, D * H] and the final hidden state and memory, for the input projection [N, D * G * H].

    The states and the recurrent dropout `mask` are [D, B, H]. `weights` holds "weight_hh", the step's vectors
    and, for a projected LSTM, "weight_hr", each with a leading axis D. A given `trace` is filled in.
    """
    gates = len(step.cell.gates)
    sequences, final_hidden, final_memory = [], [], []
    for direction, inputs in enumerate(projected.chunk(len(hidden), -1)):
        own = {name: weight[direction] for name, weight in weights.items()}
        vectors = {name: own[name].to(memory.dtype).chunk(count) for name, count in step.vectors.items()}
        h, c = hidden[direction], memory[direction]
        order = slice(None, None, -1 if direction else 1)
        records = []
        for x in inputs.to(memory.dtype).split(layout.sizes)[order]:
            rows = len(x)
            operand = h[:rows] if mask is None else h[:rows] * mask[direction, :rows]
            r = functional.linear(operand.to(own["weight_hh"].dtype), own["weight_hh"]).to(memory.dtype)
            new_h, new_c, activations = step(
                x.chunk(gates, -1), r.chunk(gates, -1), c[:rows], vectors, _standardize
            )
            if "weight_hr" in own:
                new_h = functional.linear(new_h.to(own["weight_hr"].dtype), own["weight_hr"]).to(h.dtype)
            h = new_h if rows == layout.rows else torch.cat([new_h, h[rows:]])
            c = new_c if rows == layout.rows else torch.cat([new_c, c[rows:]])
            records.append({"hidden": new_h})
            if trace is not None:
                records[-1] |= activations | ({"cell": new_c} if step.cell.has_cell_state else {})
        sequences.append(
            {name: torch.cat([record[name] for record in records[order]]) for name in records[0]}
        )
        final_hidden.append(h)
        final_memory.append(c)
    joined = {name: torch.cat([sequence[name] for sequence in sequences], -1) for name in sequences[0]}
    if trace is not None:
        trace.update(joined)
    return joined["hidden"].to(projected.dtype), torch.stack(final_hidden), torch.stack(final_memory)
