"""Small runs of every task in conf/task, on generated rows of very unequal lengths."""

import json
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from .forks import ROOT

TASKS = sorted(path.stem for path in (ROOT / "conf/task").glob("*.yaml"))
TRAINING_ROWS = 24
_WORDS = ("ash", "birch", "cedar", "elm", "fir", "larch", "oak", "pine", "yew")
_LENGTHS = (1, 40, 2, 3, 1, 17, 2)
_DROPOUTS = ("dropout", "recurrent_dropout", "weight_dropout", "embedding_dropout")


def _sentiment_row(words: list[str]) -> str:
    return json.dumps({"text": " ".join(words), "label": "soft" if words[0] < "elm" else "hard"})


def _tagging_row(words: list[str]) -> str:
    return json.dumps({"tokens": words, "tags": ["B-TREE" if word < "elm" else "O" for word in words]})


def _seq2seq_row(words: list[str]) -> str:
    return json.dumps(
        {"source": " ".join(words[:9]), "target": " ".join(["we", "saw", "a", "tall", *words[:12]])}
    )


# The suffix of a task's files, and a line of them. A task with no files is checked on its demo.
_FORMATS: dict[str, tuple[str, Callable[[list[str]], str]]] = {
    "lm": ("txt", " ".join),
    "sentiment": ("jsonl", _sentiment_row),
    "tagging": ("jsonl", _tagging_row),
    "seq2seq": ("jsonl", _seq2seq_row),
}


def _forecast_files(folder: Path, split: str, size: int) -> list[str]:
    """`size` windows. One column has gaps, so they have unequal numbers of values to score."""
    generator, path = random.Random(split), folder / f"forecast_{split}_{size}.csv"
    rows = [f"{generator.random()},{generator.random() if row % 5 < 3 else ''}" for row in range(size + 8)]
    path.write_text("\n".join(["a,b", *rows]))
    return [
        f"data.{split}={path}",
        "data.lookback=6",
        "data.horizon=3",
        "data.season=2",
        "data.min_batches=1",
    ]


def _frame_files(folder: Path, split: str, size: int) -> list[str]:
    """A manifest. Each text is also a label, and one of the test split is too long for its frames."""
    generator, path, rows = (
        np.random.default_rng(list(split.encode())),
        folder / f"frames_{split}_{size}.csv",
        [],
    )
    for row in range(size):
        steps = _LENGTHS[row % len(_LENGTHS)]
        np.save(folder / f"{path.stem}_{row}.npy", generator.normal(3, 2, (steps, 3)))
        rows.append(f"{path.stem}_{row}.npy,{'ash elm' if steps > 7 or (split, row) == ('test', 2) else 'a'}")
    path.write_text("\n".join(["path,text", *rows]))
    return [f"data.{split}={path}"]


# For a task that reads no text: it writes a split of so many examples into a folder, and returns its settings.
_WRITERS: dict[str, Callable[[Path, str, int], list[str]]] = {
    "forecast": _forecast_files,
    "frames": _frame_files,
    "transcribe": _frame_files,
}


@dataclass(frozen=True)
class Case:
    task: str
    settings: tuple[str, ...] = ()
    # Whether a batch is a set of whole examples, so that accumulating several equals one large batch.
    has_examples: bool = True

    def small_run(self, folder: Path, dropout: float, val_rows: int = 3, test_rows: int = 7) -> list[str]:
        """The settings of a run that takes a fraction of a second. Its files are written into `folder`."""
        known = yaml.safe_load((ROOT / f"conf/task/{self.task}.yaml").read_text())["model"]
        model = {"hidden_size": 16, "embedding_size": 16, **dict.fromkeys(_DROPOUTS, dropout)}
        return [
            f"task={self.task}",
            *(f"model.{key}={value}" for key, value in model.items() if key in known),
            *("trainer.accelerator=cpu", "trainer.precision=32-true", "logger=none", "logger.plots=false"),
            *("trainer.enable_model_summary=false", "trainer.enable_progress_bar=false"),
            *self._data(folder, {"train": TRAINING_ROWS, "val": val_rows, "test": test_rows}),
            *self.settings,
        ]

    @property
    def has_rows(self) -> bool:
        return self.task in _FORMATS or self.task in _WRITERS

    def _data(self, folder: Path, sizes: Mapping[str, int]) -> list[str]:
        if not self.has_rows:
            return ["trainer.limit_train_batches=4"]
        if write := _WRITERS.get(self.task):
            return list(dict.fromkeys(each for split in sizes for each in write(folder, split, sizes[split])))
        suffix, format_row = _FORMATS[self.task]
        settings = ["tokenizer=whitespace"]
        for split, size in sizes.items():
            generator = random.Random(split)
            rows = [generator.choices(_WORDS, k=_LENGTHS[row % len(_LENGTHS)]) for row in range(size)]
            path = folder / f"{self.task}_{split}_{size}.{suffix}"
            path.write_text("".join(f"{format_row(words)}\n" for words in rows))
            settings.append(f"data.{split}={path}")
        return settings


CASES = {task: Case(task) for task in TASKS} | {
    "lm": Case("lm", ("data.bptt=9",), has_examples=False),
    # Without clipping, CTC's first steps through layer norm are so large that they magnify rounding.
    "transcribe": Case("transcribe", ("model.layer_norm=false", "model.num_layers=2")),
    "two-way-lm": Case("lm", ("model.bidirectional=true",)),
}

# SGD without clipping, as AdamW would hide a wrongly scaled gradient.
TWENTY_PLAIN_STEPS = (
    *("optimizer=sgd", "optimizer.lr=0.2", "trainer.gradient_clip_val=null", "trainer.log_every_n_steps=5"),
    *("trainer.max_epochs=-1", "trainer.max_steps=20", "trainer.val_check_interval=10"),
)
