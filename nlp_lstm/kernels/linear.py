"""`functional.linear` on the fastest matrix product that the device has."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nlp_lstm.kernels.engine import Engine, compute_dtype, engine_obstacle, load_engine

# Multiply-adds below which a Python autograd function costs more than it can win.
_SMALLEST = 1 << 22


def linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """`inputs` [N, K] @ `weight` [M, K].T, in the autocast type if there is one."""
    dtype = compute_dtype(inputs)
    if engine_obstacle("numba", inputs.device, dtype) or inputs.shape[0] * weight.numel() < _SMALLEST:
        return functional.linear(inputs, weight)
    return _Linear.apply(load_engine("numba"), inputs.to(dtype), weight.to(dtype))


def product(engine: Engine, left: Tensor, right: Tensor) -> Tensor:
    return engine.matmul(left, right, engine.empty((left.shape[0], right.shape[1]), left.dtype, left.device))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, engine: Engine, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.engine = engine
        ctx.save_for_backward(inputs, weight)
        return product(engine, inputs, weight.T)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        if torch.is_grad_enabled():
            return None, grad @ weight, grad.T @ inputs
        _, needs_inputs, needs_weight = ctx.needs_input_grad
        return (
            None,
            product(ctx.engine, grad, weight) if needs_inputs else None,
            product(ctx.engine, grad.T, inputs) if needs_weight else None,
        )
