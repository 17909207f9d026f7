"""Each sequence's largest values on a CPU, where torch's ways to find them or their gradient are slow."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nlp_lstm.kernels.engine import Engine
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.program import Buffer, Program, Scope, stores
from nlp_lstm.kernels.stages import Rows


@cache
def _programs() -> tuple[Program, Program]:
    value = Buffer("rows", Scope.TOKEN).load()
    best, grad = (Buffer(name, Scope.SEQUENCE).load() for name in ("best", "d_best"))
    # Each half lets one side's NaN through.
    forward = stores("best", Scope.SEQUENCE, [value.at_least(best) * 0.5 + best.at_least(value) * 0.5])
    # The first row that holds the largest value takes its whole gradient.
    left = grad.unless_negative(best - value)
    backward = [*stores("d_rows", Scope.TOKEN, [grad - left]), *stores("d_best", Scope.SEQUENCE, [left])]
    return Program(forward), Program(backward)


def largest_rows(engine: Engine, rows: Tensor, layout: Layout) -> Tensor:
    """[B, H] in fp32, for packed `rows` [N, H] in fp32 or bf16."""
    rows = rows.contiguous()
    return _Largest.apply(engine, rows, layout) if rows.requires_grad else _largest(engine, rows, layout)


def _largest(engine: Engine, rows: Tensor, layout: Layout) -> Tensor:
    best = rows[: layout.rows].to(torch.float32, copy=True)
    engine.run_stages([Rows(_programs()[0], {"rows": rows, "best": best})], layout, rows.shape[1], False)
    return best


class _Largest(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, engine: Engine, rows: Tensor, layout: Layout) -> Tensor:
        best = _largest(engine, rows, layout)
        ctx.engine, ctx.layout = engine, layout
        ctx.save_for_backward(rows, best.clone())  # The caller may change the result in place.
        return best

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, best = ctx.saved_tensors
        d_rows = ctx.engine.empty(rows.shape, rows.dtype, rows.device)
        tensors = {"rows": rows, "best": best, "d_best": grad.contiguous().clone(), "d_rows": d_rows}
        ctx.engine.run_stages([Rows(_programs()[1], tensors)], ctx.layout, rows.shape[1], False)
        return None, d_rows, None
