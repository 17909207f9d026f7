"""What a model's frames are, and how a file, an array or a sound becomes its steps."""

import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from torch import Tensor

from nlp_lstm.checks import check_integer
from nlp_lstm.data import audio
from nlp_lstm.data.audio import Sound
from nlp_lstm.data.number_spellings import is_complete
from nlp_lstm.data.text_files import typed_path
from nlp_lstm.errors import UserError
from nlp_lstm.limits import FRAMES

Result = TypeVar("Result")

SUFFIXES = (".npy", *audio.SUFFIXES)
# Speech has little above it.
_HIGHEST_FREQUENCY = 8000
_BANDS, _AUDIO_STACK = 40, 2
# How `np.save` starts a file of numbers. NumPy takes longer to parse that than to read a short sequence.
_NPY_START = re.compile(
    rb"\x93NUMPY\x01\x00v\x00\{'descr': '([<>|](?:[iu][1248]|f[248]))', 'fortran_order': False, "
    rb"'shape': \(([1-9]\d*),(?: ([1-9]\d*))?\), \} *\n"
)
_NPY_START_BYTES, _MOST_NUMBERS_READ = 128, 1 << 20


class Clip(NamedTuple):
    """One sequence of a data set."""

    source: Path | np.ndarray | Sound
    # Its label or text.
    target: str
    # The file and line, for messages.
    place: str
    # Its path or id, as it was typed.
    name: str

    @property
    def is_audio(self) -> bool:
        return _is_audio(self.source)


@dataclass(frozen=True)
class FrameFormat:
    # The numbers in a frame. Of audio, they are the mel bands.
    features: int
    # The frames that are joined into one step of the network.
    stack: int = 1
    # In hertz, where the mel bands end. None for a model that does not read audio.
    highest_frequency: int | None = None

    def __post_init__(self) -> None:
        check_integer("The number of features", self.features)
        check_integer("data.stack", self.stack)
        if self.highest_frequency is not None:
            check_integer("data.highest_frequency", self.highest_frequency)

    @classmethod
    def fit(
        cls, clips: Sequence[Clip], stack: int | None, bands: int | None, highest_frequency: int | None
    ) -> Self:
        """The settings that are None follow from the training data."""
        first = clips[0]
        is_audio = first.is_audio
        if other := next((clip for clip in clips if clip.is_audio != is_audio), None):
            raise UserError(f"{other.place}: a model reads audio or arrays, and {first.name} is the other.")
        if not is_audio:
            if bands is not None or highest_frequency is not None:
                raise UserError(f"data.mel_bands and data.highest_frequency are for audio, not {first.name}.")
            return cls(_read(first, _array).shape[1], stack or 1)
        # What only some recordings can hold would let a model tell them apart by their rate.
        highest_frequency = highest_frequency or min(
            _HIGHEST_FREQUENCY, min(_read(clip, _rate) for clip in clips) // 2
        )
        return cls(bands or _BANDS, stack or _AUDIO_STACK, highest_frequency)

    def __str__(self) -> str:
        kind = f"mel bands up to {self.highest_frequency:,} Hz" if self.highest_frequency else "features"
        return f"{self.features:,} {kind}" + (f", {self.stack} frames to a step" if self.stack > 1 else "")

    def frames(self, source: Any) -> np.ndarray:
        """[T, features] in fp32, from a path, an array, `(samples, rate)` or a `Clip`."""
        if isinstance(source, Clip):
            return _read(source, self.frames)
        if not isinstance(source, np.ndarray) and isinstance(source, str | os.PathLike):
            if not (name := str(source)).strip() or "\0" in name:
                raise UserError(f"{name!r} is not the path of a .npy or audio file.")
            if not isinstance(source, Path) or name.startswith("~"):
                source = typed_path(os.fspath(source))
        if _is_audio(source):
            if self.highest_frequency is None:
                raise UserError(
                    f"{_called(source)} is not a .npy file or an array, and this model does not read audio."
                )
            return audio.log_mel(_sound(source), self.features, self.highest_frequency)
        frames = _array(source)
        if frames.shape[1] != self.features:
            advice = " Give a sound as (samples, rate)." if self.highest_frequency else ""
            raise UserError(
                f"{_called(source)} has {len(frames):,} frames of {frames.shape[1]:,} features, and the model "
                f"reads {self.features:,}. Each sequence must be [frames, features].{advice}"
            )
        return frames

    def steps(self, source: Any) -> np.ndarray:
        """[steps, stack, features]. The last frame is repeated to fill the last step."""
        frames = self.frames(source)
        if spare := -len(frames) % self.stack:
            frames = np.concatenate([frames, frames[-1:].repeat(spare, 0)])
        return np.ascontiguousarray(frames).reshape(-1, self.stack, self.features)


def names_frames(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower().endswith(SUFFIXES)


def _is_audio(source: Any) -> bool:
    if isinstance(source, Path):
        return source.suffix.lower() != ".npy"
    is_pair = isinstance(source, tuple) and len(source) == 2
    return is_pair and np.isscalar(source[1]) and not np.isscalar(source[0])


def _rate(source: Any) -> int:
    return source.rate if isinstance(source, Sound) else audio.read_rate(source)


def _sound(source: Any) -> Sound:
    samples, rate = audio.read_sound(source) if isinstance(source, Path) else source
    rate = int(rate) if isinstance(rate, np.integer) else rate
    check_integer(f"{_called(source)}: its sample rate", rate, audio.LOWEST_RATE)
    samples = _checked(samples, _called(source), "sample", "channel", rate)
    if samples.shape[1] > len(samples) and not isinstance(source, Path):
        raise UserError(f"A sound must be [samples] or [samples, channels], not {list(samples.shape)}.")
    return Sound(samples, rate)


def _array(source: Any) -> np.ndarray:
    values = source
    if isinstance(source, Path):
        try:
            values = _load(source)
        except OSError as error:
            raise UserError(f"Cannot read {source}: {error.strerror}.") from error
        except (ValueError, EOFError) as error:
            raise UserError(f"{source} is not a .npy file of numbers: {error}") from error
    return _checked(values, _called(source), "frame", "feature", audio.FRAMES_PER_SECOND)


def _load(path: Path) -> np.ndarray:
    """It runs no pickle, and trusts no stated size."""
    with path.open("rb", buffering=0) as file:
        if start := _NPY_START.fullmatch(file.read(_NPY_START_BYTES)):
            shape = [int(size) for size in start.groups()[1:] if size]
            if math.prod(shape) <= _MOST_NUMBERS_READ:
                values = np.empty(shape, start[1].decode())
                if file.readinto(values.data) == values.nbytes:
                    return values
    return np.lib.format.open_memmap(path, "r")


def _checked(values: Any, name: str, row: str, column: str, rate: int) -> np.ndarray:
    """Two axes of finite fp32 numbers, at `rate` rows a second. One axis is taken for a single column."""
    try:
        array = np.asarray(values.detach().float().cpu() if isinstance(values, Tensor) else values)
    except ValueError as error:
        raise UserError(f"{name} has {row}s of different sizes.") from error
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
        raise UserError(
            f"{name} must be real numbers of shape [{row}s, {column}s], not {array.dtype} {list(array.shape)}."
        )
    if not array.size:
        raise UserError(f"{name} has no {row}s.")
    FRAMES.check(audio.frame_count(len(array), rate), name)
    array = array.reshape(len(array), -1)
    if array.dtype == np.float32:
        array = array.copy()
    else:
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
    if not is_complete(array) and not (finite := np.isfinite(array)).all():
        raise UserError(
            f"{name} has a missing or infinite value in {row} {finite.all(1).argmin():,}, counting from 0."
        )
    return array


def _called(source: Any) -> str:
    return str(source) if isinstance(source, Path) else "An input"


def _read(clip: Clip, read: Callable[[Any], Result]) -> Result:
    try:
        return read(clip.source)
    except UserError as error:
        raise UserError(f"{clip.place}: {error}") from error
