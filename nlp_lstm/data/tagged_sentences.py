"""Sentences with a tag for each word: one alone, and many as columns."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple, Self

import numpy as np

from nlp_lstm.data.numbered import Numbered
from nlp_lstm.data.ragged import Ragged


class TaggedSentence(NamedTuple):
    words: Sequence[str]
    tags: Sequence[str]
    # For messages: the file or row, and each word's line if it has one of its own.
    source: str
    lines: Sequence[int] = ()
    # What `lines` counts: the rows of a worksheet, for example.
    unit: str = "line"


@dataclass(frozen=True)
class TaggedSentences:
    """None is empty. Tokens are counted through all the sentences."""

    words: Numbered
    tags: Numbered
    # The source and the unit of each sentence, and the line of each token or else 0.
    sources: list[tuple[str, str]]
    lines: np.ndarray
    # In a treebank, tags that differ only in case are different tags, such as the Czech Vs and VS.
    keeps_case: bool = False

    @classmethod
    def of(cls, sentences: Iterable[TaggedSentence]) -> Self:
        rows = list(sentences)
        lines = chain.from_iterable(row.lines or repeat(0, len(row.words)) for row in rows)
        return cls(
            Numbered.of([row.words for row in rows]),
            Numbered.of([row.tags for row in rows]),
            [(row.source, row.unit) for row in rows],
            np.fromiter(lines, np.int64),
        )

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        filled = list(filter(None, parts)) or [cls.of([])]
        return cls(
            Numbered.join([part.words for part in filled]),
            Numbered.join([part.tags for part in filled]),
            list(chain.from_iterable(part.sources for part in filled)),
            np.concatenate([part.lines for part in filled]),
            filled[0].keeps_case,
        )

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def bounds(self) -> np.ndarray:
        return self.words.numbers.bounds

    def take(self, chosen: Sequence[int]) -> Self:
        rows = np.array(chosen, np.int64)
        sources, lines = (
            [self.sources[row] for row in chosen],
            Ragged(self.lines, self.bounds).take(rows).values,
        )
        return type(self)(self.words.take(rows), self.tags.take(rows), sources, lines, self.keeps_case)

    def place(self, token: int) -> str:
        source, unit = self.sources[self.bounds.searchsorted(token, "right") - 1]
        return f"{source}, {unit} {self.lines[token]}" if self.lines[token] else source

    def as_json(self) -> str:
        """What `json.dumps` makes of a list of [words, tags], but each distinct string is quoted only once."""
        lengths, tokens = np.diff(self.bounds), np.arange(len(self.lines))
        pieces = np.empty(2 * len(tokens), object)
        for column, before, closing in (
            (self.words, self.bounds[:-1], "], ["),
            (self.tags, self.bounds[1:], "]], [["),
        ):
            quoted = (json.dumps(column.distinct, separators=(", \n", ""))[1:-1] + ", ").split("\n")
            pieces[tokens + before.repeat(lengths)] = np.array(quoted, object).take(column.numbers.values)
            lasts = self.bounds[1:] - 1 + before
            pieces[lasts] = [piece[:-2] + closing for piece in pieces[lasts].tolist()]
        return "[[[" + "".join(pieces.tolist()).removesuffix(", [[") + "]"
