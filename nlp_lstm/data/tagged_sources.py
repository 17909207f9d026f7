"""Tagged sentences from any source: CoNLL files, and token lists in tables and Hub data sets."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from nlp_lstm.data.conll import Column, TaggedSentence, read_conll
from nlp_lstm.data.tables import HIDDEN, Row, Table, is_table, read_table
from nlp_lstm.data.text_files import find_files, read_text, split_lines
from nlp_lstm.errors import UserError
from nlp_lstm.limits import PlacedText, placed_lines

_log = logging.getLogger(__name__)

_WORD_COLUMNS = ("tokens", "words")
_TEXT_COLUMNS = ("text", "sentence")
_TAG_COLUMNS = ("tags", "ner_tags", "labels", "upos", "pos_tags")
_CONLL_SUFFIXES = (".conllu", ".conll", ".iob", ".iob2", ".bio")


@dataclass(frozen=True)
class TaggedFormat:
    """Where words and tags are found. A model keeps this, so that `evaluate` reads files as training did."""

    text_column: Column = None
    label_column: Column = None
    # What the tags 0, 1, 2, ... stand for.
    tag_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        names = self.tag_names
        if names is not None and not (isinstance(names, list) and all(isinstance(x, str) for x in names)):
            raise UserError(f"data.tag_names must be a list of names, such as [O,B-X,I-X], not {names!r}.")

    def read_files(self, paths: Sequence[str | Path], encoding: str) -> list[TaggedSentence]:
        sentences: list[TaggedSentence] = []
        for path in find_files(paths):
            # A CoNLL file is often named .tsv, and a TSV table cannot hold lists.
            if is_table(path) and not _has_suffix(path, (".tsv",)):
                sentences += self.read_rows(read_table(path, encoding))
            else:
                sentences += map(self._named, read_conll(path, encoding, self.text_column, self.label_column))
        if not sentences:
            raise UserError(f"There are no tagged sentences in {', '.join(map(str, paths))}.")
        return sentences

    def read_inputs(self, path: Path, encoding: str) -> Iterator[str | Sequence[str]]:
        """For prediction: the rows of a table, the sentences of a file named as CoNLL, or else lines."""
        if is_table(path) and not self._is_conll_named_tsv(path, encoding):
            table = read_table(path, encoding)
            column = table.column(_name(self.text_column), (*_WORD_COLUMNS, *_TEXT_COLUMNS), "--text-column")
            return (
                _strings(row, column)
                if isinstance(row.values.get(column), list)
                else PlacedText.at(row.place, row.text(column) or "")
                for row in table.rows
            )
        if _has_suffix(path, (*_CONLL_SUFFIXES, ".tsv")):
            return (each.words for each in read_conll(path, encoding, self.text_column, None, tagged=False))
        return placed_lines(split_lines(read_text(path, encoding)), path)

    def _is_conll_named_tsv(self, path: Path, encoding: str) -> bool:
        """It has columns and blank lines between its rows, and no header that names whole texts."""
        if not _has_suffix(path, (".tsv",)):
            return False
        header = [column.strip().casefold() for column in read_table(path, encoding).columns]
        if len(header) < 2 or set(header) & set(_TEXT_COLUMNS):
            return False
        lines = pairwise(split_lines(read_text(path, encoding)))
        return any(line.strip() and not before.strip() for before, line in lines)

    def read_rows(self, table: Table) -> Iterator[TaggedSentence]:
        word_column = table.column(_name(self.text_column), _WORD_COLUMNS, "data.text_column")
        tag_column = table.column(_name(self.label_column), _TAG_COLUMNS, "data.label_column")
        left_out = []
        for row in table.rows:
            words, tags = _strings(row, word_column), _strings(row, tag_column)
            if len(words) != len(tags):
                raise UserError(f"{row.place}: there are {len(words)} tokens but {len(tags)} tags.")
            if not words or HIDDEN in tags:
                left_out.append(row.place)
                continue
            tags = [tag.strip() for tag in tags]
            if "" in tags:
                raise UserError(f"{row.place}: {words[tags.index('')]!r} has no tag.")
            yield self._named(TaggedSentence(words, tags, row.place))
        if left_out:
            _log.warning(
                "Rows left out for having no tokens, or hidden tags: %d. The first is %s.",
                len(left_out),
                left_out[0],
            )

    def _named(self, sentence: TaggedSentence) -> TaggedSentence:
        if not self.tag_names:
            return sentence
        tags = list(sentence.tags)
        for index, tag in enumerate(tags):
            if tag.isdecimal():
                if int(tag) >= len(self.tag_names):
                    raise UserError(
                        f"{sentence.place(index)}: the tag {tag} has no name, as data.tag_names names only "
                        f"0 to {len(self.tag_names) - 1}."
                    )
                tags[index] = self.tag_names[int(tag)]
        return replace(sentence, tags=tags)


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffixes)


def _name(column: Column) -> str | None:
    return None if column is None else str(column)


def _strings(row: Row, column: str) -> list[str]:
    values = row.values.get(column)
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise UserError(
            f"{row.place}: {column!r} must be a list with a value for each token. Token lists are read from "
            "JSON Lines and Parquet files."
        )
    row.check_unicode(column, values)
    return values
