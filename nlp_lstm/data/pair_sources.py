"""Where pairs of texts come from: aligned files, tables, the Hub, or the generated demo."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from nlp_lstm.checks import check_choice
from nlp_lstm.data.cache import file_digest
from nlp_lstm.data.generated_dates import generate_dates
from nlp_lstm.data.hub import HubDataset
from nlp_lstm.data.origin import Origin
from nlp_lstm.data.rows import Row, blocks_of
from nlp_lstm.data.table_layout import is_unnamed
from nlp_lstm.data.tables import SUFFIXES, Table, holds_table, hub_table, is_table, read_table
from nlp_lstm.data.text_files import find_files, input_lines, read_text, split_lines, typed_path
from nlp_lstm.data.text_sources import HubSplit, Paths, path_names
from nlp_lstm.errors import UserError

_USUAL = {
    "source": ("source", "src", "source_text", "input", "input_text", "text"),
    "target": ("target", "tgt", "trg", "target_text", "output", "output_text", "translation"),
}
# On the Hub, this column often holds a text for each language.
_NESTED = "translation"


class Pair(NamedTuple):
    source: str
    target: str
    # The file and line, for messages.
    place: str


@dataclass(frozen=True)
class PairColumns:
    """The columns that a user chose. Without a choice, those of training come before the usual names."""

    source: str | None = None
    target: str | None = None
    trained: "PairColumns | None" = None

    @property
    def names(self) -> list[str]:
        """All that may be looked for."""
        trained = [] if self.trained is None else self.trained.names
        return [*filter(None, (self.source, self.target)), *trained, *_USUAL["source"], *_USUAL["target"]]

    def find(self, table: Table, role: str) -> str:
        trained = getattr(self.trained, role, None)
        setting = f"data.{role}_column" if self.trained is None else f"--{role}-column"
        # With no header, the source comes first, as it does among aligned files.
        unnamed = {"source": "1", "target": "2"}[role] if len(table.columns) <= 2 else None
        usual = [*([trained] if trained else []), *_USUAL[role]]
        return table.column(
            getattr(self, role), usual, setting, unnamed if unnamed in table.columns else None
        )

    def find_both(self, table: Table) -> tuple[str, str]:
        """Of two columns, choosing one is enough. The order of named columns never gives the direction."""
        named = [name for name in table.columns if not is_unnamed(name)]
        if len(named) == 2 and (self.source is None) != (self.target is None):
            chosen = self.find(table, "target" if self.source is None else "source")
            other = next(name for name in named if name != chosen)
            return (other, chosen) if self.source is None else (chosen, other)
        source, target = self.find(table, "source"), self.find(table, "target")
        if source == target:
            raise UserError(f"{table.name}: the column {source!r} cannot be both the source and the target.")
        return source, target


@dataclass
class PairReading:
    pairs: list[Pair] = field(default_factory=list)
    # Those that the last table turned out to have.
    columns: PairColumns = field(default_factory=PairColumns)
    # What was skipped or assumed.
    notes: list[str] = field(default_factory=list)

    def add_table(self, table: Table, columns: PairColumns) -> None:
        table = replace(_with_languages(table), tell=self.notes.append)
        source, target = columns.find_both(table)
        if not table.has_header:
            table.tell(
                f"The sources of {table.name} are taken from column {source}, and the targets from {target}."
            )
        for row in table.data_rows():
            self.pairs.append(Pair(row.text(source) or "", row.text(target) or "", row.place))
        self.columns = PairColumns(source, target)

    def add_aligned(self, source: Path, target: Path, encoding: str) -> None:
        sources, targets = (list(split_lines(read_text(file, encoding))) for file in (source, target))
        common = min(len(sources), len(targets))
        # An editor may leave blank lines at the end of one file.
        if any(line.strip() for line in sources[common:] + targets[common:]):
            raise UserError(
                f"{source} has {len(sources):,} lines and {target} has {len(targets):,}. "
                "Aligned files must have the same number, with each translation on the line of its source."
            )
        for line, texts in enumerate(zip(sources, targets, strict=False), 1):
            self.pairs.append(Pair(*texts, f"{source}, line {line}"))


class PairSource(Protocol):
    """Its `str` names it in messages."""

    def identity(self) -> object:
        """A JSON value that changes whenever the pairs do."""

    def read(self, columns: PairColumns) -> PairReading | None:
        """None if the source turns out to lack this split."""


class PairFiles:
    """Tables, folders of tables, and plain files, of which each source is followed by its target."""

    def __init__(self, paths: Paths, encoding: str) -> None:
        self._names, self._encoding = path_names(paths), encoding
        files = find_files(self._names)
        self._plain = [file for file in files if not is_table(file)]
        if all(holds_table(file, encoding, PairColumns().names) for file in self._plain):
            self._plain = []
        self._tables = [file for file in files if file not in self._plain]
        named = {typed_path(name) for name in self._names}
        # In a folder, only the order of the names would tell the source from the target.
        if unpaired := [file for file in self._plain if file not in named] or (
            self._plain[-1:] if len(self._plain) % 2 else []
        ):
            raise UserError(
                f"{unpaired[0]} is not a table ({', '.join(SUFFIXES)}), nor one of two aligned files. Name the "
                "source file and then the target file: data.train=[train.de,train.en], or "
                "evaluate MODEL test.de test.en."
            )

    def __str__(self) -> str:
        return ", ".join(self._names) or "an empty list of files"

    def identity(self) -> object:
        # Names count, as they give the format and appear in the notes.
        return [self._encoding, [(str(file), file_digest(file)) for file in self._plain + self._tables]]

    def read(self, columns: PairColumns) -> PairReading:
        reading = PairReading()
        for source, target in zip(self._plain[::2], self._plain[1::2], strict=True):
            reading.add_aligned(source, target, self._encoding)
        for file in self._tables:
            reading.add_table(read_table(file, self._encoding, columns.names, reading.notes.append), columns)
        return reading


class PairHub(HubSplit):
    def read(self, columns: PairColumns) -> PairReading | None:
        table = hub_table(self.dataset, self.split)
        if table is None:
            return None
        reading = PairReading()
        reading.add_table(table, columns)
        return reading


@dataclass(frozen=True)
class GeneratedDates:
    split: str

    def __str__(self) -> str:
        return "the generated dates"

    def identity(self) -> object:
        return generate_dates()[self.split]

    def read(self, columns: PairColumns) -> PairReading:
        return PairReading([Pair(*texts, str(self)) for texts in generate_dates()[self.split]])


def pair_sources(origin: Origin, encoding: str) -> dict[str, PairSource]:
    preset = origin.preset
    dataset = None if preset.hub is None else HubDataset(preset.hub, preset.hub_config)
    if preset.downloads:
        raise UserError("This data preset is for another task: it has no pairs of texts.")
    sources: dict[str, PairSource] = {}
    for split, paths in origin.paths.items():
        if paths is not None:
            sources[split] = PairFiles(paths, encoding)
        elif dataset is not None:
            sources[split] = PairHub(dataset, split)
        elif preset.demo is not None:
            check_choice("The demo of a translator", preset.demo, ["dates"])
            sources[split] = GeneratedDates(split)
    return sources


def read_sources(path: Path, encoding: str, columns: PairColumns) -> Iterator[str]:
    """The source of every row of a table, or else every line."""
    # A model that was trained on aligned files may have learnt from lines with tabs in them.
    needs_header = columns.trained is None or columns.trained.source is None
    if columns.source is None and not holds_table(path, encoding, columns.names, needs_header):
        return input_lines(path, encoding)
    table = _with_languages(read_table(path, encoding, columns.names))
    return table.inputs(columns.find(table, "source"))


def _with_languages(table: Table) -> Table:
    """The table with a column for each language in place of a nested `translation` column."""
    if not table.head or not isinstance(table.head[0].values.get(_NESTED), dict):
        return table

    def flattened(row: Row) -> Row:
        values = {name: value for name, value in row.values.items() if name != _NESTED}
        nested = row.values.get(_NESTED)
        return Row(row.place, values | (nested if isinstance(nested, dict) else {}))

    columns = list(flattened(table.head[0]).values)
    return replace(table, columns=columns, blocks=blocks_of(map(flattened, table.rows), columns))
