"""Searching and sampling with the translator's layers."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nlp_lstm.decoding.beam import Hypothesis, Search, beam_search, sample_to_end
from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.decoding.step import DecoderState, Start, carrying_state
from nlp_lstm.kernels.decoder import FusedDecoder
from nlp_lstm.kernels.engine import compute_dtype, load_engine
from nlp_lstm.kernels.linear import linear
from nlp_lstm.limits import SENTENCE_TOKENS
from nlp_lstm.nn.decoder import Reading
from nlp_lstm.tasks.seq2seq_network import SPARE_TOKENS, TranslatorNetwork

if TYPE_CHECKING:
    from nlp_lstm.kernels.decoder_steps import DecoderSteps


class Searcher:
    """For any number of batches, on one thread. It packs the weights at the first, so make a new one when they change.

    It never offers a `banned` token.
    """

    def __init__(
        self, network: TranslatorNetwork, end: int, banned: Sequence[int], length_ratio: float
    ) -> None:
        self._network, self._end, self._banned, self._length_ratio = network, end, banned, length_ratio

    @torch.no_grad()
    def search(self, reading: Reading, search: Search) -> list[list[Hypothesis]]:
        return beam_search(self._start(reading), self._end, self._limits(reading, search.max_length), search)

    @torch.no_grad()
    def sample(self, reading: Reading, sampling: Sampling, max_length: int | None) -> list[Hypothesis]:
        """A seed gives each sentence the same draw in any batch."""
        start = self._start(reading)
        return [
            sample_to_end(start, sentence, self._end, limit, sampling.picker())
            for sentence, limit in enumerate(self._limits(reading, max_length))
        ]

    def _limits(self, reading: Reading, max_length: int | None) -> list[int]:
        return [
            max_length or min(int(self._length_ratio * (stop - start)) + SPARE_TOKENS, SENTENCE_TOKENS.most)
            for start, stop in reading[0].spans.tolist()
        ]

    def _start(self, reading: Reading) -> Start:
        if self._prepared is not None:
            return partial(self._prepared.start, *reading)
        network, (decode, first) = self._network, self._network.decoder.start(reading)

        def advance(tokens: Tensor, state: DecoderState) -> tuple[Tensor, DecoderState]:
            output, state = decode(linear(network.embed(tokens), network.decoder.input_weight), state)
            return linear(network.projection(network.norm(output)), network.output_weight, self._bias), state

        return carrying_state(advance, first)

    @cached_property
    def _bias(self) -> Tensor:
        bias = self._network.output_bias.clone()
        bias[list(self._banned)] = -math.inf
        return bias

    @cached_property
    def _prepared(self) -> "DecoderSteps | None":
        """None unless the decoder runs on the Numba backend in fp32."""
        network, weight = self._network, self._network.output_weight
        if not weight.is_cpu or compute_dtype(weight) != torch.float32:
            return None
        decoder = network.decoder.on_backend(weight)
        if not isinstance(decoder, FusedDecoder) or decoder.engine is not load_engine("numba"):
            return None
        from nlp_lstm.kernels.decoder_steps import DecoderSteps  # A GPU can do without llvmlite.

        return DecoderSteps(
            decoder,
            network.embedding.weight,
            network.encoder.embedding_scale,
            network.decoder.input_weight,
            (network.norm.weight, network.norm.bias),
            [*network.projection.parameters(), weight],
            self._bias,
        )
