"""Texts as numbered **chunks**, so that a tokenizer works on each distinct one only once.

A chunk is a line end, or what lies between two spaces together with the white space before it. No token of a
fitted tokenizer reaches from one chunk into the next.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from nlp_lstm.data.byte_spans import LINE_FEED, SPACE, as_lines, as_text, find_twins
from nlp_lstm.data.ragged import Ragged

# Tokenized at once: enough for words to recur and for many cores, in little memory.
_GROUP_CHARACTERS = 1 << 22
# In UTF-8, all white space outside ASCII has one of these as its last byte but one.
_IN_WIDE_SPACES = list(b"\xc2\x9a\x80\x81")
_PLAIN, _ASCII, _WIDE = range(3)
_KIND_OF_BYTE = bytes(
    _WIDE if code > 0x7F else _PLAIN if chr(code).isalpha() or code == LINE_FEED else _ASCII
    for code in range(256)
)
# BPE cuts longer words.
LONGEST_PIECE = 64


@dataclass(frozen=True)
class Chunks:
    """The line end has the number 0. The others follow, each as a line of one of three texts."""

    # The chunks of each text.
    numbers: Ragged
    # A few ASCII letters, after one space or none: a single word to every tokenizer.
    plain: str
    other_ascii: str
    not_ascii: str

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        whole = "".join(texts)
        data = whole.encode()
        sizes = map(len, texts if whole.isascii() else map(str.encode, texts))
        edges = np.append(0, np.fromiter(sizes, np.int64, len(texts)).cumsum())
        codes = np.frombuffer(data, np.uint8)
        cuts = _cuts(codes, whole.isascii())
        cuts[edges] = True
        bounds = np.flatnonzero(cuts)
        starts, lengths = bounds[:-1], np.diff(bounds)
        twins = find_twins(data, starts, lengths)
        distinct = np.flatnonzero(twins == np.arange(len(twins)))
        distinct = distinct[codes[starts[distinct]] != LINE_FEED]
        lines = as_lines(codes, starts[distinct], lengths[distinct])
        kinds = _kinds(lines)
        numbers = np.zeros(len(twins), np.int32)
        numbers[distinct[kinds.argsort(kind="stable")]] = np.arange(1, len(distinct) + 1)
        by_kind = (as_text(lines.select(kinds == kind)) for kind in (_PLAIN, _ASCII, _WIDE))
        return cls(Ragged(numbers.take(twins), np.searchsorted(bounds, edges)), *by_kind)

    def uses(self) -> np.ndarray:
        """How often the texts hold the chunk of each line."""
        return np.bincount(self.numbers.values)[1:]

    def expand(self, ids: np.ndarray, line_end: int) -> Ragged:
        """The ids of each text, from the `ids` of all the lines with their ends."""
        ids = np.append(np.full(2, line_end, np.int32), ids)  # Chunk 0, and the end of its line.
        ends = np.flatnonzero(ids == line_end)[1:]
        starts = np.append(0, ends[:-1] + 1)
        return self.numbers.replaced(ids, starts, ends - starts)


@dataclass(frozen=True)
class TextGroup:
    texts: Sequence[str]

    @cached_property
    def chunks(self) -> Chunks:
        return Chunks.of(self.texts)


class KeptTexts(tuple[str, ...]):
    """Texts that are cut only once, for both fitting and encoding."""

    @cached_property
    def groups(self) -> list[TextGroup]:
        return list(in_groups(list(self)))


def in_groups(texts: Iterable[str]) -> Iterable[TextGroup]:
    if isinstance(texts, KeptTexts):
        return texts.groups
    if isinstance(texts, list) and texts and sum(map(len, texts)) + len(texts) < _GROUP_CHARACTERS:
        return [TextGroup(texts)]
    return map(TextGroup, in_runs(texts, _GROUP_CHARACTERS))


def in_runs(texts: Iterable[str], characters: int) -> Iterator[list[str]]:
    """Lists that end with the text that brings them to so many characters."""
    run: list[str] = []
    size = 0
    for text in texts:
        run.append(text)
        size += len(text) + 1
        if size >= characters:
            yield run
            run, size = [], 0
    if run:
        yield run


def whole_lines(text: str, characters: int) -> Iterator[str]:
    """Parts that end with the line that brings them to so many characters."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + characters) + 1 or len(text)
        yield text[start:end]
        start = end


def _kinds(lines: Ragged) -> np.ndarray:
    starts, lengths = lines.bounds[:-1], lines.lengths
    of_bytes = np.frombuffer(bytearray(lines.values).translate(_KIND_OF_BYTE), np.uint8)
    of_bytes[starts[(lines.values[starts] == SPACE) & (lengths > 2)]] = _PLAIN
    return np.maximum(np.maximum.reduceat(of_bytes, starts), lengths > LONGEST_PIECE)


def _cuts(codes: np.ndarray, is_ascii: bool) -> np.ndarray:
    """Whether a chunk starts at each byte, and after the last. BPE makes tokens of runs of white space."""
    cuts = np.zeros(len(codes) + 1, bool)
    cuts[1:-1] = (codes[1:] == SPACE) & (codes[:-1] > SPACE)
    if not is_ascii:
        after_wide = np.flatnonzero(cuts[2:] & (codes[1:] > 0x7F))
        cuts[after_wide + 2] = ~np.isin(codes[after_wide], _IN_WIDE_SPACES)
    line_ends = np.flatnonzero(codes == LINE_FEED)
    cuts[line_ends] = cuts[line_ends + 1] = True
    return cuts
