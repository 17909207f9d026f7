"""Two one-thread ranks against one, through the training command."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.language_model import TRAIN
from benchmarks.timing import DTYPES, Bench, Table
from nlp_lstm.training.precision import PRECISIONS

_STEPS = 40


def tokens_per_second(bench: Bench, text: Path, ranks: int) -> float:
    """Over all steps but the first, which loads the kernels."""
    precision = next(name for name, dtype in PRECISIONS.items() if dtype == DTYPES[bench.precision])
    with tempfile.TemporaryDirectory() as folder:
        settings = {"experiment": "ptb_small", "data.train": text, "data.val": "none", "run_dir": folder}
        settings |= {"trainer.devices": ranks, "logger": "none", "logger.plots": False}
        settings |= {"trainer.max_steps": _STEPS, "trainer.log_every_n_steps": _STEPS}
        settings |= {"trainer.accelerator": "cpu", "trainer.precision": precision}
        command = [sys.executable, str(TRAIN), *(f"{key}={value}" for key, value in settings.items())]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        records = map(json.loads, (Path(folder) / "history.jsonl").read_text().splitlines())
        return [record["train/tokens_per_second"] for record in records if "train/lr" in record][-1]


def scaling(bench: Bench, data: Path) -> None:
    """Both take the same steps: the global batch is shared between the two ranks, not doubled."""
    table = Table(f"`experiment=ptb_small` on one-thread CPU ranks, {_STEPS} steps (tokens/s)")
    for number in (1, 2, 3):
        one, two = (tokens_per_second(bench, data / "ptb" / "train.txt", ranks) for ranks in (1, 2))
        table.add(f"Round {number}", {"One rank": one, "Two ranks": two, "x one rank": two / one})
    table.close()
