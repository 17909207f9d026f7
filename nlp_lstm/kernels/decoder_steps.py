"""A search's steps through an attending decoder on a CPU. All is prepared once, so a step is two launches."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nlp_lstm.kernels.cpu import engine
from nlp_lstm.kernels.decoder import SOFTMAX_START, Call, FusedDecoder
from nlp_lstm.kernels.decoder_programs import log_softmax_program
from nlp_lstm.kernels.decoder_reference import Carried, Masks, Source
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.program import Scope
from nlp_lstm.kernels.stages import Packed, Product, Rows
from nlp_lstm.kernels.step_programs import normalizing_program

_CPU = torch.device("cpu")
# Buffers hold at least so many source positions, so that single sentences seldom outgrow them.
_FEWEST_POSITIONS = 128
# Fewer rows than this divide among the threads as this many do.
_FEW_ROWS = 8


@dataclass(frozen=True)
class _Weights:
    decoder: FusedDecoder
    table: np.ndarray
    scale: float
    input: Packed
    norm: Sequence[Tensor]
    matrices: Sequence[Packed]
    bias: Tensor


class DecoderSteps:
    """From tokens to log-probabilities, in fp32.

    A token's row of `table`, times `scale` and `input_weight`, enters the `decoder`. Its output goes through a
    layer norm, whose gain and bias are `norm`, and then `matrices` in turn, and gets the `bias`.

    It packs the weights, so make a new one when they change. It holds the state, so it serves one thread.
    """

    def __init__(
        self,
        decoder: FusedDecoder,
        table: Tensor,
        scale: float,
        input_weight: Tensor,
        norm: Sequence[Tensor],
        matrices: Sequence[Tensor],
        bias: Tensor,
    ) -> None:
        first, *others = (engine.pack(weight.T, torch.float32) for weight in (input_weight, *matrices))
        self._weights = _Weights(decoder, table.detach().numpy(), scale, first, norm, others, bias)
        self._buffers: _Buffers | None = None

    def start(self, source: Source, first: Carried, rows: int) -> Callable[[np.ndarray, np.ndarray], Tensor]:
        """The step function for at most so many `rows`. The one before it is then of no more use."""
        positions = source.keys.shape[0]
        if self._buffers is None or rows > self._buffers.rows or positions > self._buffers.positions:
            self._buffers = None  # The new ones can then take their memory.
            self._buffers = _Buffers(self._weights, rows, max(positions, _FEWEST_POSITIONS))
        self._buffers.read(source, first)
        return self._buffers.step


class _Buffers:
    def __init__(self, weights: _Weights, rows: int, positions: int) -> None:
        self.rows, self.positions, self._weights = rows, positions, weights
        layers = len(weights.decoder.weights) - 1
        call = Call(weights.decoder, Layout(1, rows, _CPU), rows, [Masks()] * layers)
        state = engine.empty((1 + 2 * layers, rows, call.width), torch.float32, _CPU)
        keys, values = engine.empty((2, positions, call.width), torch.float32, _CPU)
        attended = {"keys": keys, "values": values, "spans": engine.empty((rows, 2), torch.int64, _CPU)}
        parts, stages = call.forward_stages(attended, state.unbind(), saves=False)

        embedded, below = call.empty(Scope.TOKEN, 1, weights.input.depth), call.empty(Scope.TOKEN)
        stages.insert(0, Product(embedded, weights.input, parts[0]["projected"]))
        gain, bias = weights.norm
        tensors = {"input": parts[-1]["attentional"], "gain": gain, "bias": bias, "output": below}
        stages.append(Rows(normalizing_program(), tensors))
        for matrix in weights.matrices:
            stages.append(Product(below, matrix, out := call.empty(Scope.TOKEN, 1, matrix.columns)))
            below = out

        self._logits, self._stages, self._width = below, stages, call.width
        self._state, self._embedded = state.numpy(), embedded.numpy()
        self._attention = {name: parts[-1][name].numpy() for name in (*attended, *SOFTMAX_START)}
        self._launches: dict[int, tuple[array[int], Callable[[], None]]] = {}

    def read(self, source: Source, first: Carried) -> None:
        for name, given in (("keys", source.keys), ("values", source.values)):
            self._attention[name][: given.shape[0]] = given.numpy()
        # The state and the spans of the rows that the next step's parents name.
        self._parents = torch.stack(first).numpy(), source.spans.numpy()

    def step(self, tokens: np.ndarray, parents: np.ndarray) -> Tensor:
        rows, weights, attention = len(tokens), self._weights, self._attention
        self._state[:, :rows] = self._parents[0].take(parents, 1)
        attention["spans"][:rows] = self._parents[1].take(parents, 0)
        self._parents = self._state, attention["spans"]
        np.multiply(weights.table.take(tokens, 0), weights.scale, out=self._embedded[:rows])
        for name, value in SOFTMAX_START.items():
            attention[name][:rows] = value
        self._run_stages(rows)
        tensors = {"logits": self._logits, "bias": weights.bias}
        engine.map_rows(log_softmax_program(), tensors, rows, 1, self._logits.shape[1])
        return self._logits[:rows]

    def _run_stages(self, rows: int) -> None:
        """A prepared launch reads its layout's offsets each time, so one serves up to twice its own rows."""
        about = 1 << (max(rows, _FEW_ROWS).bit_length() - 1)
        if about not in self._launches:
            layout = Layout(1, about, _CPU)
            launch = engine.prepare_stages(self._stages, layout, self._width, backward=False)
            self._launches[about] = layout.host_offsets, launch
        offsets, launch = self._launches[about]
        offsets[1] = rows
        launch()
