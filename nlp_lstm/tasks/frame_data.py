"""What the data of the tasks on frames have in common: reading, splitting, caching and `model.init_from`."""

import hashlib
import json
import logging
import shutil
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from nlp_lstm.checks import check_integer
from nlp_lstm.data.cache import cached_folder, file_digest, reading_cached
from nlp_lstm.data.frame_format import Clip, FrameFormat
from nlp_lstm.data.frame_sources import FrameSource, frame_sources
from nlp_lstm.data.frame_splits import STEPS_FILE, FrameSplit, read_steps
from nlp_lstm.data.frame_tables import FrameColumns
from nlp_lstm.data.labels import label_key
from nlp_lstm.data.origin import Origin
from nlp_lstm.data.split import split_off
from nlp_lstm.data.text_files import DEFAULT_ENCODING, check_encoding
from nlp_lstm.data.text_sources import Paths
from nlp_lstm.errors import UserError
from nlp_lstm.limits import CLASSES, FRAMES_IN_A_STEP, MEL_BANDS, check_label_column
from nlp_lstm.nn.frames import FrameProjection
from nlp_lstm.tasks.base import Task
from nlp_lstm.tasks.frame_reader import FrameReader
from nlp_lstm.tasks.saved import CONFIG_FILE, load_weights, read_config
from nlp_lstm.tasks.text_encoder import TextEncoder

_log = logging.getLogger(__name__)

# Raise it whenever the same files and settings, or a demo, would give other steps.
_CACHE_VERSION = 2


@dataclass(frozen=True)
class PreparedFrames:
    reader: FrameReader
    splits: dict[str, FrameSplit]
    # Of each feature in the training split.
    mean: list[float]
    deviation: list[float]
    digests: dict[str, str]


class FrameData:
    """Its arguments are the `data` settings that these tasks share."""

    model_class: ClassVar[type[Task]]
    # As in `FrameColumns`.
    role: ClassVar[str]

    def __init__(
        self,
        target_column: str | None,
        *,
        batch_size: int,
        train: Paths | None = None,
        val: Paths | None = None,
        test: Paths | None = None,
        path_column: str | None = None,
        id_column: str | None = None,
        time_column: str | None = None,
        feature_columns: Sequence[str] | str | None = None,
        stack: int | None = None,
        mel_bands: int | None = None,
        highest_frequency: int | None = None,
        encoding: str = DEFAULT_ENCODING,
        preset: Mapping[str, Any] | None = None,
        init_from: str | None = None,
    ) -> None:
        check_integer("data.batch_size", batch_size)
        self._framing = {"stack": stack, "mel_bands": mel_bands, "highest_frequency": highest_frequency}
        checks = FRAMES_IN_A_STEP.check_setting, MEL_BANDS.check_setting, check_integer
        for check, (key, value) in zip(checks, self._framing.items(), strict=True):
            if value is not None:
                check(f"data.{key}", value)
        check_encoding(encoding)
        if path_column is not None and id_column is not None:
            raise UserError("A table has a column of paths or one of sequence ids. Choose only one of them.")
        self._origin = Origin(train, val, test, None, None, preset)
        # `str` mends names that the configuration took for numbers.
        target, path, sequence, time = (
            None if name is None else str(name)
            for name in (target_column, path_column, id_column, time_column)
        )
        listed = feature_columns if isinstance(feature_columns, list | tuple) else [feature_columns]
        features = None if feature_columns is None else [str(name) for name in listed]
        self._columns = FrameColumns(self.role, target, path, sequence, time, features)
        self._folder = None if init_from is None else Path(str(init_from)).expanduser()
        self._batch_size, self._encoding = batch_size, encoding

    @cached_property
    def earlier(self) -> Any:
        """The model of `model.init_from`, without its weights, or None."""
        if self._folder is None:
            return None
        config, name = read_config(self._folder), self.model_class.name
        if config.get("task") != name:
            raise UserError(
                f"model.init_from needs a {name} model, but {self._folder} is {config.get('task')}."
            )
        try:
            with torch.random.fork_rng(devices=[]):
                return self.model_class.from_assets(self._folder, config["settings"])
        except (KeyError, TypeError) as error:
            raise UserError(
                f"{self._folder / CONFIG_FILE} has a missing or impossible setting: {error}"
            ) from error

    @cached_property
    def prepared(self) -> PreparedFrames:
        sources, columns = frame_sources(self._origin, self._encoding), self._columns
        if self.earlier is not None:
            columns = replace(columns, features=columns.features or self.earlier.reader.columns.features)
        key = [
            _CACHE_VERSION,
            {split: source.identity(columns) for split, source in sources.items()},
            self._framing if self.earlier is None else asdict(self.earlier.reader.format),
            *(asdict(columns), self._origin.validates),
        ]
        folder = cached_folder("frames", key, lambda staging: self._build(staging, sources, columns))
        with reading_cached(folder):
            index = json.loads((folder / "index.json").read_text())
            reader = FrameReader.from_json(index)
            splits = {split: FrameSplit.load(folder / split, reader.format) for split in index["splits"]}
            return PreparedFrames(reader, splits, index["mean"], index["deviation"], index["digests"])

    def prepare(self) -> None:
        reader, splits = self.prepared.reader, self.prepared.splits
        sizes = ", ".join(f"{len(part):,} {split}" for split, part in splits.items())
        _log.info("Sequences: %s. Frames: %s.", sizes, reader.format)
        if names := reader.columns.features:
            listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
            order = "the file" if reader.columns.time is None else f"the column {reader.columns.time}"
            _log.info("Feature columns: %s. Frames are in the order of %s.", listed, order)

    def fingerprint(self) -> dict[str, str]:
        return dict(self.prepared.digests)

    def _model_settings(self, given: Mapping[str, Any], shape: Collection[str]) -> dict[str, Any]:
        """Less `init_from`, and with that model's values for the `shape` settings."""
        settings = {key: value for key, value in given.items() if key != "init_from"}
        if self.earlier is not None:
            _log.info("Taken from %s: its sizes, its kind of frames and their scaling.", self._folder)
            settings.update({key: getattr(self.earlier.settings, key) for key in shape})
        return settings

    def _initialise(self, model: Task, encoder: TextEncoder, keeps_output: bool = True) -> None:
        if self._folder is None:
            projection = encoder.embedding
            assert isinstance(projection, FrameProjection)
            projection.mean.copy_(torch.tensor(self.prepared.mean))
            projection.deviation.copy_(torch.tensor(self.prepared.deviation))
            return
        if not keeps_output:
            _log.info("%s lacks some of these outputs, so the output layer starts afresh.", self._folder)
        load_weights(model, self._folder, skipped=() if keeps_output else ["output."])

    def _build(self, folder: Path, sources: Mapping[str, FrameSource], columns: FrameColumns) -> None:
        train, found = sources["train"].read(columns)
        if self.role == "label":
            known = () if self.earlier is None else self.earlier.labels
            if not all(clip.target in known for clip in train):
                check_label_column((clip.target for clip in train), CLASSES, str(sources["train"]))
        columns = replace(columns, features=columns.features or found.features)
        clips = {
            split: train if split == "train" else source.read(columns)[0] for split, source in sources.items()
        }
        if self.earlier is None:
            frame_format = FrameFormat.fit(train, *self._framing.values())
        else:
            frame_format = self.earlier.reader.format
        for split, part in clips.items():
            FrameSplit.write(folder / split, part, read_steps(part, frame_format))
        if self._origin.validates and "val" not in clips:
            self._split(folder, train, frame_format, sources["train"])
        splits = {
            split: FrameSplit.load(folder / split, frame_format)
            for split in self._origin.paths
            if (folder / split).exists()
        }
        with ThreadPoolExecutor(1) as hasher:
            digests = hasher.map(_digest, [folder / split for split in splits], splits.values())
            mean, deviation = splits["train"].moments()
        index = {
            **FrameReader(frame_format, found).to_json(),
            "splits": list(splits),
            "mean": mean.tolist(),
            "deviation": deviation.tolist(),
            "digests": {f"{split} split": digest for split, digest in zip(splits, digests, strict=True)},
        }
        (folder / "index.json").write_text(json.dumps(index))

    def _split(self, folder: Path, clips: list[Clip], frame_format: FrameFormat, source: FrameSource) -> None:
        """Identical sequences stay on one side, and every label is on both if it can be."""
        whole = (folder / "train").rename(folder / "whole")
        sequences = FrameSplit.load(whole, frame_format).sequences()
        keys = [hashlib.sha256(steps.data).digest() for steps in sequences]
        labels = [label_key(clip.target) for clip in clips] if self.role == "label" else None
        what = f"sequences{' of each label' if labels else ''} in {source}"
        kept, held = split_off(keys, list(map(len, sequences)), what, labels)
        for split, chosen in (("train", kept), ("val", held)):
            FrameSplit.write(folder / split, [clips[at] for at in chosen], [sequences[at] for at in chosen])
        sequences.clear()  # Windows cannot delete a file that is mapped.
        shutil.rmtree(whole)


def _digest(folder: Path, split: FrameSplit) -> str:
    """It leaves the names of files out, so that a run can be resumed after its data has moved."""
    rest = json.dumps([split.steps.bounds.tolist(), split.targets])
    return file_digest(folder / STEPS_FILE) + hashlib.sha256(rest.encode()).hexdigest()


def note_unfit(split: str, part: FrameSplit, unfit: np.ndarray, fault: str, fate: str) -> str:
    """A sentence about the sequences for which the array `unfit` is true."""
    first = part.places[int(unfit.argmax())]
    return f"{unfit.sum():,} of the {len(part):,} {split} sequences {fault}, and are {fate}. The first is {first}."
