"""Hydra's multirun: a run for every combination of values, one after another."""

import hashlib
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import product
from pathlib import Path

from omegaconf import DictConfig

from nlp_lstm.cli import training_run
from nlp_lstm.cli.overrides import compose
from nlp_lstm.cli.report import by_split
from nlp_lstm.cli.sweeps import Interval, split_sweeps
from nlp_lstm.errors import UserError
from nlp_lstm.training.console import format_number, format_table, harmless, headline
from nlp_lstm.training.launch import build_trainer
from nlp_lstm.training.run_folder import RunFolder
from nlp_lstm.training.signals import Interrupted, handling

_LONGEST_NAME = 80


@dataclass(frozen=True)
class _Job:
    values: dict[str, str]
    arguments: list[str]
    config: DictConfig
    folder: RunFolder


def run_grid(arguments: Sequence[str], conf: Path | None) -> int:
    """Returns the exit code. A job that fails does not stop the others."""
    folder, jobs = _plan(arguments, conf)
    results: list[dict[str, float] | None] = []
    for number, job in enumerate(jobs, 1):
        print(harmless(f"Job {number} of {len(jobs)}: {' '.join(_typed(job.values))}"), file=sys.stderr)
        try:
            results.append(json.loads(job.folder.metrics.read_text()) if _run(job, conf) else None)
        except Interrupted as interruption:
            print(training_run.how_to_resume(interruption, folder, job.config), file=sys.stderr)
            return interruption.exit_code
    print(harmless(f"{_table(jobs, results)}\n\nThe runs are in {folder}"))
    return int(None in results)


def _plan(arguments: Sequence[str], conf: Path | None) -> tuple[Path, list[_Job]]:
    """Every job's settings and folder are checked before the first one trains."""
    fixed, swept = split_sweeps(arguments, conf)
    choices: dict[str, list[str]] = {}
    for key, listed in swept.items():
        if isinstance(listed, Interval):
            raise UserError(f"A grid needs the values of {key} listed. nlp-lstm-tune searches an interval.")
        choices[key] = listed
    points = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    first = compose([*fixed, *_typed(points[0])], conf)
    trainer = training_run.run_settings(first).trainer
    # With one device asked for, any more ranks are those of torchrun or srun.
    if trainer.num_nodes > 1 or build_trainer(replace(trainer, devices=1)).world_size > 1:
        raise UserError("A grid runs on one machine and starts its own ranks. Use trainer.devices alone.")
    folder = Path(first.run_dir or f"runs/grid_{datetime.now():%Y-%m-%d_%H-%M-%S}")
    jobs = []
    for values in points:
        path = folder / _folder_name(values)
        own = [*fixed, *_typed(values), f"run_dir={path}"]
        job = _Job(values, own, compose(own, conf), RunFolder(path))
        job.folder.check_usable(training_run.run_settings(job.config).resume)
        jobs.append(job)
    return folder, jobs


def _typed(values: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in values.items()]


def _folder_name(values: Mapping[str, str]) -> str:
    """From the values, not the job's place, so that a grid which has grown resumes each job as itself."""
    full = "_".join(f"{key.rpartition('.')[2]}-{value}" for key, value in values.items()) or "job"
    safe = re.sub(r"[^\w.-]+", "-", full, flags=re.ASCII)[:_LONGEST_NAME]
    return safe if safe == full else f"{safe}-{hashlib.sha256(os.fsencode(full)).hexdigest()[:6]}"


def _run(job: _Job, conf: Path | None) -> bool:
    """Returns whether the job succeeded."""
    grouping = training_run.grouping(job.config, job.folder.path.parent)
    if (job.config.trainer.devices, job.config.trainer.strategy) != (1, "auto"):
        return _run_apart([*job.arguments, *grouping], conf)
    try:
        outcome = training_run.train(compose([*job.arguments, *grouping], conf))
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return False
    assert outcome is not None
    outcome.honour_signal()
    return True


def _run_apart(arguments: list[str], conf: Path | None) -> bool:
    """Ranks replay the command line of their process, so a job with several needs one of its own."""
    where = [] if conf is None else ["--config-dir", str(conf)]
    command = [sys.executable, "-m", "nlp_lstm.cli.train", *where, *arguments]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as job,
        handling(signal.SIGTERM, lambda *_: job.terminate()),
        # A terminal sends Ctrl-C to the job itself, and a second one would not let it save.
        handling(signal.SIGINT, lambda *_: None),
    ):
        code = job.wait()
    for number in (signal.SIGTERM, signal.SIGINT):
        if code in (128 + number, -number):
            raise Interrupted(number)
    return code == 0


def _table(jobs: Sequence[_Job], results: Sequence[Mapping[str, float] | None]) -> str:
    figures = [
        {f"val/{name}": value for name, value in headline(by_split(metrics or {}).get("val", {}))}
        | {name: value for name, value in (metrics or {}).items() if name == "train/seconds"}
        for metrics in results
    ]
    names = sorted(dict.fromkeys(name for each in figures for name in each), key="train/seconds".__eq__)
    rows = [["run", *jobs[0].values, *names]]
    for job, metrics, each in zip(jobs, results, figures, strict=True):
        cells = [format_number(each[name]) if name in each else "" for name in names]
        label = job.folder.path.name + " (failed)" * (metrics is None)
        rows.append([label, *job.values.values(), *cells])
    return format_table(rows, text_columns=1 + len(jobs[0].values))
