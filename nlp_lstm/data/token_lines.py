"""The lines of a file with a token on each: which of them hold tokens, and their fields, a column at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from nlp_lstm.data.byte_spans import LINE_FEED, SPACE, as_lines, as_text, find_twins
from nlp_lstm.data.chunks import in_runs
from nlp_lstm.data.numbered import Numbered
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.text_files import format_suffix, read_text

DOCUMENT_START = "-DOCSTART-"
_BREAK = rf"(?:[^\S\n]*|{DOCUMENT_START}.*)"
_UP_TO_LAST_BREAK = re.compile(rf"(?s:.*)\n{_BREAK}\n")
_TOKEN_LINE = re.compile(rf"^(?!#|{_BREAK}$).+", re.MULTILINE)
_is_break = re.compile(_BREAK).fullmatch
# A spreadsheet saves the token " as """" when it separates by tabs.
_DOUBLED_QUOTES = re.compile(r'"([^"]*+(?:""[^"]*+)++)"')
_TAB, _QUOTE, _HASH, _HYPHEN = b'\t"#-'


@dataclass(frozen=True)
class _Dialect:
    # The file's first line that is surely a token's.
    usual: str
    may_be_quoted: bool

    @cached_property
    def tabbed(self) -> bool:
        return "\t" in self.usual.strip()

    def split(self, text: str) -> list[str]:
        # Only ASCII spaces separate, as a token may hold a no-break space.
        if self.tabbed and "\t" in text:
            fields = [field.strip(" ") for field in text.rstrip("\t ").split("\t")]
            return list(map(_unquoted, fields)) if self.may_be_quoted and '""' in text else fields
        return re.split(r"[ \t]+", text.strip("\t "))

    def is_comment(self, text: str) -> bool:
        """A hash sign or a hashtag may also be a sentence's first token."""
        if " = " in text or not text.startswith("#"):
            return text.startswith("#")
        return text[1:2] in ("", " ") and (
            (self.tabbed and "\t" not in text) or len(self.split(text)) != len(self.split(self.usual))
        )


class TokenLines:
    """Whole sentences. Lines are counted from 0 here, and `rows` are those that hold a token.

    Most lines are only fields with one separator between them, and are cut all at once. The odd ones are looked
    at one by one.
    """

    def __init__(self, text: str, first_line: int, dialect: _Dialect) -> None:
        self.first_line, self._dialect, self._data = first_line, dialect, text.encode()
        self._codes = codes = np.frombuffer(self._data, np.uint8)
        ends = np.flatnonzero((codes == (_TAB if dialect.tabbed else SPACE)) | (codes == LINE_FEED))
        self._field_bounds = np.append(0, ends + 1)
        self._first_fields = np.append(0, np.flatnonzero(codes[ends] == LINE_FEED) + 1)
        self._line_bounds = self._field_bounds[self._first_fields]
        self.widths = np.diff(self._first_fields)
        holds_token = np.diff(self._line_bounds) > 1
        self._odd: dict[int, list[str]] = {}
        odd = np.flatnonzero(self._find_odd() & holds_token)
        for line, text in zip(odd.tolist(), self._texts(odd), strict=True):
            if _is_break(text) or (not (line and holds_token[line - 1]) and dialect.is_comment(text)):
                holds_token[line] = False
            else:
                self._odd[line] = dialect.split(text)
                self.widths[line] = len(self._odd[line])
        self.rows = np.flatnonzero(holds_token)
        # Equal for the lines of one sentence.
        self._sentences = (~holds_token).cumsum()

    def fields(self, row: int) -> list[str]:
        return self._dialect.split(self._texts(np.array([row]))[0])

    def bounds(self, rows: np.ndarray) -> np.ndarray:
        """Where each sentence starts among rising `rows`, and where the last one ends."""
        return np.flatnonzero(np.diff(self._sentences[rows], prepend=-1, append=-2))

    def column(self, rows: np.ndarray, index: int) -> Numbered:
        """Of rising `rows`, in sentences. One that is too short gives its last field."""
        fields = np.minimum(self._first_fields[rows] + index, self._first_fields[rows + 1] - 1)
        starts = self._field_bounds[fields]
        lengths = self._field_bounds[fields + 1] - starts - 1
        twins = find_twins(self._data, starts, lengths)
        is_own = twins == np.arange(len(twins))
        numbers, names = is_own.cumsum()[twins] - 1, self._spans(starts[is_own], lengths[is_own])
        odd = np.flatnonzero(np.isin(rows, np.fromiter(self._odd, np.int64)))
        numbers[odd] = len(names) + np.arange(len(odd))
        names += [self._odd[row][: index + 1][-1] for row in rows[odd].tolist()]
        return Numbered.named(Ragged(numbers, self.bounds(rows)), names)

    def _texts(self, lines: np.ndarray) -> list[str]:
        starts = self._line_bounds[lines]
        return self._spans(starts, self._line_bounds[lines + 1] - starts - 1)

    def _spans(self, starts: np.ndarray, lengths: np.ndarray) -> list[str]:
        return as_text(as_lines(self._codes, starts, lengths)).split("\n")[:-1]

    def _find_odd(self) -> np.ndarray:
        """Whether each line may be a break or a comment, or have fields to trim, unquote or cut another way."""
        codes, fields, lines = self._codes, self._field_bounds, self._line_bounds
        first, last = codes[lines[:-1]], codes.take(lines[1:] - 2, mode="clip")
        odd = (first == _HASH) | (first == _HYPHEN) | (np.minimum(first, last) > 0x7F)
        untrimmed = np.minimum(codes[fields[:-1]], codes.take(fields[1:] - 2, mode="clip")) <= SPACE
        places = [fields[:-1][untrimmed]]
        if self._dialect.tabbed:
            odd |= self.widths == 1
            quotes = np.flatnonzero(codes == _QUOTE)
            places.append(quotes[codes[quotes + 1] == _QUOTE])
        else:
            places.append(np.flatnonzero(codes == _TAB))
        odd[lines.searchsorted(np.concatenate(places), "right") - 1] = True
        return odd


def read_token_lines(path: Path, encoding: str, characters: int) -> Iterator[TokenLines]:
    """In parts of about so many characters."""
    texts, ahead, usual = _whole_sentences(read_text(path, encoding), characters), [], ""
    for text in texts:
        ahead.append(text)
        if found := _TOKEN_LINE.search(text):
            usual = found[0]
            break
    dialect, first_line = _Dialect(usual, format_suffix(path) in (".tsv", ".txt")), 1
    for text in chain(ahead, texts):
        lines = TokenLines(text, first_line, dialect)
        first_line += len(lines.widths)
        if len(lines.rows):
            yield lines


def _whole_sentences(pieces: Iterator[str], characters: int) -> Iterator[str]:
    unfinished: list[str] = []
    for piece in map("".join, in_runs(pieces, characters)):
        if whole := _UP_TO_LAST_BREAK.match(piece):
            yield "".join([*unfinished, whole[0]])
            unfinished.clear()
        unfinished.append(piece[whole.end() if whole else 0 :])
    if rest := "".join(unfinished):
        yield rest


def _unquoted(field: str) -> str:
    return quoted[1].replace('""', '"') if (quoted := _DOUBLED_QUOTES.fullmatch(field)) else field
