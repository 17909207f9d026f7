"""Where labelled texts come from: tables, a folder for each class, the Hub, or a generated demo."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import starmap
from pathlib import Path
from typing import NamedTuple, Protocol

from nlp_lstm.checks import check_choice
from nlp_lstm.data import fasttext
from nlp_lstm.data.cache import file_digest
from nlp_lstm.data.generated_recall import generate_recall
from nlp_lstm.data.generated_reviews import generate_reviews
from nlp_lstm.data.hub import HubDataset
from nlp_lstm.data.labels import label_key
from nlp_lstm.data.origin import Origin
from nlp_lstm.data.rows import HIDDEN
from nlp_lstm.data.survey_rows import count_heading_rows
from nlp_lstm.data.tables import SUFFIXES, Table, holds_table, hub_table, is_table, read_table, tables_among
from nlp_lstm.data.text_files import find_files, input_lines, read_text, typed_path
from nlp_lstm.data.text_sources import USUAL_TEXT, HubSplit, Paths, path_names
from nlp_lstm.errors import UserError

_log = logging.getLogger(__name__)

# Where a data set has both of the first two, `label` is only the number of the class.
_USUAL_LABEL = ("label_text", "label", "sentiment", "class", "category", "target", "polarity", "labels")
# So few rows need not repeat a label.
_FEW_ROWS = 8
_SPLITS = frozenset(("train", "training", "val", "valid", "validation", "dev", "test", "testing"))


class Example(NamedTuple):
    text: str
    label: str
    # The file and line, for messages.
    place: str


@dataclass(frozen=True)
class Columns:
    """The columns that a user chose. Without a choice, those of training come before the usual names."""

    text: str | None = None
    label: str | None = None
    trained: "Columns | None" = None

    @property
    def names(self) -> list[str]:
        """All that may be looked for."""
        trained = [] if self.trained is None else self.trained.names
        return [*filter(None, (self.text, self.label)), *trained, *USUAL_TEXT, *_USUAL_LABEL]

    def find_text(self, table: Table) -> str:
        first = [self.trained.text] if self.trained and self.trained.text else []
        return table.column(self.text, [*first, *USUAL_TEXT], self.setting("text"), table.unnamed_texts())

    def find_label(self, table: Table) -> str:
        first = [self.trained.label] if self.trained and self.trained.label else []
        unnamed = None if table.has_header else _unnamed_labels(table, self.find_text(table))
        return table.column(self.label, [*first, *_USUAL_LABEL], self.setting("label"), unnamed)

    def setting(self, role: str) -> str:
        return f"data.{role}_column" if self.trained is None else f"--{role}-column"


@dataclass
class Reading:
    """The examples of one split, and a sentence about anything that is not among them."""

    examples: list[Example] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class LabelledSource(Protocol):
    """Its `str` names it in messages."""

    def identity(self) -> object:
        """A JSON value that changes whenever the examples do."""

    def read(self, columns: Columns) -> Reading | None:
        """None if the source turns out to lack this split."""


class LabelledFiles:
    """Tables, folders of tables, and folders that hold a folder of documents for each class."""

    def __init__(self, paths: Paths, encoding: str) -> None:
        self._names, self._encoding = path_names(paths), encoding
        self._files = [(typed_path(name), find_files([name])) for name in self._names]

    def __str__(self) -> str:
        return ", ".join(self._names) or "an empty list of files"

    def identity(self) -> object:
        # Names count, as they give the format or the class.
        files = [(str(file), file_digest(file)) for _, files in self._files for file in files]
        return [self._encoding, self._names, files]

    def read(self, columns: Columns) -> Reading:
        reading = Reading()
        for root, files in self._files:
            documents = [file for file in files if not is_table(file) and root in file.parent.parents]
            tables = [] if documents else [root] if files == [root] else tables_among(files)
            if not documents and not tables:
                tables = [file for file in files if holds_table(file, self._encoding, columns.names)]
            if not documents and not tables:
                raise UserError(
                    f"{root} holds neither tables ({', '.join(SUFFIXES)}) nor a folder for each class."
                )
            _check_classes(root, documents)
            for file in documents:
                text = "".join(read_text(file, self._encoding)).removesuffix("\n")
                reading.examples.append(Example(text, file.relative_to(root).parts[0], str(file)))
            for file in tables:
                if fasttext.is_labelled(file, self._encoding):
                    reading.examples += starmap(Example, fasttext.read_examples(file, self._encoding))
                    continue
                table = read_table(file, self._encoding, columns.names, reading.notes.append)
                _read_rows(table, columns, reading)
            if unread := sorted(set(files) - {*documents, *tables}):
                kind = "documents in the folder of a class" if documents else "tables"
                reading.notes.append(f"Files in {root} not read, as they are not {kind}: {_some(unread)}.")
        return reading


class LabelledHub(HubSplit):
    def read(self, columns: Columns) -> Reading | None:
        table = hub_table(self.dataset, self.split)
        if table is None:
            return None
        reading = Reading()
        _read_rows(
            replace(table, tell=reading.notes.append), columns, reading, hidden=self._hidden_labels(columns)
        )
        return reading

    def _hidden_labels(self, columns: Columns) -> tuple[str, ...]:
        """Where classes have no names, -1 is hidden unless it is one of those of training, as in -1, 0, 1."""
        train = hub_table(self.dataset, "train")
        assert train is not None
        label = columns.find_label(train)
        return (HIDDEN,) if any(row.values[label] == "-1" for row in train.rows) else (HIDDEN, "-1")


@dataclass(frozen=True)
class GeneratedTexts:
    name: str
    # Each text with its label.
    rows: list[tuple[str, str]]

    def __str__(self) -> str:
        return f"the generated {self.name}"

    def identity(self) -> object:
        return self.rows

    def read(self, columns: Columns) -> Reading:
        return Reading([Example(text, label, str(self)) for text, label in self.rows])


def labelled_sources(origin: Origin, encoding: str) -> dict[str, LabelledSource]:
    preset = origin.preset
    dataset = None if preset.hub is None else HubDataset(preset.hub, preset.hub_config)
    if preset.downloads:
        raise UserError("This data preset is for another task: it has no labelled texts.")
    sources: dict[str, LabelledSource] = {}
    for split, paths in origin.paths.items():
        if paths is not None:
            sources[split] = LabelledFiles(paths, encoding)
        elif dataset is not None:
            sources[split] = LabelledHub(dataset, split)
        elif preset.demo == "recall":
            sources[split] = GeneratedTexts("recall texts", generate_recall(preset.delay, split))
        elif preset.demo is not None:
            check_choice("The demo of a classifier", preset.demo, ["reviews", "recall"])
            sources[split] = GeneratedTexts("reviews", generate_reviews()[split])
    return sources


def read_texts(path: Path, encoding: str, columns: Columns) -> Iterator[str]:
    """The text of every row of a table, or else every line."""
    if fasttext.is_labelled(path, encoding):
        return fasttext.read_texts(path, encoding)
    if columns.text is None and not holds_table(path, encoding, columns.names):
        return input_lines(path, encoding)
    notes: list[str] = []
    table = read_table(path, encoding, columns.names, notes.append)
    is_chosen = columns.text is not None or table.find(columns.names) is not None
    if not (is_chosen or is_table(path) or table.has_header or table.unnamed_texts()):
        return input_lines(path, encoding)  # They merely hold tabs.
    for note in notes:
        _log.warning("%s", note)
    return replace(table, tell=_log.warning).inputs(columns.find_text(table))


def _check_classes(root: Path, documents: list[Path]) -> None:
    names = sorted({file.relative_to(root).parts[0] for file in documents})
    if names and _SPLITS.issuperset(map(str.casefold, names)):
        raise UserError(
            f"The folders in {root} are splits, not classes: {', '.join(names)}. Name one of them, such as "
            f"{root / names[-1]}."
        )


def _unnamed_labels(table: Table, text_column: str) -> str | None:
    """The one column beside the texts whose values repeat."""
    others = {name: table.sample(name) for name in table.columns if name != text_column}
    found = [name for name, sample in others.items() if sample.repeats]
    if len(others) == 1 and len(table.head) < _FEW_ROWS:
        found = [name for name, sample in others.items() if not sample.is_wordy]
    return found[0] if len(found) == 1 else None


def _read_rows(table: Table, columns: Columns, reading: Reading, hidden: tuple[str, ...] = (HIDDEN,)) -> None:
    text_column, label_column = columns.find_text(table), columns.find_label(table)
    if text_column == label_column:
        raise UserError(f"{table.name}: the column {text_column!r} cannot be both the text and the label.")
    if not table.has_header:
        table.tell(
            f"The texts of {table.name} are taken from column {text_column}, and the labels from {label_column}."
        )
    withheld = 0
    examples: list[Example] = []
    alone: dict[str, str] = {}
    for block in table.without_subheaders(2).data_blocks():
        for row in block.odd_rows([label_column, text_column]):
            if not (label := (row.text(label_column) or "").strip()):
                raise UserError(
                    f"{row.place}: this row has no label in {label_column!r}. Add one, or remove it."
                )
            if label not in hidden and row.text(text_column) is None and not table.is_typed:
                alone.setdefault(label_key(label), row.place)
        rows = zip(
            block.columns[text_column], map(str.strip, block.columns[label_column]), block.places, strict=True
        )
        kept = [Example(text or "", label, place) for text, label, place in rows if label not in hidden]
        examples += kept
        withheld += len(block) - len(kept)
    if table.has_header:
        texts, labels = [each.text for each in examples], [each.label for each in examples]
        for _ in range(count_heading_rows(texts, labels, (text_column, label_column))):
            heading = examples.pop(0)
            table.tell_subheader(heading.place, [heading.text, heading.label])
    if len(examples) > 1 and not any(each.text.strip() for each in examples):
        raise UserError(
            f"{table.name}: the column {text_column!r} is empty. Choose the texts with {columns.setting('text')}."
        )
    # A row may omit an empty text. But the end of a text with an unquoted line break looks the same.
    for example in examples if alone else ():
        if example.text:
            alone.pop(label_key(example.label), None)
    for label, place in alone.items():
        raise UserError(
            f"{place}: this row has no text, and no text has the label {label!r}. Put quotes around a field "
            "that holds a line break."
        )
    reading.examples += examples
    if withheld:
        reading.notes.append(f"Rows with a hidden label (-1) left out of {table.name}: {withheld:,}.")


def _some(files: list[Path]) -> str:
    return ", ".join(file.name for file in files[:3]) + (f" and {len(files) - 3:,} more" if files[3:] else "")
