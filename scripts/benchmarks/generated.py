"""Generated files for each task, and untrained models on them. Speed does not depend on what they say."""

import os
import string
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from hydra.utils import instantiate

from benchmarks.command import CONF
from nlp_lstm.cli.overrides import compose

FEATURES, COLUMNS, TAGS, CLASSES = 40, 7, 17, 5
# Tokens are whole words, so that the vocabulary has the stated size.
_WORDS = ("tokenizer=whitespace", "tokenizer.min_frequency=1", "tokenizer.vocabulary_size=null")


@dataclass(frozen=True)
class Sample:
    """Lengths are uniform from half of the steps to all of them. A series is read a window at a time."""

    task: str
    steps: int
    vocabulary: int = 0

    def write(self, folder: Path, count: int, every_word: bool = False) -> tuple[list[Path], list[Any]]:
        """The files of one split, and its inputs as `predict` takes them."""
        folder.mkdir()
        random = np.random.default_rng([count, every_word])
        lengths = random.integers(-(-self.steps // 2), self.steps + 1, count)
        if self.task == "forecast":
            values = random.normal(size=(count + self.steps * 5 // 4 - 1, COLUMNS)).cumsum(0).round(3)
            rows = [",".join(map(str, row)) for row in [string.ascii_lowercase[:COLUMNS], *values.tolist()]]
            return [_file(folder / "series.csv", rows)], [values[at : at + self.steps] for at in range(count)]
        if self.task in ("frames", "transcribe"):
            clips = [random.standard_normal((length, FEATURES), np.float32) for length in lengths]
            rows = ["path,label" if self.task == "frames" else "path,text"]
            for number, clip in enumerate(clips):
                np.save(folder / f"{number}.npy", clip)
                said = "".join(random.choice(list(string.ascii_lowercase), 1 + len(clip) // 5))
                rows.append(f"{number}.npy,{f'c{number % CLASSES}' if self.task == 'frames' else said}")
            return [_file(folder / "clips.csv", rows)], clips
        sentences = self._sentences(random, lengths, every_word)
        texts = list(map(" ".join, sentences))
        if self.task == "lm":
            return [_file(folder / "text.txt", texts)], texts
        if self.task == "sentiment":
            rows = [f"{text}\tc{number % CLASSES}" for number, text in enumerate(texts)]
            return [_file(folder / "texts.tsv", ["text\tlabel", *rows])], texts
        if self.task == "tagging":
            rows = ["".join(f"{word}\tt{random.integers(TAGS)}\n" for word in words) for words in sentences]
            return [_file(folder / "words.conll", rows)], sentences
        targets = list(map(" ".join, self._sentences(random, lengths, every_word)))
        return [_file(folder / "pairs.source", texts), _file(folder / "pairs.target", targets)], texts

    def _sentences(
        self, random: np.random.Generator, lengths: np.ndarray, every_word: bool
    ) -> list[list[str]]:
        """Words of about Zipf's frequencies. The rarer ones are longer."""
        ranks = (self.vocabulary ** random.random(lengths.sum())).astype(int) - 1
        if every_word:
            ranks[random.choice(len(ranks), self.vocabulary, replace=False)] = np.arange(self.vocabulary)
        letters = str.maketrans(string.digits, "etaoinshrd")
        words = np.array([str(rank * rank + 10).translate(letters) for rank in range(self.vocabulary)])
        return [part.tolist() for part in np.split(words[ranks], lengths.cumsum()[:-1])]

    def settings(self, files: list[Path]) -> list[str]:
        own = {
            "lm": [*_WORDS, f"data.bptt={self.steps}"],
            "sentiment": _WORDS,
            "seq2seq": [
                "tokenizer=bpe",
                f"tokenizer.vocabulary_size={self.vocabulary}",
                "tokenizer.min_frequency=1",
            ],
            "tagging": ["tokenizer.min_frequency=1"],
            "forecast": [f"data.lookback={self.steps}", f"data.horizon={self.steps // 4}", "data.season=24"],
        }.get(self.task, [])
        return [f"task={self.task}", f"data.train=[{','.join(map(str, files))}]", "data.val=none", *own]


def _file(path: Path, lines: list[str]) -> Path:
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder, which also serves as an empty cache."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NLP_LSTM_CACHE=f"{folder}/cache"):
        yield Path(folder)


class Setup:
    """What the training command makes of these settings."""

    def __init__(self, *settings: str) -> None:
        self.config = compose(settings, CONF)
        self.data = self.build("data")

    def build(self, group: str) -> Any:
        return instantiate(self.config[group], _convert_="all")

    def model(self) -> Any:
        return self.data.build_model(**self.build("model"))
