"""A linear-chain conditional random field over packed rows. K is the number of tags."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.kernels.engine import is_transformed
from nlp_lstm.kernels.layout import Layout

# With more tags, torch's products over a whole batch beat the kernel's, which takes one sequence at a time.
_MOST_KERNEL_TAGS = 200


class CRF(nn.Module):
    """Scores a sequence of tags as the sum of each token's score and a learned score for each pair of tags.

    Args:
        tag_count: K.
        allowed: booleans [K + 1, K + 1], true where the column's tag may follow the row's. The last row is
            the start of a sequence and the last column its end. Other sequences have probability zero.
    """

    allowed: Tensor

    def __init__(self, tag_count: int, allowed: Tensor | None = None) -> None:
        super().__init__()
        shape = (tag_count + 1, tag_count + 1)
        if allowed is None:
            allowed = torch.ones(shape, dtype=torch.bool)
        if allowed.shape != shape or allowed.dtype != torch.bool:
            raise ValueError(f"allowed must be booleans of shape {shape}")
        self.transitions = nn.Parameter(torch.zeros(shape))
        self.register_buffer("allowed", allowed, persistent=False)

    def loss(self, scores: PackedSequence, tags: Tensor) -> Tensor:
        """The negative log-likelihood of `tags` [N] under `scores` [N, K], summed over the sequences."""
        layout, rows = self._checked_layout(scores), scores.data
        if tags.shape != rows.shape[:1] or tags.is_floating_point() or tags.device != rows.device:
            raise ValueError(f"tags must be {len(rows)} integers on the device of the scores")
        if rows.shape[1] <= _MOST_KERNEL_TAGS and rows.is_cpu and not is_transformed():
            from nlp_lstm.kernels import crf  # It imports llvmlite, which a GPU can do without.

            if layout.tokens and not 0 <= int(tags.min()) <= int(tags.max()) < rows.shape[1]:
                raise ValueError(f"tags must be from 0 to {rows.shape[1] - 1}")
            loss = crf.loss(rows.double(), self.table().cpu(), tags, scores.batch_sizes)
        else:
            earlier = layout.earlier_token
            tokens, pairs = self._potentials(rows, earlier)
            given = tokens.gather(1, tags[:, None]).sum() + pairs[tags[earlier], tags[layout.rows :]].sum()
            loss = _LogPartition.apply(tokens, pairs, layout.sizes, earlier) - given
        return loss.to(torch.promote_types(rows.dtype, torch.float32))

    @torch.no_grad()
    def decode(self, scores: PackedSequence) -> Tensor:
        """[N]: the tags of each sequence's best path. The search runs on the CPU, so it waits for a GPU."""
        from nlp_lstm.kernels import crf

        self._checked_layout(scores)
        rows = scores.data
        search = torch.compiler.disable(crf.best_paths) if torch.compiler.is_compiling() else crf.best_paths
        return search(rows.cpu().double(), self.table().cpu(), scores.batch_sizes).to(rows.device)

    def _checked_layout(self, scores: PackedSequence) -> Layout:
        """The kernels take shapes on trust."""
        count = len(self.allowed) - 1
        if not count or scores.data.shape[1:] != (count,):
            raise ValueError(f"scores must have the shape [N, {count}], not {list(scores.data.shape)}")
        return Layout.of(scores)

    def table(self) -> Tensor:
        """`transitions` in float64, with minus infinity for the pairs that are not allowed."""
        return self.transitions.where(self.allowed, -torch.inf).double()

    def _potentials(self, scores: Tensor, earlier: Tensor) -> tuple[Tensor, Tensor]:
        """Token scores [N, K] that include those of starting and ending, and pair scores [K, K].

        They are float64, which autocast leaves alone and whose `exp` has the range that the sums need.
        """
        table = self.table().to(scores.device)
        count = len(scores)
        starts = torch.arange(count, device=scores.device) < count - len(earlier)
        ends = torch.ones_like(starts).index_fill_(0, earlier, False)
        edges = table[-1, :-1].where(starts[:, None], 0.0) + table[:-1, -1].where(ends[:, None], 0.0)
        return scores + edges, table[:-1, :-1]

    def extra_repr(self) -> str:
        return f"tag_count={len(self.transitions) - 1}"


class _LogPartition(torch.autograd.Function):
    """The log of the summed weight of all paths, added up over the sequences.

    Normalising at each step turns the sum over pairs into a matrix product, so nothing of size N x K x K
    exists. The gradients are the marginals, and that of the pairs is one product after the loop.
    """

    @staticmethod
    def forward(ctx: Any, tokens: Tensor, pairs: Tensor, sizes: list[int], earlier: Tensor) -> Tensor:
        weights = pairs.exp()
        # Given the tokens so far: the weight that reaches each tag, its log with the token's own score, and
        # that normalised.
        reaching, totals, filtered = torch.ones_like(tokens), tokens.clone(), torch.empty_like(tokens)
        before = None
        for reach, total, now in zip(*(x.split(sizes) for x in (reaching, totals, filtered)), strict=True):
            if before is not None:
                total += torch.mm(before[: len(now)], weights, out=reach).log()
            before = torch.softmax(total, 1, out=now)
        ctx.save_for_backward(weights, reaching, filtered, earlier)
        ctx.sizes = sizes
        return totals.logsumexp(1).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        weights, reaching, filtered, earlier = ctx.saved_tensors
        marginals = filtered.clone()  # Already right for the last token of each sequence.
        # Where nothing reaches a tag, its marginal is zero too.
        ratios = reaching.clamp(min=torch.finfo(reaching.dtype).tiny)
        steps = list(zip(marginals.split(ctx.sizes), ratios.split(ctx.sizes), strict=True))
        backwards = weights.T
        for (now, ratio), (before, _) in pairwise(reversed(steps)):
            before[: len(now)].mul_(torch.div(now, ratio, out=ratio) @ backwards)
        pairs = weights * (filtered[earlier].T @ ratios[ctx.sizes[0] :])
        return grad * marginals, grad * pairs, None, None
