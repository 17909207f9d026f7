"""Tables of tagged text, with a row for each sentence or for each token."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from nlp_lstm.data.column_samples import ColumnSample
from nlp_lstm.data.rows import HIDDEN, Row
from nlp_lstm.data.table_layout import is_unnamed
from nlp_lstm.data.tables import Table
from nlp_lstm.data.tagged_sentences import TaggedSentence
from nlp_lstm.data.token_lines import DOCUMENT_START
from nlp_lstm.errors import UserError

SENTENCE_IDS = ("sentence_id", "sentence #", "sent_id", "sentence_idx", "sentence")
# An item of a list as Python, NumPy or JSON prints it. NumPy puts no commas between them.
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d++"""
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM})[,\s]*+)*+\]")


@dataclass(frozen=True)
class TaggedTable:
    table: Table
    word_column: str

    def sentences(self, tag_column: str) -> Iterator[TaggedSentence]:
        if self._holds_sentences(tag_column):
            yield from self._whole_sentences(tag_column)
            return
        for rows in self._token_rows(tag_column):
            words, tags = ([row.required(name) for row in rows] for name in (self.word_column, tag_column))
            yield _sentence_of_rows(words, tags, rows)

    def inputs(self) -> Iterator[str | Sequence[str]]:
        """For prediction: each row's text or list of tokens, or the sentences of a table of tokens."""
        column = self.word_column
        has_breaks = self.table.find(SENTENCE_IDS) not in (None, column) or len(self.table.columns) > 1
        is_named = self.table.find(["token", "word"]) == column
        is_whole = self.table.find(["text", "sentence"]) == column or self._holds_sentences(column)
        self.table.tell_choice(column)
        if is_named or (has_breaks and not is_whole and not self.table.sample(column).is_wordy):
            return ([row.required(column) for row in rows] for rows in self._token_rows())
        return (
            _tokens(row, column) if _is_list(row, column) else row.as_input(column) for row in self.table.rows
        )

    def _holds_sentences(self, column: str) -> bool:
        """Whether the column has lists, or several items with spaces between them."""
        several = [
            _is_list(row, column) or " " in (row.text(column) or "").strip() for row in self.table.head
        ]
        return 2 * sum(several) >= len(several)

    def _whole_sentences(self, tag_column: str) -> Iterator[TaggedSentence]:
        left_out = []
        for row in self.table.rows:
            if self.table.is_header(row):
                continue
            words, tags = (
                ([], []) if row.is_empty else (_tokens(row, name) for name in (self.word_column, tag_column))
            )
            if len(words) != len(tags):
                raise UserError(f"{row.place}: there are {len(words)} tokens but {len(tags)} tags.")
            if not words or HIDDEN in tags:
                left_out.append(row.place)
                continue
            tags = [tag.strip() for tag in tags]
            if "" in tags:
                raise UserError(f"{row.place}: {words[tags.index('')]!r} has no tag.")
            yield TaggedSentence(words, tags, row.place)
        if left_out:
            self.table.tell(
                f"Rows left out for having no tokens, or hidden tags: {len(left_out):,}. The first is {left_out[0]}."
            )

    def _token_rows(self, tag_column: str | None = None) -> Iterator[list[Row]]:
        """An empty row ends a sentence, and so does a new id. An id may stand on a sentence's first row alone."""
        id_column = self.table.find(SENTENCE_IDS)
        first = next((name for name in self.table.columns if not is_unnamed(name)), self.word_column)
        if id_column is None and first != tag_column and holds_ids(self.table.sample(first)):
            id_column = first
        rows: list[Row] = []
        current = ""
        for row in self.table.rows:
            word = (row.text(self.word_column) or "").strip()
            is_comment = word.startswith("# ") and not rows
            is_break = (
                is_comment or word.startswith(DOCUMENT_START) or _is_gap(row) or self.table.is_header(row)
            )
            name = (id_column not in (None, self.word_column) and row.text(str(id_column))) or current
            if rows and (is_break or name != current):
                yield rows
                rows = []
            current = name
            if not is_break:
                rows.append(row)
        if rows:
            yield rows


def holds_ids(column: ColumnSample) -> bool:
    """Whether its numbers count sentences. Those that count words change on every row, and tags come back."""
    runs = [number for number, _ in groupby(column.cells)]
    return column.kind == "number" and 2 * len(runs) <= len(column.cells) and 2 * len(set(runs)) > len(runs)


def _is_gap(row: Row) -> bool:
    """It is empty, but for the index that pandas gives it."""
    return Row(
        row.place, {name: value for name, value in row.values.items() if not is_unnamed(name)}
    ).is_empty


def _sentence_of_rows(words: list[str], tags: list[str], rows: Sequence[Row]) -> TaggedSentence:
    """Every place ends in a word and a number, such as "a.csv, line 7"."""
    source, unit, _ = rows[0].place.rsplit(" ", 2)
    lines = [int(row.place.rpartition(" ")[2]) for row in rows]
    return TaggedSentence(words, tags, source.removesuffix(","), lines, unit=unit)


def _is_list(row: Row, column: str) -> bool:
    value = row.values.get(column)
    return isinstance(value, list) or (
        isinstance(value, str) and bool(_PRINTED_LIST.fullmatch(value.strip()))
    )


def _tokens(row: Row, column: str) -> list[str]:
    values = row.values.get(column)
    if isinstance(values, str):
        if _is_list(row, column):
            values = [_unquoted(item, row, column) for item in re.findall(_ITEM, values)]
        else:
            values = re.findall(r"[^ \t\n]+", values)  # A token may hold a no-break space.
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise UserError(f"{row.place}: {column!r} must be a list with a value for each token.")
    row.check_unicode(column, values)
    return values


def _unquoted(item: str, row: Row, column: str) -> str:
    if item[0] not in "'\"" or "\\" not in item:
        return item[1:-1] if item[0] in "'\"" else item
    with suppress(ValueError):
        return json.loads(item)
    try:
        with warnings.catch_warnings(action="ignore"):  # Of a backslash that escapes nothing.
            return ast.literal_eval(item)
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{row.place}: {item} in {column!r} is not a well-formed string.") from error
