"""Sequences of frames with the tokens that they say, and their batches for CTC."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.frame_splits import FrameSplit
from nlp_lstm.data.pairs import as_sentence
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.limits import ALIGNMENTS, TEXT_CHARACTERS


def plain_transcript(text: str, lowercase: bool = False) -> str:
    """As it is learnt and scored. No sound tells one space from two, or how an accent was typed."""
    return " ".join(unicodedata.normalize("NFC", text.lower() if lowercase else text).split())


@dataclass(frozen=True)
class Transcripts:
    split: FrameSplit
    references: Sequence[str]
    tokens: Ragged
    # Whether each has more tokens than its steps can spell.
    too_long: np.ndarray

    @classmethod
    def encode(cls, split: FrameSplit, tokenizer: Tokenizer, lowercase: bool) -> Self:
        TEXT_CHARACTERS.check_each(map(len, split.targets), split.places)
        references = [plain_transcript(text, lowercase) for text in split.targets]
        tokens = tokenizer.encode_ragged([as_sentence(text, tokenizer.kind) for text in references])
        ALIGNMENTS.check_each(split.steps.lengths * tokens.lengths, split.places)
        # A token takes a step, and a blank must stand between two equal ones.
        owners = np.arange(len(tokens)).repeat(tokens.lengths)
        is_repeat = (np.diff(tokens.values) == 0) & (np.diff(owners) == 0)
        needed = tokens.lengths + np.bincount(owners[1:][is_repeat], minlength=len(tokens))
        return cls(split, references, tokens, needed > split.steps.lengths)

    def collate(self, chosen: np.ndarray, shard: Shard) -> Batch:
        """Packed `steps` [N, stack, features], and `targets` with one row's tokens after another's.

        On the host are `batch_sizes` [T], and for each row [B] its `lengths`, `target_lengths`, `too_long` and
        `counts`: what it adds to the loss's count. That is its tokens, 1 for a silence, or 0 if it is too long.
        """
        own, bounds, frames = chosen[shard.rows], self.tokens.bounds, self.split.steps
        target_lengths = bounds[chosen + 1] - bounds[chosen]
        counts = target_lengths.clip(min=1) * ~self.too_long[chosen]
        steps, batch_sizes = frames.pack(own)
        targets = np.concatenate([self.tokens.values[bounds[index] : bounds[index + 1]] for index in own])
        rows = {
            "lengths": frames.bounds[own + 1] - frames.bounds[own],
            "target_lengths": target_lengths[shard.rows],
            "too_long": self.too_long[own],
            "counts": counts[shard.rows],
        }
        return Batch(
            {"steps": steps, "targets": torch.from_numpy(targets.astype(np.int64))},
            global_count=int(counts.sum()),
            global_tokens=int(counts.sum()),
            host={"batch_sizes": batch_sizes, **{name: torch.tensor(each) for name, each in rows.items()}},
            texts=[self.references[index] for index in own],
            names=[self.split.names[index] for index in own],
        )
