"""The language model's layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.checks import check_integer
from nlp_lstm.errors import UserError
from nlp_lstm.nn import SequenceDropout, TokenEmbedding, recurrent_layer
from nlp_lstm.nn.linear import Linear
from nlp_lstm.nn.stack import RecurrentStack
from nlp_lstm.tasks.base import State
from nlp_lstm.tasks.recurrent_settings import RecurrentSettings

Part = TypeVar("Part")
_UNIFORM_BOUND = 0.1


@dataclass(frozen=True)
class LanguageModelSettings(RecurrentSettings):
    """The `model` settings, which conf/task/lm.yaml explains and gives its defaults for training."""

    last_hidden_size: int | None = None
    tie_embeddings: bool = True
    scale_embeddings: bool = True
    final_norm: bool = True
    uniform_start: bool = False
    input_dropout: float | None = None
    output_dropout: float | None = None
    locked_dropout: bool = True
    activation_penalty: float = 0.0
    temporal_penalty: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.last_hidden_size is not None:
            check_integer("model.last_hidden_size", self.last_hidden_size)
            if self.num_layers == 1:
                raise UserError(
                    "model.last_hidden_size needs model.num_layers=2 or more. For one layer, set it to null."
                )

    @property
    def output_size(self) -> int:
        return self.last_hidden_size or self.hidden_size


class Reader(nn.Module):
    """One direction: from embedded tokens to the features that the softmax reads.

    A two-way model has two that never meet. Stacked bidirectional layers would show each its target.
    """

    def __init__(self, settings: LanguageModelSettings, orthogonal: bool) -> None:
        super().__init__()
        embedding_size, output_size = settings.embedding_size, settings.output_size
        self.input_dropout, self.output_dropout = (
            SequenceDropout(settings.dropout if rate is None else rate, locked=settings.locked_dropout)
            for rate in (settings.input_dropout, settings.output_dropout)
        )
        apart = settings.last_hidden_size is not None
        # A stack has one width, so a last layer of another is a second stack.
        self.recurrent = _stack(
            settings, embedding_size, settings.hidden_size, settings.num_layers - apart, orthogonal
        )
        self.last_layer = (
            _stack(settings, settings.hidden_size, output_size, 1, orthogonal) if apart else None
        )
        self.between_stacks = SequenceDropout(settings.dropout, locked=settings.locked_dropout)
        self.norm = nn.LayerNorm(output_size) if settings.final_norm else nn.Identity()
        projects = settings.tie_embeddings and output_size != embedding_size
        self.projection = Linear(output_size, embedding_size, bias=False) if projects else nn.Identity()

    @property
    def stacks(self) -> list[RecurrentStack]:
        return [self.recurrent] if self.last_layer is None else [self.recurrent, self.last_layer]

    def share_out(self, state: Sequence[Part]) -> list[tuple[RecurrentStack, Sequence[Part]]]:
        """Each stack with its own parts of a state, which holds them one stack after the other."""
        size = len(state) // len(self.stacks)
        return [(stack, state[size * index :][:size]) for index, stack in enumerate(self.stacks)]

    def forward(
        self, embedded: Tensor, state: State, batch_sizes: Tensor | None
    ) -> tuple[Tensor, Tensor, State]:
        """Features, the last layer's raw output and the new state, for [T, B, E] or packed [N, E] input."""

        def wrap(values: Tensor) -> Tensor | PackedSequence:
            return values if batch_sizes is None else PackedSequence(values, batch_sizes)

        def unwrap(values: Tensor | PackedSequence) -> Tensor:
            return values.data if isinstance(values, PackedSequence) else values

        output = wrap(embedded)
        finals: list[Tensor] = []
        for stack, own in self.share_out(state):
            dropout = self.input_dropout if stack is self.recurrent else self.between_stacks
            initial = tuple(part.transpose(0, 1).contiguous() for part in own)  # [layers, B, H]
            output, final = stack(dropout(output), initial[0] if len(initial) == 1 else initial or None)
            finals += final if isinstance(final, tuple) else [final]
        output = unwrap(output)
        features = self.projection(unwrap(self.output_dropout(wrap(self.norm(output)))))
        return features, output, tuple(part.detach().transpose(0, 1) for part in finals)  # [B, layers, H]


def _stack(
    settings: LanguageModelSettings, input_size: int, hidden_size: int, num_layers: int, orthogonal: bool
) -> RecurrentStack:
    start: dict[str, Any] = {"forget_bias": None} if settings.uniform_start else {}
    return recurrent_layer(
        settings.cell,
        input_size,
        hidden_size,
        num_layers=num_layers,
        locked_dropout=settings.locked_dropout,
        orthogonal=orthogonal and not settings.uniform_start,
        **settings.layer_options(),
        **start,
    )


class LanguageNetwork(nn.Module):
    """A reader for each direction, between an embedding and a softmax that they share."""

    def __init__(self, vocabulary_size: int, settings: LanguageModelSettings, orthogonal: bool) -> None:
        super().__init__()
        self.embedding = TokenEmbedding(vocabulary_size, settings.embedding_size, settings.embedding_dropout)
        # Small entries suit the softmax, and the scale gives the first layer inputs of unit variance.
        nn.init.normal_(self.embedding.weight, std=settings.embedding_size**-0.5)
        self.embedding_scale = settings.embedding_size**0.5 if settings.scale_embeddings else 1.0
        readers = [Reader(settings, orthogonal) for _ in range(2 if settings.bidirectional else 1)]
        self.readers = cast(Sequence[Reader], nn.ModuleList(readers))
        if settings.tie_embeddings:
            self.output_weight = self.embedding.weight
        else:
            self.output_weight = nn.Parameter(torch.empty(vocabulary_size, settings.output_size))
            nn.init.normal_(self.output_weight, std=settings.output_size**-0.5)
        if settings.uniform_start:
            for table in (self.embedding.weight, self.output_weight):
                nn.init.uniform_(table, -_UNIFORM_BOUND, _UNIFORM_BOUND)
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
