"""Batches of sentences in which each distinct word is spelt once. W is the number of distinct words.

A batch holds `words` [N], packed, which index the distinct words; their `tokens` [P], with the word that each
belongs to in `owners` [P] and each word's `token_counts` [W]; and their packed `characters` [C]. The host has
`batch_sizes` and `character_batch_sizes`. With tags, it also holds `tags` [N].
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.buckets import longest_first
from nlp_lstm.data.numbered import Numbered
from nlp_lstm.data.ragged import Ragged, span_places
from nlp_lstm.data.tokenizer import Tokenizer

# Characters read at each end of a word. The middle of a longer one, such as an address, says little.
WORD_END = 12


class EncodedSentences:
    """Only sentences of one word or more can go into a batch."""

    def __init__(
        self,
        sentences: Numbered | Sequence[Sequence[str]],
        tokenizer: Tokenizer,
        characters: Tokenizer,
        tags: Ragged | None = None,
    ) -> None:
        words = sentences if isinstance(sentences, Numbered) else Numbered.of(sentences)
        spellings = _both_ends(characters.encode_ragged(words.distinct).never_empty(characters.line_end))
        # Numbered longest first, so that any words in order of number are ready to be packed.
        order = longest_first(spellings.lengths)
        self._spellings = spellings.take(order)
        # Subword tokenizers know a word by the space before it.
        self._tokens = tokenizer.encode_ragged([f" {words.distinct[index]}" for index in order.tolist()])
        self._words = Ragged(order.argsort().astype(np.int32)[words.numbers.values], words.numbers.bounds)
        self._tags = tags
        self.lengths, self.distinct_count = self._words.lengths, len(self._spellings)

    def token_counts(self, vocabulary_size: int) -> np.ndarray:
        uses = np.bincount(self._words.values).repeat(self._tokens.lengths)
        return np.bincount(self._tokens.values, uses, vocabulary_size).astype(np.int64)

    def collate(self, indices: np.ndarray, shard: Shard) -> Batch:
        """This rank's share of the sentences `indices`, which come longest first."""
        own = indices[shard.rows]
        packed, batch_sizes = self.pack(own)
        distinct, words = np.unique(packed.numpy(), return_inverse=True)
        described, count = self.describe(distinct), self._words.total_length(indices)
        tensors = {**described.tensors, "words": torch.from_numpy(words).long()}
        if self._tags is not None:
            tensors["tags"], _ = self._tags.pack(own)
        host = {**described.host, "batch_sizes": batch_sizes}
        return Batch(tensors, global_count=count, global_tokens=count, host=host)

    def pack(self, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        """The packed words [N] of these sentences, numbered among all distinct words, and `batch_sizes`."""
        return self._words.pack(indices)

    def describe(self, numbers: np.ndarray) -> Batch:
        """The part of a batch that tells of distinct words, for those with these rising `numbers`."""
        characters, character_batch_sizes = self._spellings.pack(numbers)
        tokens = self._tokens.take(numbers)
        counts = tokens.lengths
        arrays = {
            "tokens": tokens.values,
            "owners": np.arange(len(counts)).repeat(counts),
            "token_counts": counts,
        }
        tensors = {name: torch.from_numpy(array.astype(np.int64)) for name, array in arrays.items()}
        tensors["characters"] = characters
        return Batch(tensors, 0, 0, host={"character_batch_sizes": character_batch_sizes})


def _both_ends(spellings: Ragged) -> Ragged:
    lengths = spellings.lengths
    if lengths.max(initial=0) <= 2 * WORD_END:
        return spellings
    heads = np.minimum(lengths, WORD_END)
    tails = np.minimum(lengths - heads, WORD_END)
    starts = np.column_stack([spellings.bounds[:-1], spellings.bounds[1:] - tails])
    places, bounds = span_places(starts.ravel(), np.column_stack([heads, tails]).ravel())
    return Ragged(spellings.values[places], bounds[::2])
