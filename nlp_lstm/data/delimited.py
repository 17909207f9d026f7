"""Text files with commas, semicolons or tabs between their fields. The content shows which, not the name."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from nlp_lstm.data.grids import Grid, Stretch
from nlp_lstm.data.number_spellings import is_missing, is_number
from nlp_lstm.data.packed_cells import packed_columns
from nlp_lstm.data.rows import batched
from nlp_lstm.data.table_layout import ROWS_LOOKED_AT, Layout, Record, is_blank, most_known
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
# From so many characters of numbers on, Arrow is worth importing.
_CHARACTERS_FOR_ARROW = 1 << 19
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

    def columns(self, text: str, width: int, packed: bool) -> Sequence[Sequence[str]] | None:
        """Of whole lines that have no quoted field. None unless all have `width` fields, to be taken as they are."""
        if self.is_spaced or "\r" in text or (width > 1 and text.isspace()):
            return None
        if packed:  # Arrow takes only ASCII delimiters. It refuses a single column that holds this one.
            return packed_columns(text, "\x1f" if self.delimiter == _NO_DELIMITER else self.delimiter, width)
        if width == 1:
            return None if self.delimiter in text else [text[:-1].split("\n")]
        # Each line end becomes a cell, which shows whether the rows line up.
        cells = text.replace("\n", f"{self.delimiter}\n{self.delimiter}").split(self.delimiter)[:-1]
        count = text.count("\n")
        if len(cells) != count * (width + 1) or cells[width :: width + 1].count("\n") != count:
            return None
        return [cells[at :: width + 1] for at in range(width)]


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
        declared = _DECLARED.fullmatch("".join(self._head[:1]))  # Excel reads such a line.
        if declared:
            self._first_line, self._head = 2, self._head[1:]
        found = [mark for mark in ('"', *_DELIMITERS) if any(mark in line for line in self._head)]
        self._has_quotes = '"' in found
        delimiters = [declared[1]] if declared else [each for each in _DELIMITERS if each in found]
        dialects = list(map(self._dialect_of, delimiters))
        if self._has_quotes:
            dialects += [replace(each, has_quotes=False) for each in dialects if each.delimiter == "\t"]
        self._layouts: dict[_Dialect, Layout] = {}
        self._dialect = self._best([*dialects, _Dialect(_NO_DELIMITER)])
        self.layout = self._layout(self._dialect)
        self._layouts = {self._dialect: self.layout}  # Each holds the first lines.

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
        elif self._has_quotes and any(
            _SPACED_QUOTE.match(field) for _, fields in dialect.records(self._head, 1) for field in fields[1:]
        ):
            dialect = replace(dialect, is_spaced=True)
        layout = self._layout(dialect)
        return Grid(str(self._path), layout, self._parts(dialect, layout), dialect.delimiter)

    def _parts(self, dialect: _Dialect, layout: Layout) -> Iterator[Stretch | Iterator[Record]]:
        """Lines are split many at a time, up to the first quote, which may open a field that spans several."""
        line, name = self._start(dialect, layout), str(self._path)
        texts, packed = self._texts(line), False
        if layout.holds_numbers:
            texts = map("".join, batched(texts, 2 * _CHARACTERS_FOR_ARROW, len))
        is_flush = layout.header is not None or 0 in layout.columns
        for whole in texts:
            if dialect.has_quotes and '"' in whole:
                yield dialect.records(split_lines(chain([whole], texts)), line, name)
                return
            packed = packed or (layout.holds_numbers and len(whole) > _CHARACTERS_FOR_ARROW)
            # Blank lines at the end go apart, as they may be no rows.
            end = len(whole.rstrip("\n")) + 1 if whole.endswith("\n\n") else len(whole)
            for text in filter(None, (whole[:end], whole[end:])):
                columns = dialect.columns(text, layout.width, packed) if is_flush else None
                if columns is None:
                    yield dialect.records(split_lines([text]), line, name)
                    line += text.count("\n")
                else:
                    yield Stretch(range(line, line := line + len(columns[0])), columns)

    def _best(self, dialects: Sequence[_Dialect]) -> _Dialect:
        """The first of those that rank highest. One that cannot beat those before it is not even laid out."""
        commas = next((each for each in dialects if each.delimiter == ","), None)

        def rank(dialect: _Dialect) -> list[float]:
            return _rank(dialect, self._layout(dialect), self._layout(commas) if commas else None)

        def may_beat(dialect: _Dialect, best: _Dialect) -> bool:
            leader = self._layout(best)
            known = most_known(dialect.records(self._head, self._first_line), self._names)
            if known != leader.known:
                return known > leader.known
            if dialect.delimiter == _NO_DELIMITER and _fits(best, leader):  # It needs decimal commas.
                return self._has_quotes or all(map(_is_value, self._head[-1:]))
            return True

        best, *others = dialects
        for each in others:
            if may_beat(each, best) and rank(each) > rank(best):
                best = each
        return best

    def _name_row_numbers(self) -> None:
        """R's `write.table` numbers the rows, in quotes, and gives that column no field in the header."""
        if len(self._head) > 1 and self._head[0].startswith('"') and (row := _R_ROW.match(self._head[1])):
            header, *rows = (fields for _, fields in _Dialect(row[1]).records(self._head, 1))
            if rows and all(
                len(fields) == len(header) + 1 for fields in rows[:-1] or rows
            ):  # The last may be cut.
                self._head[0] = row[1] + self._head[0]

    def _lines(self, first: int) -> Iterator[str]:
        return split_lines(self._texts(first))

    def _texts(self, first: int) -> Iterator[str]:
        """Whole lines from the `first` on, many at a time."""
        pieces: Iterator[str] = islice(read_text(self._path, self._encoding), self._most_pieces)
        start = next(pieces, "")
        pieces = chain([start], pieces)
        top = start.partition("\n")[0]
        if "\r" in top[:-1] and start.count("\r") >= start.count("\n"):  # Excel's "CSV (Macintosh)".
            pieces = (piece.replace("\r\n", "\n").replace("\r", "\n") for piece in _closed(pieces))
        unfinished: list[str] = []
        skipped = first - 1
        for piece in pieces:
            ended, line_end, rest = piece.rpartition("\n")
            if line_end:
                *before, text = "".join([*unfinished, ended, line_end]).split("\n", skipped)
                unfinished, skipped = [], skipped - len(before)
                if text:  # On Windows, a writer that adds a CR to every LF also adds one to CRLF.
                    yield text.replace("\r\n", "\n") if top.endswith("\r") else text
            unfinished.append(rest)

    def _dialect_of(self, delimiter: str) -> _Dialect:
        if not self._has_quotes and f"{delimiter} " not in "\n".join(self._head):
            return _Dialect(delimiter)
        rows = [fields[1:] for _, fields in _Dialect(delimiter).records(self._head, 1) if any(fields[1:])]
        spaced = sum(row[0].startswith(" ") for row in rows)
        return _Dialect(delimiter, is_spaced=spaced > _MOST * len(rows))

    def _layout(self, dialect: _Dialect) -> Layout:
        if dialect not in self._layouts:
            self._layouts[dialect] = Layout(list(dialect.records(self._head, self._first_line)), self._names)
        return self._layouts[dialect]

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


def _rank(dialect: _Dialect, layout: Layout, commas: Layout | None) -> list[float]:
    """How well the dialect explains the first lines. `commas` is how they look if split at those."""
    if dialect.delimiter == _NO_DELIMITER:
        return [layout.known, 3 if commas and _has_decimal_commas(layout, commas) else 1]
    split = sum(len(row) > 1 for row in [layout.header_cells, *layout.body])
    return [layout.known, 2 * _fits(dialect, layout), layout.order, layout.regularity, split]


def _fits(dialect: _Dialect, layout: Layout) -> bool:
    widths, named = [len(row) for row in layout.body], len(layout.header_cells)
    split = sum(width > 1 for width in widths)
    if layout.known:
        return named > 1 or all(row[1:] and is_blank(row[1:]) for row in layout.body)
    if dialect.is_spaced and dialect.delimiter != "\t" and not (layout.order and layout.regularity >= _MOST):
        return False  # This is prose.
    if (
        named > 1
        and (layout.is_sure or not (widths or layout.titles))
        and max(widths, default=named) == named
    ):
        return True  # However many rows omit their last fields.
    if named > 1 and not layout.titles and not dialect.is_spaced and 2 * split >= len(widths):
        return (
            " " not in "".join(layout.header_cells) or layout.regularity >= _MOST
        )  # Bad rows get a message.
    is_ragged_table = layout.order >= 0.5 and split >= _MOST * len(widths)
    return layout.usual_width > 1 and (layout.regularity >= _MOST or is_ragged_table)


def _is_value(cell: str) -> bool:
    return is_number(cell.strip()) or is_missing(cell)


def _has_decimal_commas(single: Layout, commas: Layout) -> bool:
    """A single column needs no delimiter, so a spreadsheet leaves the commas in its numbers unquoted."""
    if not single.body or not all(_is_value(cell) for (cell,) in single.body):
        return False
    if single.header is None:
        return commas.regularity < 1
    return "," not in single.header_cells[0]
