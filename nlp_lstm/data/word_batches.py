"""Batches of sentences in which each distinct word is spelt once. W is the number of distinct words.

A batch holds `words` [N], packed, which index the distinct words; their `tokens` [P], with the word that each
belongs to in `owners` [P] and each word's `token_counts` [W]; and their packed `characters` [C]. The host has
`batch_sizes` and `character_batch_sizes`. With tags, it also holds `tags` [N].
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch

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
        self.lengths = self._words.lengths

    def token_counts(self, vocabulary_size: int) -> np.ndarray:
        uses = np.bincount(self._words.values).repeat(self._tokens.lengths)
        return np.bincount(self._tokens.values, uses, vocabulary_size).astype(np.int64)

    def collate(self, indices: np.ndarray, shard: Shard) -> Batch:
        """This rank's share of the sentences `indices`, which come longest first."""
        own = indices[shard.rows]
        packed, batch_sizes = self._words.pack(own)
        distinct, words = np.unique(packed.numpy(), return_inverse=True)
        characters, character_batch_sizes = self._spellings.pack(distinct)
        starts = self._tokens.bounds[distinct]
        counts = self._tokens.bounds[distinct + 1] - starts
        owners = np.arange(len(distinct)).repeat(counts)
        tokens = self._tokens.values[np.arange(len(owners)) + (starts - counts.cumsum() + counts)[owners]]
        arrays = {"words": words, "tokens": tokens, "owners": owners, "token_counts": counts}
        tensors = {name: torch.from_numpy(array).long() for name, array in arrays.items()}
        tensors["characters"] = characters
        if self._tags is not None:
            tensors["tags"], _ = self._tags.pack(own)
        count = self._words.total_length(indices)
        host = {"batch_sizes": batch_sizes, "character_batch_sizes": character_batch_sizes}
        return Batch(tensors, global_count=count, global_tokens=count, host=host)
