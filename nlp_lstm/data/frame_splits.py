"""A split's sequences as steps, in memory or in one file of the cache."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from nlp_lstm.data.frame_format import Clip, FrameFormat
from nlp_lstm.data.progress import progress_bar
from nlp_lstm.data.ragged import Ragged

STEPS_FILE, _INDEX_FILE = "steps.f32", "sequences.json"
_BYTES_AT_ONCE = 1 << 18
# A feature that varies by less than this share of its size differs only by rounding.
_LEAST_VARIATION = 1e-6


@dataclass(frozen=True)
class FrameSplit:
    # Its values are [steps, stack, features].
    steps: Ragged
    # As in each sequence's `Clip`.
    targets: Sequence[str]
    places: Sequence[str]
    names: Sequence[str]

    @classmethod
    def read(cls, clips: Sequence[Clip], frame_format: FrameFormat) -> Self:
        return cls(Ragged.of(list(read_steps(clips, frame_format))), *_described(clips))

    @staticmethod
    def write(folder: Path, clips: Sequence[Clip], sequences: Iterable[np.ndarray]) -> None:
        """One sequence at a time, so that a split need not fit in memory."""
        folder.mkdir()
        bounds = [0]
        with (folder / STEPS_FILE).open("wb", _BYTES_AT_ONCE) as file:
            for steps in sequences:
                file.write(steps.data)
                bounds.append(bounds[-1] + len(steps))
        (folder / _INDEX_FILE).write_text(json.dumps([bounds, *_described(clips)]))

    @classmethod
    def load(cls, folder: Path, frame_format: FrameFormat) -> Self:
        """Memory-mapped, so that the ranks on one machine share it."""
        bounds, *described = json.loads((folder / _INDEX_FILE).read_text())
        shape = bounds[-1], frame_format.stack, frame_format.features
        values = np.asarray(np.memmap(folder / STEPS_FILE, np.float32, "r", shape=shape))
        return cls(Ragged(values, np.array(bounds)), *described)

    def __len__(self) -> int:
        return len(self.steps)

    def sequences(self) -> list[np.ndarray]:
        return [self.steps.values[start:end] for start, end in pairwise(self.steps.bounds)]

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation of each feature. A constant one has a deviation of 1."""
        frames = self.steps.values.reshape(-1, self.steps.values.shape[-1])
        count = min(len(frames), max(1, _BYTES_AT_ONCE // (8 * frames.shape[1])))
        # Measured from the first frame, a large offset costs no digits.
        firsts = np.tile(frames[0].astype(np.float64), (count, 1))
        sums, squares = np.zeros((2, frames.shape[1]))
        for start in range(0, len(frames), count):
            part = frames[start : start + count].astype(np.float64)
            part -= firsts[: len(part)]
            sums += np.einsum("ij->j", part)
            squares += np.einsum("ij,ij->j", part, part)
        mean = firsts[0] + sums / len(frames)
        deviation = np.sqrt((squares / len(frames) - (sums / len(frames)) ** 2).clip(min=0))
        return mean, np.where(deviation > _LEAST_VARIATION * np.abs(mean), deviation, 1.0)


def read_steps(clips: Sequence[Clip], frame_format: FrameFormat) -> Iterator[np.ndarray]:
    with progress_bar("Reading", len(clips), " sequences") as bar:
        for clip in clips:
            yield frame_format.steps(clip)
            bar.update()


def _described(clips: Sequence[Clip]) -> tuple[list[str], list[str], list[str]]:
    return [clip.target for clip in clips], [clip.place for clip in clips], [clip.name for clip in clips]
