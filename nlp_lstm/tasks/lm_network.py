"""The language model's layers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.checks import check_choice, check_fields
from nlp_lstm.nn import BACKENDS, CELL_NAMES, SequenceDropout, TokenEmbedding, recurrent_layer
from nlp_lstm.tasks.base import State


@dataclass(frozen=True)
class LanguageModelSettings:
    """The `model` settings, which conf/task/lm.yaml explains and gives its defaults for training."""

    embedding_size: int
    hidden_size: int
    num_layers: int = 1
    cell: str = "lstm"
    layer_norm: bool = False
    bidirectional: bool = False
    tie_embeddings: bool = True
    scale_embeddings: bool = True
    final_norm: bool = True
    dropout: float = 0.0
    input_dropout: float | None = None
    output_dropout: float | None = None
    locked_dropout: bool = True
    recurrent_dropout: float = 0.0
    weight_dropout: float = 0.0
    embedding_dropout: float = 0.0
    activation_penalty: float = 0.0
    temporal_penalty: float = 0.0
    backend: str = "auto"

    def __post_init__(self) -> None:
        check_choice("cell", self.cell, CELL_NAMES)
        check_choice("model.backend", self.backend, BACKENDS)
        check_fields("model", self)


class Reader(nn.Module):
    """One direction: from embedded tokens to the features that the softmax reads.

    A two-way model has two that never meet. Stacked bidirectional layers would show each its target.
    """

    def __init__(self, settings: LanguageModelSettings, orthogonal: bool) -> None:
        super().__init__()
        embedding_size, hidden_size = settings.embedding_size, settings.hidden_size
        self.input_dropout, self.output_dropout = (
            SequenceDropout(settings.dropout if rate is None else rate, locked=settings.locked_dropout)
            for rate in (settings.input_dropout, settings.output_dropout)
        )
        self.recurrent = recurrent_layer(
            settings.cell,
            embedding_size,
            hidden_size,
            num_layers=settings.num_layers,
            dropout=settings.dropout,
            locked_dropout=settings.locked_dropout,
            layer_norm=settings.layer_norm,
            recurrent_dropout=settings.recurrent_dropout,
            weight_dropout=settings.weight_dropout,
            orthogonal=orthogonal,
            backend=settings.backend,
        )
        self.norm = nn.LayerNorm(hidden_size) if settings.final_norm else nn.Identity()
        projects = settings.tie_embeddings and hidden_size != embedding_size
        self.projection = nn.Linear(hidden_size, embedding_size, bias=False) if projects else nn.Identity()

    def forward(
        self, embedded: Tensor, state: State, batch_sizes: Tensor | None
    ) -> tuple[Tensor, Tensor, State]:
        """Features, the last layer's raw output and the new state, for [T, B, E] or packed [N, E] input."""

        def wrap(values: Tensor) -> Tensor | PackedSequence:
            return values if batch_sizes is None else PackedSequence(values, batch_sizes)

        def unwrap(values: Tensor | PackedSequence) -> Tensor:
            return values.data if isinstance(values, PackedSequence) else values

        initial = tuple(part.transpose(0, 1).contiguous() for part in state)  # [layers, B, H]
        output, final = self.recurrent(
            self.input_dropout(wrap(embedded)), initial[0] if len(initial) == 1 else initial or None
        )
        output = unwrap(output)
        features = self.projection(unwrap(self.output_dropout(wrap(self.norm(output)))))
        parts = final if isinstance(final, tuple) else (final,)
        return features, output, tuple(part.detach().transpose(0, 1) for part in parts)  # [B, layers, H]


class LanguageNetwork(nn.Module):
    """A reader for each direction, between an embedding and a softmax that they share."""

    def __init__(self, vocabulary_size: int, settings: LanguageModelSettings, orthogonal: bool) -> None:
        super().__init__()
        self.embedding = TokenEmbedding(vocabulary_size, settings.embedding_size, settings.embedding_dropout)
        # Small entries suit the softmax, and the scale gives the first layer inputs of unit variance.
        nn.init.normal_(self.embedding.weight, std=settings.embedding_size**-0.5)
        self.embedding_scale = settings.embedding_size**0.5 if settings.scale_embeddings else 1.0
        self.readers = nn.ModuleList(
            Reader(settings, orthogonal) for _ in range(2 if settings.bidirectional else 1)
        )
        if settings.tie_embeddings:
            self.output_weight = self.embedding.weight
        else:
            self.output_weight = nn.Parameter(torch.empty(vocabulary_size, settings.hidden_size))
            nn.init.normal_(self.output_weight, std=settings.hidden_size**-0.5)
        self.output_bias = nn.Parameter(torch.zeros(vocabulary_size))

    def start_from_unigram(self, token_counts: Tensor) -> None:
        """Set the output bias to each token's log frequency, which would take many steps to learn."""
        smoothed = token_counts.double() + 1
        with torch.no_grad():
            self.output_bias.copy_((smoothed / smoothed.sum()).log())

    def forward(
        self, tokens: Tensor, state: State = (), direction: int = 0, batch_sizes: Tensor | None = None
    ) -> tuple[Tensor, Tensor, State]:
        """`Reader.forward` for tokens [T, B], or packed tokens [N] with their `batch_sizes`."""
        return self.readers[direction](self.embedding(tokens) * self.embedding_scale, state, batch_sizes)

    def logits(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features, self.output_weight, self.output_bias)
