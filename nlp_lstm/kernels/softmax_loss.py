"""The output projection and cross-entropy in one, a chunk of tokens at a time.

Each chunk's logits turn into their own gradient in place and are multiplied out at once, so nothing of size
tokens x vocabulary is ever kept.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from nlp_lstm.kernels.engine import Engine, as_type, compute_dtype, usable_engine
from nlp_lstm.kernels.program import Buffer, Program, Scope, stores
from nlp_lstm.kernels.symbols import row_width, symbol

# Logits in a chunk: about a last-level cache's worth on a CPU, and enough to fill a GPU.
_CHUNK_LOGITS = {"cpu": 1 << 23, "gpu": 1 << 26}
# With fewer rows, the products would spend their time reading the weight.
_FEWEST_ROWS = 256


def linear_cross_entropy(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, label_smoothing: float = 0.0
) -> Tensor:
    """The summed cross-entropy of `hidden` [N, H] @ `weight` [V, H].T + `bias` [V] against `targets` [N].

    Negative targets are ignored. A target of V or more makes the loss NaN.
    """
    inputs = (hidden, weight, bias)
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in inputs):
        engine = usable_engine(hidden)
        if engine is not None:
            return _Loss.apply(engine, *inputs, targets, label_smoothing)
    return _losses(*inputs, targets, label_smoothing).sum()


@torch.no_grad()
def target_log_probabilities(hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    """[N]: the log-probability of each target, or 0 where it is negative. Shapes as in `linear_cross_entropy`."""
    return -_losses(hidden, weight, bias, targets, 0.0)


@cache
def _normalizer_program() -> Program:
    logits = Buffer("logits", Scope.TOKEN).load()
    return Program(stores("result", Scope.TOKEN, [logits.row_log_sum_exp()], is_scalar=True))


def log_normalizers(logits: Tensor) -> Tensor:
    """`logits.logsumexp(1)` for fp32 [N, V], in one reading and without gradients."""
    engine = usable_engine(logits)
    if engine is None:
        return logits.logsumexp(1)
    tensors = {"logits": logits.contiguous(), "result": logits.new_empty(len(logits))}
    engine.map_rows(_normalizer_program(), tensors, len(logits), 1, logits.shape[1])
    return tensors["result"]


def _chunks(hidden: Tensor, vocabulary: int) -> list[slice]:
    """Ranges of rows, of nearly equal size."""
    tokens = hidden.shape[0]
    most = max(_FEWEST_ROWS, _CHUNK_LOGITS["cpu" if hidden.is_cpu else "gpu"] // vocabulary)
    count = max(1, -(-tokens // most))
    return [slice(tokens * index // count, tokens * (index + 1) // count) for index in range(count)]


def _losses(hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float) -> Tensor:
    engine = usable_engine(hidden)
    if engine is not None:
        return _run(engine, hidden, weight, bias, targets, smoothing, needs=(False, False, False))[0]
    losses = [
        functional.cross_entropy(
            functional.linear(hidden[rows], weight, bias).to(
                torch.promote_types(hidden.dtype, torch.float32)
            ),
            targets[rows].clamp(min=-1),
            ignore_index=-1,
            reduction="none",
            label_smoothing=smoothing,
        )
        for rows in _chunks(hidden, weight.shape[0])
    ]
    return torch.cat(losses)


@cache
def softmax_program(has_bias: bool, smoothed: bool, differentiate: bool) -> Program:
    logits = Buffer("logits", Scope.TOKEN).load()
    if has_bias:
        logits = logits + Buffer("bias", Scope.SHARED).load()
    target = Buffer("target", Scope.TOKEN, is_scalar=True).load()
    peak = logits.row_max()
    odds = (logits - peak).exp()
    odds_sum = odds.row_sum()
    expected = logits.at_column(target).row_sum()
    truth = symbol(1).at_column(target)
    if smoothed:
        smoothing = Buffer("smoothing", Scope.SHARED, is_scalar=True).load()
        expected = expected * (1 - smoothing) + logits.row_sum() * smoothing / row_width()
        truth = truth * (1 - smoothing) + smoothing / row_width()
    # Zero times the logarithm of a number that is negative for a target past the vocabulary: 0 or NaN.
    range_check = (row_width() - target - 0.5).log() * 0
    loss = (peak - expected + odds_sum.log() + range_check).unless_negative(target + 1)
    outputs = stores("loss", Scope.TOKEN, [loss], is_scalar=True)
    if differentiate:
        grad = (odds * (1 / odds_sum) - truth).unless_negative(target + 1)
        outputs += stores("logits", Scope.TOKEN, [grad])
        if has_bias:
            outputs += stores("d_bias", Scope.TOTAL, [grad])
    return Program(outputs)


def _run(
    engine: Engine,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    smoothing: float,
    needs: tuple[bool, ...],
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
    """Each token's loss, and those gradients of their sum (hidden, weight, bias) that `needs` asks for."""
    tokens, (vocabulary, width) = hidden.shape[0], weight.shape
    if (
        hidden.shape != (tokens, width)
        or targets.shape != (tokens,)
        or not (bias is None or bias.shape == (vocabulary,))
    ):
        shapes = [
            None if tensor is None else tuple(tensor.shape) for tensor in (hidden, weight, bias, targets)
        ]
        raise ValueError(
            f"hidden, weight, bias and targets must be [N, H], [V, H], [V] and [N], not {shapes}"
        )
    dtype, device = compute_dtype(hidden), hidden.device
    hidden, weight, targets = (
        as_type(hidden, dtype),
        engine.factor(weight, dtype),
        targets.float().contiguous(),
    )
    shared = {} if bias is None else {"bias": bias.float().contiguous()}
    if smoothing:
        shared["smoothing"] = targets.new_full((1,), smoothing)
    program = softmax_program(bias is not None, bool(smoothing), any(needs))
    losses = torch.empty_like(targets)
    d_hidden = engine.empty(hidden.shape, torch.float32, device) if needs[0] else None
    d_weight = engine.empty(weight.shape, torch.float32, device) if needs[1] else None
    d_bias = None
    chunks = _chunks(hidden, vocabulary)
    space = engine.empty((-(-tokens // len(chunks)), vocabulary), dtype, device)

    def part(tensor: Tensor, rows: slice) -> Tensor:
        return tensor if len(chunks) == 1 else tensor[rows]  # A slice takes as long as a tiny product.

    for rows in chunks:
        count, own = rows.stop - rows.start, part(hidden, rows)
        logits = engine.matmul(own, weight.T, part(space, slice(count)))
        tensors = {"logits": logits, "target": part(targets, rows), "loss": part(losses, rows), **shared}
        totals = engine.map_rows(program, tensors, count, 1, vocabulary)
        if d_hidden is not None:
            engine.matmul(logits, weight, part(d_hidden, rows))
        if d_weight is not None:
            engine.matmul(logits.T, own, d_weight, accumulate=rows.start > 0)
        if totals is not None:
            d_bias = totals[0] if d_bias is None else d_bias + totals[0]
    return losses, d_hidden, d_weight, d_bias


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        engine: Engine,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
    ) -> Tensor:
        losses, *grads = _run(engine, hidden, weight, bias, targets, smoothing, ctx.needs_input_grad[1:4])
        ctx.save_for_backward(*grads)
        return losses.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        # A weight's gradient is as large as the weight, so it is not copied unless a later pass needs it again.
        grads, is_kept = ctx.saved_tensors, torch._C._autograd._get_current_graph_task_keep_graph()
        if is_kept or not scale.is_cpu or scale.item() != 1:
            grads = [
                None if grad is None else grad * scale if is_kept else grad.mul_(scale) for grad in grads
            ]
        return None, *grads, None, None
