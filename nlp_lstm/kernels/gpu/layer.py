"""A layer's forward and backward pass on a GPU: the time loop in one launch, between torch's products."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nlp_lstm.kernels.gpu import engine
from nlp_lstm.kernels.layer_call import LayerCall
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


def _empty(call: LayerCall, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return engine.empty(shape, dtype, call.layout.device)


def _copy(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


def forward(call: LayerCall, inputs: Sequence[Tensor], saves: bool) -> tuple[list[Tensor], dict[str, Tensor]]:
    step, mask, dtype = call.step, call.mask, call.dtype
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
            rows, weight_ih.T, _empty(call, tokens, directions * gate_width, dtype=dtype)
        ),
        "memory": _copy(memory),
        "operand": _copy(hidden if mask is None else hidden * mask, dtype),
        "hidden": _empty(call, directions, sequences, width),
        "product": _empty(call, directions, sequences, gate_width),
        "output": _empty(call, tokens, directions * width, dtype=dtype),
    }
    if saves:
        tensors |= {
            "recurrent": _empty(call, tokens, directions * gate_width, dtype=dtype),
            "previous_memory": _empty(call, tokens, directions * width),
            "previous_operand": _empty(call, tokens, directions * width, dtype=dtype),
            "statistics": _empty(call, tokens, directions * statistics_count(step)),
        }
    program = forward_program(step, mask is not None, saves)
    engine.sweep(program, tensors, call.layout, tensors["weight_hh"], backward=False)
    saved = {name: tensors[name] for name in (*_SAVED, *step.vectors) if saves}
    return [tensors["output"], tensors["hidden"], tensors["memory"]], saved


def backward(
    call: LayerCall,
    inputs: Sequence[Tensor],
    tensors: dict[str, Tensor],
    grads: Sequence[Tensor | None],
    needs: Sequence[bool],
) -> list[Tensor | None]:
    """Each step waits for the last, so the loop leaves for later all that it can, and multiplies gate by gate."""
    step, mask, dtype = call.step, call.mask, call.dtype
    rows, weight_ih, weight_hh = tensors["rows"], tensors["weight_ih"], tensors["weight_hh"]
    tokens, width, gates = rows.shape[0], weight_hh.shape[1], len(step.cell.gates)
    directions, sequences = weight_hh.shape[0] // (gates * width), call.layout.rows
    programs = backward_programs(step, mask is not None, gates, "all")
    if mask is not None:
        tensors["mask"] = mask

    d_output, d_hidden, d_memory = grads
    state_shape = (directions, sequences, width)
    tensors |= {
        "d_output": _empty(call, tokens, directions * width, dtype=dtype).zero_()
        if d_output is None
        else d_output.contiguous(),
        "d_hidden": _empty(call, *state_shape).zero_() if d_hidden is None else _copy(d_hidden),
        "d_memory": _empty(call, *state_shape).zero_() if d_memory is None else _copy(d_memory),
        "operand": _empty(call, directions, sequences, gates * width, dtype=dtype),
        "product": _empty(call, directions, sequences, gates, width).zero_(),
    }
    for name in {"d_recurrent", programs.d_projected}:
        tensors[name] = _empty(call, tokens, directions * gates * width, dtype=dtype)
    if programs.after_loop:
        tensors["d_step"] = _empty(call, tokens, directions, 2, width)
    engine.sweep(programs.in_loop, tensors, call.layout, weight_hh, backward=True)
    totals = None
    if programs.after_loop:
        totals = engine.map_rows(programs.after_loop, tensors, tokens, directions, width)

    d_projected = tensors[programs.d_projected]
    d_rows = engine.matmul(d_projected, weight_ih, _empty(call, *rows.shape)) if needs[0] else None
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
                engine.matmul(d_result.T, factor, _empty(call, *shape)) if needs[len(results)] else None
            )
        if totals is not None:
            results += programs.vector_gradients(totals[direction], width)
    return results
