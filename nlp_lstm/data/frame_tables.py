"""Tables of sequences: a manifest has a row for each file, and a long table a row for each frame."""

import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import Self

import numpy as np

from nlp_lstm.data.frame_format import SUFFIXES, Clip, names_frames
from nlp_lstm.data.tables import Row, Table, read_table
from nlp_lstm.data.text_files import read_text, split_blocks
from nlp_lstm.errors import UserError

_TEXTS = ("text", "transcript", "transcription", "sentence", "caption", "target", "label")
_USUAL = {
    "path": (
        *("path", "audio", "frames", "features", "file", "filename", "file_name", "filepath"),
        *("audio_path", "audio_filepath", "wav", "video", "source", "src", "input"),
    ),
    "id": ("sequence_id", "sequence", "seq_id", "series_id", "id"),
    "time": ("time", "timestamp", "time_step", "timestep", "step", "frame", "t"),
    "label": ("label", "class", "activity", "category", "target", "text"),
    "text": _TEXTS,
    "target": _TEXTS,
}
# A column holds paths if so many of its first values look like them.
_ROWS_LOOKED_AT = 20


@dataclass(frozen=True)
class FrameColumns:
    """The columns that a user chose. Without a choice, those of training come before the usual names."""

    # What the task calls its target: "label", "text" or "target".
    role: str
    target: str | None = None
    path: str | None = None
    id: str | None = None
    time: str | None = None
    features: Sequence[str] | None = None
    trained: "FrameColumns | None" = None

    def for_use(self, source: str | None = None, target: str | None = None) -> Self:
        """For reading with a model that was trained on these columns. `source` holds the paths or the ids."""
        path, sequence = (source, None) if self.id is None else (None, source)
        return type(self)(self.role, target, path, sequence, None, self.features, self)

    def find(self, table: Table, kind: str) -> str:
        role = self.role if kind == "target" else kind
        if self.trained is not None:
            setting = f"--{role if kind == 'target' else 'source'}-column"
        else:
            setting = f"data.{'source' if (kind, self.role) == ('path', 'target') else role}_column"
        return table.column(getattr(self, kind), self._usual(kind), setting)

    def find_if_any(self, table: Table, kind: str) -> str | None:
        present = {column.strip().casefold() for column in table.columns}
        wanted = getattr(self, kind) is not None or present & {name.casefold() for name in self._usual(kind)}
        return self.find(table, kind) if wanted else None

    def _usual(self, kind: str) -> list[str]:
        trained = getattr(self.trained, kind, None)
        return list(
            dict.fromkeys([*([trained] if trained else []), *_USUAL[self.role if kind == "target" else kind]])
        )


@dataclass(frozen=True)
class ClipTable:
    # Those that the table turned out to have.
    columns: FrameColumns
    # Read on demand, and only once.
    clips: Iterator[Clip]


def read_clips(file: Path, encoding: str, columns: FrameColumns, with_targets: bool = True) -> ClipTable:
    table, paths = _with_path_columns(read_table(file, encoding))
    target = columns.find(table, "target") if with_targets else columns.find_if_any(table, "target")
    path = _find_path(table, columns, paths)
    if path is not None:
        if with_targets and path == target:
            raise UserError(
                f"{table.name}: the column {path!r} cannot be both the path and the {columns.role}."
            )
        found = FrameColumns(columns.role, target, path)
        return ClipTable(found, _manifest_clips(table, file.parent, path, target if with_targets else None))
    sequence = columns.find(table, "id")
    time = columns.find_if_any(table, "time")
    if time in (columns.features or ()) and time not in (
        columns.time,
        getattr(columns.trained, "time", None),
    ):
        time = None  # Such as `t` for a temperature.
    if columns.features is None:
        # A column with no name is the row number that pandas writes.
        features = [name for name in table.columns if name.strip() and name not in (sequence, time, target)]
    else:
        features = list(columns.features)
    setting = "data.feature_columns" + (" when training" if columns.trained else "")
    features = [table.column(name, [], setting) for name in features]
    if not features or {sequence, target} & {*features}:
        raise UserError(f"{table.name} needs columns of features beside the id and the {columns.role}.")
    found = FrameColumns(columns.role, target, None, sequence, time, features)
    return ClipTable(found, _long_clips(table, found if with_targets else replace(found, target=None)))


def _find_path(table: Table, columns: FrameColumns, paths: list[str]) -> str | None:
    """None for a long table. `paths` are the columns that look like paths."""
    if columns.path is not None:
        return columns.find(table, "path")
    if columns.id is not None:
        return None
    if paths:
        return paths[0] if len(paths) == 1 else columns.find(replace(table, columns=paths), "path")
    if getattr(columns.trained, "path", None) not in table.columns and columns.find_if_any(table, "id"):
        return None
    try:
        return columns.find(table, "path")
    except UserError as error:
        raise UserError(
            f"{error} A table with a row for each frame needs a column of ids instead: "
            f"{' or '.join(map(repr, _USUAL['id']))}, or in training data.id_column."
        ) from error


def lists_frames(file: Path, encoding: str, source: str | None) -> bool:
    """Whether the `source` column, or else one with a usual name, holds paths of .npy or audio files."""
    if ".parquet" not in file.name.lower():  # Opening a TSV file as a table reads all of it.
        start = next(split_blocks(read_text(file, encoding)), "").lower()
        if not any(suffix in start for suffix in SUFFIXES):
            return False
    wanted = _USUAL["path"] if source is None else [source.casefold()]
    return any(
        name.strip().casefold() in wanted for name in _with_path_columns(read_table(file, encoding))[1]
    )


def _with_path_columns(table: Table) -> tuple[Table, list[str]]:
    """The table without its wholly empty rows, and the columns that look like paths."""
    rows = (row for row in table.rows if any(row.values.values()))
    first = list(islice(rows, _ROWS_LOOKED_AT))
    values = {name: [row.values[name] for row in first if row.values.get(name)] for name in table.columns}
    paths = [name for name, given in values.items() if given and all(map(names_frames, given))]
    return replace(table, rows=chain(first, rows)), paths


def _manifest_clips(table: Table, folder: Path, path: str, target: str | None) -> Iterator[Clip]:
    for row in table.rows:
        name = _required(row, path)
        yield Clip(listed_path(folder, name), _target(row, target), row.place, name)


def listed_path(folder: Path, name: str) -> Path:
    return Path.home() / name[2:] if name.startswith("~/") else folder / name


@dataclass
class _Sequence:
    target: str
    place: str
    values: array = field(default_factory=lambda: array("d"))
    times: array = field(default_factory=lambda: array("d"))


def _long_clips(table: Table, columns: FrameColumns) -> Iterator[Clip]:
    """In the order of their first rows. Frames go by their time, and otherwise stay as they are in the file."""
    assert columns.id is not None and columns.features is not None
    sequences: dict[str, _Sequence] = {}
    for row in table.rows:
        name, target = _required(row, columns.id), _target(row, columns.target)
        sequence = sequences.get(name) or sequences.setdefault(name, _Sequence(target, row.place))
        if target and sequence.target and target != sequence.target:
            raise UserError(
                f"{row.place}: the sequence {name!r} has the {columns.role} {target!r} here, and "
                f"{sequence.target!r} before. Give each sequence an id of its own."
            )
        sequence.target = sequence.target or target
        sequence.values.extend(_number(row, column) for column in columns.features)
        sequence.times.append(0 if columns.time is None else _time(row, columns.time))
    for name, sequence in sequences.items():
        frames = np.reshape(sequence.values, (len(sequence.times), -1))
        yield Clip(frames[np.argsort(sequence.times, kind="stable")], sequence.target, sequence.place, name)


def _target(row: Row, column: str | None) -> str:
    return "" if column is None else (row.text(column) or "").strip()


def _required(row: Row, column: str) -> str:
    if not (value := (row.text(column) or "").strip()):
        raise UserError(f"{row.place}: this row has nothing in {column!r}. Fill it in, or remove the row.")
    return value


def _as_number(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None


def _number(row: Row, column: str) -> float:
    if (number := _as_number(text := _required(row, column))) is None:
        raise UserError(
            f"{row.place}: {column!r} holds {text!r}, which is not a finite number. If that column is no "
            "feature, train with data.feature_columns to list those that are."
        )
    return number


def _time(row: Row, column: str) -> float:
    if (number := _as_number(text := _required(row, column))) is not None:
        return number
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise UserError(f"{row.place}: the time {text!r} in {column!r} is no number or ISO date.") from error
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
