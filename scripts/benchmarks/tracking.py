"""What the dashboards, examples and pictures add to a run.

Two whole runs differ by more noise than that. So the time inside tracking is measured within one run, in a new
process so that its imports count, and the processor time of wandb's helper is added.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmarks.timing import Bench, Table


def cost(bench: Bench, data: Path) -> None:
    table = Table("Tracking, in seconds")
    for label, arguments in cases(data).items():
        table.add(label, measure([*arguments, f"trainer.accelerator={bench.device.type}"]))


def cases(data: Path) -> dict[str, list[str]]:
    sst2 = [f"data.{split}={data / 'sst2' / split}.tsv" for split in ("train", "val")]
    ptb = ["experiment=ptb_small", f"data.train={data / 'ptb/train.txt'}", "trainer.max_steps=150"]
    return {
        "PTB, 150 steps, wandb": ptb,
        "The default run, wandb": ["task=lm"],
        "SST-2, five epochs, both": ["task=sentiment", *sst2, "logger=both"],
    }


def measure(arguments: list[str]) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.tracking", str(torch.get_num_threads()), *arguments]
    scripts = Path(__file__).resolve().parents[1]
    return json.loads(subprocess.run(command, cwd=scripts, capture_output=True, check=True).stdout)


def _timed_run(arguments: list[str]) -> dict[str, float]:
    from nlp_lstm.cli.train import main
    from nlp_lstm.training.gallery import Gallery
    from nlp_lstm.training.recorder import Recorder

    seconds = dict.fromkeys(("start", "during", "end"), 0.0)

    def timed(method: Callable[..., Any], part: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments, **options)
            seconds[part] += time.perf_counter() - start
            return result

        return call

    for owner, name, part in (
        (Recorder, "__init__", "start"),
        (Recorder, "record", "during"),
        (Recorder, "record_memory", "during"),
        (Gallery, "show_progress", "during"),
        (Recorder, "record_results", "end"),
        (Gallery, "show_result", "end"),
        (Recorder, "close", "end"),
    ):
        setattr(owner, name, timed(getattr(owner, name), part))
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        if main([*arguments, f"run_dir={folder}"]):
            sys.exit(1)
        training = json.loads(Path(folder, "metrics.json").read_text())["train/seconds"] - seconds["start"]
    training -= seconds["during"]
    seconds["helper"] = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return {
        "training": training,
        **seconds,
        "% while training": 100 * (seconds["during"] + seconds["helper"]) / training,
        "% in all": 100 * sum(seconds.values()) / training,
    }


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    print(json.dumps(_timed_run(sys.argv[2:])))
