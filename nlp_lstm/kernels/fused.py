"""One autograd function for a whole layer over packed rows, on either fused backend."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor as is_batched

from nlp_lstm.kernels import reference
from nlp_lstm.kernels.engine import LayerPasses
from nlp_lstm.kernels.layer_call import LayerCall
from nlp_lstm.kernels.reference import Weights


def recur(
    passes: LayerPasses,
    call: LayerCall,
    rows: Tensor,
    hidden: Tensor,
    memory: Tensor,
    weights: Sequence[Weights],
) -> Sequence[Tensor]:
    """The same as `reference.recur`, with fp32 states and mask."""
    names = call.names
    inputs = (rows, hidden, memory, *[each[name] for each in weights for name in names])
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return _Recurrence.apply(passes, call, *inputs)
    return passes.forward(call, inputs, False)[0]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: LayerPasses, call: LayerCall, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, saved = passes.forward(call, inputs, True)
        ctx.passes, ctx.call, ctx.names = passes, call, tuple(saved)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved.values(), *inputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        inputs = saved[len(ctx.names) :]
        if torch.is_grad_enabled() or any(grad is not None and is_batched(grad) for grad in grads):
            return None, None, *_differentiable_backward(ctx.call, inputs, grads)
        tensors = dict(zip(ctx.names, saved, strict=False))
        return None, None, *ctx.passes.backward(ctx.call, inputs, tensors, grads, ctx.needs_input_grad[2:])


@torch.enable_grad()
def _differentiable_backward(
    call: LayerCall, inputs: Sequence[Tensor], grads: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """For `create_graph=True` and batched gradients: those of the reference loop, which autograd can follow."""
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
