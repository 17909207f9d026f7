"""From packed tokens or frames to a vector for each: an input layer and recurrent layers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.checks import check_integer, check_positive
from nlp_lstm.nn import SequenceDropout, TokenEmbedding, recurrent_layer
from nlp_lstm.nn.frames import FrameProjection
from nlp_lstm.tasks.recurrent_settings import RecurrentSettings


@dataclass(frozen=True)
class TextEncoderSettings(RecurrentSettings):
    """The `model` settings of a task that has a `TextEncoder` extend these."""

    # What a model that goes on training cannot change.
    SHAPE: ClassVar[tuple[str, ...]] = (
        *("embedding_size", "embedding_scale", "hidden_size", "num_layers"),
        *("cell", "layer_norm", "bidirectional"),
    )

    bidirectional: bool = True
    # New gates start with memories that last up to so many steps. None gives a forget bias of 1.
    chrono: int | None = None
    # The table is multiplied by this on the way in, so under AdamW it learns that many times faster.
    embedding_scale: float = 1.0
    # The deviation of new embeddings, after scaling. Small ones leave rare words harmless.
    embedding_spread: float = 0.1
    freeze_embeddings: bool = False
    input_dropout: float | None = None
    locked_dropout: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chrono is not None:
            check_integer("model.chrono", self.chrono, 2)
        check_positive("model.embedding_scale", self.embedding_scale)

    def portable(self) -> dict[str, Any]:
        """Without `chrono` too, which concerns only new weights."""
        return {name: value for name, value in super().portable().items() if name != "chrono"}


class TextEncoder(nn.Module):
    """Its output has had no dropout. `extra_size` is the width of the features that join the embeddings.

    `inputs` is the size of the vocabulary, or a layer that embeds frames, which then stand in for tokens.
    """

    embedding: TokenEmbedding | FrameProjection

    def __init__(
        self,
        inputs: int | FrameProjection,
        settings: TextEncoderSettings,
        extra_size: int = 0,
        orthogonal: bool = True,
    ) -> None:
        super().__init__()
        self.embedding_scale = settings.embedding_scale
        if isinstance(inputs, FrameProjection):
            self.embedding = inputs
        else:
            self.embedding = TokenEmbedding(inputs, settings.embedding_size, settings.embedding_dropout)
            nn.init.normal_(self.embedding.weight, std=settings.embedding_spread / self.embedding_scale)
        self.embedding.requires_grad_(not settings.freeze_embeddings)
        rate = settings.dropout if settings.input_dropout is None else settings.input_dropout
        self.input_dropout = SequenceDropout(rate, locked=settings.locked_dropout)
        self.recurrent = recurrent_layer(
            settings.cell,
            settings.embedding_size + extra_size,
            settings.hidden_size,
            num_layers=settings.num_layers,
            bidirectional=settings.bidirectional,
            locked_dropout=settings.locked_dropout,
            chrono=settings.chrono,
            orthogonal=orthogonal,
            **settings.layer_options(),
        )
        self.output_size = self.recurrent.output_size

    def forward(self, tokens: PackedSequence) -> PackedSequence:
        """[N, output_size] for tokens [N]."""
        return self.read(PackedSequence(self.embed(tokens.data), *tokens[1:]))

    def embed(self, tokens: Tensor) -> Tensor:
        vectors = self.embedding(tokens)
        return vectors if self.embedding_scale == 1 else vectors * self.embedding_scale

    def read(self, embedded: PackedSequence) -> PackedSequence:
        """`forward` from `embed`'s vectors, for a task that alters them or joins `extra_size` features to them."""
        return self.recurrent(self.input_dropout(embedded))[0]

    @torch.no_grad()
    def copy_language_model(self, weights: Mapping[str, Tensor], embedding_scale: float) -> None:
        """Start so that each direction computes exactly what the language model's does.

        Inputs that it did not have, the other direction and the extra features, start with no influence.
        A one-way model lends its weights to both directions, as much of what it knows is about single words.
        """
        table = weights.get(
            "network.embedding.weight", weights["network.output_weight"]
        )  # Saved once if tied.
        self.embedding.weight.copy_(table * embedding_scale / self.embedding_scale)
        for name, parameter in self.recurrent.named_parameters():
            backward, own = name.endswith("_reverse"), name.removesuffix("_reverse")
            forward = weights[f"network.readers.0.recurrent.{own}"]
            source = weights.get(f"network.readers.{int(backward)}.recurrent.{own}", forward)
            if own.startswith("weight_ih"):
                first = source.shape[1] if backward and own != "weight_ih_l0" else 0
                parameter.zero_()[:, first : first + source.shape[1]] = source
            else:
                parameter.copy_(source)
