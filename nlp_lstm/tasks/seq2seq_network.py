"""The translator's layers, and decoding with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.checks import check_choice
from nlp_lstm.decoding.beam import Hypothesis, Search, beam_search, sample_to_end
from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.decoding.step import DecoderState, StepFunction
from nlp_lstm.kernels.linear import FixedLinear
from nlp_lstm.limits import SENTENCE_TOKENS
from nlp_lstm.nn import AttentionDecoder, SequenceDropout, TokenEmbedding
from nlp_lstm.nn.frames import FrameProjection
from nlp_lstm.nn.pooling import ATTENTIONS
from nlp_lstm.tasks.text_encoder import TextEncoder, TextEncoderSettings

# Tokens that a hypothesis may have beyond its share of the source's.
SPARE_TOKENS = 10


@dataclass(frozen=True)
class TranslatorSettings(TextEncoderSettings):
    """The `model` settings, which conf/task/seq2seq.yaml explains and gives its defaults for training."""

    SHAPE: ClassVar = (
        *TextEncoderSettings.SHAPE,
        *("attention", "input_feeding", "tie_embeddings", "share_embeddings"),
    )

    attention: str = "general"
    input_feeding: bool = True
    tie_embeddings: bool = True
    share_embeddings: bool = False
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("model.attention", self.attention, ATTENTIONS)


class TranslatorNetwork(nn.Module):
    """A `source` is packed tokens or frames. Its `sorted_indices` give each one's row among the packed `inputs`."""

    def __init__(
        self,
        source_inputs: int | FrameProjection,
        target_vocabulary: int,
        settings: TranslatorSettings,
        orthogonal: bool = True,
    ) -> None:
        super().__init__()
        size, hidden_size = settings.embedding_size, settings.hidden_size
        self.encoder = TextEncoder(source_inputs, settings, orthogonal=orthogonal)
        self.embedding = self.encoder.embedding
        if not settings.share_embeddings:
            self.embedding = TokenEmbedding(target_vocabulary, size, settings.embedding_dropout)
            nn.init.normal_(self.embedding.weight, std=settings.embedding_spread / settings.embedding_scale)
        self.dropout = SequenceDropout(settings.dropout, locked=settings.locked_dropout)
        self.decoder = AttentionDecoder(
            settings.cell,
            size,
            hidden_size,
            self.encoder.output_size,
            attention=settings.attention,
            input_feeding=settings.input_feeding,
            bidirectional_source=settings.bidirectional,
            num_layers=settings.num_layers,
            orthogonal=orthogonal,
            **settings.layer_options(),
        )
        self.norm = nn.LayerNorm(hidden_size)
        projects = settings.tie_embeddings and hidden_size != size
        self.projection = nn.Linear(hidden_size, size, bias=False) if projects else nn.Identity()
        if settings.tie_embeddings:
            self.output_weight = self.embedding.weight
        else:
            self.output_weight = nn.Parameter(torch.randn(target_vocabulary, hidden_size) * hidden_size**-0.5)
        self.output_bias = nn.Parameter(torch.zeros(target_vocabulary))

    def forward(self, source: PackedSequence, inputs: PackedSequence) -> Tensor:
        """The features [N, E] that the softmax reads."""
        output = self.decoder(self._embed(inputs), self.dropout(self.encoder(source)))
        return self.projection(self.dropout(PackedSequence(self.norm(output), inputs.batch_sizes)).data)

    def attention(self, source: PackedSequence, inputs: PackedSequence) -> Tensor:
        """[B, T, S], in the order of `inputs`, and zero past the lengths."""
        return self.decoder.attention_weights(self._embed(inputs), self.encoder(source))

    def _embed(self, inputs: PackedSequence) -> PackedSequence:
        vectors = self.embedding(inputs.data) * self.encoder.embedding_scale
        return self.encoder.input_dropout(PackedSequence(vectors, inputs.batch_sizes))

    def start(self, source: PackedSequence, banned: Sequence[int] = ()) -> tuple[StepFunction, DecoderState]:
        """The step function, which never offers a `banned` token, and a first state for each sentence."""
        advance, first = self.decoder.start(self.encoder(PackedSequence(source.data, source.batch_sizes)))
        bias = self.output_bias.clone()
        bias[list(banned)] = -math.inf
        logits, project = FixedLinear(self.output_weight, bias), FixedLinear(self.decoder.input_weight)

        def step(tokens: Tensor, state: DecoderState) -> tuple[Tensor, DecoderState]:
            # The hypotheses of a batch end in few different tokens.
            distinct, places = tokens.unique(return_inverse=True)
            projected = project(self.embedding(distinct) * self.encoder.embedding_scale)
            output, state = advance(projected.index_select(0, places), state)
            return logits(self.projection(self.norm(output))), state

        return step, first

    @torch.no_grad()
    def search(
        self,
        source: PackedSequence,
        search: Search,
        end: int,
        banned: Sequence[int] = (),
        length_ratio: float = 2.0,
    ) -> list[list[Hypothesis]]:
        """For each sentence, longest first as they are packed, its best hypotheses."""
        limits = _limits(source, length_ratio, search.max_length)
        return beam_search(*self.start(source, banned), end, limits, search)

    @torch.no_grad()
    def sample(
        self,
        source: PackedSequence,
        sampling: Sampling,
        end: int,
        banned: Sequence[int] = (),
        length_ratio: float = 2.0,
        max_length: int | None = None,
    ) -> list[Hypothesis]:
        """A drawn hypothesis for each sentence, scored by its mean log-probability.

        A seed gives each sentence the same draw in any batch.
        """
        step, first = self.start(source, banned)
        return [
            sample_to_end(step, tuple(part[row, None] for part in first), end, limit, sampling.chooser())
            for row, limit in enumerate(_limits(source, length_ratio, max_length))
        ]


def _limits(source: PackedSequence, length_ratio: float, max_length: int | None) -> list[int]:
    sizes = source.batch_sizes
    lengths = (sizes > torch.arange(int(sizes[0]))[:, None]).sum(1).tolist()
    return [
        max_length or min(int(length_ratio * length) + SPARE_TOKENS, SENTENCE_TOKENS.most)
        for length in lengths
    ]
