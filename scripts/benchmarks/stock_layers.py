"""Each way in which stock PyTorch can run one of our recurrent layers, with the same weights."""

import warnings
from copy import deepcopy
from functools import cached_property, lru_cache
from typing import Any, Final

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.cells.equations import CELLS
from nlp_lstm.nn import RecurrentStack
from nlp_lstm.nn.linear import Linear

_TORCH_LAYERS = {"lstm": nn.LSTM, "lstm1997": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}
_OPEN_GATE_BIAS = 30.0


class Packing:
    """Where packed rows [N] lie. Training finds it ready, as if a data loader had made it."""

    def __init__(self, batch_sizes: Tensor, device: torch.device) -> None:
        self.batch_sizes, self.sizes, self._device = batch_sizes, batch_sizes.tolist(), device
        self.shape = len(self.sizes), self.sizes[0]
        self.dense = self.sizes[0] == self.sizes[-1]

    @cached_property
    def real(self) -> Tensor:
        """[T, B]"""
        return (torch.arange(self.shape[1]) < self.batch_sizes[:, None]).to(self._device)

    @cached_property
    def lengths(self) -> Tensor:
        return self.real.sum(0)

    @cached_property
    def places(self) -> Tensor:
        """[N], in the flattened [T, B]."""
        return self.real.flatten().nonzero()[:, 0]

    @cached_property
    def reversal(self) -> Tensor:
        """[N]: the order of rows that turns each sequence round."""
        sizes, (step, row) = self.real.sum(1), self.real.nonzero().T
        return (sizes.cumsum(0) - sizes)[self.lengths[row] - 1 - step] + row

    @cached_property
    def reversed_places(self) -> Tensor:
        return self.places[self.reversal]

    def pad(self, rows: Tensor, value: float = 0, reverse: bool = False) -> Tensor:
        """[T, B, ...]. Its backward pass is far cheaper than that of `pad_packed_sequence`."""
        if reverse or not self.dense:
            padded = rows.new_full((self.shape[0] * self.shape[1], *rows.shape[1:]), value)
            rows = padded.index_copy_(0, self.reversed_places if reverse else self.places, rows)
        return rows.unflatten(0, self.shape)

    def unpad(self, padded: Tensor, reverse: bool = False) -> Tensor:
        rows = padded.flatten(0, 1)
        if reverse or not self.dense:
            return rows.index_select(0, self.reversed_places if reverse else self.places)
        return rows

    def last_states(self, rows: Tensor) -> Tensor:
        """[B, 2H] of a bidirectional layer's output."""
        ahead, behind = rows.chunk(2, 1)
        return torch.cat([ahead.index_select(0, self.reversal[: self.shape[1]]), behind[: self.shape[1]]], 1)


packing_of = lru_cache(64)(Packing)


def _cell_name(ours: RecurrentStack) -> str:
    return next(name for name, cell in CELLS.items() if cell == ours.step.cell)


def ways(ours: RecurrentStack, dense: bool = False) -> list[str]:
    if _cell_name(ours) not in _TORCH_LAYERS or ours.step.layer_norm or ours.recurrent_dropout:
        return ["eager loop", "TorchScript loop"]
    found = ["torch.nn"] if dense else ["torch.nn", "padded"]
    # Only the LSTM on padded input is fused. Elsewhere a loop can be as good as torch's own.
    is_fused = dense and ours.step.cell.has_cell_state and torch.backends.mkldnn.enabled
    return found if is_fused or ours.weight_dropout else [*found, "eager loop"]


def stock_copy(module: nn.Module) -> Any:
    """With torch's own linear layers in place of ours."""
    copy = deepcopy(module)
    for part in copy.modules():
        if type(part) is Linear:
            part.__class__ = nn.Linear  # type: ignore[assignment]
    return copy


def torch_layer(ours: RecurrentStack, suffix: str | None = None) -> nn.RNNBase:
    """The whole stack, or the one direction of one layer that has this suffix."""
    cell, weights = _cell_name(ours), ours.state_dict()
    if suffix is None:
        options = {"dropout": ours.dropout, "bidirectional": ours.bidirectional}
        layer = _TORCH_LAYERS[cell](ours.input_size, ours.hidden_size, ours.num_layers, **options)
    else:
        weights = {name.replace(suffix, "_l0"): weights[name] for name in weights if name.endswith(suffix)}
        layer = _TORCH_LAYERS[cell](weights["weight_ih_l0"].shape[1], ours.hidden_size)
    if cell == "lstm1997":  # An LSTM whose forget gate is held open.
        for name, weight in weights.items():
            first, *others = weight.chunk(3)
            forget = torch.full_like(first, _OPEN_GATE_BIAS * name.startswith("bias_ih"))
            weights[name] = torch.cat([first, forget, *others])
    layer.load_state_dict(weights)
    return layer


class Loop(nn.Module):
    """One direction of one layer over packed rows, with the input's work out of the loop."""

    cell: Final[str]
    layer_norm: Final[bool]

    def __init__(self, ours: RecurrentStack, suffix: str) -> None:
        super().__init__()
        self.cell, self.layer_norm = _cell_name(ours), ours.step.layer_norm
        self.dropout = ours.recurrent_dropout
        assert not ours.weight_dropout

        def copied(name: str) -> Tensor:
            """TorchScript needs every attribute, so an unused one is an empty tensor."""
            weight = getattr(ours, name + suffix, None)
            return torch.empty(0) if weight is None else nn.Parameter(weight.detach().clone())

        self.weight_ih, self.bias_ih, self.gain_ih = map(copied, ("weight_ih", "bias_ih", "gain_ih"))
        self.weight_hh, self.bias_hh, self.gain_hh = map(copied, ("weight_hh", "bias_hh", "gain_hh"))
        self.gain_cell, self.bias_cell, self.peephole = map(copied, ("gain_cell", "bias_cell", "peephole"))

    def forward(self, rows: Tensor, sizes: list[int]) -> Tensor:
        width = self.weight_hh.shape[1]
        h = rows.new_zeros(sizes[0], width)
        c = torch.zeros_like(h)
        mask = functional.dropout(torch.ones_like(h), self.dropout, self.training)
        if self.layer_norm:
            projected = _norm(functional.linear(rows, self.weight_ih), self.gain_ih, self.bias_ih)
        elif self.cell == "gru":
            projected = functional.linear(rows, self.weight_ih, self.bias_ih)
        else:
            projected = functional.linear(rows, self.weight_ih, self.bias_ih + self.bias_hh)
        # Under autocast, one cast serves every step.
        weight = self.weight_hh.to(projected.dtype).t()
        peephole_i, peephole_f, peephole_o = self.peephole.chunk(3)
        outputs = []
        for x in projected.split(sizes):
            if x.shape[0] < h.shape[0]:
                h, c, mask = h[: x.shape[0]], c[: x.shape[0]], mask[: x.shape[0]]
            operand = h * mask if self.training and self.dropout > 0 else h
            if self.layer_norm:
                gates = _norm(operand @ weight, self.gain_hh, self.bias_hh)
                gates = gates if self.cell == "gru" else x + gates
            else:
                gates = torch.addmm(self.bias_hh if self.cell == "gru" else x, operand, weight)
            if self.cell == "rnn":
                h = gates.tanh()
            elif self.cell == "gru":
                (x_gates, x_new), (h_gates, h_new) = x.split(2 * width, 1), gates.split(2 * width, 1)
                reset, update = (x_gates + h_gates).sigmoid().chunk(2, 1)
                new = torch.addcmul(x_new, reset, h_new).tanh()
                h = torch.addcmul(new, update, h - new)
            else:
                if self.cell == "lstm1997":
                    i, g, o = gates.chunk(3, 1)
                else:
                    i, f, g, o = gates.chunk(4, 1)
                    if self.cell == "peephole":
                        i, f = torch.addcmul(i, peephole_i, c), torch.addcmul(f, peephole_f, c)
                    c = f.sigmoid() * c
                c = torch.addcmul(c, i.sigmoid(), g.tanh())
                shown = _norm(c, self.gain_cell, self.bias_cell) if self.layer_norm else c
                if self.cell == "peephole":
                    o = torch.addcmul(o, peephole_o, shown)
                h = o.sigmoid() * shown.tanh()
            outputs.append(h)
        return torch.cat(outputs)


def _norm(values: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return torch.layer_norm(values, gain.shape, gain, bias)


class StockRecurrent(nn.Module):
    """From packed rows to packed rows, in one of the `ways`.

    Padding would spoil the backward direction, so "padded" turns each sequence round for a one-way layer.
    """

    def __init__(self, ours: RecurrentStack, way: str) -> None:
        super().__init__()
        self.way, self.dropout, self.weight_dropout = way, ours.dropout, ours.weight_dropout
        self.flops = 2 * sum(weight.numel() for weight in ours.parameters() if weight.dim() == 2)
        self.is_whole = way == "torch.nn" or (way == "padded" and not ours.bidirectional)
        directions = ("", "_reverse")[: 1 + ours.bidirectional]
        suffixes = [[f"_l{layer}{each}" for each in directions] for layer in range(ours.num_layers)]
        self.layers = nn.ModuleList(
            nn.ModuleList(self._build(ours, suffix) for suffix in layer)
            for layer in ([[None]] if self.is_whole else suffixes)
        )

    def _build(self, ours: RecurrentStack, suffix: str | None) -> nn.Module:
        if suffix is None or self.way == "padded":
            return torch_layer(ours, suffix)
        with warnings.catch_warnings(action="ignore"):
            return Loop(ours, suffix) if self.way == "eager loop" else torch.jit.script(Loop(ours, suffix))

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        for number, layer in enumerate(self.layers):
            if number:
                rows = functional.dropout(rows, self.dropout, self.training)
            outputs = [
                self._run(each, rows, packing, bool(back)) for back, each in enumerate(layer.children())
            ]
            rows = torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]
        return rows

    def _run(self, module: nn.Module, rows: Tensor, packing: Packing, reverse: bool) -> Tensor:
        if self.way.endswith("loop"):
            if not reverse:
                return module(rows, packing.sizes)
            return module(rows.index_select(0, packing.reversal), packing.sizes).index_select(
                0, packing.reversal
            )
        if self.way == "padded" or packing.dense:
            return packing.unpad(self._dropping(module, packing.pad(rows, 0, reverse)), reverse)
        return self._dropping(module, PackedSequence(rows, packing.batch_sizes)).data

    def _dropping(self, module: nn.Module, inputs: Tensor | PackedSequence) -> Tensor:
        if not (self.training and self.weight_dropout):
            return module(inputs)[0]
        dropped = {
            name: functional.dropout(weight, self.weight_dropout)
            for name, weight in module.named_parameters()
            if name.startswith("weight_hh")
        }
        return functional_call(module, dropped, (inputs,))[0]
