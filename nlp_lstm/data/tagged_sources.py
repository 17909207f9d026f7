"""Tagged sentences from any source: CoNLL files, and token lists in tables and Hub data sets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from nlp_lstm.data.column_samples import ColumnSample
from nlp_lstm.data.conll import Column, read_conll
from nlp_lstm.data.delimited import DelimitedFile
from nlp_lstm.data.labels import label_key
from nlp_lstm.data.numbered import Numbered
from nlp_lstm.data.tables import Table, holds_table, is_table, read_table
from nlp_lstm.data.tagged_sentences import TaggedSentences
from nlp_lstm.data.tagged_tables import SENTENCE_IDS, TaggedTable, holds_ids
from nlp_lstm.data.text_files import find_files, format_suffix, input_lines, read_text, split_lines
from nlp_lstm.errors import UserError

_WORD_COLUMNS = ("tokens", "words", "token", "word")
_TEXT_COLUMNS = ("text", "sentence")
_TAG_COLUMNS = ("tags", "ner_tags", "labels", "upos", "pos_tags", "tag", "label", "ner", "ner_tag", "pos")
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

    def read_files(self, paths: Sequence[str | Path], encoding: str) -> TaggedSentences:
        parts = []
        for path in find_files(paths):
            if self._is_table(path, encoding):
                parts.append(self.read_rows(read_table(path, encoding, self._names)))
            else:
                parts += map(self._named, read_conll(path, encoding, self.text_column, self.label_column))
        if not (sentences := TaggedSentences.join(parts)):
            raise UserError(f"There are no tagged sentences in {', '.join(map(str, paths))}.")
        return sentences

    def read_inputs(self, path: Path, encoding: str) -> Iterator[str | Sequence[str]]:
        """For prediction: the rows of a table, the sentences of a file named as CoNLL, or else lines."""
        is_conll = format_suffix(path) in _CONLL_SUFFIXES
        has_columns = not is_conll and holds_table(path, encoding, self._names)
        if self._is_table(path, encoding) or (has_columns and self._is_table_of_texts(path, encoding)):
            table = read_table(path, encoding, self._names)
            unnamed = table.unnamed_texts()
            if unnamed is None or not table.sample(unnamed).is_wordy:
                unnamed = _unnamed_words(table)
            usual = (*_WORD_COLUMNS, *_TEXT_COLUMNS)
            column = table.column(_name(self.text_column), usual, "--text-column", unnamed)
            return TaggedTable(table, column).inputs()
        if is_conll or has_columns:
            parts = read_conll(path, encoding, self.text_column, None, tagged=False)
            return (words for part in parts for words in part.words.tolist())
        return input_lines(path, encoding)

    @property
    def _names(self) -> list[str]:
        chosen = filter(None, map(_name, (self.text_column, self.label_column)))
        return [*chosen, *_WORD_COLUMNS, *_TEXT_COLUMNS, *_TAG_COLUMNS, *SENTENCE_IDS]

    def _is_table(self, path: Path, encoding: str) -> bool:
        """A CoNLL file is often named .tsv, so that name needs two known names in a header, or rows unlike CoNLL's."""
        if is_table(path) and format_suffix(path) != ".tsv":
            return True
        by_number = any(str(column).isdecimal() for column in (self.text_column, self.label_column))
        if by_number or format_suffix(path) in _CONLL_SUFFIXES or not path.is_file():
            return False
        layout = DelimitedFile(path, encoding, self._names).layout
        if layout.known > 1 or not holds_table(path, encoding, self._names) or layout.regularity < 1:
            return layout.known > 1
        first, last = (
            ColumnSample(row[at] for row in layout.body)
            for at in (0, min(max(layout.columns), layout.usual_width - 1))
        )
        return (len(layout.columns) == 2 and last.is_wordy) or (len(layout.columns) > 2 and holds_ids(first))

    def _is_table_of_texts(self, path: Path, encoding: str) -> bool:
        """Unlike a CoNLL file, it has a header that names texts, a single column, or no blank line between rows."""
        layout = DelimitedFile(path, encoding, _TEXT_COLUMNS).layout
        lines = pairwise(split_lines(read_text(path, encoding)))
        has_breaks = (line.strip() and not before.strip() for before, line in lines)
        return layout.known > 0 or len(layout.columns) < 2 or not any(has_breaks)

    def read_rows(self, table: Table) -> TaggedSentences:
        usual = (*_WORD_COLUMNS, *_TEXT_COLUMNS)
        words = table.column(_name(self.text_column), usual, "data.text_column", _unnamed_words(table))
        last = table.columns[-1] if table.columns[-1] != words else None
        tags = table.column(_name(self.label_column), _TAG_COLUMNS, "data.label_column", last)
        return self._named(TaggedSentences.of(TaggedTable(table, words).sentences(tags)))

    def _named(self, sentences: TaggedSentences) -> TaggedSentences:
        if not self.tag_names:
            return sentences
        names = list(sentences.tags.distinct)
        for index, tag in enumerate(map(label_key, names)):
            if tag.isdecimal():
                if int(tag) >= len(self.tag_names):
                    raise UserError(
                        f"{sentences.place(sentences.tags.first(names[index]))}: the tag {tag} has no name, as "
                        f"data.tag_names names only 0 to {len(self.tag_names) - 1}."
                    )
                names[index] = self.tag_names[int(tag)]
        return replace(sentences, tags=Numbered.named(sentences.tags.numbers, names))


def _unnamed_words(table: Table) -> str:
    """As in a CoNLL file, they come first, or after a number."""
    return table.columns[len(table.columns) > 2 and table.sample(table.columns[0]).kind == "number"]


def _name(column: Column) -> str | None:
    return None if column is None else str(column)
