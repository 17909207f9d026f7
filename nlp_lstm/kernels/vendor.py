"""torch's own kernels: cuDNN on a GPU and oneDNN or ATen on a CPU."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

from nlp_lstm.cells.equations import Cell, GRUCell, LSTMCell, RNNCell
from nlp_lstm.kernels.layout import Layout

KERNELS: dict[Cell, str] = {
    LSTMCell(): "lstm",
    GRUCell(): "gru",
    RNNCell("tanh"): "rnn_tanh",
    RNNCell("relu"): "rnn_relu",
}


def in_one_block(weights: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """The weights as views of one block in cuDNN's order, matrices first. It would warn and copy them otherwise."""
    order = sorted(range(len(weights)), key=lambda index: weights[index].dim() == 1)
    pieces = [weights[index].reshape(-1) for index in order]
    block = torch.cat(pieces).to(dtype)
    if all(weight.dim() == 2 for weight in weights):
        # cuDNN leaves room for biases that are not there.
        block = torch.nn.functional.pad(block, (0, sum(len(weight) for weight in weights)))
    sizes = [len(piece) for piece in pieces]
    views = dict(zip(order, block.split([*sizes, len(block) - sum(sizes)]), strict=False))
    return [views[index].view_as(weight) for index, weight in enumerate(weights)]


def recur(
    cell: Cell,
    layout: Layout,
    inputs: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    layers: int,
    dropout: float,
    training: bool,
) -> tuple[Tensor, list[Tensor]]:
    """A stack of layers over `inputs` [N, I], with `states` and `weights` as torch's modules hold them."""
    kernel = getattr(torch, KERNELS[cell])
    state = list(states) if cell.has_cell_state else states[0]
    has_bias = any(weight.dim() == 1 for weight in weights)
    options = (list(weights), has_bias, layers, dropout, training, bool(states[0].shape[0] == 2 * layers))
    # cuDNN would turn bf16 into fp16 under autocast.
    with torch.autocast("cuda", enabled=False) if inputs.is_cuda else nullcontext():
        if layout.batch_sizes is not None:
            output, *finals = kernel(inputs, layout.batch_sizes, state, *options)
            return output, finals
        output, *finals = kernel(inputs.unflatten(0, (layout.steps, layout.rows)), state, *options, False)
    return output.flatten(0, 1), finals
