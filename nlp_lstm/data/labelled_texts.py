"""Labelled texts as tokens and class ids, and their packed batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.chunks import in_groups
from nlp_lstm.data.progress import progress_bar
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.tokenizer import Tokenizer

_ARRAYS = ("tokens", "bounds", "labels", "truncated")


def encode_texts(tokenizer: Tokenizer, texts: Sequence[str]) -> Ragged:
    """A text with no tokens is read as a bare line end."""
    return tokenizer.encode_ragged(texts).never_empty(tokenizer.line_end)


@dataclass(frozen=True)
class LabelledTexts:
    texts: Ragged
    labels: np.ndarray
    # Whether each text lost its end to `max_tokens`.
    truncated: np.ndarray

    @classmethod
    def encode(
        cls, texts: Sequence[str], labels: np.ndarray, tokenizer: Tokenizer, max_tokens: int | None
    ) -> Self:
        parts, truncated = [], []
        with progress_bar("Tokenizing", len(texts), " texts") as bar:
            for part in map(tokenizer.encode_group, in_groups(texts)):
                parts.append(part.never_empty(tokenizer.line_end).heads(max_tokens))
                truncated.append(part.lengths > (max_tokens or np.inf))
                bar.update(len(part))
        return cls(Ragged.join(parts), labels, np.concatenate(truncated))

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
