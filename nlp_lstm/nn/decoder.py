"""A recurrent decoder with attention."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from nlp_lstm.kernels.backends import BackendError, Request
from nlp_lstm.kernels.decoder import FusedDecoder
from nlp_lstm.kernels.decoder_reference import Carried, Decoder, Masks, Source
from nlp_lstm.kernels.engine import compute_dtype, load_engine
from nlp_lstm.kernels.layout import Layout, sent
from nlp_lstm.kernels.linear import linear
from nlp_lstm.nn.dropout import check_probability, dropout_mask
from nlp_lstm.nn.linear import Linear
from nlp_lstm.nn.pooling import ATTENTIONS, Pooling
from nlp_lstm.nn.recurrent import recurrent_layer

# Each row's span in the source [B, 2], and then what `Carried` holds.
State = tuple[Tensor, ...]
# What the rows attend to, and their first state.
Reading = tuple[Source, Carried]


class AttentionDecoder(nn.Module):
    """Luong et al.'s decoder: each step's output attends to the source, and is joined with what it finds.

    Args:
        source_size: the width of the encoder's output.
        attention: one of `ATTENTIONS`. "dot" has no weights of its own, so it adds up the encoder's directions,
            each of which must be `hidden_size` wide.
        input_feeding: each step also reads the result of the step before.
        bidirectional_source: tells the bridge where the encoder's last states are.
        dropout: on what is fed back, and between layers, with one mask for each sequence.
        options: those of `recurrent_layer`.
    """

    def __init__(
        self,
        cell: str,
        input_size: int,
        hidden_size: int,
        source_size: int,
        *,
        attention: str = "general",
        input_feeding: bool = True,
        bidirectional_source: bool = True,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__()
        if attention not in ATTENTIONS:
            raise ValueError(f"attention must be one of {', '.join(ATTENTIONS)}, not {attention!r}")
        if attention == "dot" and source_size != hidden_size * (1 + bidirectional_source):
            raise ValueError("dot attention needs an encoder whose directions are as wide as the decoder")
        self.input_size, self.hidden_size, self.input_feeding = input_size, hidden_size, input_feeding
        self.dropout = check_probability("dropout", dropout)
        # It holds the cells' weights. The time loop is the decoder's own.
        self.recurrent = recurrent_layer(
            cell, input_size + hidden_size * input_feeding, hidden_size, **options
        )
        self.last_states = Pooling("last", source_size, bidirectional_source)
        states = self.recurrent.num_layers * (1 + self.recurrent.step.cell.has_cell_state)
        self.bridge = Linear(source_size, states * hidden_size)
        self.key = None if attention == "dot" else Linear(source_size, hidden_size, attention == "additive")
        # The two halves of the layer that joins context and output. As attention is a weighted mean, the first
        # can be applied to the source before the loop.
        self.value = Linear(source_size, hidden_size)
        self.own = nn.Linear(hidden_size, hidden_size, bias=False)
        self.query = self.score = None
        if attention == "additive":
            self.query = nn.Linear(hidden_size, hidden_size, bias=False)
            self.score = nn.Linear(hidden_size, 1, bias=False)

    def forward(self, inputs: PackedSequence, encoded: PackedSequence) -> Tensor:
        """[N, H] for embedded `inputs` [N, I], longest first. `encoded.unsorted_indices` are their sentences."""
        return self.decode(inputs, self.read(encoded))

    def decode(self, inputs: PackedSequence, reading: Reading) -> Tensor:
        """`forward`, for a source that has been read."""
        (source, carried), layout = reading, Layout.of(inputs)
        if layout.rows != len(source.spans):
            raise ValueError(f"there are {layout.rows} inputs for {len(source.spans)} sources")
        decode = self.on_backend(inputs.data)
        projected = linear(inputs.data, self.input_weight)
        return decode(layout, projected, carried, source, self._masks(carried[0]))[0].to(inputs.data.dtype)

    def attention_weights(self, inputs: PackedSequence, encoded: PackedSequence) -> Tensor:
        """[B, T, S] for the arguments of `forward`, and zero past the lengths. It runs on the reference backend."""
        source, carried = self.read(encoded)
        shares: list[Tensor] = []
        projected, masks = linear(inputs.data, self.input_weight), self._masks(carried[0])
        self.reference()(Layout.of(inputs), projected, carried, source, masks, shares)
        return pad_packed_sequence(PackedSequence(torch.cat(shares), inputs.batch_sizes), batch_first=True)[0]

    def start(self, reading: Reading) -> tuple[Callable[[Tensor, State], tuple[Tensor, State]], State]:
        """For decoding without gradients: the first state, and a function that takes one step.

        That goes from the inputs times `input_weight` [B, G * H] and a state to the output [B, H] and the next
        state. Between steps, the state's rows may be dropped, repeated and reordered.
        """
        source, first = reading
        decode = self.on_backend(source.keys)
        masks = [Masks()] * self.recurrent.num_layers

        def step(projected: Tensor, state: State) -> tuple[Tensor, State]:
            layout = Layout(1, len(projected), projected.device)
            output, carried = decode(layout, projected, state[1:], source._replace(spans=state[0]), masks)
            return output.to(projected.dtype), (state[0], *carried)

        return step, (source.spans, *first)

    @property
    def input_weight(self) -> Tensor:
        """[G * H, I]: the first layer's weight for the inputs."""
        return self.recurrent.get_parameter("weight_ih_l0")[:, : self.input_size]

    def read(self, encoded: PackedSequence) -> Reading:
        layout, width = Layout.of(encoded), self.hidden_size
        places, spans = _by_sentence(layout)
        rows = encoded.data.index_select(0, places)
        keys = rows.unflatten(1, (-1, width)).sum(1) if self.key is None else self.key(rows)
        values = self.value(rows)
        if encoded.unsorted_indices is not None:
            spans = spans.index_select(0, encoded.unsorted_indices)

        bridged = self.bridge(self.last_states(encoded).to(rows.dtype))
        bridged = bridged.to(torch.promote_types(bridged.dtype, torch.float32)).tanh()
        states = bridged.view(layout.rows, -1, width).unbind(1)
        if not self.recurrent.step.cell.has_cell_state:
            states = tuple(state for state in states for _ in ("hidden", "memory"))
        return Source(keys, values, spans, layout.steps), (torch.zeros_like(states[0]), *states)

    def reference(self) -> Decoder:
        """The time loop in plain PyTorch, with the weights of one call."""
        layers = [self.recurrent.layer_weights(layer)[0] for layer in range(self.recurrent.num_layers)]
        fed = layers[0].pop("weight_ih")[:, self.input_size :]
        if self.input_feeding:
            layers[0]["weight_ih"] = fed
        attention: dict[str, Tensor] = {"weight_own": self.own.weight}
        if self.query is not None and self.score is not None:
            attention |= {"weight_query": self.query.weight, "score": self.score.weight[0]}
        return Decoder(self.recurrent.step, layers, attention)

    def on_backend(self, rows: Tensor) -> Decoder | FusedDecoder:
        """The time loop for activations like `rows`, with the weights of one call."""
        if self.recurrent.backend == "vendor":
            raise BackendError("backend='vendor' cannot serve this call: it has no decoder with attention")
        decoder = self.reference()
        request = Request(decoder.step, rows, packed=True, projects=False, recurrent_dropout=True)
        backend = request.choose(self.recurrent.backend)
        return (
            decoder
            if backend == "reference"
            else FusedDecoder(load_engine(backend), decoder, compute_dtype(rows))
        )

    def _masks(self, like: Tensor) -> list[Masks]:
        def mask(rate: float) -> Tensor | None:
            return (
                dropout_mask(tuple(like.shape), rate, like.dtype, like.device)
                if self.training and rate
                else None
            )

        layers = range(self.recurrent.num_layers)
        return [Masks(mask(self.dropout), mask(self.recurrent.recurrent_dropout)) for _ in layers]


def _by_sentence(layout: Layout) -> tuple[Tensor, Tensor]:
    """The places [N] of the packed rows, sentence after sentence, and each sentence's span [B, 2] among them."""
    sizes, sentences = np.array(layout.sizes), np.arange(layout.rows)[:, None]
    real = sentences < sizes  # [B, S]
    spans = np.zeros((layout.rows, 2), np.int64)
    spans[:, 1] = real.sum(1).cumsum()
    spans[1:, 0] = spans[:-1, 1]
    places = (sizes.cumsum() - sizes + sentences)[real]
    return sent(places, layout.device), sent(spans, layout.device)
