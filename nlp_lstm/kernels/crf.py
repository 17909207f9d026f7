"""A CRF's loss and best paths on a CPU, each in one launch. Shapes, tags and batch sizes are taken on trust.

`scores` [N, K] are packed rows, and `table` [K + 1, K + 1] is `CRF.table`. Both are float64.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nlp_lstm.kernels.cpu.team import available_workers, launch

_PAIRS_PER_THREAD = 10_000


def loss(scores: Tensor, table: Tensor, tags: Tensor, batch_sizes: Tensor) -> Tensor:
    """The negative log-likelihood of `tags` [N], summed over the sequences."""
    if torch.is_grad_enabled() and (scores.requires_grad or table.requires_grad):
        return _Loss.apply(scores, table, tags, batch_sizes)
    return _losses(scores, table, tags, batch_sizes, []).sum()


def best_paths(scores: Tensor, table: Tensor, batch_sizes: Tensor) -> Tensor:
    tags = scores.new_empty(len(scores), dtype=torch.int64)
    _launch("crf.best_paths", scores, table, batch_sizes, len(batch_sizes), [tags.data_ptr()])
    return tags


def _workers(scores: Tensor, batch_sizes: Tensor) -> int:
    pairs = scores.numel() * scores.shape[1]
    return min(max(1, int(batch_sizes[0])), available_workers(pairs, _PAIRS_PER_THREAD))


def _launch(
    kernel: str, scores: Tensor, table: Tensor, batch_sizes: Tensor, work_rows: int, more: list[int]
) -> None:
    """Each worker gets `work_rows` rows of K numbers."""
    (tokens, count), workers = scores.shape, _workers(scores, batch_sizes)
    inputs = [scores.contiguous(), table.contiguous(), batch_sizes.long().contiguous()]
    work = scores.new_empty(workers, work_rows, count)
    sizes = [tokens, len(batch_sizes), count]
    launch(kernel, workers, [*(each.data_ptr() for each in inputs), *sizes, work.data_ptr(), *more])


def _losses(scores: Tensor, table: Tensor, tags: Tensor, batch_sizes: Tensor, grads: list[Tensor]) -> Tensor:
    """[B]. It fills `grads`, if there are any."""
    tags, losses = tags.long().contiguous(), scores.new_empty(int(batch_sizes[0]))
    addresses = [tags.data_ptr(), losses.data_ptr(), *([grad.data_ptr() for grad in grads] or [0, 0])]
    _launch("crf.losses", scores, table, batch_sizes, 3 * (len(batch_sizes) + scores.shape[1]), addresses)
    return losses


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, table: Tensor, tags: Tensor, batch_sizes: Tensor) -> Tensor:
        d_scores = scores.new_empty(scores.shape)
        d_tables = table.new_zeros(_workers(scores, batch_sizes), *table.shape)
        losses = _losses(scores, table, tags, batch_sizes, [d_scores, d_tables])
        ctx.save_for_backward(d_scores, d_tables.sum(0))
        return losses.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * each for each in ctx.saved_tensors), None, None
