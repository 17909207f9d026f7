"""Runs the training command as a user would."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from benchmarks.timing import Bench

ROOT = Path(__file__).resolve().parents[2]
CONF = ROOT / "conf"
_PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}


@contextmanager
def trained(bench: Bench, *settings: str, threads: int | None = None) -> Iterator[tuple[Path, float]]:
    """The model's folder, and the tokens a second with Lightning, data loading and the default logger."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        hardware = (
            f"trainer.precision={_PRECISIONS[bench.precision]}",
            f"trainer.accelerator={bench.device.type}",
        )
        command = [sys.executable, str(ROOT / "train.py"), *hardware, *settings, f"run_dir={run}"]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads or torch.get_num_threads())}
        subprocess.run(command, check=True, capture_output=True, env=environment)
        yield run / "model", json.loads((run / "metrics.json").read_text())["train/tokens_per_second"]
