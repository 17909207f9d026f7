"""What the first cells of a column show about it."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from nlp_lstm.data.date_spellings import is_date
from nlp_lstm.data.labels import label_key
from nlp_lstm.data.number_spellings import is_missing, is_number

_FILE_NAME = re.compile(r"\S\.[A-Za-z]\w\w\w?$")
_LONGEST_DATE = 60
_CELLS_FOR_KIND = 12


def kind_of(cell: str) -> str | None:
    """One of "number", "date" and "path", or None for any other text."""
    if len(cell) <= _LONGEST_DATE and is_number(cell):
        return "number"
    if len(cell) <= _LONGEST_DATE and is_date(cell):
        return "date"
    return "path" if _FILE_NAME.search(cell) else None


def is_sentence(cell: str) -> bool:
    """Whether it is too much like running text to be the name of a column."""
    return len(cell.split(maxsplit=5)) > 5 or cell.endswith((".", "!", "?", "\N{IDEOGRAPHIC FULL STOP}"))


class ColumnSample:
    def __init__(self, cells: Iterable[str]) -> None:
        self.cells = [cell for cell in map(str.strip, cells) if cell]

    @cached_property
    def kind(self) -> str | None:
        """That of most of the last cells, as the first may be titles."""
        present = [cell for cell in self.cells if not is_missing(cell)]
        last = present[len(present) // 2 :][-_CELLS_FOR_KIND:]
        kinds = Counter(filter(None, map(kind_of, last)))
        return next((kind for kind, count in kinds.most_common(1) if 2 * count >= len(last)), None)

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(map(label_key, self.cells))

    @property
    def repeats(self) -> bool:
        """As a column of classes does."""
        return 0 < 4 * len(self.counts) <= 3 * len(self.cells)

    @property
    def is_wordy(self) -> bool:
        return 2 * sum(len(cell.split(maxsplit=2)) > 2 for cell in self.cells) > len(self.cells)
