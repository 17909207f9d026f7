"""`functional.linear` on an engine's products, which some processors run faster than torch's."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from nlp_lstm.kernels.engine import Engine, compute_dtype, usable_engine
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.stages import Product


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows` [N, I] @ `weight` [O, I].T + `bias` [O]."""
    engine = _engine_for(rows)
    if engine is None:
        return functional.linear(rows, weight, bias)
    result = _Linear.apply(engine, rows, weight)
    return result if bias is None else result + bias


class FixedLinear:
    """`linear` without gradients, for many calls with a weight that does not change, which it packs once."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight, self._bias, self._engine = weight, bias, _engine_for(weight)
        if self._engine is not None:
            self._packed = self._engine.pack(weight.detach().T, torch.float32)

    def __call__(self, rows: Tensor) -> Tensor:
        if self._engine is None:
            return functional.linear(rows, self._weight, self._bias)
        out = self._engine.empty((len(rows), len(self._weight)), torch.float32, rows.device)
        if self._bias is not None:
            out.copy_(self._bias)
        stage = Product(rows.contiguous(), self._packed, out, accumulate=self._bias is not None)
        self._engine.run_stages([stage], Layout(1, len(rows), rows.device), 0, backward=False)
        return out


def _engine_for(tensor: Tensor) -> Engine | None:
    return usable_engine(tensor) if tensor.is_cpu and compute_dtype(tensor) == torch.float32 else None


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
