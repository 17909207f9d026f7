"""The loss of connectionist temporal classification (CTC) over packed rows."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.kernels.engine import is_transformed
from nlp_lstm.kernels.layout import Layout

_STATES_PER_THREAD = 5_000
# Columns beside the states, as a path may move on by two.
MARGIN = 2


def ctc_loss(scores: PackedSequence, targets: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    """Summed, for the fp32 result [N, V] of a `log_softmax` and one row's `targets` after another's.

    A transcript that is too long for its steps adds nothing.
    """
    rows = scores.data
    # On a GPU torch's loss has no deterministic gradient, so `trainer.deterministic` would refuse it.
    device = torch.device("cpu") if torch.are_deterministic_algorithms_enabled() else rows.device
    if device.type != "cpu" or is_transformed():
        return library_ctc_loss(scores, targets, target_lengths, blank)
    Layout.of(scores)  # Checks the batch sizes.
    inputs = rows.cpu(), scores.batch_sizes, targets.cpu(), target_lengths, blank
    differentiates = torch.is_grad_enabled() and rows.requires_grad
    return (_Loss.apply(*inputs) if differentiates else _run(None, *inputs)).to(rows.device)


def library_ctc_loss(scores: PackedSequence, targets: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    layout, rows = Layout.of(scores), scores.data
    padded = rows.new_zeros(layout.steps, layout.rows, rows.shape[1])
    padded = padded.index_put((layout.step_of_token, layout.row_of_token), rows)
    lengths = (scores.batch_sizes > torch.arange(layout.rows, device="cpu")[:, None]).sum(1)
    return functional.ctc_loss(padded, targets, lengths, target_lengths, blank, "sum", zero_infinity=True)


def _run(
    grad: Tensor | None,
    rows: Tensor,
    batch_sizes: Tensor,
    targets: Tensor,
    target_lengths: Tensor,
    blank: int,
) -> Tensor:
    """The loss. It adds its gradient to `grad`."""
    from nlp_lstm.kernels.cpu.team import available_workers, launch  # A GPU can do without llvmlite.

    (tokens, vocabulary), steps, sequences = rows.shape, len(batch_sizes), int(batch_sizes[0])
    bounds = functional.pad(target_lengths.cumsum(0), (1, 0))
    if len(bounds) != sequences + 1 or int(target_lengths.min()) < 0 or targets.shape != (int(bounds[-1]),):
        raise ValueError("target_lengths must give each sequence its share of the targets")
    if not 0 <= blank < vocabulary or bool(((targets < 0) | (targets >= vocabulary)).any()):
        raise ValueError(f"the targets and the blank must be from 0 to {vocabulary - 1}")
    width = 2 * int(target_lengths.max()) + 1 + MARGIN
    workers = min(sequences, available_workers(tokens * width, _STATES_PER_THREAD))
    kept = 2 if grad is None else steps + 1
    rows, batch_sizes, targets = (
        each.contiguous() for each in (rows.float(), batch_sizes.long(), targets.long())
    )
    losses = rows.new_empty(sequences, dtype=torch.float64)
    integer_work, work = targets.new_empty(workers, 2 + kept, width), losses.new_empty(workers, 4, width)
    arguments = [rows.data_ptr(), batch_sizes.data_ptr(), tokens, steps, vocabulary]
    arguments += [targets.data_ptr(), bounds.data_ptr(), blank, losses.data_ptr()]
    arguments += [0 if grad is None else grad.data_ptr(), kept, width]
    launch("ctc.losses", workers, [*arguments, integer_work.data_ptr(), work.data_ptr()])
    return losses.sum().float()


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, *others: Any) -> Tensor:
        grad = rows.new_zeros(rows.shape, dtype=torch.float32)
        loss = _run(grad, rows, *others)
        ctx.save_for_backward(grad)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return scale * ctx.saved_tensors[0], None, None, None, None
