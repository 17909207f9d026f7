"""Kills, signals and failed writes lose nothing but the steps since the last checkpoint."""

import ctypes
import os
import random
import resource
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nlp_lstm

from .commands import CHECKOUT, family, launched, wait_until
from .events import during_step
from .forks import PATIENCE, started, train
from .runs import Run
from .tasks import Case

_STEPS_BETWEEN_KILLS = 3


def _writing_at_every_step(folder: Path, case: Case) -> list[str]:
    """With no validation data every validation saves the model, so most moments are inside some write."""
    return [
        *case.small_run(folder, 0.2),
        *("data.batch_size=5", "data.val=none", "averaging.kind=ema", "resume=true"),
        *("trainer.max_epochs=-1", "trainer.val_check_interval=1", "schedule=constant", "schedule.warmup=2"),
    ]


def _assert_intact(run: Run, least_step: int) -> None:
    assert run.saved_step >= least_step, f"The checkpoint is of step {run.saved_step}, not {least_step}."
    if (run.path / "model").exists():
        nlp_lstm.load(run.path / "model")


def check_kills(folder: Path, case: Case, ranks: int, kills: int, seed: int) -> int:
    """SIGKILL to a random rank at a random moment. Returns how many kills left a half-written file."""
    generator, run, interrupted_writes = random.Random(seed), Run(folder / "run"), 0
    settings = _writing_at_every_step(folder, case)  # Endless, until the last kill is over.
    for _ in range(kills):
        saved, victim, start = run.saved_step, generator.randrange(ranks), time.time()
        target = run.logged_step + generator.randint(1, _STEPS_BETWEEN_KILLS)
        with started(run.path, settings, ranks) as forks:
            process = forks.processes[victim]
            # These ranks have no launcher to end them if one is lost before they have met.
            if ranks > 1 or generator.random() < 0.8:
                wait_until(lambda: run.logged_step >= target, process.is_alive)  # noqa: B023
                time.sleep(generator.uniform(0, 0.1))
            else:
                time.sleep(generator.uniform(0, 0.3))
            process.kill()
            forks.finish([-signal.SIGKILL if rank == victim else 1 for rank in range(ranks)])
        interrupted_writes += any(path.stat().st_mtime > start for path in run.path.rglob("*.partial"))
        _assert_intact(run, max(saved, run.logged_step - 1))
    settings.append(f"trainer.max_steps={run.saved_step + 2}")
    train(run.path, settings, ranks).assert_identical(train(folder / "unbroken", settings, ranks))
    return interrupted_writes


def check_failed_writes(folder: Path, case: Case, ranks: int) -> None:
    """One run meets a disk too full for its checkpoint, then for its history, and then a read-only folder."""
    settings, run = [*_writing_at_every_step(folder, case), "trainer.max_steps=8"], Run(folder / "run")
    unbroken = train(folder / "unbroken", settings, ranks)
    faults: list[tuple[Callable[[], object], str]] = [
        (partial(_fill_disk, run.path / "checkpoints/last.pt", -1000), "last.pt: File too large"),
        (partial(_fill_disk, run.path / "history.jsonl", 10), "history.jsonl: File too large"),
        (partial(_forbid_writing, run.path / "checkpoints"), "last.pt: Permission denied"),
    ]
    for number, (fault, message) in enumerate(faults, 1):
        run = train(run.path, settings, ranks, {0: partial(during_step, 3, fault)}, [1] * ranks)
        assert message in run.messages, run.messages
        assert (run.path / "history.jsonl").read_text().endswith("\n"), "The history ends in half a line."
        assert not any(run.path.rglob("*.partial")), "A half-written file is left."
        _assert_intact(run, 2 * number)
    (run.path / "checkpoints").chmod(0o755)
    train(run.path, settings, ranks).assert_identical(unbroken)


def _fill_disk(path: Path, room: int) -> None:
    """From now on, this process can make no file larger than `path` is with `room` more bytes."""
    limit = path.stat().st_size + room
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))


def _forbid_writing(path: Path) -> None:
    path.chmod(0o555)
    if os.geteuid() == 0:  # Permissions bind root only once it has given up its capabilities.
        header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0


def seconds_to_end(folder: Path, case: Case, rank: int, number: int, phase: str) -> float:
    """From a signal to one rank of `trainer.devices=2` until no process is left.

    `phase` is start, training or validation.
    """
    run, validating = Run(folder / "run"), phase == "validation"
    settings = [
        *case.small_run(folder, 0.2, val_rows=200_000 if validating else 3),
        *("data.batch_size=5", "trainer.max_epochs=100000", "trainer.devices=2", f"run_dir={run.path}"),
        f"trainer.val_check_interval={1 if validating else 10**6}",
        *("logger=wandb", "logger.plots=false"),
    ]
    with launched([*CHECKOUT, *settings], folder) as job:
        wait_until(lambda: len(_ranks(job.pid)) == 2, lambda: job.poll() is None)
        if phase != "start":
            wait_until(lambda: run.history, lambda: job.poll() is None)
        time.sleep(0.3)
        sent = time.monotonic()
        os.kill(_ranks(job.pid)[rank], number)
        messages = job.communicate(timeout=PATIENCE)[0]
        seconds = time.monotonic() - sent
    assert job.returncode != 0 and "Traceback" not in messages, messages
    if number != signal.SIGKILL and phase != "start":
        assert job.returncode == 128 + number and "resume=true" in messages, messages
        assert run.saved_step >= run.logged_step and not run.series("val/loss"), "It stopped elsewhere."
    return seconds


def _ranks(pid: int) -> list[int]:
    """Without the logger's process."""
    try:
        return [each for each in family(pid) if b"train.py" in Path(f"/proc/{each}/cmdline").read_bytes()]
    except OSError:  # A short-lived process has just ended.
        return _ranks(pid)
