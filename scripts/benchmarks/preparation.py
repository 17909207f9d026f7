"""From files to training examples with an empty cache, beside the least that a stock script would do.

The scripts check nothing, detect no format and keep no cache, all of which our time includes.
"""

import csv
import shutil
from collections import Counter
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch

from benchmarks.generated import Sample, Setup, scratch
from benchmarks.timing import Bench, Table

_PIECES = 4000


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines()


def _numbered(sequences: list[Any]) -> list[torch.Tensor]:
    ids = {
        entry: index for index, (entry, _) in enumerate(Counter(chain.from_iterable(sequences)).most_common())
    }
    flat = np.fromiter(map(ids.__getitem__, chain.from_iterable(sequences)), np.int64)
    return list(torch.from_numpy(flat).split(list(map(len, sequences))))


def _text(path: Path) -> object:
    return _numbered([path.read_text(encoding="utf-8").replace("\n", " <eos> ").split()])


def _labelled(path: Path) -> object:
    texts, labels = zip(*(line.split("\t") for line in _lines(path)[1:]), strict=True)
    return _numbered([text.lower().split() for text in texts]), _numbered([labels])


def _tagged(path: Path) -> object:
    sentences = [block.split() for block in path.read_text(encoding="utf-8").strip().split("\n\n")]
    words, tags = [each[::2] for each in sentences], [each[1::2] for each in sentences]
    return _numbered(words), _numbered(tags), _numbered(list({*chain.from_iterable(words)}))


def _pieces(*paths: Path) -> object:
    sides = []
    for lines in map(_lines, paths):
        tokenizer = tokenizers.ByteLevelBPETokenizer(add_prefix_space=True)
        tokenizer.train_from_iterator(lines, _PIECES, min_frequency=1, show_progress=False)
        sides.append([torch.tensor(each.ids) for each in tokenizer._tokenizer.encode_batch_fast(lines)])
    return sides


def _series(path: Path) -> object:
    values = np.loadtxt(path, delimiter=",", skiprows=1)
    return torch.from_numpy((values - values.mean(0)) / values.std(0)).float()


def _clips(path: Path) -> object:
    names, targets = zip(*list(csv.reader(_lines(path)))[1:], strict=True)
    clips = [torch.from_numpy(np.load(path.with_name(name))) for name in names]
    return clips, torch.std_mean(torch.cat(clips), 0), _numbered(list(targets))


# With the number of examples.
CASES: list[tuple[Sample, int, Callable[..., object]]] = [
    (Sample("lm", 30, 10_000), 10_000, _text),
    (Sample("sentiment", 30, 15_000), 5000, _labelled),
    (Sample("tagging", 25, 8000), 3000, _tagged),
    (Sample("seq2seq", 15, _PIECES), 4000, _pieces),
    (Sample("forecast", 96), 17_000, _series),
    (Sample("frames", 100), 500, _clips),
    (Sample("transcribe", 500), 200, _clips),
]


def _row(bench: Bench, sample: Sample, count: int, stock: Callable[..., object]) -> dict[str, Any]:
    with scratch() as folder:
        files, _ = sample.write(folder / "train", count)
        setup = Setup(*sample.settings(files))

        def ours() -> None:
            shutil.rmtree(folder / "cache", ignore_errors=True)
            setup.build("data").prepare()

        return bench.compare(ours, {"script": lambda: stock(*files)})


def preparation(bench: Bench) -> Table:
    table = Table("Data preparation (ms)")
    for sample, count, stock in CASES:
        table.add(
            f"{sample.task}, {count:,} examples of up to {sample.steps} steps",
            _row(bench, sample, count, stock),
        )
    return table.close()
