"""The demos of the tasks on frames: generated pen strokes, and generated words in a language of chords."""

from collections.abc import Iterator

import numpy as np

from nlp_lstm.data.audio import Sound

_SIZES = {"train": 192, "val": 48, "test": 48}
_RATE = 8000
_WORDS = ("a", "at", "eel", "in", "no", "noon", "on", "one", "sea", "see", "sit", "ten", "tree", "rose")
_LETTERS = sorted({*"".join(_WORDS), " "})
# The corners that a pen passes. The same figure drawn backwards is a class of its own.
_FIGURES = {
    "square": [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)],
    "triangle": [(0, 0), (1, 0), (0.5, 1), (0, 0)],
    "zigzag": [(0, 1), (1, 1), (0, 0), (1, 0)],
}


def generate_strokes(split: str) -> Iterator[tuple[np.ndarray, str]]:
    """Noisy positions [T, 2] of a pen, at any size, slant and speed, each with the figure that it draws."""
    random, names = np.random.default_rng(list(split.encode())), list(_FIGURES)
    for index in range(_SIZES[split]):
        name, backwards = names[index % len(names)], index // len(names) % 2
        corners = np.array(_FIGURES[name])[:: -1 if backwards else 1] @ [1, 1j]
        pace = random.uniform(0.2, 1, random.integers(15, 50)).cumsum()
        path = np.interp(pace / pace[-1] * (len(corners) - 1), np.arange(len(corners)), corners)
        path = (path - path.mean()) * random.uniform(0.6, 1.5) * np.exp(1j * random.normal(0, 0.25))
        positions = np.stack([path.real, path.imag], 1) + random.normal(0, 0.05, (len(path), 2))
        yield positions, f"{name} backwards" if backwards else name


def generate_speech(split: str) -> Iterator[tuple[Sound, str]]:
    """Each letter is two tones, at any speed and in any of many voices, under noise."""
    random = np.random.default_rng(list(split.encode()))
    for _ in range(_SIZES[split]):
        text = " ".join(random.choice(_WORDS, random.integers(1, 3)))
        voice, parts = random.uniform(0.95, 1.05), []
        for letter in text:
            high, low = divmod(_LETTERS.index(letter), 3)
            tones = voice * np.array([300 * 1.5**low, 1200 * 1.35**high])
            seconds = np.arange(random.integers(_RATE // 20, _RATE // 9)) / _RATE
            parts.append(np.sin(2 * np.pi * tones[:, None] * seconds).mean(0) * np.hanning(len(seconds)))
        samples = np.concatenate(parts)
        yield Sound(samples + random.normal(0, 0.05, len(samples)), _RATE), text
