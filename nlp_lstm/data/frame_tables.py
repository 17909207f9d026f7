"""Tables of sequences: a manifest has a row for each file, and a long table a row for each frame."""

import logging
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nlp_lstm.data.frame_format import Clip, names_frames
from nlp_lstm.data.long_tables import LongTable
from nlp_lstm.data.table_layout import is_unnamed
from nlp_lstm.data.tables import Table, Tell, holds_table, read_table
from nlp_lstm.errors import UserError

_log = logging.getLogger(__name__)

_TEXTS = ("text", "transcript", "transcription", "sentence", "caption", "target", "label")
_USUAL = {
    "path": (
        *("path", "audio", "frames", "features", "file", "filename", "file_name", "filepath"),
        *("audio_path", "audio_filepath", "wav", "video", "source", "src", "input"),
    ),
    "id": ("sequence_id", "sequence", "seq_id", "series_id", "id"),
    "time": ("time", "timestamp", "time_step", "timestep", "step", "frame", "t", "datetime", "date"),
    "label": ("label", "class", "activity", "category", "target", "text"),
    "text": _TEXTS,
    "target": _TEXTS,
}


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

    @property
    def names(self) -> list[str]:
        """All that may be looked for."""
        kinds = ("target", "path", "id", "time")
        chosen = filter(None, (getattr(self, kind) for kind in kinds))
        return [*chosen, *(self.features or ()), *(name for kind in kinds for name in self._usual(kind))]

    def find(self, table: Table, kind: str, unnamed: str | None = None) -> str:
        role = self.role if kind == "target" else kind
        if self.trained is not None:
            setting = f"--{role if kind == 'target' else 'source'}-column"
        else:
            setting = f"data.{'source' if (kind, self.role) == ('path', 'target') else role}_column"
        return table.column(getattr(self, kind), self._usual(kind), setting, unnamed)

    def find_if_any(self, table: Table, kind: str) -> str | None:
        return table.find(self._usual(kind)) if getattr(self, kind) is None else self.find(table, kind)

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


def read_clips(
    file: Path, encoding: str, columns: FrameColumns, with_targets: bool = True, tell: Tell = _log.warning
) -> ClipTable:
    """Without targets it is read for prediction, and an empty row of a manifest gives a clip with no name."""
    table = read_table(file, encoding, columns.names, tell)
    paths = _path_columns(table)
    others = [name for name in table.columns if name not in paths]
    unnamed = others[0] if paths and len(others) == 1 else None
    target = columns.find(table, "target", unnamed) if with_targets else columns.find_if_any(table, "target")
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
        features = [
            name for name in table.columns if not is_unnamed(name) and name not in (sequence, time, target)
        ]
    else:
        features = list(columns.features)
    setting = "data.feature_columns" + (" when training" if columns.trained else "")
    features = [table.column(name, [], setting) for name in features]
    if not features or {sequence, target} & {*features}:
        raise UserError(f"{table.name} needs columns of features beside the id and the {columns.role}.")
    found = FrameColumns(columns.role, target, None, sequence, time, features)
    long = LongTable(table, sequence, time, features, target if with_targets else None, columns.role)
    return ClipTable(found, long.clips())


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
    """Whether the `source` column, or else one with a usual name or with none, holds paths of .npy or audio files."""
    names = FrameColumns("target", path=source).names
    if not holds_table(file, encoding, names):
        return False
    table = read_table(file, encoding, names, lambda _: None)
    paths = replace(table, columns=_path_columns(table))
    if source is None and not table.has_header:
        return bool(paths.columns)
    return paths.find(_USUAL["path"] if source is None else [source]) is not None


def _path_columns(table: Table) -> list[str]:
    """Those whose first values all look like paths."""
    head = [row for row in table.head if not table.is_header(row)]

    def holds_paths(name: str) -> bool:
        given = (value for row in head if (value := row.values.get(name)))
        return names_frames(next(given, None)) and all(map(names_frames, given))

    return list(filter(holds_paths, dict.fromkeys(table.columns)))


def _manifest_clips(table: Table, folder: Path, path: str, target: str | None) -> Iterator[Clip]:
    if target is None:
        for row in table.rows:
            name = "" if row.is_empty or table.is_header(row) else row.required(path)
            yield Clip(listed_path(folder, name), "", row.place, name)
        return
    for block in table.data_blocks():
        for row in block.odd_rows([path, target]):
            row.required(path)
            row.text(target)
        names = map(str.strip, block.columns[path])
        for name, text, place in zip(names, block.columns[target], block.places, strict=True):
            yield Clip(listed_path(folder, name), (text or "").strip(), place, name)


def listed_path(folder: Path, name: str) -> Path:
    """A list from another system may have backslashes, or accents in the other Unicode form."""
    if name.isascii() and "\\" not in name and not name.startswith("~/"):
        return folder / name
    forward = name.replace("\\", "/")
    spellings = dict.fromkeys(
        [name, forward, *(unicodedata.normalize(form, forward) for form in ("NFC", "NFD"))]
    )
    paths = [Path.home() / each[2:] if each.startswith("~/") else folder / each for each in spellings]
    return next(filter(os.path.exists, paths), paths[0]) if paths[1:] else paths[0]
