"""Recordings as log-mel features. Only reading a file needs the `audio` extra."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nlp_lstm.errors import UserError, missing_extra
from nlp_lstm.limits import FRAMES

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".sph", ".m4a")
FRAMES_PER_SECOND = 100
LOWEST_RATE = 1000
# Everything is in seconds and hertz, so that a sound has the same features at any rate, without resampling.
_WINDOW_SECONDS, _TRANSFORM_SECONDS = 0.025, 0.064
# 70 dB below the loudest band. Digital silence would otherwise lie far from any real one.
_FLOOR = 1e-7
_FRAMES_AT_ONCE = 2048


class Sound(NamedTuple):
    # [samples] or [samples, channels], on any scale.
    samples: np.ndarray
    rate: int


def read_sound(path: Path) -> Sound:
    with _opened(path) as file:
        FRAMES.check(frame_count(file.frames, file.samplerate), str(path))
        return Sound(file.read(dtype="float32"), file.samplerate)


def read_rate(path: Path) -> int:
    with _opened(path) as file:
        return file.samplerate


def frame_count(samples: int, rate: int) -> int:
    return -(-samples * FRAMES_PER_SECOND // rate)


def log_mel(sound: Sound, bands: int, highest_frequency: float) -> np.ndarray:
    """[frames, bands] of the channels' mean: the log of each power as a share of the recording's highest."""
    samples = sound.samples.reshape(len(sound.samples), -1).mean(1, dtype=np.float64)
    width, size = round(_WINDOW_SECONDS * sound.rate), round(_TRANSFORM_SECONDS * sound.rate)
    starts = np.arange(frame_count(len(samples), sound.rate)) * sound.rate // FRAMES_PER_SECOND
    padded = np.zeros(width // 2 + len(samples) + width)
    padded[width // 2 : -width] = samples - samples.mean()
    windows = np.ndarray((len(padded) - width + 1, width), padded.dtype, padded, 0, padded.strides * 2)
    taper, filters = _taper(width), _mel_filters(sound.rate, size, bands, highest_frequency)
    parts = (starts[first : first + _FRAMES_AT_ONCE] for first in range(0, len(starts), _FRAMES_AT_ONCE))
    power = np.concatenate(
        [np.abs(np.fft.rfft(windows[part] * taper, size)) ** 2 @ filters for part in parts]
    )
    return np.log(power / (power.max() or 1) + _FLOOR).astype(np.float32)


@lru_cache(maxsize=16)
def _taper(width: int) -> np.ndarray:
    return np.hanning(width + 1)[:-1]


@lru_cache(maxsize=16)
def _mel_filters(rate: int, size: int, bands: int, highest_frequency: float) -> np.ndarray:
    """[bins, bands]: triangles of height 1, evenly spaced on the mel scale from 0 Hz."""
    places = np.log1p(np.fft.rfftfreq(size, 1 / rate) / 700) / np.log1p(highest_frequency / 700) * (bands + 1)
    return (1 - np.abs(places[:, None] - np.arange(1, bands + 1))).clip(min=0)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import soundfile
    except ModuleNotFoundError as error:
        raise missing_extra(f"Reading {path}", error.name, "audio") from error
    try:
        # Opened here, as the library calls a missing file a "system error".
        with path.open("rb") as stream, soundfile.SoundFile(_handle(stream)) as file:
            yield file
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except soundfile.LibsndfileError as error:
        raise UserError(
            f"Cannot read {path} as audio: {error.error_string} WAV, FLAC, Ogg and MP3 files can be read."
        ) from error


def _handle(stream: BinaryIO) -> BinaryIO | int:
    """A descriptor spares the library many calls back into Python. On Windows, it may have descriptors of its own."""
    return stream if os.name == "nt" else os.dup(stream.fileno())
