"""One vector for each packed sequence. No padding is ever made or read."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.kernels.engine import usable_engine
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.max_pooling import largest_rows
from nlp_lstm.nn.linear import Linear

POOLINGS = ("last", "mean", "max", "attention")
ATTENTIONS = ("additive", "dot", "general")


class Pooling(nn.Module):
    """From a `PackedSequence` of [N, size] to [B, size], in the order in which the sequences were given.

    Args:
        kind: one of `POOLINGS`.
        bidirectional: the second half of each vector was read backwards, so its last state is at step 0.
        attention: how the last state scores each step, after Bahdanau et al. ("additive") or Luong et al.
    """

    def __init__(
        self, kind: str, size: int, bidirectional: bool = False, attention: str = "additive"
    ) -> None:
        super().__init__()
        if kind not in POOLINGS:
            raise ValueError(f"kind must be one of {', '.join(POOLINGS)}, not {kind!r}")
        if attention not in ATTENTIONS:
            raise ValueError(f"attention must be one of {', '.join(ATTENTIONS)}, not {attention!r}")
        self.kind, self.bidirectional, self.attention = kind, bidirectional, attention
        if kind == "attention":
            self.query = nn.Identity() if attention == "dot" else Linear(size, size, bias=False)
            if attention == "additive":
                self.key, self.score = Linear(size, size), Linear(size, 1, bias=False)

    def forward(self, sequences: PackedSequence) -> Tensor:
        rows, layout = sequences.data, Layout.of(sequences)
        engine = (
            usable_engine(rows)
            if self.kind == "max" and rows.is_cpu and rows.dtype != torch.float16
            else None
        )
        if engine is not None:
            pooled = largest_rows(engine, rows, layout)
        else:
            # Long sums need the precision.
            pooled = self._pool(rows.to(torch.promote_types(rows.dtype, torch.float32)), layout)
        order = sequences.unsorted_indices
        return pooled if order is None else pooled.index_select(0, order)

    def _pool(self, rows: Tensor, layout: Layout) -> Tensor:
        if self.kind == "last":
            return self._last(rows, layout)
        if self.kind == "attention":
            return sum_rows(rows * self.weights(rows, layout)[:, None], layout)
        lengths = layout.lengths
        if self.kind == "mean":
            return sum_rows(rows, layout) / lengths[:, None]
        by_sequence = layout.row_of_token.argsort(stable=True)
        return functional.embedding_bag(by_sequence, rows, lengths.cumsum(0) - lengths, mode="max")

    def _last(self, rows: Tensor, layout: Layout) -> Tensor:
        ends = layout.offsets[layout.lengths - 1] + torch.arange(layout.rows, device=rows.device)
        last = rows.index_select(0, ends)
        if not self.bidirectional:
            return last
        half = rows.shape[1] // 2
        return torch.cat([last[:, :half], rows[: layout.rows, half:]], 1)

    def weights(self, rows: Tensor, layout: Layout) -> Tensor:
        """[N]: a softmax within each sequence."""
        owner = layout.row_of_token
        queries = self.query(self._last(rows, layout)).index_select(0, owner)
        if self.attention == "additive":
            scores = self.score((self.key(rows) + queries).tanh())[:, 0].to(rows.dtype)
        else:
            scores = (rows * queries).sum(1) * rows.shape[1] ** -0.5
        peaks = scores.new_zeros(layout.rows).scatter_reduce_(
            0, owner, scores.detach(), "amax", include_self=False
        )
        weights = (scores - peaks[owner]).exp()
        return weights / sum_rows(weights, layout).index_select(0, owner)

    def extra_repr(self) -> str:
        return f"{self.kind!r}" + (f", attention={self.attention!r}" if self.kind == "attention" else "")


def sum_rows(rows: Tensor, layout: Layout) -> Tensor:
    """[B, ...]: the sum of each sequence's packed rows [N, ...]."""
    return rows.new_zeros(layout.rows, *rows.shape[1:]).index_add(0, layout.row_of_token, rows)
