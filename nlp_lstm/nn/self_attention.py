"""Self-attention above a recurrent layer."""

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.kernels.layout import Layout
from nlp_lstm.nn.linear import Linear


class SelfAttention(nn.Module):
    """Adds multi-head attention within each sequence to a `PackedSequence` of [N, size].

    It starts as the identity, and has no position encoding, as the layer below has read the order.
    Time grows with the square of the length.
    """

    def __init__(self, size: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        if size % heads:
            raise ValueError(f"heads must divide size, but they are {heads} and {size}")
        self.heads = heads
        self.norm = nn.LayerNorm(size)
        self.inputs, self.output = Linear(size, 3 * size), Linear(size, size)
        self.dropout = nn.Dropout(dropout)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, sequences: PackedSequence) -> PackedSequence:
        rows, layout = sequences.data, Layout.of(sequences)
        owner, batch, steps = layout.row_of_token, layout.rows, layout.steps
        # The attention kernels need a rectangle. Both projections run on the packed rows.
        places = owner * steps + layout.step_of_token
        projected = self.inputs(self.norm(rows))
        padded = projected.new_zeros(batch * steps, projected.shape[1]).index_copy(0, places, projected)
        real = torch.zeros(batch * steps, dtype=torch.bool, device=rows.device).index_fill_(0, places, True)
        query, key, value = padded.view(batch, steps, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, real.view(batch, 1, 1, steps))
        mixed = mixed.transpose(1, 2).reshape(batch * steps, -1).index_select(0, places)  # [N, size]
        return PackedSequence(rows + self.dropout(self.output(mixed)), *sequences[1:])
