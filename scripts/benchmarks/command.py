"""Runs the training command as a user would, and other work in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import torch

from benchmarks.timing import Bench

ROOT = Path(__file__).resolve().parents[2]
CONF = ROOT / "conf"
_PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}
Result = TypeVar("Result")


@dataclass(frozen=True)
class Run:
    model: Path
    metrics: dict[str, Any]
    # From the start of the process to its end.
    seconds: float

    @property
    def rate(self) -> float:
        """Tokens a second, with Lightning, data loading and the logger."""
        return self.metrics["train/tokens_per_second"]


@contextmanager
def trained(bench: Bench, *settings: str, threads: int | None = None) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        hardware = (
            f"trainer.precision={_PRECISIONS[bench.precision]}",
            f"trainer.accelerator={bench.device.type}",
        )
        command = [sys.executable, str(ROOT / "train.py"), *hardware, *settings, f"run_dir={run}"]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads or torch.get_num_threads())}
        start = time.perf_counter()
        if (done := subprocess.run(command, capture_output=True, text=True, env=environment)).returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
        seconds = time.perf_counter() - start
        yield Run(run / "model", json.loads((run / "metrics.json").read_text()), seconds)


def in_new_process(
    function: Callable[..., Result], *arguments: object, environment: Mapping[str, str] | None = None
) -> Result:
    """Speed and memory depend on what the allocator has been through."""
    environment = {"OMP_NUM_THREADS": str(torch.get_num_threads()), **(environment or {})}
    with patch.dict(os.environ, environment), ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()
