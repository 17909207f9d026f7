"""A corpus of a gigabyte: the time to prepare it, the memory to train on it, and the time to start again.

Memory and processor time are read from Linux's /proc.
"""

import os
import random
import shutil
import string
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nlp_lstm.data.text_sources import PythonReference

from .commands import CHECKOUT, family

_MEGABYTE = 10**6
_MOST_MEMORY = 2000 * _MEGABYTE
# Repeated lines alone would have a small vocabulary. A real gigabyte has a few million different words.
_NEW_WORDS_PER_MEGABYTE = 2000


@dataclass(frozen=True)
class Start:
    """From the start of the command to its first step, and the peak of its unshared memory until its end."""

    seconds: float
    processor_seconds: float
    memory: int

    def __str__(self) -> str:
        return (
            f"first step after {self.seconds:.1f} s ({self.processor_seconds:.1f} s of processor time), "
            f"{self.memory / _MEGABYTE:,.0f} MB of unshared memory"
        )


def generate(folder: Path, lines: Sequence[str], megabytes: int) -> None:
    """Files of a megabyte each, of `lines` in random order, some with a made-up word in front."""
    generator = random.Random(0)
    count = _MEGABYTE * len(lines) // sum(len(line.encode()) + 1 for line in lines)
    for number in range(megabytes):
        chosen = generator.choices(lines, k=count)
        for index in generator.choices(range(count), k=_NEW_WORDS_PER_MEGABYTE):
            chosen[index] = f"{''.join(generator.choices(string.ascii_lowercase, k=7))} {chosen[index]}"
        path = folder / f"{number // 100}" / f"{number % 100}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(chosen) + "\n", encoding="utf-8")


def measure_start(folder: Path) -> Start:
    """Train for a few steps on the text in `folder`, with the cache beside it."""
    run = folder / "run"
    shutil.rmtree(run, ignore_errors=True)
    command = [*CHECKOUT, "task=lm", f"data.train={folder / 'text'}", f"run_dir={run}"]
    environment = os.environ | {"NLP_LSTM_CACHE": str(folder / "cache")}
    started, first_step, memory = time.perf_counter(), None, 0
    with subprocess.Popen(
        [*command, "trainer.max_steps=20"], env=environment, stdout=subprocess.DEVNULL
    ) as job:
        while job.poll() is None:
            with suppress(OSError):  # A process has just ended, or there is no history yet.
                memory = max(memory, sum(map(_unshared_bytes, family(job.pid))))
                if first_step is None and (run / "history.jsonl").stat().st_size:
                    first_step = time.perf_counter() - started, sum(map(_processor_seconds, family(job.pid)))
            time.sleep(0.05)
    assert job.returncode == 0 and first_step is not None, f"Training ended with code {job.returncode}."
    return Start(*first_step, memory)


def check_scale(folder: Path, text: Sequence[Path], sizes: Sequence[int]) -> None:
    pieces = [path.read_text(encoding="utf-8") for path in text] or PythonReference().read()
    lines = [line for piece in pieces for line in piece.splitlines() if line]
    costs = []
    for megabytes in sizes:
        generate(folder / "text", lines, megabytes)
        first, second = measure_start(folder), measure_start(folder)
        costs.append((first.processor_seconds - second.processor_seconds) / megabytes)
        print(f"  {megabytes:,} MB, first start: {first}\n  {megabytes:,} MB, second start: {second}")
        print(f"  Preparation: {costs[-1]:.3f} s of processor time for a megabyte")
        assert max(first.memory, second.memory) < _MOST_MEMORY, "It took more than 2 GB."
    assert costs[-1] < 1.25 * costs[0], "Preparation grows faster than the text."
    assert second.seconds < 10, "The second start took more than ten seconds."


def _unshared_bytes(pid: int) -> int:
    """Without mapped files, whose pages the system shares and can drop."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem")))


def _processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
