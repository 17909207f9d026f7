"""Where each split of a corpus comes from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from nlp_lstm.checks import check_choice
from nlp_lstm.data.cache import file_digest
from nlp_lstm.data.download import download
from nlp_lstm.data.hub import HubDataset, HubText
from nlp_lstm.data.tables import Table, holds_table, read_table
from nlp_lstm.data.text_files import find_files, input_lines, read_text

USUAL_TEXT = ("text", "sentence", "review", "content", "document", "tweet", "comment", "message", "body")

Paths = str | Path | Sequence[str | Path]


def path_names(paths: Paths) -> list[str]:
    # `str` also mends names that the configuration took for numbers.
    return [str(path) for path in (paths if isinstance(paths, list | tuple) else [paths])]


class TextSource(Protocol):
    """Running text. Its `str` names it in messages."""

    def identity(self) -> object:
        """A JSON value that changes whenever the text does."""

    def read(self) -> Iterator[str] | None:
        """Pieces of the text, with LF after every line; None if the source turns out to lack this split."""


@dataclass(frozen=True)
class TextColumn:
    """Which column of a table a language model reads."""

    chosen: str | None = None
    setting: str = "data.text_column"
    # Without a choice, that of training comes before the usual names.
    trained: str | None = None

    @property
    def _usual(self) -> Sequence[str]:
        return USUAL_TEXT if self.trained is None else (self.trained, *USUAL_TEXT)

    def is_in(self, file: Path, encoding: str) -> bool:
        return self.chosen is not None or holds_table(file, encoding, self._usual, needs_header=True)

    def open(self, file: Path, encoding: str) -> tuple[Table, str]:
        table = read_table(file, encoding, self._usual if self.chosen is None else [self.chosen])
        return table, table.column(self.chosen, self._usual, self.setting, table.unnamed_texts())

    def inputs(self, file: Path, encoding: str) -> Iterator[str]:
        """The text of every row of a table, or else every line."""
        if not self.is_in(file, encoding):
            return input_lines(file, encoding)
        table, column = self.open(file, encoding)
        return table.inputs(column)


class FileText:
    """Files and folders, one after another. A table gives a line for each row."""

    def __init__(self, paths: Paths, encoding: str, column: TextColumn = TextColumn()) -> None:
        self._names = path_names(paths)
        self._encoding, self._column = encoding, column
        # Each file, and whether it is a table. In a folder of other text, such as source code, none is.
        self._files: list[tuple[Path, bool]] = []
        for name in self._names:
            files = find_files([name])
            are_tables = all(column.is_in(file, encoding) for file in files)
            self._files += [(file, are_tables) for file in files]

    def __str__(self) -> str:
        return ", ".join(self._names) or "an empty list of files"

    def identity(self) -> object:
        return [
            self._encoding,
            self._column.chosen,
            self._column.trained,
            [(file_digest(file), kind) for file, kind in self._files],
        ]

    def read(self) -> Iterator[str]:
        for file, holds_rows in self._files:
            if holds_rows:
                table, column = self._column.open(file, self._encoding)
                yield from ((row.text(column) or "").removesuffix("\n") + "\n" for row in table.data_rows())
            else:
                yield from read_text(file, self._encoding)


@dataclass(frozen=True)
class HubSplit:
    """What the sources that read a split's rows have in common."""

    dataset: HubDataset
    split: str

    def __str__(self) -> str:
        return f"the {self.split} split of {self.dataset.name}"

    def identity(self) -> object:
        return [self.dataset.identity(), self.split]


class PythonReference:
    """The prose of the language reference that every Python installation carries, a paragraph to a line."""

    def __str__(self) -> str:
        return "Python's language reference"

    def identity(self) -> object:
        return list(self.read())

    def read(self) -> Iterator[str]:
        from pydoc_data.topics import topics

        paragraphs = (
            " ".join(paragraph.split())
            for topic in sorted(topics)
            for paragraph in re.split(r"\n\s*\n", topics[topic])
        )
        # Topics overlap, and a repeated paragraph could land in both training and validation.
        for paragraph in dict.fromkeys(paragraphs):
            if paragraph[:1].isupper() and paragraph.endswith((".", ":")):
                yield paragraph + "\n"


_DEMOS = {"pydoc": PythonReference}


@dataclass(frozen=True)
class Preset:
    """Named data: a demo, a Hub data set, or a `url` and `sha256` for each split."""

    demo: str | None = None
    hub: str | None = None
    hub_config: str | None = None
    downloads: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The source and target columns of a translator's data set.
    languages: Sequence[str] = ()
    # The steps between the cue and the answer in the recall demo.
    delay: int = 200

    def source(self, split: str, text_column: str) -> TextSource | None:
        if self.hub is not None:
            return HubText(HubDataset(self.hub, self.hub_config), split, text_column)
        if split in self.downloads:
            return FileText(download(**self.downloads[split]), "utf-8")
        if self.demo is not None and split == "train":
            check_choice("The demo of a language model", self.demo, _DEMOS)
            return _DEMOS[self.demo]()
        return None
