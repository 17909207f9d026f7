"""Batches of sentences in which each distinct word is spelt once. W is the number of distinct words.

A batch holds `words` [N], packed, which index the distinct words; their `tokens` [P], with the word that each
belongs to in `owners` [P] and each word's `token_counts` [W]; and their packed `characters` [C]. The host has
`batch_sizes` and `character_batch_sizes`. With tags, it also holds `tags` [N].
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.tokenizer import Tokenizer

# Characters read at each end of a word. The middle of a longer one, such as an address, says little.
WORD_END = 12


class EncodedSentences:
    """Only sentences of one word or more can go into a batch."""

    def __init__(
        self,
        sentences: Sequence[Sequence[str]],
        tokenizer: Tokenizer,
        characters: Tokenizer,
        tags: Sequence[Sequence[int]] | None = None,
    ) -> None:
        distinct = list(dict.fromkeys(chain.from_iterable(sentences)))
        spellings = [
            ids[:WORD_END] + ids[WORD_END:][-WORD_END:] or [characters.line_end]
            for ids in characters.encode_batch(distinct)
        ]
        # Numbered longest first, so that any words in order of number are ready to be packed.
        order = sorted(range(len(distinct)), key=lambda index: -len(spellings[index]))
        numbers = {distinct[index]: number for number, index in enumerate(order)}
        self._spellings = Ragged.of([spellings[index] for index in order])
        # Subword tokenizers know a word by the space before it.
        self._tokens = Ragged.of(tokenizer.encode_batch([f" {word}" for word in numbers]))
        self._words = Ragged.of([[numbers[word] for word in sentence] for sentence in sentences])
        self._tags = None if tags is None else Ragged.of(tags)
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
        starts = self._tokens.bounds[numbers]
        counts = self._tokens.bounds[numbers + 1] - starts
        owners = np.arange(len(numbers)).repeat(counts)
        tokens = self._tokens.values[np.arange(len(owners)) + (starts - counts.cumsum() + counts)[owners]]
        arrays = {"tokens": tokens, "owners": owners, "token_counts": counts}
        tensors = {name: torch.from_numpy(array).long() for name, array in arrays.items()}
        tensors["characters"] = characters
        return Batch(tensors, 0, 0, host={"character_batch_sizes": character_batch_sizes})
