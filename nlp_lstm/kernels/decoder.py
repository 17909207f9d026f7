"""An attending decoder's time loop on either fused backend, as one list of stages forward and one backward."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nlp_lstm.kernels import decoder_programs as programs
from nlp_lstm.kernels.decoder_reference import Carried, Decoder, Masks, Source
from nlp_lstm.kernels.engine import Engine
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.linear import product
from nlp_lstm.kernels.program import Scope
from nlp_lstm.kernels.stages import Packed, Product, Rows, Stage
from nlp_lstm.kernels.step_programs import Backward, backward_programs, forward_program, statistics_count

TOKEN, SEQUENCE = Scope.TOKEN, Scope.SEQUENCE
# The buffers or weights of each layer, and last those of the attention.
Parts = list[dict[str, Tensor]]
# What the buffers of the attention's running softmax hold before it has seen a position.
SOFTMAX_START = {"peak": -math.inf, "mass": 0.0, "context": 0.0}


class FusedDecoder:
    """Called as `Decoder` is. It packs the weights once, so make a new one when they change.

    Where a gradient is wanted it returns no state. Otherwise rows that have finished keep their last.
    """

    def __init__(self, engine: Engine, decoder: Decoder, dtype: torch.dtype) -> None:
        self.engine, self.step, self.dtype = engine, decoder.step, dtype
        self.weights: Parts = [dict(part) for part in (*decoder.layers, decoder.attention)]
        self.packed = self.pack(backward=False)

    def pack(self, backward: bool) -> list[dict[str, Packed]]:
        return [
            {
                name: self.engine.pack(weight.detach() if backward else weight.detach().T, self.dtype)
                for name, weight in part.items()
                if weight.dim() == 2
            }
            for part in self.weights
        ]

    def __call__(
        self, layout: Layout, projected: Tensor, carried: Carried, source: Source, masks: Sequence[Masks]
    ) -> tuple[Tensor, Carried]:
        call = Call(self, layout, len(projected), masks)
        inputs = [projected, source.keys, source.values, source.spans, *carried, *_flat(self.weights)]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
            return _Decoding.apply(call, *inputs), ()
        *layers, attention = call.forward(*inputs, saves=False)
        states = (layer[name] for layer in layers for name in ("hidden", "memory"))
        return attention["attentional"], (attention["feed"], *states)


def _flat(parts: Parts) -> list[Tensor]:
    return [tensor for part in parts for tensor in part.values()]


def _passing(origin: Tensor, target: Tensor, scopes: tuple[Scope, Scope], mask: Tensor | None) -> Rows:
    tensors = {"origin": origin, "target": target} | ({} if mask is None else {"mask": mask})
    return Rows(programs.passing_program(*scopes, mask is not None), tensors)


@dataclass(frozen=True)
class Call:
    decoder: FusedDecoder
    layout: Layout
    tokens: int
    masks: Sequence[Masks]

    @property
    def width(self) -> int:
        return self.decoder.packed[-1]["weight_own"].columns

    @property
    def additive(self) -> bool:
        return "score" in self.decoder.weights[-1]

    def empty(self, scope: Scope, slots: int = 1, width: int | None = None) -> Tensor:
        shape = (self.tokens if scope is TOKEN else self.layout.rows, slots * (width or self.width))
        return self.decoder.engine.empty(shape, torch.float32, self.layout.device)

    def forward(
        self, projected: Tensor, keys: Tensor, values: Tensor, spans: Tensor, *rest: Tensor, saves: bool
    ) -> Parts:
        """Every buffer of the forward pass. `rest` starts with the carried state."""
        attended = {"keys": keys.float().contiguous(), "values": values.float().contiguous(), "spans": spans}
        carried = [self.empty(SEQUENCE).copy_(state) for state in rest[: 1 + 2 * len(self.masks)]]
        parts, stages = self.forward_stages(attended, carried, saves)
        parts[0]["projected"].copy_(projected)
        for name, value in SOFTMAX_START.items():
            parts[-1][name].fill_(value)
        self.decoder.engine.run_stages(stages, self.layout, self.width, backward=False)
        return parts

    def forward_stages(
        self, attended: dict[str, Tensor], carried: Sequence[Tensor], saves: bool
    ) -> tuple[Parts, list[Stage]]:
        """They read "keys", "values" and "spans" in `attended`, and update `carried` in place.

        Before they run, the first layer's "projected" needs the inputs, and the attention `SOFTMAX_START`.
        """
        parts = [
            {name: weight.float().contiguous() for name, weight in part.items() if weight.dim() == 1}
            for part in self.decoder.weights
        ]
        below = parts[-1]["feed"] = carried[0]
        stages: list[Stage] = []
        for number, layer in enumerate(parts[:-1]):
            layer["projected"] = self.empty(TOKEN, len(self.decoder.step.cell.gates))
            stages += self._layer(number, layer, below, carried[1 + 2 * number : 3 + 2 * number], saves)
            below = layer["output"]
        parts[-1] |= attended
        return parts, [*stages, *self._attention(parts[-1], below)]

    def _layer(
        self, number: int, tensors: dict[str, Tensor], below: Tensor, state: Sequence[Tensor], saves: bool
    ) -> Iterator[Stage]:
        step, packed, masks = self.decoder.step, self.decoder.packed[number], self.masks[number]
        gates = len(step.cell.gates)
        tensors |= {
            "operand": state[0],
            "memory": state[1],
            "hidden": self.empty(SEQUENCE),
            "product": self.empty(SEQUENCE, gates),
            "output": self.empty(TOKEN),
        }
        if masks.recurrent is not None:
            tensors["mask"] = masks.recurrent
            tensors["operand"].mul_(masks.recurrent)
        if saves:
            tensors |= {
                "recurrent": self.empty(TOKEN, gates),
                "previous_memory": self.empty(TOKEN),
                "previous_operand": self.empty(TOKEN),
                "statistics": self.empty(TOKEN, statistics_count(step), 1),
            }
        if "weight_ih" in packed:
            tensors["input"] = self.empty(TOKEN)
            yield _passing(below, tensors["input"], (TOKEN if number else SEQUENCE, TOKEN), masks.input)
            yield Product(tensors["input"], packed["weight_ih"], tensors["projected"], accumulate=not number)
        yield Product(tensors["operand"], packed["weight_hh"], tensors["product"], SEQUENCE, SEQUENCE)
        yield Rows(forward_program(step, masks.recurrent is not None, saves), tensors)

    def _attention(self, tensors: dict[str, Tensor], output: Tensor) -> Iterator[Stage]:
        packed = self.decoder.packed[-1]
        tensors |= {
            "query": self.empty(TOKEN) if self.additive else output,
            "peak": self.empty(TOKEN, 1, 1),
            "mass": self.empty(TOKEN, 1, 1),
            "context": self.empty(TOKEN),
            "own": self.empty(TOKEN),
            "attentional": self.empty(TOKEN),
        }
        yield Product(output, packed["weight_own"], tensors["own"])
        if self.additive:
            yield Product(output, packed["weight_query"], tensors["query"])
        yield Rows(programs.attending_program(self.additive), tensors)
        yield Rows(programs.joining_program(), tensors)

    def backward(self, parts: Parts, d_attentional: Tensor) -> list[Tensor | None]:
        """The gradients of the inputs of `_Decoding`."""
        *layers, attention = parts
        packed = self.decoder.pack(backward=True)
        attention["d_attentional"] = d_attentional.float().contiguous()
        stages = list(self._attention_backward(attention, layers[-1], packed[-1]))
        for number in reversed(range(len(layers))):
            if number:
                layers[number - 1]["d_output"] = self.empty(TOKEN)
            d_below = layers[number - 1]["d_output"] if number else attention["d_feed"]
            stages += self._layer_backward(number, layers[number], d_below, packed[number])
        self.decoder.engine.run_stages(stages, self.layout, self.width, backward=True)

        grads = [layers[0]["d_projected"], attention["d_keys"], attention["d_values"], None]
        grads.append(attention["d_feed"])
        for layer in layers:
            grads += [layer["product"] * layer.get("mask", 1), layer["d_memory"]]
        found = [self._layer_gradients(number, layer) for number, layer in enumerate(layers)]
        found.append({"weight_own": self._outer(attention["d_context"], layers[-1]["output"])})
        if self.additive:
            found[-1]["weight_query"] = self._outer(attention["d_query"], layers[-1]["output"])
            found[-1]["score"] = attention["d_score"].sum(0)
        return grads + [
            own[name] for own, part in zip(found, self.decoder.weights, strict=True) for name in part
        ]

    def _attention_backward(
        self, tensors: dict[str, Tensor], top: dict[str, Tensor], packed: dict[str, Packed]
    ) -> Iterator[Stage]:
        top["d_output"] = self.empty(TOKEN).zero_()
        tensors |= {
            "d_feed": self.empty(SEQUENCE).zero_(),
            "d_score": self.empty(SEQUENCE).zero_(),
            "d_context": self.empty(TOKEN),
            "d_query": self.empty(TOKEN).zero_() if self.additive else top["d_output"],
            "d_keys": torch.zeros_like(tensors["keys"]),
            "d_values": torch.zeros_like(tensors["values"]),
        }
        yield Rows(programs.joining_backward_program(), tensors)
        yield Rows(programs.attending_backward_program(self.additive), tensors)
        yield Product(tensors["d_context"], packed["weight_own"], top["d_output"], accumulate=True)
        if self.additive:
            yield Product(tensors["d_query"], packed["weight_query"], top["d_output"], accumulate=True)

    def _cell_programs(self, number: int) -> Backward:
        return backward_programs(self.decoder.step, self.masks[number].recurrent is not None, 1, "vectors")

    def _layer_backward(
        self, number: int, tensors: dict[str, Tensor], d_below: Tensor, packed: dict[str, Packed]
    ) -> Iterator[Stage]:
        cell, gates = self._cell_programs(number), len(self.decoder.step.cell.gates)
        tensors |= {name: self.empty(SEQUENCE).zero_() for name in ("d_hidden", "d_memory", "product")}
        tensors |= {name: self.empty(TOKEN, gates) for name in {"d_recurrent", cell.d_projected}}
        tensors |= {
            "d_projected": tensors[cell.d_projected],
            "operand": self.empty(SEQUENCE, gates),
            "d_step": self.empty(TOKEN, 2),
        }
        yield Rows(cell.in_loop, tensors)
        yield Product(tensors["operand"], packed["weight_hh"], tensors["product"], SEQUENCE, SEQUENCE)
        if "weight_ih" in packed:
            d_input = self.empty(TOKEN)
            yield Product(tensors["d_projected"], packed["weight_ih"], d_input)
            yield _passing(d_input, d_below, (TOKEN, TOKEN if number else SEQUENCE), self.masks[number].input)

    def _layer_gradients(self, number: int, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        found = {"weight_hh": self._outer(tensors["d_recurrent"], tensors["previous_operand"])}
        if "input" in tensors:
            found["weight_ih"] = self._outer(tensors["d_projected"], tensors["input"])
        cell = self._cell_programs(number)
        if cell.after_loop:
            totals = self.decoder.engine.map_rows(cell.after_loop, tensors, self.tokens, 1, self.width)
            assert totals is not None
            found |= zip(self.decoder.step.vectors, cell.vector_gradients(totals[0], self.width), strict=True)
        return found

    def _outer(self, d_result: Tensor, factor: Tensor) -> Tensor:
        dtype = self.decoder.dtype
        return product(self.decoder.engine, d_result.to(dtype).T, factor.to(dtype))


class _Decoding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor) -> Tensor:
        parts = call.forward(*inputs, saves=True)
        ctx.call, ctx.names = call, [list(part) for part in parts]
        ctx.save_for_backward(*_flat(parts), *_flat(call.decoder.weights))
        return parts[-1]["attentional"]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = iter(ctx.saved_tensors)
        return None, *ctx.call.backward([{name: next(saved) for name in part} for part in ctx.names], grad)
