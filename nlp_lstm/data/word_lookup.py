"""Counting and numbering words or characters with the library's own results, in a fraction of its time.

Python's `lower` and `re` agree with the library on ASCII, so it is shown only the text that holds anything else.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, repeat

import numpy as np
import tokenizers

from nlp_lstm.data.chunks import Chunks, in_groups, whole_lines

# The library needs hundreds of bytes for each character that it splits.
_LIBRARY_CHARACTERS = 1 << 14


class WordLookup:
    """`pattern` finds the words of ASCII text as `backend` does."""

    line_end = "\n"

    def __init__(self, backend: tokenizers.Tokenizer, pattern: str | None = None) -> None:
        self._normalizer, self._splitter = backend.normalizer, backend.pre_tokenizer
        self._lowercase = self._normalizer.normalize_str("A") == "a"
        self._pattern = None if pattern is None else re.compile(pattern, re.ASCII)

    def words(self, text: str) -> list[str]:
        if self._pattern and text.isascii():
            return self._pattern.findall(self._normalized(text))
        parts = whole_lines(text, _LIBRARY_CHARACTERS)
        return [word for part in parts for word, _ in self._splitter.pre_tokenize_str(self._normalized(part))]

    def plain_words(self, chunks: Chunks) -> list[str]:
        return self._normalized(chunks.plain).split()

    def ids(self, chunks: Chunks, vocabulary: Mapping[str, int], unknown: int) -> np.ndarray:
        """What `chunks.expand` takes."""
        plain, others = (
            np.fromiter(map(vocabulary.get, words, repeat(unknown)), np.int32)
            for words in (self.plain_words(chunks), self._other_words(chunks))
        )
        return np.append(np.column_stack([plain, np.full_like(plain, vocabulary[self.line_end])]), others)

    def count(self, texts: Iterable[str]) -> dict[str, int]:
        """Of all words but the line end."""
        counts: dict[str, int] = defaultdict(int)
        for group in in_groups(texts):
            self._add_counts(counts, group.chunks)
        return counts

    def _add_counts(self, counts: dict[str, int], chunks: Chunks) -> None:
        uses = iter(chunks.uses().tolist())
        for word, times in zip(self.plain_words(chunks), uses, strict=False):
            counts[word] += times
        times, line_end = next(uses, 0), self.line_end
        for word in self._other_words(chunks):
            if word == line_end:
                times = next(uses, 0)
            else:
                counts[word] += times

    def _other_words(self, chunks: Chunks) -> Iterable[str]:
        return chain(self.words(chunks.other_ascii), self.words(chunks.not_ascii))

    def _normalized(self, text: str) -> str:
        if not text.isascii():
            return self._normalizer.normalize_str(text)
        return text.lower() if self._lowercase else text


class PieceLookup(WordLookup):
    """The words of byte-level BPE, which keep their space and spell it and the line end with other letters."""

    line_end = "\u010a"

    def plain_words(self, chunks: Chunks) -> list[str]:
        return self._normalized(chunks.plain).replace(" ", "\u0120").split()


class CharacterLookup(WordLookup):
    def words(self, text: str) -> list[str]:
        return list(self._normalized(text))

    def ids(self, chunks: Chunks, vocabulary: Mapping[str, int], unknown: int) -> np.ndarray:
        codes = self._code_points(chunks)
        table = np.bincount(codes).astype(np.int32)
        found = np.flatnonzero(table)
        table[found] = [vocabulary.get(chr(code), unknown) for code in found.tolist()]
        return table.take(codes)

    def _add_counts(self, counts: dict[str, int], chunks: Chunks) -> None:
        codes = self._code_points(chunks)
        lengths = np.diff(np.flatnonzero(codes == ord(self.line_end)), prepend=-1)
        totals = np.bincount(codes, chunks.uses().repeat(lengths))
        for code in np.flatnonzero(totals).tolist():
            if code != ord(self.line_end):
                counts[chr(code)] += int(totals[code])

    def _code_points(self, chunks: Chunks) -> np.ndarray:
        parts = [chunks.plain, chunks.other_ascii, *whole_lines(chunks.not_ascii, _LIBRARY_CHARACTERS)]
        return np.frombuffer("".join(map(self._normalized, parts)).encode("utf-32-le"), "<i4")
