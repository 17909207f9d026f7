"""The tagger's layers, from a batch of words to a score for each word and tag."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.checks import check_choice
from nlp_lstm.data.batch import Batch
from nlp_lstm.nn import SequenceDropout, recurrent_layer
from nlp_lstm.nn.linear import Linear
from nlp_lstm.tasks.text_encoder import TextEncoder, TextEncoderSettings


@dataclass(frozen=True)
class TaggerSettings(TextEncoderSettings):
    """The `model` settings, which conf/task/tagging.yaml explains and gives its defaults for training."""

    SHAPE: ClassVar[tuple[str, ...]] = (
        *TextEncoderSettings.SHAPE,
        *("character_embedding_size", "character_hidden_size"),
    )

    character_embedding_size: int = 32
    character_hidden_size: int = 64
    output: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("model.output", self.output, ("auto", "softmax", "crf"))


class CharacterEncoder(nn.Module):
    """A vector for each word: the last states of reading its characters in both directions."""

    def __init__(self, alphabet_size: int, settings: TaggerSettings, orthogonal: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(alphabet_size, settings.character_embedding_size)
        self.recurrent = recurrent_layer(
            settings.cell,
            settings.character_embedding_size,
            settings.character_hidden_size,
            bidirectional=True,
            orthogonal=orthogonal,
            backend=settings.backend,
        )
        self.output_size = self.recurrent.output_size

    def forward(self, characters: Tensor, batch_sizes: Tensor) -> Tensor:
        """[W, output_size] for the packed characters [C] of W words."""
        _, final = self.recurrent(PackedSequence(self.embedding(characters), batch_sizes))
        return self.recurrent.summary(final)


class TaggerNetwork(nn.Module):
    def __init__(
        self,
        vocabulary_size: int,
        alphabet_size: int,
        tag_count: int,
        settings: TaggerSettings,
        orthogonal: bool,
    ) -> None:
        super().__init__()
        self.characters = CharacterEncoder(alphabet_size, settings, orthogonal)
        self.encoder = TextEncoder(vocabulary_size, settings, self.characters.output_size, orthogonal)
        self.dropout = SequenceDropout(settings.dropout, locked=settings.locked_dropout)
        self.output = Linear(self.encoder.output_size, tag_count)

    def forward(self, batch: Batch) -> PackedSequence:
        """Scores [N, K] for a batch of `EncodedSentences`."""
        return self.score(self.embed(batch), batch.host["batch_sizes"])

    def score(self, embedded: Tensor, batch_sizes: Tensor) -> PackedSequence:
        features = self.dropout(self.encoder.read(PackedSequence(embedded, batch_sizes)))
        return PackedSequence(self.output(features.data), batch_sizes)

    def embed(self, batch: Batch) -> Tensor:
        """[N, size]: the vector of each word of the sentences."""
        return self.word_vectors(batch).index_select(0, batch.tensors["words"])

    def word_vectors(self, batch: Batch) -> Tensor:
        """[W, size]: each distinct word's embedding beside its spelling's vector."""
        tensors = batch.tensors
        spelt = self.characters(tensors["characters"], batch.host["character_batch_sizes"])
        # A word of several subwords has their mean.
        tokens = self.encoder.embed(tensors["tokens"])
        sums = tokens.new_zeros(len(spelt), tokens.shape[1]).index_add_(0, tensors["owners"], tokens)
        return torch.cat([sums / tensors["token_counts"].clamp(min=1)[:, None], spelt], 1)
