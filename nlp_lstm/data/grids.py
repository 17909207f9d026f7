"""From the fields of a delimited file or a worksheet to blocks of rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nlp_lstm.data.rows import Block, Places, batched
from nlp_lstm.data.table_layout import Layout, Record, is_blank
from nlp_lstm.errors import UserError


class Stretch(NamedTuple):
    """Lines that all have just the fields of the layout's columns, and so need no check."""

    lines: range
    columns: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Grid:
    """A delimited file or a worksheet."""

    name: str
    layout: Layout
    # From the first row of data on. Read on demand, and only once.
    parts: Iterable[Stretch | Iterable[Record]]
    # None for a worksheet.
    delimiter: str | None = None


def grid_blocks(grid: Grid, unit: str) -> Iterator[Block]:
    """A field that a row omits is None. Blank lines at the very end are rows only in a single column."""
    places, width = grid.layout.columns, max(grid.layout.columns) + 1
    blank: list[Record] = []

    def fitted(records: Iterable[Record]) -> Iterator[tuple[int, Sequence[str | None]]]:
        for line, fields in records:
            if not fields and width > 1:
                blank.append((line, [""] * width))
                continue
            if blank:
                yield from blank
                blank.clear()
            if len(fields) == width == len(places):
                yield line, fields
                continue
            _check_width(grid, unit, (line, fields))
            yield line, [*fields[:width], *["" if is_blank(fields) else None] * (width - len(fields))]

    def block(lines: Sequence[int], columns: Sequence[Sequence[str | None]]) -> Block:
        return Block(Places(unit, lines), {name: columns[at] for at, name in places.items()})

    def blocks(records: Iterable[tuple[int, Sequence[str | None]]]) -> Iterator[Block]:
        for batch in batched(records):
            lines, rows = zip(*batch, strict=True)
            yield block(lines, list(zip(*rows, strict=True)))

    for part in grid.parts:
        if isinstance(part, Stretch):
            yield from blocks(blank)
            blank.clear()
            yield block(*part)
        else:
            yield from blocks(fitted(part))


def _check_width(grid: Grid, unit: str, record: Record) -> None:
    """Empty fields may trail a row, unless an unquoted delimiter may have pushed them there."""
    layout, (line, fields) = grid.layout, record
    width = layout.width
    is_unusual = len(fields) > max(width, layout.usual_width)
    before = fields[: min(layout.columns)] if layout.header is None else []
    if is_blank(fields[min(width, layout.firm_width) if is_unusual else width :] + before):
        return
    has = "the first rows have" if layout.header is None else "the header has"
    advice = f"Put quotes around a field that holds {grid.delimiter!r} or a line break"
    if grid.delimiter is None:
        advice = "Give every column a name in a header"
    elif not is_unusual:
        advice += ", or give every column a name in a header"
    raise UserError(f"{unit} {line}: {len(fields)} fields, where {has} {width}. {advice}.")
