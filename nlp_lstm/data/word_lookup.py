"""Counting and encoding with a fitted tokenizer's own results, in a fraction of the library's time.

Most of that time goes into cutting text into words. Python's `lower` and `re` agree with it on ASCII, so the
library cuts only the rest.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, repeat

import numpy as np
import tokenizers

from nlp_lstm.data.chunks import Chunks, in_groups, in_runs, whole_lines
from nlp_lstm.data.ragged import Ragged

# What the library is given as one text, of which each of its threads takes one at a time.
SHARE_CHARACTERS = 4096
# What it encodes in one call, at a few hundred bytes of working memory for each token.
_CALL_CHARACTERS = 1 << 20


def library_ids(backend: tokenizers.Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    return [encoding.ids for encoding in backend.encode_batch_fast(list(texts))]


def library_ragged(backend: tokenizers.Tokenizer, texts: Iterable[str]) -> Ragged:
    parts = [Ragged.of(library_ids(backend, run)) for run in in_runs(texts, _CALL_CHARACTERS)]
    return Ragged.join(parts) if parts else Ragged.of([])


class WordLookup:
    """`pattern` finds the words of ASCII text as `backend` does."""

    line_end = "\n"
    # Fewer characters are quicker to encode as they stand: in ASCII text, and in other text.
    _fewest_ascii, _fewest_other = 10_000, 1000

    def __init__(self, backend: tokenizers.Tokenizer, pattern: str | None = None) -> None:
        self._backend = backend
        self._lowercase = backend.normalizer.normalize_str("A") == "a"
        self._pattern = None if pattern is None else re.compile(pattern, re.ASCII)

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return self._backend.get_vocab(with_added_tokens=False)

    @cached_property
    def _unknown(self) -> int:
        return self.vocabulary[self._backend.model.unk_token]

    def repays_chunking(self, texts: Sequence[str]) -> bool:
        fewest = self._fewest_ascii if all(map(str.isascii, texts)) else self._fewest_other
        return sum(map(len, texts)) >= fewest

    def encode_each(self, texts: Sequence[str]) -> list[list[int]]:
        return [list(self._ids(self._words(text))) for text in texts]

    def encode_lines(self, chunks: Chunks) -> np.ndarray:
        """What `chunks.expand` takes."""
        plain = np.fromiter(self._ids(self._plain_words(chunks)), np.int32)
        ended = np.column_stack([plain, np.full_like(plain, self.vocabulary[self.line_end])]).ravel()
        others = np.fromiter(self._ids(self._words(chunks.other_ascii)), np.int32)
        return np.concatenate([ended, others, self._library_lines(chunks.not_ascii)])

    def count(self, texts: Iterable[str]) -> dict[str, int]:
        """Of all words but the line end."""
        counts: dict[str, int] = {}
        for group in in_groups(texts):
            self._add_counts(counts, group.chunks)
        return counts

    def _add_counts(self, counts: dict[str, int], chunks: Chunks) -> None:
        uses = iter(chunks.uses().tolist())
        for word, times in zip(self._plain_words(chunks), uses, strict=False):
            counts[word] = counts.get(word, 0) + times
        times, line_end = next(uses, 0), self.line_end
        for word in chain(self._words(chunks.other_ascii), self._words(chunks.not_ascii)):
            if word == line_end:
                times = next(uses, 0)
            else:
                counts[word] = counts.get(word, 0) + times

    def _ids(self, words: Iterable[str]) -> Iterable[int]:
        return map(self.vocabulary.get, words, repeat(self._unknown))

    def _words(self, text: str) -> list[str]:
        if self._pattern and text.isascii():
            return self._pattern.findall(self._normalized(text))
        split, parts = self._backend.pre_tokenizer.pre_tokenize_str, whole_lines(text, SHARE_CHARACTERS)
        return [word for part in parts for word, _ in split(self._normalized(part))]

    def _plain_words(self, chunks: Chunks) -> list[str]:
        return self._normalized(chunks.plain).split()

    def _library_lines(self, lines: str) -> np.ndarray:
        return library_ragged(self._backend, whole_lines(lines, SHARE_CHARACTERS)).values

    def _normalized(self, text: str) -> str:
        if not text.isascii():
            return self._backend.normalizer.normalize_str(text)
        return text.lower() if self._lowercase else text


class PieceLookup(WordLookup):
    """The words of byte-level BPE, which keep their space and spell it and the line end with other letters."""

    line_end = "\u010a"
    _fewest_ascii, _fewest_other = 10_000, 30_000

    def encode_each(self, texts: Sequence[str]) -> list[list[int]]:
        return library_ids(self._backend, texts)

    def encode_lines(self, chunks: Chunks) -> np.ndarray:
        merge, line_end, ids = self._backend.model.tokenize, self._backend.token_to_id(self.line_end), []
        for word in self._plain_words(chunks):
            for token in merge(word):
                ids.append(token.id)
            ids.append(line_end)
        return np.append(np.array(ids, np.int32), self._library_lines(chunks.other_ascii + chunks.not_ascii))

    def _plain_words(self, chunks: Chunks) -> list[str]:
        return self._normalized(chunks.plain).replace(" ", "\u0120").split()


class CharacterLookup(WordLookup):
    _fewest_ascii, _fewest_other = 30_000, 10_000

    def encode_lines(self, chunks: Chunks) -> np.ndarray:
        codes = self._code_points(chunks)
        table = np.bincount(codes).astype(np.int32)
        found = np.flatnonzero(table)
        table[found] = list(self._ids(map(chr, found.tolist())))
        return table.take(codes)

    def _add_counts(self, counts: dict[str, int], chunks: Chunks) -> None:
        codes = self._code_points(chunks)
        lengths = np.diff(np.flatnonzero(codes == ord(self.line_end)), prepend=-1)
        totals = np.bincount(codes, chunks.uses().repeat(lengths))
        for code in np.flatnonzero(totals).tolist():
            if code != ord(self.line_end):
                counts[chr(code)] = counts.get(chr(code), 0) + int(totals[code])

    def _words(self, text: str) -> list[str]:
        return list(self._normalized(text))

    def _code_points(self, chunks: Chunks) -> np.ndarray:
        parts = [chunks.plain, chunks.other_ascii, *whole_lines(chunks.not_ascii, SHARE_CHARACTERS)]
        return np.frombuffer("".join(map(self._normalized, parts)).encode("utf-32-le"), "<i4")
