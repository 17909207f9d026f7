"""One autograd function for a whole layer over packed rows, on either fused backend."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from nlp_lstm.cells.step import Step
from nlp_lstm.kernels import reference
from nlp_lstm.kernels.engine import Engine
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.step_programs import backward_programs, forward_program, statistics_count

_SAVED = ("recurrent", "previous_memory", "previous_operand", "statistics")


def recur(
    engine: Engine,
    step: Step,
    layout: Layout,
    projected: Tensor,
    hidden: Tensor,
    memory: Tensor,
    mask: Tensor | None,
    weights: Mapping[str, Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """The same as `reference.recur`, with fp32 states and mask."""
    inputs = (projected, hidden, memory, weights["weight_hh"], *(weights[name] for name in step.vectors))
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return _Recurrence.apply(engine, step, layout, mask, *inputs)
    tensors, _ = _forward(engine, step, layout, mask, inputs, saves=False)
    return tensors["output"], tensors["hidden"], tensors["memory"]


def _copy(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


def _read_only(step: Step, mask: Tensor | None, inputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
    """The buffers that both passes read and neither writes."""
    tensors = {"projected": inputs[0], **dict(zip(step.vectors, inputs[4:], strict=True))}
    if mask is not None:
        tensors["mask"] = mask
    return {name: tensor.contiguous() for name, tensor in tensors.items()}


def _forward(
    engine: Engine, step: Step, layout: Layout, mask: Tensor | None, inputs: tuple[Tensor, ...], saves: bool
) -> tuple[dict[str, Tensor], Tensor]:
    """Every buffer of the forward pass, and the recurrent weight as it was multiplied."""
    projected, hidden, memory, weight = inputs[:4]
    dtype, device = projected.dtype, projected.device
    directions, gate_width, width = weight.shape
    per_unit = (projected.shape[0], directions * width)
    weight = weight.to(engine.operand_dtype(dtype)).contiguous()
    tensors = _read_only(step, mask, inputs) | {
        "memory": _copy(memory),
        "operand": _copy(hidden if mask is None else hidden * mask, weight.dtype),
        "hidden": engine.empty(hidden.shape, torch.float32, device),
        "product": engine.empty((directions, layout.rows, gate_width), torch.float32, device),
        "output": engine.empty(per_unit, dtype, device),
    }
    if saves:
        tensors |= {
            "recurrent": engine.empty(projected.shape, dtype, device),
            "previous_memory": engine.empty(per_unit, torch.float32, device),
            "previous_operand": engine.empty(per_unit, dtype, device),
            "statistics": engine.empty(
                (per_unit[0], directions, statistics_count(step)), torch.float32, device
            ),
        }
    engine.sweep(forward_program(step, mask is not None, saves), tensors, layout, weight, backward=False)
    return tensors, weight


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, engine: Engine, step: Step, layout: Layout, mask: Tensor | None, *inputs: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        tensors, weight = _forward(engine, step, layout, mask, inputs, saves=True)
        ctx.setting = engine, step, layout
        ctx.save_for_backward(mask, weight, *(tensors[name] for name in _SAVED), *inputs)
        return tensors["output"], tensors["hidden"], tensors["memory"]

    @staticmethod
    def backward(ctx: Any, d_output: Tensor, d_hidden: Tensor, d_memory: Tensor) -> tuple[Tensor | None, ...]:
        engine, step, layout = ctx.setting
        mask, weight, *rest = ctx.saved_tensors
        saved, inputs = dict(zip(_SAVED, rest, strict=False)), tuple(rest[len(_SAVED) :])
        if torch.is_grad_enabled():
            return (None,) * 4 + _differentiable_backward(
                step, layout, mask, inputs, (d_output, d_hidden, d_memory)
            )

        projected = inputs[0]
        tokens, device = projected.shape[0], projected.device
        directions, gate_width, width = weight.shape
        parts = len(step.cell.gates) if engine.LATENCY_BOUND else 1
        programs = backward_programs(step, mask is not None, parts, engine.LATENCY_BOUND)
        tensors = _read_only(step, mask, inputs) | saved
        tensors |= {
            "d_output": d_output.contiguous(),
            "d_hidden": _copy(d_hidden),
            "d_memory": _copy(d_memory),
            "operand": engine.empty((directions, layout.rows, gate_width), weight.dtype, device),
            "product": d_hidden.new_zeros(directions, layout.rows, parts, width),
        }
        for name in {programs.buffer_of["recurrent"], programs.buffer_of["projected"]}:
            tensors[name] = engine.empty(projected.shape, projected.dtype, device)
        if engine.LATENCY_BOUND:
            tensors["d_step"] = engine.empty((tokens, directions, 2, width), torch.float32, device)
        tensors |= engine.sweep(programs.in_loop, tensors, layout, weight, backward=True)
        if programs.after_loop:
            tensors |= engine.map_rows(programs.after_loop, tensors, tokens, directions, width)

        needs_hidden, _, needs_weight = ctx.needs_input_grad[5:8]
        d_initial = d_weight = None
        if needs_hidden:
            d_initial = tensors["product"].sum(2)
            d_initial = d_initial if mask is None else d_initial * mask
        if needs_weight:
            d_weight = engine.empty(weight.shape, inputs[3].dtype, device)
            d_recurrent = tensors["d_recurrent"].view(tokens, directions, gate_width)
            operands = saved["previous_operand"].view(tokens, directions, width)
            for direction in range(directions):
                engine.matmul(d_recurrent[:, direction].T, operands[:, direction], d_weight[direction])
        # Cloned where two vectors share a gradient, or their `.grad`s would share memory.
        d_vectors = [tensors.get(f"d_{name}") for name in step.vectors]
        d_vectors = [
            tensors[programs.buffer_of[name]].clone() if grad is None else grad
            for name, grad in zip(step.vectors, d_vectors, strict=True)
        ]
        d_projected = tensors[programs.buffer_of["projected"]]
        return (None,) * 4 + (d_projected, d_initial, tensors["d_memory"], d_weight, *d_vectors)


def _differentiable_backward(
    step: Step, layout: Layout, mask: Tensor | None, inputs: tuple[Tensor, ...], grads: tuple[Tensor, ...]
) -> tuple[Tensor | None, ...]:
    """For `create_graph=True`: the gradients through the reference loop, which autograd can differentiate again."""
    # Views keep apart the gradients of one tensor that is passed twice, as a GRU's state is.
    inputs = tuple(tensor.view_as(tensor) for tensor in inputs)
    weights = dict(zip(("weight_hh", *step.vectors), inputs[3:], strict=True))
    outputs = reference.recur(step, layout, inputs[0], inputs[1], inputs[2], mask, weights)
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(outputs, wanted, grads, create_graph=True, allow_unused=True))
    return tuple(next(found) if tensor.requires_grad else None for tensor in inputs)
