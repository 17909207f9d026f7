"""Where sequences of frames come from: tables, a folder for each class, or a generated demo."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from nlp_lstm.data.audio import Sound
from nlp_lstm.data.cache import file_digest
from nlp_lstm.data.frame_format import Clip, names_frames
from nlp_lstm.data.frame_tables import ClipTable, FrameColumns, listed_path, read_clips
from nlp_lstm.data.generated_frames import generate_speech, generate_strokes
from nlp_lstm.data.origin import Origin
from nlp_lstm.data.tables import SUFFIXES, holds_table, tables_among
from nlp_lstm.data.text_files import find_files, format_suffix, read_text, split_lines, typed_path
from nlp_lstm.data.text_sources import Paths, path_names
from nlp_lstm.errors import UserError

_log = logging.getLogger(__name__)

DEMOS: dict[str, Callable[[str], Iterator[tuple[np.ndarray | Sound, str]]]] = {
    "strokes": generate_strokes,
    "speech": generate_speech,
}


class FrameSource(Protocol):
    """Its `str` names it in messages."""

    def identity(self, columns: FrameColumns) -> object:
        """A JSON value that changes whenever the sequences do."""

    def read(self, columns: FrameColumns) -> tuple[list[Clip], FrameColumns]:
        """At least one clip, and the columns that the source turned out to have."""


class FrameFiles:
    """Tables, folders of tables, and folders that hold a folder of .npy or audio files for each class."""

    def __init__(self, paths: Paths, encoding: str) -> None:
        self._names, self._encoding = path_names(paths), encoding
        self._tables: list[Path] = []
        self._filed: list[Clip] = []
        # Those that `identity` had to read, with the columns that it was given and what there is to tell.
        self._manifests: dict[Path, tuple[FrameColumns, ClipTable, list[str]]] = {}
        for name in self._names:
            root, files = typed_path(name), find_files([name])
            tables = [root] if files == [root] else tables_among(files)
            filed = [file for file in files if names_frames(file.name) and root in file.parent.parents]
            if filed and all(format_suffix(file) == ".json" for file in tables):
                tables = []  # They describe the files.
            if not tables and not filed:
                raise UserError(
                    f"{root} holds neither tables ({', '.join(SUFFIXES)}) nor a folder of .npy or audio files "
                    "for each class."
                )
            self._tables += tables
            for file in [] if tables else filed:
                below = file.relative_to(root)
                self._filed.append(Clip(file, below.parts[0], str(root), str(below)))

    def __str__(self) -> str:
        return ", ".join(self._names) or "an empty list of files"

    def identity(self, columns: FrameColumns) -> object:
        from xxhash import xxh3_128  # SHA-256 would take longer than reading the files.

        clips = list(self._filed)
        for file in self._tables:
            notes: list[str] = []
            table = read_clips(file, self._encoding, columns, tell=notes.append)
            if table.columns.path is not None:
                own = list(table.clips)
                self._manifests[file] = columns, replace(table, clips=iter(own)), notes
                clips += own
        # A missing file is reported when it is read, with the line that names it.
        paths = [clip.source for clip in clips if isinstance(clip.source, Path)]
        listed = list(filter(os.path.isfile, paths))
        files = [(str(file), file_digest(file, xxh3_128)) for file in self._tables + listed]
        return [self._encoding, self._names, files]

    def read(self, columns: FrameColumns) -> tuple[list[Clip], FrameColumns]:
        if self._filed and columns.role != "label":
            raise UserError(f"{self._filed[0].place} holds no table of the files and their texts.")
        clips, found = list(self._filed), FrameColumns(columns.role)
        for file in self._tables:
            table = self._read_table(file, columns)
            clips, found = [*clips, *table.clips], table.columns
            # Later tables may have the same features in another order.
            columns = replace(columns, features=columns.features or found.features)
        if not clips:
            raise UserError(f"There are no sequences in {self}.")
        return clips, found

    def _read_table(self, file: Path, columns: FrameColumns) -> ClipTable:
        asked, table, notes = self._manifests.pop(file, (None, None, []))
        if table is None or asked != columns:
            return read_clips(file, self._encoding, columns)
        for note in notes:
            _log.warning("%s", note)
        return table


@dataclass(frozen=True)
class GeneratedFrames:
    demo: str
    split: str

    def __str__(self) -> str:
        return f"the generated {self.demo}"

    def identity(self, columns: FrameColumns) -> object:
        return [self.demo, self.split]

    def read(self, columns: FrameColumns) -> tuple[list[Clip], FrameColumns]:
        rows = DEMOS[self.demo](self.split)
        clips = [Clip(source, target, str(self), str(index)) for index, (source, target) in enumerate(rows)]
        return clips, FrameColumns(columns.role)


def frame_sources(origin: Origin, encoding: str) -> dict[str, FrameSource]:
    preset = origin.preset
    if origin.paths["train"] is None and preset.demo not in DEMOS:
        raise UserError("This data preset is for another task: it has no frames.")
    sources: dict[str, FrameSource] = {}
    for split, paths in origin.paths.items():
        if paths is not None:
            sources[split] = FrameFiles(paths, encoding)
        elif preset.demo is not None:
            sources[split] = GeneratedFrames(preset.demo, split)
    return sources


def read_frame_inputs(file: Path, encoding: str, columns: FrameColumns) -> Iterator[Clip | Path | str]:
    """The sequences of a table, the file itself, or the files that its lines name. An empty row gives ""."""
    if names_frames(file.name):
        yield file
    elif holds_table(file, encoding, columns.names):
        clips = read_clips(file, encoding, columns, with_targets=False).clips
        yield from (clip if clip.name else "" for clip in clips)
    else:
        for number, line in enumerate(map(str.strip, split_lines(read_text(file, encoding))), 1):
            yield line and Clip(listed_path(file.parent, line), "", f"{file}, line {number}", line)
