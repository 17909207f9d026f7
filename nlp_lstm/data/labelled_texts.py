"""Labelled texts as tokens and class ids, and their packed batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.labelled_sources import Example
from nlp_lstm.data.labels import Labels
from nlp_lstm.data.progress import progress_bar
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.tokenizer import Tokenizer

# Tokenized at once: enough for many cores, in little memory.
_TEXTS_PER_BATCH = 1024
_ARRAYS = ("tokens", "bounds", "labels", "truncated")


def encode_texts(tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    """A text with no tokens is read as a bare line end, as a packed sequence cannot be empty."""
    return [ids or [tokenizer.line_end] for ids in tokenizer.encode_batch(texts)]


@dataclass(frozen=True)
class LabelledTexts:
    texts: Ragged
    labels: np.ndarray
    # Whether each text lost its end to `max_tokens`.
    truncated: np.ndarray

    @classmethod
    def encode(
        cls, examples: Sequence[Example], tokenizer: Tokenizer, labels: Labels, max_tokens: int | None
    ) -> Self:
        ids = np.array([labels.id(example.label, example.place) for example in examples], dtype=np.int64)
        parts: list[Ragged] = []
        truncated: list[bool] = []
        with progress_bar("Tokenizing", len(examples), " texts") as bar:
            for first in range(0, len(examples), _TEXTS_PER_BATCH):
                texts = [example.text for example in examples[first : first + _TEXTS_PER_BATCH]]
                whole = encode_texts(tokenizer, texts)
                parts.append(Ragged.of([tokens[:max_tokens] for tokens in whole]))
                truncated += [max_tokens is not None and len(tokens) > max_tokens for tokens in whole]
                bar.update(len(texts))
        return cls(Ragged.join(parts), ids, np.array(truncated))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Memory-mapped, so that the ranks on one machine share it."""
        tokens, bounds, *rest = (np.asarray(np.load(folder / f"{name}.npy", "r")) for name in _ARRAYS)
        return cls(Ragged(tokens, bounds), *rest)

    def save(self, folder: Path) -> None:
        folder.mkdir()
        arrays = self.texts.values, self.texts.bounds, self.labels, self.truncated
        for name, array in zip(_ARRAYS, arrays, strict=True):
            np.save(folder / f"{name}.npy", array)

    def collate(self, chosen: np.ndarray, shard: Shard) -> Batch:
        """`tokens` [N], `labels` [B] and `truncated` [B], and on the host the packing's `batch_sizes`."""
        own = chosen[shard.rows]
        tokens, batch_sizes = self.texts.pack(own)
        labels, truncated = torch.from_numpy(self.labels[own]), torch.from_numpy(self.truncated[own])
        return Batch(
            {"tokens": tokens, "labels": labels, "truncated": truncated},
            global_count=len(chosen),
            global_tokens=self.texts.total_length(chosen),
            host={"batch_sizes": batch_sizes},
        )
