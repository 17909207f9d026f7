"""Rows of CSV, TSV, JSON Lines and Parquet files and of Hub data sets. Every value stays text, as typed."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from nlp_lstm.data.hub import HubDataset
from nlp_lstm.data.text_files import read_text, split_lines
from nlp_lstm.errors import UserError

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
# Stands for the -1 with which a data set withholds a named class. No decoded text holds a lone surrogate.
HIDDEN = "\ud800hidden"
# The csv module would end a row at a lone CR, so it is shown this instead.
_MASKED_CR = "\ud801"
_LARGEST_FIELD = 2**31 - 1
# JSON can spell half of a character, as it does where an emoji was cut in two.
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Row:
    # Names the row in messages: "reviews.csv, line 7".
    place: str
    # Each is a string, None where it is missing, or a list or dictionary of such values.
    values: Mapping[str, Any]

    def text(self, column: str) -> str | None:
        if column not in self.values:
            raise UserError(f"{self.place}: this row has no {column!r}. It has: {', '.join(self.values)}.")
        value = self.values[column]
        if value is not None and not isinstance(value, str):
            raise UserError(f"{self.place}: {column!r} holds several values where one is expected.")
        self.check_unicode(column, [value or ""])
        return value

    def check_unicode(self, column: str, texts: Iterable[str]) -> None:
        for text in texts:
            if not text.isascii() and text != HIDDEN and (half := _SURROGATE.search(text)):
                raise UserError(f"{self.place}: {column!r} holds {half[0]!a}, which is half of a character.")


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[str]
    # Read on demand, and only once.
    rows: Iterator[Row]

    def column(self, chosen: str | None, usual: Sequence[str], setting: str) -> str:
        """The `chosen` column, or else the first of the `usual` ones. `setting` is how a user chooses."""
        wanted = usual if chosen is None else [chosen]
        for name in wanted:
            alike = [column for column in self.columns if column.strip().casefold() == name.casefold()]
            found = [column for column in self.columns if column == name] or alike
            if len(found) > 1:
                raise UserError(f"{self.name} has {len(found)} columns named {name!r}. Rename all but one.")
            if found:
                return found[0]
        listed = ", ".join(repr(column[:60]) for column in self.columns)
        raise UserError(
            f"{self.name} has no column named {' or '.join(map(repr, wanted))}. Its columns are: {listed}. "
            f"Choose one with {setting}."
        )


def is_table(path: Path) -> bool:
    return _suffix(path) in SUFFIXES


def read_table(path: Path, encoding: str, has_header: bool = True) -> Table:
    """A plain or gzipped table, in the format that its name gives. Wholly blank lines hold no row.

    The columns of a CSV or TSV file without a header are named 1, 2, 3, ...
    """
    match _suffix(path):
        case ".csv":
            return _delimited(path, encoding, {"delimiter": _csv_delimiter(path, encoding)}, has_header)
        case ".tsv":
            return _delimited(path, encoding, _tsv_dialect(path, encoding), has_header)
        case ".jsonl" | ".ndjson":
            return _json_lines(path, encoding)
        case ".parquet":
            return _parquet(path)
    raise UserError(
        f"{path} is not a table: its name must end in {', '.join(SUFFIXES)}, with or without .gz."
    )


def hub_table(dataset: HubDataset, split: str) -> Table | None:
    """Train, val or test, with classes by their names; None if the data set has no such split."""
    rows = dataset.split(split)
    if rows is None:
        return None
    name = f"the {split} split of {dataset.name}"
    batches = (batch.to_pylist() for batch in rows.with_format("arrow").iter(batch_size=1024))
    return Table(name, rows.column_names, _typed_rows(name, batches, rows.features.to_dict()))


def _suffix(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).suffix.lower()


def _records(path: Path, encoding: str, dialect: Mapping[str, Any]) -> Iterator[tuple[int, list[str]]]:
    """Each record, with the line on which it starts."""
    csv.field_size_limit(_LARGEST_FIELD)
    lines = (line.replace("\r", _MASKED_CR) + "\n" for line in split_lines(read_text(path, encoding)))
    reader, line, width = csv.reader(lines, strict=True, **dialect), 1, 0
    try:
        for fields in reader:
            width = width or len(fields)
            if fields or width == 1:  # In a single column, a blank line is an empty value.
                yield line, [field.replace(_MASKED_CR, "\r") for field in fields or [""]]
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BadQuotes(
            f"{path}, line {line}: a field that starts with a quote must end with one, and quotes inside it "
            f"must be doubled ({error})."
        ) from error


class _BadQuotes(UserError):
    pass


def _csv_delimiter(path: Path, encoding: str) -> str:
    """Where the decimal mark is a comma, spreadsheets put semicolons between the fields."""
    first = next(filter(None, split_lines(read_text(path, encoding))), "")
    return ";" if ";" in re.sub('"[^"]*"?', "", first) else ","


def _tsv_dialect(path: Path, encoding: str) -> dict[str, Any]:
    """Quotes are text, unless the whole file is validly quoted and reading it so swallows no rows."""
    quoted, plain = {"delimiter": "\t"}, {"delimiter": "\t", "quoting": csv.QUOTE_NONE}
    plain_widths, quoted_widths, same_lines = set(), set(), True
    try:
        for left, right in zip_longest(_records(path, encoding, plain), _records(path, encoding, quoted)):
            plain_widths.add(len(left[1]))
            quoted_widths |= {len(right[1])} if right else set()
            same_lines = same_lines and right is not None and left[0] == right[0]
    except _BadQuotes:
        return plain
    return plain if len(plain_widths) == 1 and not (same_lines and len(quoted_widths) == 1) else quoted


def _delimited(path: Path, encoding: str, dialect: Mapping[str, Any], has_header: bool) -> Table:
    records = _records(path, encoding, dialect)
    first_line, header = next(records, (0, []))
    if not header:
        raise UserError(f"{path} is empty.")
    if not has_header:
        records = chain([(first_line, header)], records)
        header = [str(number) for number in range(1, len(header) + 1)]

    def rows() -> Iterator[Row]:
        for line, fields in records:
            if len(fields) != len(header):
                raise UserError(
                    f"{path}, line {line}: {len(fields)} fields, where the header has {len(header)}. "
                    f"Put quotes around a field that holds {dialect['delimiter']!r} or a line break."
                )
            yield Row(f"{path}, line {line}", dict(zip(header, fields, strict=True)))

    return Table(str(path), header, rows())


def _json_lines(path: Path, encoding: str) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in enumerate(split_lines(read_text(path, encoding)), 1):
            if not line.strip():
                continue
            place = f"{path}, line {number}"
            try:
                record = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None)
            except json.JSONDecodeError as error:
                raise UserError(f"{place}: this is not JSON ({error.msg}, column {error.colno}).") from error
            if not isinstance(record, dict):
                raise UserError(f"{place}: each line must be a JSON object, in braces.")
            yield Row(place, _as_text(record))

    remaining = rows()
    first = next(remaining, None)
    if first is None:
        raise UserError(f"{path} is empty.")
    return Table(str(path), list(first.values), chain([first], remaining))


def _parquet(path: Path) -> Table:
    import pyarrow
    import pyarrow.parquet

    def batches() -> Iterator[Any]:
        """The schema, then lists of rows."""
        try:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
                # Parquet is read by seeking, which a gzip stream can do only by starting again.
                file = pyarrow.parquet.ParquetFile(
                    pyarrow.BufferReader(stream.read()) if path.suffix == ".gz" else stream
                )
                yield file.schema_arrow
                yield from (batch.to_pylist() for batch in file.iter_batches(1024))
        except (OSError, EOFError, zlib.error, pyarrow.ArrowException) as error:
            raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error

    parts = batches()
    schema = next(parts)
    # Where the `datasets` library keeps the names of classes.
    notes = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = notes.get("info", {}).get("features", {})
    return Table(str(path), schema.names, _typed_rows(str(path), parts, features))


def _typed_rows(name: str, batches: Iterable[list[dict]], features: Mapping[str, Any]) -> Iterator[Row]:
    classes = {column: _class_names(feature) for column, feature in features.items()}
    for number, record in enumerate(chain.from_iterable(batches), 1):
        values = {column: _as_text(value, classes.get(column, ())) for column, value in record.items()}
        yield Row(f"{name}, row {number}", values)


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
