"""Pairs of texts as tokens, and their packed batches."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.buckets import longest_first
from nlp_lstm.data.chunks import in_groups
from nlp_lstm.data.pair_sources import Pair
from nlp_lstm.data.progress import progress_bar
from nlp_lstm.data.ragged import Ragged, packed_order
from nlp_lstm.data.tokenizer import LINE_END, Tokenizer, check_texts

_ARRAYS = ("sources", "source_bounds", "targets", "target_bounds")
_REFERENCES_FILE = "references.json"


def as_sentence(text: str, kind: str) -> str:
    """What a tokenizer of this kind is shown of a text.

    A line end would end the sentence. BPE joins a space to the word after it, so the first word gets one too:
    otherwise it would have other pieces than the same word later on.
    """
    if not text.strip():
        return ""
    return (" " if kind == "bpe" else "") + text.replace(LINE_END, " ")


def encode_sentences(tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    """Each ends with the line end, so none is empty."""
    check_texts(texts)
    encoded = tokenizer.encode_batch([as_sentence(text, tokenizer.kind) for text in texts])
    return [[*ids, tokenizer.line_end] for ids in encoded]


def decode_sentence(tokenizer: Tokenizer, ids: Sequence[int]) -> str:
    text = tokenizer.decode(ids)
    return text.removeprefix(" ") if tokenizer.kind == "bpe" else text


def token_texts(tokenizer: Tokenizer, ids: Sequence[int]) -> list[str]:
    """A text for each token. BPE's bytes become readable, and a character goes to the token that ends it."""
    if tokenizer.kind != "bpe":
        return [tokenizer.entries[index] for index in ids]
    texts, start = [], 0
    for end in range(1, len(ids) + 1):
        text = tokenizer.decode(ids[start:end])
        if text.endswith("\N{REPLACEMENT CHARACTER}") and end < len(ids) - 1:
            text = ""
        else:
            start = end
        texts.append(text)
    return texts


@dataclass(frozen=True)
class EncodedPairs:
    # Every sequence of tokens ends with its tokenizer's line end. Sources may be steps of frames instead.
    sources: Ragged
    targets: Ragged
    # The targets as they were typed, for BLEU and chrF. The training split has none.
    references: Sequence[str] = ()
    # Of sources that are not text.
    names: Sequence[str] = ()

    @classmethod
    def encode(cls, pairs: Sequence[Pair], source: Tokenizer, target: Tokenizer) -> Self:
        references = [pair.target for pair in pairs]
        sources = _encode_side(source, [pair.source for pair in pairs], "sources")
        return cls(sources, _encode_side(target, references, "targets"), references)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Memory-mapped, so that the ranks on one machine share it."""
        arrays = [np.asarray(np.load(folder / f"{name}.npy", "r")) for name in _ARRAYS]
        references = json.loads((folder / _REFERENCES_FILE).read_text())
        return cls(Ragged(*arrays[:2]), Ragged(*arrays[2:]), references)

    def save(self, folder: Path) -> None:
        folder.mkdir()
        arrays = self.sources.values, self.sources.bounds, self.targets.values, self.targets.bounds
        for name, array in zip(_ARRAYS, arrays, strict=True):
            np.save(folder / f"{name}.npy", array)
        (folder / _REFERENCES_FILE).write_text(json.dumps(self.references))

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def empty(self) -> np.ndarray:
        """Whether either side of each pair has nothing before its line end."""
        return np.minimum(self.sources.lengths, self.targets.lengths) == 1

    def longer_than(self, max_tokens: int | None) -> np.ndarray:
        return np.maximum(self.sources.lengths, self.targets.lengths) - 1 > (max_tokens or np.inf)

    def for_training(self, kept: np.ndarray) -> Self:
        """The pairs where `kept` is true, without references."""
        return type(self)(self.sources.select(kept), self.targets.select(kept))

    @property
    def sizes(self) -> np.ndarray:
        """The longer side of each pair, in target tokens. Sorting by it keeps a batch even on both sides."""
        sources, targets = self.sources.lengths, self.targets.lengths
        return np.maximum(sources * (targets.sum() / sources.sum()), targets)

    def collate(self, chosen: np.ndarray, shard: Shard) -> Batch:
        """Packed `inputs` and `targets` [N] with `target_sizes`, and a packed `source` with `source_sizes`.

        Each side is longest first. `source_rows` [B] gives each source's row among the targets, and `texts`
        has the references in the order of the sources.
        """
        chosen = chosen[longest_first(_lengths(self.targets, chosen))]
        own, count = chosen[shard.rows], self.targets.total_length(chosen)
        step, row, target_sizes = packed_order(_lengths(self.targets, own))
        places = self.targets.bounds[own][row] + step
        # Before a target lies the line end of another, or of the last one, and that starts the decoder.
        inputs, targets = (self.targets.values[places - shift].astype(np.int64) for shift in (1, 0))
        source_rows = longest_first(_lengths(self.sources, own))
        source, source_sizes = self.sources.pack(own[source_rows])
        return Batch(
            {
                "source": source,
                "source_rows": torch.from_numpy(source_rows),
                "inputs": torch.from_numpy(inputs),
                "targets": torch.from_numpy(targets),
            },
            global_count=count,
            global_tokens=count,
            host={"source_sizes": source_sizes, "target_sizes": target_sizes},
            texts=[self.references[index] for index in own[source_rows]] if self.references else (),
            names=[self.names[index] for index in own[source_rows]] if self.names else (),
        )


def _encode_side(tokenizer: Tokenizer, texts: Sequence[str], name: str) -> Ragged:
    parts = []
    with progress_bar(f"Tokenizing {name}", len(texts), " texts") as bar:
        for group in in_groups([as_sentence(text, tokenizer.kind) for text in texts]):
            parts.append(tokenizer.encode_group(group).ended(tokenizer.line_end))
            bar.update(len(group.texts))
    return Ragged.join(parts)


def _lengths(side: Ragged, chosen: np.ndarray) -> np.ndarray:
    return side.bounds[chosen + 1] - side.bounds[chosen]
