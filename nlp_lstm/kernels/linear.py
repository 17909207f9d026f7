"""`functional.linear` on the CPU engine's products.

Some processors run those faster than torch's, which in bf16 also compile a kernel for each new number of rows.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nlp_lstm.kernels.engine import Engine, as_type, compute_dtype, usable_engine


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows` [N, I] @ `weight` [O, I].T + `bias` [O]. Under autocast, a CPU leaves the result in fp32."""
    engine = usable_engine(rows) if rows.is_cpu and weight.dtype == torch.float32 else None
    if engine is None:
        return functional.linear(rows, weight, bias)
    rows = as_type(rows, compute_dtype(rows))
    if not torch.is_grad_enabled():
        result = product(engine, rows, weight.T)
        return result if bias is None else result.add_(bias)
    result = _Linear.apply(engine, rows, weight)
    return result if bias is None else result + bias


def product(engine: Engine, left: Tensor, right: Tensor) -> Tensor:
    """`left` @ `right`, in fp32."""
    return engine.matmul(
        left, right, engine.empty((left.shape[0], right.shape[1]), torch.float32, left.device)
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, engine: Engine, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.engine = engine
        ctx.save_for_backward(rows, weight)
        return product(engine, rows, weight.T)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        if torch.is_grad_enabled():
            return None, grad @ weight, grad.T @ rows.float()
        grad = as_type(grad, rows.dtype)
        d_rows = product(ctx.engine, grad, weight) if ctx.needs_input_grad[1] else None
        return None, d_rows, product(ctx.engine, grad.T, rows) if ctx.needs_input_grad[2] else None
