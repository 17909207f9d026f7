"""The translator's layers."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.checks import check_choice
from nlp_lstm.nn import AttentionDecoder, SequenceDropout, TokenEmbedding
from nlp_lstm.nn.decoder import Reading
from nlp_lstm.nn.frames import FrameProjection
from nlp_lstm.nn.linear import Linear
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
        self.projection = Linear(hidden_size, size, bias=False) if projects else nn.Identity()
        if settings.tie_embeddings:
            self.output_weight = self.embedding.weight
        else:
            self.output_weight = nn.Parameter(torch.randn(target_vocabulary, hidden_size) * hidden_size**-0.5)
        self.output_bias = nn.Parameter(torch.zeros(target_vocabulary))

    def forward(self, source: PackedSequence, inputs: PackedSequence) -> Tensor:
        """The features [N, E] that the softmax reads."""
        return self.decode(inputs, self.read(source))

    def read(self, source: PackedSequence) -> Reading:
        return self.decoder.read(self.dropout(self.encoder(source)))

    def decode(self, inputs: PackedSequence, reading: Reading) -> Tensor:
        """`forward`, for a source that has been read."""
        output = self.decoder.decode(self._embed(inputs), reading)
        return self.projection(self.dropout(PackedSequence(self.norm(output), inputs.batch_sizes)).data)

    def attention(self, source: PackedSequence, inputs: PackedSequence) -> Tensor:
        """[B, T, S], in the order of `inputs`, and zero past the lengths."""
        return self.decoder.attention_weights(self._embed(inputs), self.encoder(source))

    def _embed(self, inputs: PackedSequence) -> PackedSequence:
        return self.encoder.input_dropout(PackedSequence(self.embed(inputs.data), inputs.batch_sizes))

    def embed(self, tokens: Tensor) -> Tensor:
        """Of the target side."""
        vectors, scale = self.embedding(tokens), self.encoder.embedding_scale
        return vectors if scale == 1 else vectors * scale
