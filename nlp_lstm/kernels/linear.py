"""`functional.linear` on the CPU engine's products.

Some processors run those faster than torch's, which in bf16 also compile a kernel for each new number of rows.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nlp_lstm.kernels.engine import Engine, as_type, compute_dtype, usable_engine

# Multiply-adds below which a product is left to torch, in fp32: casts and our set-up would cost more than they save.
_LEAST_OWN_PRODUCT = 1 << 22


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows` [..., I] @ `weight` [O, I].T + `bias` [O]. Under autocast, a CPU leaves the result in fp32."""
    if not rows.is_cpu or weight.dtype != torch.float32:
        return functional.linear(rows, weight, bias)
    engine = usable_engine(rows) if rows.numel() * weight.shape[0] >= _LEAST_OWN_PRODUCT else None
    if engine is None:
        if not torch.is_autocast_enabled("cpu"):
            return functional.linear(rows, weight, bias)
        with torch.autocast("cpu", enabled=False):
            return functional.linear(rows.float(), weight, bias)
    flat = as_type(rows, compute_dtype(rows)).flatten(0, -2) if rows.dim() > 1 else rows[None]
    result = _Linear.apply(engine, flat, weight, bias)
    return result if rows.dim() == 2 else result.view(*rows.shape[:-1], -1)


def product(engine: Engine, left: Tensor, right: Tensor) -> Tensor:
    """`left` @ `right`, in fp32."""
    return engine.matmul(
        left, right, engine.empty((left.shape[0], right.shape[1]), torch.float32, left.device)
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, engine: Engine, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.engine = engine
        ctx.save_for_backward(rows, weight)
        result = product(engine, rows, weight.T)
        return result if bias is None else result.add_(bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        d_bias = grad.sum(0) if ctx.needs_input_grad[3] else None
        if torch.is_grad_enabled():
            return None, grad @ weight, grad.T @ rows.float(), d_bias
        grad = as_type(grad, rows.dtype)
        d_rows = product(ctx.engine, grad, weight) if ctx.needs_input_grad[1] else None
        return None, d_rows, product(ctx.engine, grad.T, rows) if ctx.needs_input_grad[2] else None, d_bias
