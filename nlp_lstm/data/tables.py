"""Rows of delimited, spreadsheet, JSON and Parquet files and of Hub data sets. Every value stays text, as typed."""

import json
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from nlp_lstm.data import workbooks
from nlp_lstm.data.column_samples import ColumnSample, kind_of
from nlp_lstm.data.delimited import DelimitedFile
from nlp_lstm.data.grids import Grid, grid_blocks
from nlp_lstm.data.hub import HubDataset
from nlp_lstm.data.json_records import Placed, read_json, read_json_lines
from nlp_lstm.data.number_spellings import is_missing, is_number
from nlp_lstm.data.packed_cells import holds_plain_numbers
from nlp_lstm.data.rows import HIDDEN, Block, Places, Row, blocks_of, rows_of
from nlp_lstm.data.table_layout import MOST_SUBHEADERS, ROWS_LOOKED_AT, name_key
from nlp_lstm.data.text_files import format_suffix, open_bytes
from nlp_lstm.errors import UserError

_log = logging.getLogger(__name__)

# Takes a sentence about what was skipped or assumed.
Tell = Callable[[str], None]

TYPED_SUFFIXES = (*workbooks.SUFFIXES, ".json", ".jsonl", ".ndjson", ".parquet")
SUFFIXES = (".csv", ".tsv", *TYPED_SUFFIXES)
_LONGEST_NAME = 24


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[str]
    # Read on demand, and only once.
    blocks: Iterator[Block]
    # Those of the first rows that are not empty.
    head: Sequence[Row] = ()
    # If not, the columns are named 1, 2, 3, ...
    has_header: bool = True
    # Whether a program wrote the numbers, with decimal points.
    is_typed: bool = False
    tell: Tell = _log.warning
    # The `name_key` of each name that its reader looks for.
    sought: Collection[str] = ()
    # For a message about a missing column.
    advice: str = ""

    @property
    def rows(self) -> Iterator[Row]:
        return rows_of(self.blocks)

    def find(self, names: Iterable[str]) -> str | None:
        """The column with the first of these names that any has, in any case and spacing."""
        for name in names:
            alike = self._by_key.get(name_key(name), [])
            found = [column for column in alike if column == name] or alike
            if len(found) > 1:
                raise UserError(f"{self.name} has {len(found)} columns named {name!r}. Rename all but one.")
            if found:
                return found[0]
        return None

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for column in self.columns:
            columns.setdefault(name_key(column), []).append(column)
        return columns

    def column(
        self, chosen: str | None, usual: Sequence[str], setting: str, unnamed: str | None = None
    ) -> str:
        """The `chosen` column, or else the first of the `usual` ones. `setting` is how a user chooses.

        `unnamed` is the one to take where nothing is chosen and there is no header.
        """
        wanted = list(dict.fromkeys(usual)) if chosen is None else [chosen]
        if (found := self.find(wanted)) is not None:
            return found
        if not self.has_header:
            if chosen is None and unnamed is not None:
                return unnamed
            place = self.head[0].place if self.head else self.name
            raise UserError(
                f"{place}: this is data, so there is no header to name the columns. Add one, or give "
                f"{setting} the number of a column, from 1 to {len(self.columns)}."
            )
        listed = ", ".join(repr(column[:60]) for column in self.columns)
        raise UserError(
            f"{self.name} has no column named {' or '.join(map(repr, wanted))}. Its columns are: {listed}. "
            f"Choose one with {setting}.{self.advice}"
        )

    def sample(self, column: str) -> ColumnSample:
        return ColumnSample(cell for row in self.head if isinstance(cell := row.values.get(column), str))

    def unnamed_texts(self) -> str | None:
        """Without a header, the column of texts, if only one can be that."""
        if self.has_header or len(self.columns) == 1:
            return None if self.has_header else self.columns[0]
        samples = {name: each for name in self.columns if (each := self.sample(name)).cells and not each.kind}
        found = [name for name, each in samples.items() if each.is_wordy] or list(samples)
        found = [name for name in found if not samples[name].repeats] or found
        return found[0] if len(found) == 1 else None

    def inputs(self, column: str) -> Iterator[str]:
        """For prediction: the text of every row."""
        self.tell_choice(column)
        return (row.as_input(column) for row in self.rows)

    def tell_choice(self, column: str) -> None:
        if not self.has_header and len(self.columns) > 1:
            self.tell(f"Of the {len(self.columns)} columns of {self.name}, only column {column} is read.")

    def without_subheaders(self, fewest_columns: int) -> "Table":
        """Without the units or questions that directly follow a header.

        Such a row has no number or date, and has words in `fewest_columns` that hold only those further down.
        """

        def kinds(row: Row) -> dict[str, str | None]:
            cells = ((name, cell) for name, cell in row.values.items() if isinstance(cell, str))
            return {name: kind_of(cell.strip()) for name, cell in cells if not is_missing(cell)}

        top = [kinds(row) for row in self.head[: MOST_SUBHEADERS + 1]]
        count = next((index for index, row in enumerate(top) if any(row.values())), 0)
        if not (count and self.has_header):
            return self
        below = [kinds(row) for row in self.head[count:]]
        typed = {name for row in below for name in row}
        typed -= {name for row in below for name, kind in row.items() if kind not in ("number", "date")}
        above = zip(self.head[:count], top, strict=False)
        skipped = {row.place: row for row, words in above if len(typed & words.keys()) >= fewest_columns}
        for place, row in skipped.items():
            self.tell_subheader(place, [str(cell or "") for cell in row.values.values()])
        return self._without(skipped)

    def tell_subheader(self, place: str, cells: Sequence[str]) -> None:
        self.tell(f"{place} is skipped as a part of the header: {_shown(cells)}.")

    def _without(self, places: Collection[str]) -> "Table":
        """These are places in the head."""

        def blocks() -> Iterator[Block]:
            for block in self.blocks:
                top = block.places[:ROWS_LOOKED_AT]
                yield from block.without({at for at, place in enumerate(top) if place in places})

        return replace(self, blocks=blocks(), head=[row for row in self.head if row.place not in places])

    def data_rows(self) -> Iterator[Row]:
        return rows_of(self.data_blocks())

    def data_blocks(self, is_kept: Callable[[Row], bool] = lambda _: False) -> Iterator[Block]:
        """Without wholly empty rows, and without the further headers of files that were joined. It counts both."""
        empty, headers = 0, []
        for block in self.blocks:
            dropped = set()
            for at in self._may_be_no_data(block):
                row = block.row(at)
                if row.is_empty and not is_kept(row):
                    empty += 1
                elif self.is_header(row):
                    headers.append(row.place)
                else:
                    continue
                dropped.add(at)
            yield from block.without(dropped)
        if empty:
            self.tell(f"Wholly empty rows skipped in {self.name}: {empty:,}.")
        if headers:
            self.tell(f"Headers skipped among the rows: {len(headers):,}. The first is {headers[0]}.")

    def _may_be_no_data(self, block: Block) -> Iterable[int]:
        """The last cell of nearly every row shows that the row is neither empty nor a header."""
        if not self.columns:
            return range(len(block))
        cells = block.columns[last := self.columns[-1]]
        if not (self.has_header and is_number(last)) and holds_plain_numbers(cells):
            return ()
        return [
            at
            for at, cell in enumerate(cells)
            if not (isinstance(cell, str) and cell.strip()) or self._may_end_header(cell)
        ]

    def _may_end_header(self, cell: str) -> bool:
        last = self.columns[-1]
        if len(cell) > len(last) + _LONGEST_NAME:
            return False
        return last in cell if self.has_header else bool(self.sought) and name_key(cell) in self.sought

    def is_header(self, row: Row) -> bool:
        if len(self.columns) < 2:
            return False
        if not isinstance(cell := row.values.get(self.columns[-1]), str) or not self._may_end_header(cell):
            return False
        if self.has_header:
            return all(str(row.values.get(name)).strip() == name for name in self.columns[-2:])
        keys = {name_key(str(cell)) for cell in row.values.values()}
        return len(keys) > 1 and all(key in self.sought for key in keys)


def is_table(path: Path) -> bool:
    """By its name."""
    return format_suffix(path) in SUFFIXES


def holds_table(path: Path, encoding: str, names: Collection[str], needs_header: bool = False) -> bool:
    """By its name, or because its first lines leave no doubt. A pipe is not looked into, as that would drain it."""
    if is_table(path) or not path.is_file():
        return is_table(path)
    file = DelimitedFile(path, encoding, names, at_a_glance=True)
    return file.is_plainly_a_table and (file.layout.known > 0 or not needs_header)


def tables_among(files: Iterable[Path]) -> list[Path]:
    """Those of a folder. Beside other tables, a .json file describes them."""
    tables = list(filter(is_table, files))
    return [file for file in tables if format_suffix(file) != ".json"] or tables


def read_table(path: Path, encoding: str, names: Collection[str] = (), tell: Tell = _log.warning) -> Table:
    """A plain or gzipped table. `names` are those of the columns that the caller will look for.

    `rows` has every row below the header, the empty ones too.
    """
    match format_suffix(path):
        case ".jsonl" | ".ndjson":
            return _json_table(path, read_json_lines(path, encoding), tell)
        case ".json":
            return _json_table(path, read_json(path, encoding), tell)
        case ".parquet":
            return _parquet(path, tell)
        case suffix if suffix in workbooks.SUFFIXES:
            return _grid_table(workbooks.read_workbook(path, names, tell), tell)
    return _grid_table(DelimitedFile(path, encoding, names).grid(), tell)


def hub_table(dataset: HubDataset, split: str) -> Table | None:
    """Train, val or test, with classes by their names; None if the data set has no such split."""
    rows = dataset.split(split)
    if rows is None:
        return None
    name = f"the {split} split of {dataset.name}"
    batches = rows.with_format("arrow").iter(batch_size=1024)
    return _typed_table(name, rows.column_names, batches, rows.features.to_dict(), _log.warning)


def _with_head(blocks: Iterator[Block]) -> tuple[Iterator[Block], list[Row]]:
    first: list[Block] = []
    rows: list[Row] = []
    while len(rows) < ROWS_LOOKED_AT and (block := next(blocks, None)):
        first.append(block)
        rows += block.rows(ROWS_LOOKED_AT - len(rows))
    return chain(first, blocks), [row for row in rows if not row.is_empty]


def _grid_table(grid: Grid, tell: Tell) -> Table:
    layout = grid.layout
    if not layout.body and layout.header is None:
        raise UserError(f"{grid.name} is empty.")
    unit = f"{grid.name}, {'row' if grid.delimiter is None else 'line'}"
    for line, cells in layout.titles:
        tell(f"{unit} {line} is skipped as a title: {_shown(cells)}.")
    if layout.header_may_be_data:
        tell(
            f"{grid.name}: {_shown(layout.header_cells)} is read as the header, though it resembles the rows."
        )
    elif layout.header is None:
        tell(f"{grid.name} has no header, so {_shown(layout.body[0])} is read as data.")
    blocks, head = _with_head(grid_blocks(grid, unit))
    advice = "" if layout.is_sure else " If its first row is no header, choose by number, from 1."
    columns, is_typed = list(layout.columns.values()), grid.delimiter is None
    return Table(
        grid.name, columns, blocks, head, layout.header is not None, is_typed, tell, layout.names, advice
    )


def _shown(cells: Sequence[str]) -> str:
    text = " | ".join(filter(str.strip, cells))
    return repr(text[:60] + "..." * (len(text) > 60))


def _json_table(path: Path, records: Iterator[Placed], tell: Tell) -> Table:
    rows = (Row(place, _as_text(record)) for place, record in records)
    first = list(islice(rows, ROWS_LOOKED_AT))
    if not (head := [row for row in first if not row.is_empty]):
        raise UserError(f"{path} is empty.")
    columns = list(dict.fromkeys(name for row in head for name in row.values))
    has_header = columns != [str(number + 1) for number in range(len(columns))]
    blocks = blocks_of(chain(first, rows), columns)
    return Table(str(path), columns, blocks, head, has_header, is_typed=True, tell=tell)


def _parquet(path: Path, tell: Tell) -> Table:
    import pyarrow
    import pyarrow.parquet

    def batches() -> Iterator[Any]:
        """The schema, then batches of rows."""
        with open_bytes(path) as stream:
            try:
                # Parquet is read by seeking, which a gzip stream can do only by starting again.
                file = pyarrow.parquet.ParquetFile(
                    pyarrow.BufferReader(stream.read()) if path.suffix.lower() == ".gz" else stream
                )
                yield file.schema_arrow
                yield from file.iter_batches(1024)
            except pyarrow.ArrowException as error:
                raise UserError(f"Cannot read {path}: {error}") from error

    parts = batches()
    schema = next(parts)
    # Where the `datasets` library keeps the names of classes.
    notes = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    return _typed_table(str(path), schema.names, parts, notes.get("info", {}).get("features", {}), tell)


def _typed_table(
    name: str, columns: Sequence[str], batches: Iterable[Any], features: Mapping[str, Any], tell: Tell
) -> Table:
    classes = {column: _class_names(feature) for column, feature in features.items()}

    def blocks() -> Iterator[Block]:
        start = 1
        for batch in filter(len, batches):
            texts = {
                column: list(map(_as_text, values, repeat(classes.get(column, ()))))
                for column, values in batch.to_pydict().items()
            }
            yield Block(Places(f"{name}, row", range(start, start := start + len(batch))), texts)

    return Table(name, columns, *_with_head(blocks()), is_typed=True, tell=tell)


def _class_names(feature: Any) -> Sequence[str]:
    if isinstance(feature, list):
        return _class_names(feature[0])
    if "feature" in feature:
        return _class_names(feature["feature"])
    return feature["names"] if feature.get("_type") == "ClassLabel" else ()


def _as_text(value: Any, class_names: Sequence[str] = ()) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return [_as_text(item, class_names) for item in value]
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) and class_names and value < len(class_names):
        return HIDDEN if value < 0 else class_names[value]
    return None if value is None or value != value else str(value)  # NaN is how pandas writes a gap.
