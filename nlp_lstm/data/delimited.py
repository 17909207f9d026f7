"""Text files with commas, semicolons or tabs between their fields. The content shows which, not the name."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from nlp_lstm.data.number_spellings import is_missing, is_number
from nlp_lstm.data.table_layout import ROWS_LOOKED_AT, Grid, Layout, Record, is_blank
from nlp_lstm.data.text_files import read_text, split_lines
from nlp_lstm.errors import UserError

# The earlier wins a tie, as the later is commoner inside a value.
_DELIMITERS = "\t;,"
# No decoded text holds a lone surrogate. The csv module would end a row at a CR, so it is shown one of these
# instead, and the other is the delimiter of a single column.
_MASKED_CR, _NO_DELIMITER = "\ud801", "\ud802"
_LARGEST_FIELD = 2**31 - 1
_CHARACTERS_LOOKED_AT = 1 << 17
_PIECES_AT_A_GLANCE = 4
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
_R_ROW = re.compile(r'"\d+"([,;\t])')
# As typed by hand, with a space after only some of the delimiters.
_SPACED_QUOTE = re.compile(' +"')
# So large a share of the rows makes a rule.
_MOST = 0.8
_FEWEST_LABELLED = 8


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    has_quotes: bool = True
    # Whether spaces follow the delimiters.
    is_spaced: bool = False

    def records(self, lines: Iterable[str], first_line: int, name: str | None = None) -> Iterator[Record]:
        """Given the file's `name`, it refuses bad quotes."""
        csv.field_size_limit(_LARGEST_FIELD)
        masked = False

        def shown() -> Iterator[str]:
            nonlocal masked
            for text in lines:
                masked = masked or "\r" in text
                yield (text.replace("\r", _MASKED_CR) if masked else text) + "\n"

        reader = csv.reader(
            shown(),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
            skipinitialspace=self.is_spaced,
            strict=name is not None,
        )
        line = first_line
        try:
            for fields in reader:
                yield line, [field.replace(_MASKED_CR, "\r") for field in fields] if masked else fields
                line, masked = first_line + reader.line_num, False
        except csv.Error as error:
            raise _BadQuotes(
                f"{name}, line {line}: a field that starts with a quote must end with one, and quotes inside it "
                f"must be doubled ({error})."
            ) from error


class _BadQuotes(UserError):
    pass


class DelimitedFile:
    """`names` are as for `Layout`. Constructing it reads only the first lines.

    `at_a_glance` it looks only at the file's start, as what may be no table may be one vast line.
    """

    def __init__(self, path: Path, encoding: str, names: Collection[str], at_a_glance: bool = False) -> None:
        self._most_pieces = _PIECES_AT_A_GLANCE if at_a_glance else None
        self._path, self._encoding, self._names = path, encoding, names
        self._first_line, self._head = 1, []
        size = 0
        for line in self._lines(1):
            self._head.append(line)
            size += len(line)
            if len(self._head) >= ROWS_LOOKED_AT or (size > _CHARACTERS_LOOKED_AT and len(self._head) > 9):
                break
        self._name_row_numbers()
        if declared := _DECLARED.fullmatch("".join(self._head[:1])):  # Excel reads such a line.
            self._first_line, self._head = 2, self._head[1:]
            dialects = [self._dialect_of(declared[1])]
        else:
            dialects = [self._dialect_of(each) for each in _DELIMITERS if each in "".join(self._head)]
        dialects += [replace(each, has_quotes=False) for each in dialects if each.delimiter == "\t"]
        readings = {each: self._layout(each) for each in [*dialects, _Dialect(_NO_DELIMITER)]}
        self._dialect = max(readings, key=lambda each: _rank(each, readings))
        self.layout = readings[self._dialect]

    @property
    def is_plainly_a_table(self) -> bool:
        """Whether these cannot well be lines of text that happen to hold a delimiter."""
        layout, delimiter = self.layout, self._dialect.delimiter
        if len(layout.columns) < 2 or not layout.body:
            return False
        if layout.known > 1 and not layout.titles:
            return True
        if layout.known:
            is_regular = layout.usual_width > 1 and layout.regularity >= _MOST
            return is_regular and (layout.known > 1 or not self._dialect.is_spaced)
        if layout.regularity < 1:
            return False
        if delimiter == "\t":
            return not layout.titles
        return not self._dialect.is_spaced and layout.labels_texts and len(layout.body) >= _FEWEST_LABELLED

    def grid(self) -> Grid:
        dialect, layout = self._dialect, self.layout
        # Only tabs, and single columns, are commonly written without regard to quotes.
        if dialect.delimiter in ("\t", _NO_DELIMITER):
            dialect = replace(dialect, has_quotes=self._is_quoted(self._start(dialect, layout)))
        elif any(
            _SPACED_QUOTE.match(field) for _, fields in dialect.records(self._head, 1) for field in fields[1:]
        ):
            dialect = replace(dialect, is_spaced=True)
        layout = layout if dialect == self._dialect else self._layout(dialect)
        start = self._start(dialect, layout)
        records = dialect.records(self._lines(start), start, str(self._path))
        return Grid(str(self._path), layout, records, dialect.delimiter)

    def _name_row_numbers(self) -> None:
        """R's `write.table` numbers the rows, in quotes, and gives that column no field in the header."""
        if len(self._head) > 1 and self._head[0].startswith('"') and (row := _R_ROW.match(self._head[1])):
            header, *rows = (fields for _, fields in _Dialect(row[1]).records(self._head, 1))
            if rows and all(
                len(fields) == len(header) + 1 for fields in rows[:-1] or rows
            ):  # The last may be cut.
                self._head[0] = row[1] + self._head[0]

    def _lines(self, first: int) -> Iterator[str]:
        pieces: Iterator[str] = islice(read_text(self._path, self._encoding), self._most_pieces)
        start = next(pieces, "")
        pieces = chain([start], pieces)
        top = start.partition("\n")[0]
        if "\r" in top[:-1] and start.count("\r") >= start.count("\n"):  # Excel's "CSV (Macintosh)".
            pieces = (piece.replace("\r\n", "\n").replace("\r", "\n") for piece in _closed(pieces))
        lines = split_lines(pieces)
        if top.endswith("\r"):  # On Windows, a writer that adds a CR to every LF also adds one to CRLF.
            lines = (line.removesuffix("\r") for line in lines)
        return islice(lines, first - 1, None)

    def _dialect_of(self, delimiter: str) -> _Dialect:
        rows = [fields[1:] for _, fields in _Dialect(delimiter).records(self._head, 1) if any(fields[1:])]
        spaced = sum(row[0].startswith(" ") for row in rows)
        return _Dialect(delimiter, is_spaced=spaced > _MOST * len(rows))

    def _layout(self, dialect: _Dialect) -> Layout:
        return Layout(list(dialect.records(self._head, self._first_line)), self._names)

    def _start(self, dialect: _Dialect, layout: Layout) -> int:
        """The line on which the data starts."""
        records = islice(dialect.records(self._head, self._first_line), layout.start, None)
        return next((line for line, _ in records), self._first_line + len(self._head))

    def _is_quoted(self, start: int) -> bool:
        """Quotes are text, unless the whole file is validly quoted and reading it so swallows no rows."""
        if not any('"' in piece for piece in read_text(self._path, self._encoding)):
            return True
        quoted = replace(self._dialect, has_quotes=True)
        tabs = max(self.layout.usual_width, len(self.layout.columns)) - 1
        swallows = breaks = False
        try:
            for _, fields in quoted.records(self._lines(start), start, str(self._path)):
                if "\n" in (joined := "\t".join(fields)):
                    are_rows = all(part.count("\t") >= tabs for part in joined.split("\n") if part)
                    swallows, breaks = swallows or are_rows, breaks or not are_rows or not tabs
        except _BadQuotes:
            return False
        return breaks or not swallows


def _closed(pieces: Iterator[str]) -> Iterator[str]:
    """With the LF that ends every text joined to the last piece, which may end in a CR."""
    last = next(pieces)
    for piece in pieces:
        if piece == "\n":
            last += piece
        else:
            yield last
            last = piece
    yield last


def _rank(dialect: _Dialect, readings: dict[_Dialect, Layout]) -> list[float]:
    """How well the dialect explains the first lines."""
    layout = readings[dialect]
    if dialect.delimiter == _NO_DELIMITER:
        commas = next((each for other, each in readings.items() if other.delimiter == ","), None)
        return [layout.known, 3 if commas and _has_decimal_commas(layout, commas) else 1]
    widths, named = [len(row) for row in layout.body], len(layout.header_cells)
    split = sum(width > 1 for width in widths)
    if layout.known:
        fits = named > 1 or all(row[1:] and is_blank(row[1:]) for row in layout.body)
    elif (
        dialect.is_spaced and dialect.delimiter != "\t" and not (layout.order and layout.regularity >= _MOST)
    ):
        fits = False  # This is prose.
    elif (
        named > 1
        and (layout.is_sure or not (widths or layout.titles))
        and max(widths, default=named) == named
    ):
        fits = True  # However many rows omit their last fields.
    elif named > 1 and not layout.titles and not dialect.is_spaced and 2 * split >= len(widths):
        fits = (
            " " not in "".join(layout.header_cells) or layout.regularity >= _MOST
        )  # Bad rows get a message.
    else:
        is_ragged_table = layout.order >= 0.5 and split >= _MOST * len(widths)
        fits = layout.usual_width > 1 and (layout.regularity >= _MOST or is_ragged_table)
    return [layout.known, 2 * fits, layout.order, layout.regularity, split + (named > 1)]


def _has_decimal_commas(single: Layout, commas: Layout) -> bool:
    """A single column needs no delimiter, so a spreadsheet leaves the commas in its numbers unquoted."""
    if not single.body or not all(is_number(cell) or is_missing(cell) for (cell,) in single.body):
        return False
    if single.header is None:
        return commas.regularity < 1
    return "," not in single.header_cells[0]
