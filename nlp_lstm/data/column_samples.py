"""What the first cells of a column show about it."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import filterfalse, islice

from nlp_lstm.data.date_spellings import is_date
from nlp_lstm.data.labels import label_key
from nlp_lstm.data.number_spellings import is_missing, is_number

_FILE_NAME = re.compile(r"\S\.[A-Za-z]\w\w\w?$")
# Chinese and Japanese have no spaces, and about two characters to a word.
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+")
QUESTION_MARKS = ("?", "\N{FULLWIDTH QUESTION MARK}", "\N{ARABIC QUESTION MARK}")
_STOPS = (".", "!", "\N{IDEOGRAPHIC FULL STOP}", "\N{FULLWIDTH EXCLAMATION MARK}", "\N{DEVANAGARI DANDA}")
_CELLS_FOR_A_RULE = 8
_LONGEST_DATE = 60
_CELLS_FOR_KIND = 12


def kind_of(cell: str) -> str | None:
    """One of "number", "date" and "path", or None for any other text."""
    if len(cell) <= _LONGEST_DATE and is_number(cell):
        return "number"
    if len(cell) <= _LONGEST_DATE and is_date(cell):
        return "date"
    return "path" if _FILE_NAME.search(cell) and not is_sentence(cell) else None


def is_sentence(cell: str) -> bool:
    """Whether it is too much like running text to be the name of a column."""
    return has_words(cell, 6) or cell.endswith(_STOPS + QUESTION_MARKS)


def has_words(cell: str, fewest: int) -> bool:
    if cell.isascii():
        return len(cell.split(maxsplit=fewest)) >= fewest
    return next(islice(_WORD.finditer(cell), fewest - 1, None), None) is not None


def _may_be_heading(cell: str) -> bool:
    """A question, as in a survey, or a few words with no stop."""
    return cell.endswith(QUESTION_MARKS) or not (has_words(cell, 4) or cell.endswith(_STOPS))


class ColumnSample:
    def __init__(self, cells: Iterable[str]) -> None:
        self.cells = list(filter(None, map(str.strip, cells)))

    @cached_property
    def kind(self) -> str | None:
        """That of most of the last cells, as the first may be titles."""
        present = list(islice(filterfalse(is_missing, reversed(self.cells)), 2 * _CELLS_FOR_KIND))[::-1]
        last = present[len(present) // 2 :]
        kinds = Counter(filter(None, map(kind_of, last)))
        return next((kind for kind, count in kinds.most_common(1) if 2 * count >= len(last)), None)

    @cached_property
    def counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for cell, count in Counter(self.cells).items():
            key = label_key(cell)
            counts[key] = counts.get(key, 0) + count
        return counts

    @property
    def repeats(self) -> bool:
        """As a column of classes does."""
        return 0 < 4 * len(self.counts) <= 3 * len(self.cells)

    @property
    def is_wordy(self) -> bool:
        return 2 * sum(has_words(cell, 3) for cell in self.cells) > len(self.cells)

    def is_sole_heading(self, cell: str) -> bool:
        """Whether, of many cells, only this one has the form of a heading."""
        headings = islice(filter(_may_be_heading, self.cells), 2)
        return len(self.cells) >= _CELLS_FOR_A_RULE and list(headings) == [cell]
