"""Where the title, the header and the data stand among the first rows of a delimited file or a worksheet."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import islice, zip_longest
from statistics import median

from nlp_lstm.data.column_samples import ColumnSample, has_words, is_sentence, kind_of
from nlp_lstm.data.date_spellings import DATE_NAMES
from nlp_lstm.data.labels import label_key
from nlp_lstm.data.number_spellings import is_missing

# The line on which a row starts, and its cells.
Record = tuple[int, list[str]]

ROWS_LOOKED_AT = 300
MOST_SUBHEADERS = 3
_MOST_TITLES = 50
# More rows than this that are as full as the table's own are no title, whatever follows them.
_MOST_FULL_TITLES = 3
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__|\(column \d+\)")


def name_key(name: str) -> str:
    """The same for `sequence_id` and `Sequence ID`."""
    words = "".join(unicodedata.normalize("NFC", name).casefold().split())
    return words.replace("_", "").replace("-", "").replace("\ufeff", "")


def is_unnamed(column: str) -> bool:
    """As is the index that pandas saves with a table."""
    return _UNNAMED.fullmatch(column.strip()) is not None


def is_blank(cells: Iterable[str]) -> bool:
    return not "".join(cells).strip()


class _Looks(Enum):
    """How a row compares with the rows below it."""

    DATA = auto()
    LIKELY_DATA = auto()
    UNCLEAR = auto()
    NOT_DATA = auto()


class Layout:
    """`names` are those of the columns that the reader hopes to find. A row that has them is the header.

    Failing that, the header is a row that cannot be data, as words above numbers cannot. A first row that could be
    either is taken for a header, which leads to a message about its names and so loses nothing.
    """

    def __init__(self, head: Sequence[Record], names: Iterable[str]) -> None:
        names = set(names)
        self._head = head
        self.names = _keys(names)
        self._by_number = any(map(str.isdecimal, names))
        rows = enumerate(list(map(str.strip, cells)) for _, cells in head)
        self._rows = {index: row for index, row in rows if any(row)}
        later = list(self._rows.values())[len(self._rows) // 2 :]
        # The number of fields in most rows.
        self.usual_width = max(Counter(map(len, later)).items(), key=lambda item: item[::-1], default=[0])[0]
        self._used = [at for at in range(self.usual_width) if any(_cell(row, at) for row in later)]
        distinct = dict.fromkeys(map(tuple, self._rows.values()))  # A header may come twice.
        columns = list(islice(zip_longest(*distinct, fillvalue=""), self.usual_width))
        self._samples = {at: ColumnSample(columns[at]) for at in self._used}
        # Its index in `head`.
        self.header, self.is_sure = self._find_header()
        # How many of `names` the header has.
        self.known = 0 if self.header is None else self._known(self._rows[self.header])
        # The index of the first row of data.
        self.start = self._first_without_header() if self.header is None else self.header + 1
        self.body = [row for index, row in self._rows.items() if index >= self.start]

    @property
    def titles(self) -> list[Record]:
        return [self._head[index] for index in self._rows if index < self.start and index != self.header]

    @property
    def header_cells(self) -> list[str]:
        return [] if self.header is None else self._rows[self.header]

    @property
    def header_may_be_data(self) -> bool:
        return self.known == 1 and len(self._used) > 1 and self._looks(self.header_cells) is _Looks.DATA

    @cached_property
    def columns(self) -> dict[int, str]:
        """Each column's name by its place in a row. Without a header they are 1, 2, 3, ..."""
        names = self.header_cells
        filled = [
            at for at in range(len(names) or self.usual_width) if any(_cell(row, at) for row in self.body)
        ]
        if self.header is None:
            places = range(filled[0], filled[-1] + 1) if filled else range(1)
            return {at: str(number) for number, at in enumerate(places, 1)}
        return {at: name or f"(column {at + 1})" for at, name in enumerate(names) if name or at in filled}

    @cached_property
    def width(self) -> int:
        """The fields up to the end of the header, or else of the last column."""
        return len(self.header_cells) or max(self.columns) + 1

    @cached_property
    def firm_width(self) -> int:
        """So many fields are filled in every ordinary row. An unquoted delimiter pushes a value past them."""
        width = max(self.usual_width, len(self.header_cells))
        rows = [row for row in self.body if len(row) <= width]
        return 1 + max((at for at in range(width) if all(_cell(row, at) for row in rows)), default=-1)

    @property
    def order(self) -> float:
        """The share of the columns that hold numbers, dates, paths or classes."""
        orderly = [bool(sample.kind) or sample.repeats for sample in self._samples.values()]
        return sum(orderly) / max(1, len(orderly))

    @property
    def regularity(self) -> float:
        """The share of the rows that have the usual number of fields."""
        return sum(len(row) == self.usual_width for row in self.body) / max(1, len(self.body))

    @property
    def holds_numbers(self) -> bool:
        """Whether most columns have numbers or dates."""
        return 2 * sum(each.kind in ("number", "date") for each in self._samples.values()) > len(
            self._samples
        )

    @property
    def labels_texts(self) -> bool:
        """Whether it has a column of texts and one of classes."""
        samples = self._samples.values()
        return any(each.is_wordy for each in samples) and any(
            each.repeats and not each.is_wordy for each in samples
        )

    def _find_header(self) -> tuple[int | None, bool]:
        candidates = dict(self._candidates())
        known = {
            index: self._known(self._rows[index]) for index in candidates if not self._is_one_of_a_list(index)
        }
        if any(known.values()):
            return max(known, key=known.__getitem__), True
        if unlike := [index for index, looks in candidates.items() if looks is _Looks.NOT_DATA]:
            merits = {index: self._merit(self._rows[index]) if unlike[1:] else () for index in unlike}
            best = [index for index in unlike if merits[index] == max(merits.values())]
            # A blank line sets notes apart above a header, and units follow it directly.
            return max(index for index in best if index - 1 not in best), True
        first = next(iter(candidates), None)
        if first is not None and candidates[first] is _Looks.UNCLEAR and not self._by_number:
            return first, False
        return None, True

    def _merit(self, row: Sequence[str]) -> tuple[object, ...]:
        """As a header, among rows that cannot be data."""
        names_dates = any(name_key(cell) in DATE_NAMES for cell in row)
        is_title = len(self._used) == 1 and has_words("".join(row), 3)
        return self._fit(row), _are_names(row), names_dates, not is_title

    def _candidates(self) -> Iterator[tuple[int, _Looks]]:
        """The rows that may be the header: those above the data that reach across the columns."""
        full = 0
        for index in list(self._rows)[: _MOST_TITLES + 1]:
            row = self._rows[index]
            if self._is_thin(row) and not (row[0] == "" and self._fit(row)[0] > 1) and self._known(row) < 2:
                continue
            looks = self._looks(row)
            if looks is _Looks.DATA and full and self._known(row) < 2:
                return
            yield index, looks
            if len(self._used) > 1 and self._is_full(row) and self._known(row) and index + 1 in self._rows:
                return  # Names in the rows directly below such a row are data.
            full += looks is not _Looks.NOT_DATA and self._is_full(row)
            may_be_title = len(self._used) == 1 and index + 1 not in self._rows  # Such as a year, set apart.
            if full > _MOST_FULL_TITLES or (looks is _Looks.DATA and not may_be_title):
                return

    def _first_without_header(self) -> int:
        """Past any lone cells that cannot belong to their column."""
        start = 0
        for index, row in self._rows.items():
            lone = [(cell, self._samples.get(at)) for at, cell in enumerate(row) if cell]
            if not self._is_thin(row) or all(sample and _belongs(cell, sample) for cell, sample in lone):
                return index if start else 0
            start = index + 1
        return 0

    def _is_one_of_a_list(self, index: int) -> bool:
        """Among short texts, as in a glossary, `content` or `source` below the top is just another."""
        row, above = self._rows[index], self._rows.get(index - 1)
        if above is None or not self._is_full(above) or self._known(row) > 1:
            return False
        if sum(map(bool, row)) > len(self._used) or self._looks(row) is _Looks.NOT_DATA:
            return False
        return median(len("".join(each)) for each in self._rows.values()) <= 2 * len("".join(row))

    def _is_full(self, row: Sequence[str]) -> bool:
        return all(_cell(row, at) for at in self._used)

    def _is_thin(self, row: Sequence[str]) -> bool:
        return len(self._used) > 1 and sum(map(bool, row)) < 2

    def _fit(self, row: Sequence[str]) -> tuple[int, bool]:
        """How many columns it names, where the first needs no name, and whether it names no others."""
        named = sum(bool(_cell(row, at)) or at == self._used[0] for at in self._used)
        return named, is_blank(row[self.usual_width :])

    def _known(self, row: Sequence[str]) -> int:
        """A name that comes again below is a class, such as `comment` or `target`."""
        found = {
            key
            for at, cell in enumerate(row)
            if (key := name_key(cell)) in self.names and not self._recurs(at, cell)
        }
        is_prose = len(found) == 1 and len(row) > self.usual_width and any(map(is_sentence, row))
        return 0 if is_prose else len(found)

    def _recurs(self, at: int, cell: str) -> bool:
        sample = self._samples.get(at)
        return sample is not None and sample.repeats and sample.counts[label_key(cell)] > 1

    def _looks(self, row: Sequence[str]) -> _Looks:
        cells = {at: cell for at in self._used if not is_missing(cell := _cell(row, at))}
        typed = {at: kind_of(cell) == kind for at, cell in cells.items() if (kind := self._samples[at].kind)}
        if self._numbers_columns(row):
            return _Looks.NOT_DATA
        if not all(typed.values()):
            # After a sound first cell, such as a date, it is more likely a slip.
            return _Looks.LIKELY_DATA if typed.get(self._used[0]) else _Looks.NOT_DATA
        if typed and len(typed) == len(cells):
            return _Looks.DATA
        classes = [at for at in cells if self._samples[at].repeats]
        if any(self._recurs(at, cells[at]) for at in classes):
            return _Looks.DATA
        if cells and all(self._samples[at].is_sole_heading(cell) for at, cell in cells.items()):
            return _Looks.UNCLEAR
        if len(self._used) == 1:
            return _Looks.UNCLEAR if self._may_name_texts(row[self._used[0] :]) else _Looks.LIKELY_DATA
        if typed or not cells or (not classes and any(map(is_sentence, cells.values()))):
            return _Looks.LIKELY_DATA
        return _Looks.UNCLEAR

    def _numbers_columns(self, row: Sequence[str]) -> bool:
        """As pandas does, from 0, when they have no names."""
        names = row[1:] if row[0] == "" and self._used[0] == 0 else row
        counts = bool(names) and list(names) == [str(number) for number in range(len(names))]
        is_over_texts = len(self._used) > 1 and self._samples[self._used[0]].kind != "number"
        return counts and (len(names) < len(row) or is_over_texts)

    def _may_name_texts(self, row: Sequence[str]) -> bool:
        """Above a single column: one word over sentences, or a few that include a known name."""
        words = re.findall(r"[^\W_]+", row[0]) if row else []
        if not words or has_words(row[0], 4) or is_sentence(row[0]):
            return False
        is_alone = " " not in row[0] and self._samples[self._used[0]].is_wordy
        return is_alone or (len(words) > 1 and not self.names.isdisjoint(map(name_key, words)))


def most_known(head: Iterable[Record], names: Iterable[str]) -> int:
    """No less than the `known` of their `Layout`, and far quicker to find."""
    if not (keys := _keys(names)):
        return 0
    top = islice((cells for _, cells in head if not is_blank(cells)), _MOST_TITLES + 1)
    return max((len(keys.intersection(map(name_key, cells))) for cells in top), default=0)


def _keys(names: Iterable[str]) -> set[str]:
    return {name_key(name) for name in names if not name.isdecimal()}


def _cell(row: Sequence[str], at: int) -> str:
    return row[at] if at < len(row) else ""


def _are_names(row: Sequence[str]) -> bool:
    names = list(filter(None, row))
    return len(set(names)) == len(names) and not any(map(kind_of, names))


def _belongs(cell: str, sample: ColumnSample) -> bool:
    if sample.kind:
        return is_missing(cell) or kind_of(cell) == sample.kind
    return not sample.repeats or sample.counts[label_key(cell)] > 1
