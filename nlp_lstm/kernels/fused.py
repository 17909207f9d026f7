"""One autograd function for a whole layer over packed rows, on either fused backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nlp_lstm.cells.step import Step
from nlp_lstm.kernels import reference
from nlp_lstm.kernels.engine import Engine, compute_dtype
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.reference import Weights
from nlp_lstm.kernels.step_programs import backward_programs, forward_program, statistics_count

# What the backward pass reads of the forward pass's buffers, besides the vectors.
_SAVED = (
    "projected",
    "recurrent",
    "previous_memory",
    "previous_operand",
    "statistics",
    "rows",
    "weight_ih",
    "weight_hh",
)


@dataclass(frozen=True)
class _Call:
    engine: Engine
    step: Step
    layout: Layout
    mask: Tensor | None
    # The type of activations and products. States and sums are fp32.
    dtype: torch.dtype

    @property
    def names(self) -> tuple[str, ...]:
        return ("weight_ih", "weight_hh", *self.step.vectors)

    def by_direction(self, flat: Sequence[Tensor]) -> list[Weights]:
        count = len(self.names)
        return [
            dict(zip(self.names, flat[at : at + count], strict=True)) for at in range(0, len(flat), count)
        ]

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.engine.empty(shape, dtype, self.layout.device)


def recur(
    engine: Engine,
    step: Step,
    layout: Layout,
    rows: Tensor,
    hidden: Tensor,
    memory: Tensor,
    mask: Tensor | None,
    weights: Sequence[Weights],
) -> tuple[Tensor, Tensor, Tensor]:
    """The same as `reference.recur`, with fp32 states and mask."""
    call = _Call(engine, step, layout, mask, compute_dtype(rows))
    inputs = (rows, hidden, memory, *(each[name] for each in weights for name in call.names))
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return _Recurrence.apply(call, *inputs)
    tensors = _forward(call, inputs, saves=False)
    return tensors["output"], tensors["hidden"], tensors["memory"]


def _copy(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


def _forward(call: _Call, inputs: Sequence[Tensor], saves: bool) -> dict[str, Tensor]:
    """Every buffer of the forward pass."""
    engine, step, mask, dtype = call.engine, call.step, call.mask, call.dtype
    rows, hidden, memory, *flat = inputs
    directions, sequences, width = hidden.shape
    tokens, gate_width = rows.shape[0], len(step.cell.gates) * width
    # The directions' weights, one after the other.
    tensors = {
        name: torch.cat(flat[index :: len(call.names)]) if directions > 1 else flat[index].contiguous()
        for index, name in enumerate(call.names)
    }
    tensors |= {name: tensors[name].float() for name in step.vectors}
    if mask is not None:
        tensors["mask"] = mask
    rows, weight_ih = rows.to(dtype), engine.factor(tensors["weight_ih"], dtype)
    tensors |= {
        "rows": rows,
        "weight_ih": weight_ih,
        "projected": engine.matmul(
            rows, weight_ih.T, call.empty(tokens, directions * gate_width, dtype=dtype)
        ),
        "memory": _copy(memory),
        "operand": _copy(hidden if mask is None else hidden * mask, engine.operand_dtype(dtype)),
        "hidden": call.empty(directions, sequences, width),
        "product": call.empty(directions, sequences, gate_width),
        "output": call.empty(tokens, directions * width, dtype=dtype),
    }
    if saves:
        tensors |= {
            "recurrent": call.empty(tokens, directions * gate_width, dtype=dtype),
            "previous_memory": call.empty(tokens, directions * width),
            "previous_operand": call.empty(tokens, directions * width, dtype=dtype),
            "statistics": call.empty(tokens, directions * statistics_count(step)),
        }
    program = forward_program(step, mask is not None, saves)
    engine.sweep(program, tensors, call.layout, tensors["weight_hh"], backward=False)
    return tensors


def _backward(
    call: _Call, tensors: dict[str, Tensor], grads: Sequence[Tensor | None], needs: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of `_forward`'s inputs, from those of the output and the final states."""
    engine, step, mask, dtype = call.engine, call.step, call.mask, call.dtype
    rows, weight_ih, weight_hh = tensors["rows"], tensors["weight_ih"], tensors["weight_hh"]
    tokens, width, gates = rows.shape[0], weight_hh.shape[1], len(step.cell.gates)
    directions, sequences = weight_hh.shape[0] // (gates * width), call.layout.rows
    parts = gates if engine.LATENCY_BOUND else 1
    programs = backward_programs(step, mask is not None, parts, "all" if engine.LATENCY_BOUND else "nothing")

    d_output, d_hidden, d_memory = grads
    state_shape = (directions, sequences, width)
    tensors |= {
        "d_output": call.empty(tokens, directions * width, dtype=dtype).zero_()
        if d_output is None
        else d_output.contiguous(),
        "d_hidden": call.empty(*state_shape).zero_() if d_hidden is None else _copy(d_hidden),
        "d_memory": call.empty(*state_shape).zero_() if d_memory is None else _copy(d_memory),
        "operand": call.empty(directions, sequences, gates * width, dtype=engine.operand_dtype(dtype)),
        "product": call.empty(directions, sequences, parts, width).zero_(),
    }
    for name in {"d_recurrent", programs.d_projected}:
        tensors[name] = call.empty(tokens, directions * gates * width, dtype=dtype)
    if programs.after_loop:
        tensors["d_step"] = call.empty(tokens, directions, 2, width)
    totals = engine.sweep(programs.in_loop, tensors, call.layout, weight_hh, backward=True)
    if programs.after_loop:
        totals = engine.map_rows(programs.after_loop, tensors, tokens, directions, width)

    d_projected = tensors[programs.d_projected]
    d_rows = engine.matmul(d_projected, weight_ih, call.empty(*rows.shape)) if needs[0] else None
    d_initial = tensors["product"].sum(2) if needs[1] else None
    results = [
        d_rows,
        d_initial if d_initial is None or mask is None else d_initial * mask,
        tensors["d_memory"],
    ]
    for direction in range(directions):
        for d_result, factor in [(d_projected, rows), (tensors["d_recurrent"], tensors["previous_operand"])]:
            if directions > 1:
                d_result = d_result.chunk(directions, 1)[direction]
                factor = factor if factor is rows else factor.chunk(directions, 1)[direction]
            shape = (gates * width, factor.shape[1])
            results.append(
                engine.matmul(d_result.T, factor, call.empty(*shape)) if needs[len(results)] else None
            )
        if totals is not None:
            results += programs.vector_gradients(totals[direction], width)
    return results


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tensors = _forward(call, inputs, saves=True)
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(tensors[name] for name in (*_SAVED, *call.step.vectors)), *inputs)
        return tensors["output"], tensors["hidden"], tensors["memory"]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        call, saved = ctx.call, ctx.saved_tensors
        tensors = dict(zip((*_SAVED, *call.step.vectors), saved, strict=False))
        if torch.is_grad_enabled():
            return None, *_differentiable_backward(call, saved[len(tensors) :], grads)
        if call.mask is not None:
            tensors["mask"] = call.mask
        return None, *_backward(call, tensors, grads, ctx.needs_input_grad[1:])


def _differentiable_backward(
    call: _Call, inputs: Sequence[Tensor], grads: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """For `create_graph=True`: the gradients through the reference loop, which autograd can differentiate again."""
    # Views keep apart the gradients of one tensor that is passed twice, as a GRU's state is.
    rows, hidden, memory, *flat = inputs = [tensor.view_as(tensor) for tensor in inputs]
    with torch.autocast(rows.device.type, call.dtype, enabled=call.dtype != torch.float32):
        outputs = reference.recur(
            call.step, call.layout, rows, hidden, memory, call.mask, call.by_direction(flat)
        )
    seeded = {output: grad for output, grad in zip(outputs, grads, strict=True) if grad is not None}
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(
        torch.autograd.grad(list(seeded), wanted, list(seeded.values()), create_graph=True, allow_unused=True)
    )
    return [next(found) if tensor.requires_grad else None for tensor in inputs]
