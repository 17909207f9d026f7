"""`functional.linear` on an engine's products, which some processors run faster than torch's."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from nlp_lstm.kernels.engine import Engine, compute_dtype, usable_engine


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows` [N, I] @ `weight` [O, I].T + `bias` [O]."""
    engine = usable_engine(rows) if rows.is_cpu and compute_dtype(rows) == torch.float32 else None
    if engine is None:
        return functional.linear(rows, weight, bias)
    if not torch.is_grad_enabled():
        result = product(engine, rows, weight.T)
        return result if bias is None else result.add_(bias)
    result = _Linear.apply(engine, rows, weight)
    return result if bias is None else result + bias


def product(engine: Engine, left: Tensor, right: Tensor) -> Tensor:
    """`left` @ `right`, in fp32."""
    return engine.matmul(left, right, engine.empty((len(left), right.shape[1]), torch.float32, left.device))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, engine: Engine, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.engine = engine
        ctx.save_for_backward(rows, weight)
        return product(engine, rows, weight.T)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        return None, product(ctx.engine, grad, weight), product(ctx.engine, grad.T, rows)
