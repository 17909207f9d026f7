"""A table of series as columns of text: from a file, a line of input or Python values."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from nlp_lstm.data.number_spellings import is_missing, is_number
from nlp_lstm.data.packed_cells import PackedCells, joined
from nlp_lstm.data.rows import Row, place_among
from nlp_lstm.data.table_layout import is_unnamed
from nlp_lstm.data.tables import TYPED_SUFFIXES, Table, read_table
from nlp_lstm.data.text_files import format_suffix, read_text, split_lines
from nlp_lstm.errors import UserError


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: dict[str, Sequence[str]]
    # Names a row in messages.
    place: Callable[[int], str]
    # If not, the columns are named 1, 2, 3, ...
    has_header: bool = True
    # Whether a program wrote the numbers, with decimal points.
    is_typed: bool = False

    def column(self, name: str, setting: str) -> str:
        """The column of that name, in any case."""
        return self._header.column(name, (), setting)

    def has(self, name: str) -> bool:
        return self._header.find([name]) is not None

    @cached_property
    def _header(self) -> Table:
        return Table(self.name, list(self.columns), iter(()))


def read_sheet(path: Path, encoding: str) -> Sheet:
    """A table, or a text file with all its values on one line."""
    if format_suffix(path) not in TYPED_SUFFIXES:
        lines = list(islice(filter(str.strip, split_lines(read_text(path, encoding))), 3))
        values = _split(lines[0]) if len(lines) == 1 else []
        if any(map(is_number, values)) and all(is_number(each) or is_missing(each) for each in values):
            return _one_series(str(path), values)
    table = read_table(path, encoding)
    if (
        len(table.columns) == 1
        and table.head
        and all(map(_has_spaced_values, table.sample(table.columns[0]).cells))
    ):
        raise UserError(
            f"{table.head[0].place}: this seems to be several columns. Put commas, semicolons or tabs between them."
        )
    return table_sheet(table)


def table_sheet(table: Table) -> Sheet:
    for name in table.columns:
        if not is_unnamed(name):
            table.find([name])  # It refuses twins.

    def is_gap(row: Row) -> bool:
        """An empty cell of a single column is a missing value, and so is a row of nulls."""
        return len(table.columns) == 1 or all(value is None for value in row.values.values())

    places: list[Sequence[str]] = []
    parts: dict[str, list[Sequence[str]]] = {name: [] for name in table.columns}
    for block in table.without_subheaders(1).data_blocks(is_gap):
        places.append(block.places)
        for name, own in parts.items():
            cells = block.columns[name]
            own.append(cells if isinstance(cells, PackedCells) else _texts(cells))
    columns = {name: joined(own) for name, own in parts.items()}
    return Sheet(table.name, columns, place_among(places), table.has_header, table.is_typed)


def as_sheet(given: Any, name: str) -> Sheet:
    """One input of `predict`: a line of text, values, rows of values, rows by name, or columns by name."""
    if isinstance(given, Sheet):
        return given
    if isinstance(given, str):
        if not given.lstrip().startswith(("[", "{")):
            return _one_series(name, _split(given))
        try:
            given = json.loads(given)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{name} starts like JSON, but is not: {error}.") from error
    given = _from_pandas(given) if hasattr(given, "reset_index") else _listed(given)
    if not isinstance(given, Mapping | list):
        raise UserError(f"{name} is a single value. An input is a whole history, as in predict([[6, 7, 8]]).")
    has_header = isinstance(given, Mapping) or any(isinstance(row, Mapping) for row in given[:1])
    columns = given if isinstance(given, Mapping) else _columns_of(given, name)
    columns = {str(key): _listed(column) for key, column in columns.items()}
    if (
        not all(isinstance(each, list) for each in columns.values())
        or len(set(map(len, columns.values()))) > 1
    ):
        raise UserError(f"{name}: each column must be a list, and all must be equally long.")
    texts: dict[str, Sequence[str]] = {key: _texts(column) for key, column in columns.items()}
    return Sheet(name, texts, lambda row: f"{name}, row {row + 1}", has_header, is_typed=True)


def _from_pandas(table: Any) -> Any:
    """An index that does not just number the rows may hold the dates."""
    only_numbers_rows = table.index.dtype.kind in "iu" and not table.index.name
    if table.ndim == 1:
        return table.tolist() if only_numbers_rows else list(table.items())
    return table.reset_index(drop=only_numbers_rows).to_dict("list")


def _columns_of(rows: list[Any], name: str) -> dict[Any, list[Any]]:
    rows = [row if isinstance(row, Mapping | list) else [row] for row in map(_listed, rows)]
    named = [row if isinstance(row, Mapping) else dict(enumerate(row, 1)) for row in rows]
    for number, row in enumerate(named, 1):
        if row.keys() != named[0].keys():
            raise UserError(f"{name}, row {number}: its columns differ from those of the first row.")
    return {key: [row[key] for row in named] for key in (named[0] if named else [1])}


def _listed(value: Any) -> Any:
    if getattr(getattr(value, "dtype", None), "kind", "") == "M":  # NumPy would list dates as nanoseconds.
        value = value.astype(str)
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else value


def _texts(values: Iterable[object]) -> list[str]:
    return ["" if value is None else str(value) for value in values]


def _has_spaced_values(cell: str) -> bool:
    return " " in cell and is_number(cell.split()[-1]) and not is_number(cell)


def _split(line: str) -> list[str]:
    """Values with semicolons or spaces between them may hold commas."""
    line = line.strip()
    if ";" in line or "\t" in line:
        return re.split("[;\t]", line)
    return line.split(",") if ", " in line or len(line.split()) == 1 else line.split()


def _one_series(name: str, cells: Sequence[str]) -> Sheet:
    return Sheet(name, {"1": cells}, lambda row: f"{name}, value {row + 1}", has_header=False)
