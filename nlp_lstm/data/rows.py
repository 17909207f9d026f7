"""The rows of a table: singly, and in blocks that hold them column by column."""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, repeat
from typing import Any, NamedTuple, Self, TypeVar

from nlp_lstm.data.packed_cells import holds_plain_numbers
from nlp_lstm.errors import UserError
from nlp_lstm.limits import PlacedText

Item = TypeVar("Item")

# Stands for the -1 with which a data set withholds a named class. No decoded text holds a lone surrogate.
HIDDEN = "\ud800hidden"
# JSON can spell half of a character, as it does where an emoji was cut in two.
_SURROGATE = re.compile("[\ud800-\udfff]")
_ROWS_IN_A_BLOCK = 256


class Row(NamedTuple):
    # Names the row in messages: "reviews.csv, line 7".
    place: str
    # Each is a string, None where it is missing, or a list or dictionary of such values.
    values: Mapping[str, Any]

    def text(self, column: str) -> str | None:
        if column not in self.values:
            if self.is_empty:
                return None
            raise UserError(f"{self.place}: this row has no {column!r}. It has: {', '.join(self.values)}.")
        value = self.values[column]
        if value is not None and not isinstance(value, str):
            raise UserError(f"{self.place}: {column!r} holds several values where one is expected.")
        if value and not value.isascii():
            self.check_unicode(column, [value])
        return value

    def as_input(self, column: str) -> str:
        return PlacedText.at(self.place, self.text(column) or "")

    def required(self, column: str) -> str:
        if not (value := (self.text(column) or "").strip()):
            raise UserError(
                f"{self.place}: this row has nothing in {column!r}. Fill it in, or remove the row."
            )
        return value

    @property
    def is_empty(self) -> bool:
        for value in self.values.values():  # noqa: SIM110 (`any` takes three times as long)
            if value and not (isinstance(value, str) and value.isspace()):
                return False
        return True

    def check_unicode(self, column: str, texts: Iterable[str]) -> None:
        for text in texts:
            if not text.isascii() and text != HIDDEN and (half := _SURROGATE.search(text)):
                raise UserError(f"{self.place}: {column!r} holds {half[0]!a}, which is half of a character.")


@dataclass(frozen=True)
class Places(Sequence[str]):
    """Numbered lines or rows, each spelt out only when it is asked for."""

    # Such as "reviews.csv, line".
    unit: str
    numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, at: Any) -> Any:
        return (
            Places(self.unit, self.numbers[at])
            if isinstance(at, slice)
            else f"{self.unit} {self.numbers[at]}"
        )

    def __iter__(self) -> Iterator[str]:
        return (f"{self.unit} {number}" for number in self.numbers)


@dataclass(frozen=True)
class Block:
    """Rows that follow each other, one at least."""

    places: Sequence[str]
    # Their values, as in a `Row`.
    columns: Mapping[str, Sequence[Any]]
    # Where rows may have other names than the columns, as in JSON, each row's own values.
    records: Sequence[Mapping[str, Any]] | None = None

    @classmethod
    def of_rows(cls, rows: Sequence[Row], names: Iterable[str]) -> Self:
        places, records = zip(*rows, strict=True)
        return cls(places, {name: [record.get(name) for record in records] for name in names}, records)

    def __len__(self) -> int:
        return len(self.places)

    def rows(self, most: int | None = None) -> Iterator[Row]:
        by_row = zip(*(cells[:most] for cells in self.columns.values()), strict=True)
        records = self.records or map(dict, map(zip, repeat(self.columns), by_row))
        return map(Row, self.places[:most], records)

    def row(self, at: int) -> Row:
        values = (
            self.records[at] if self.records else {name: cells[at] for name, cells in self.columns.items()}
        )
        return Row(self.places[at], values)

    def odd_rows(self, names: Iterable[str]) -> Iterator[Row]:
        """Those that `Row.required` might refuse for one of these columns. All the others need no check."""
        odd = {
            at
            for cells in map(self.columns.__getitem__, names)
            if not holds_plain_numbers(cells)
            for at, cell in enumerate(cells)
            if not (
                isinstance(cell, str) and cell.strip() and (cell.isascii() or not _SURROGATE.search(cell))
            )
        }
        return map(self.row, sorted(odd))

    def without(self, dropped: Collection[int]) -> Iterator["Block"]:
        """What is left, if anything is."""
        if not dropped:
            yield self
        elif kept := [at for at in range(len(self)) if at not in dropped]:

            def taken(items: Sequence[Item]) -> list[Item]:
                return list(map(list(items).__getitem__, kept))

            columns = {name: taken(cells) for name, cells in self.columns.items()}
            yield Block(taken(self.places), columns, self.records and taken(self.records))


def batched(
    items: Iterable[Item], size: int = _ROWS_IN_A_BLOCK, size_of: Callable[[Item], int] | None = None
) -> Iterator[list[Item]]:
    """What came before a fault is given first, so that a file's earliest fault is the one reported."""
    batch, room = [], size
    try:
        for item in items:
            batch.append(item)
            room -= 1 if size_of is None else size_of(item)
            if room <= 0:
                yield batch
                batch, room = [], size
    except UserError:
        yield from filter(None, [batch])
        raise
    yield from filter(None, [batch])


def blocks_of(rows: Iterable[Row], names: Sequence[str]) -> Iterator[Block]:
    return (Block.of_rows(batch, names) for batch in batched(rows))


def rows_of(blocks: Iterable[Block]) -> Iterator[Row]:
    return chain.from_iterable(map(Block.rows, blocks))


def place_among(parts: Sequence[Sequence[str]]) -> Callable[[int], str]:
    """Names a row by its index in all the blocks that have these places."""
    starts = [0, *accumulate(map(len, parts))]

    def place(row: int) -> str:
        part = bisect_right(starts, row) - 1
        return parts[part][row - starts[part]]

    return place
