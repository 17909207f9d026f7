"""The settings of a run, checked as they are constructed."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nlp_lstm.checks import check_choice, check_flag, check_integer, check_number, check_positive
from nlp_lstm.errors import UserError
from nlp_lstm.training.averaging import Averaging
from nlp_lstm.training.loggers import LoggerSettings
from nlp_lstm.training.optimizers import OptimizerSettings
from nlp_lstm.training.precision import PRECISIONS
from nlp_lstm.training.schedules import EarlyStopping, Schedule


@dataclass(frozen=True)
class TrainerSettings:
    """The `trainer` group, under Lightning's names. Its defaults are in conf/trainer/default.yaml."""

    max_epochs: int | None
    max_steps: int | None
    max_time: str | None
    min_epochs: int | None
    min_steps: int | None
    accelerator: str
    devices: int | str | list[int]
    num_nodes: int
    strategy: str
    precision: str | int
    gradient_clip_val: float | None
    gradient_clip_algorithm: str
    accumulate_grad_batches: int
    val_check_interval: int | float
    check_val_every_n_epoch: int | None
    num_sanity_val_steps: int
    limit_train_batches: int | float
    limit_val_batches: int | float
    limit_test_batches: int | float
    fast_dev_run: bool | int
    log_every_n_steps: int
    enable_progress_bar: bool
    enable_model_summary: bool
    enable_checkpointing: bool
    deterministic: bool | str
    benchmark: bool | None
    detect_anomaly: bool
    profiler: str | None

    def __post_init__(self) -> None:
        for name in ("max_epochs", "max_steps", "check_val_every_n_epoch"):
            if getattr(self, name) not in (None, -1):
                check_integer(f"trainer.{name}", getattr(self, name), 1)
        for name in ("num_nodes", "accumulate_grad_batches", "log_every_n_steps"):
            check_integer(f"trainer.{name}", getattr(self, name), 1)
        for name in ("min_epochs", "min_steps", "num_sanity_val_steps", "fast_dev_run"):
            if getattr(self, name) not in (None, False, True):
                check_integer(f"trainer.{name}", getattr(self, name), 0)
        for name in ("enable_progress_bar", "enable_model_summary", "enable_checkpointing", "detect_anomaly"):
            check_flag(f"trainer.{name}", getattr(self, name))
        if self.benchmark is not None:
            check_flag("trainer.benchmark", self.benchmark)
        for name in ("val_check_interval", "limit_train_batches"):
            _check_count_or_share(f"trainer.{name}", getattr(self, name), zero=False)
        for name in ("limit_val_batches", "limit_test_batches"):
            _check_count_or_share(f"trainer.{name}", getattr(self, name), zero=True)
        if self.gradient_clip_val is not None:
            check_number("trainer.gradient_clip_val", self.gradient_clip_val)
        check_choice("trainer.gradient_clip_algorithm", self.gradient_clip_algorithm, ("norm", "value"))
        check_choice("trainer.accelerator", self.accelerator, ("auto", "cpu", "gpu", "cuda"))
        check_choice("trainer.strategy", self.strategy, ("auto", "ddp"))
        check_choice("trainer.precision", str(self.precision), ("auto", *PRECISIONS))
        check_choice("trainer.deterministic", str(self.deterministic).lower(), ("true", "false", "warn"))
        if self.max_time is not None and not re.fullmatch(r"\d+:\d+:\d+:\d+", str(self.max_time)):
            raise UserError(
                f"trainer.max_time must be DD:HH:MM:SS, such as 00:01:30:00, not {self.max_time!r}."
            )

    @property
    def max_seconds(self) -> float:
        if self.max_time is None:
            return math.inf
        days, hours, minutes, seconds = map(int, self.max_time.split(":"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds

    def with_dev_run_applied(self) -> Self:
        if not self.fast_dev_run:
            return self
        count = int(self.fast_dev_run)
        return replace(self, max_steps=count, limit_val_batches=count, limit_test_batches=count)


def _check_count_or_share(key: str, value: int | float, *, zero: bool) -> None:
    check = check_number if zero else check_positive
    check(key, value)
    if isinstance(value, float) and value > 1:
        raise UserError(f"{key} must be a whole number, or a share of at most 1.0, not {value}.")


def limited(length: int, limit: int | float) -> int:
    """How many of `length` batches a `limit_*_batches` setting keeps."""
    return min(length, limit) if isinstance(limit, int) else math.ceil(length * limit)


@dataclass(frozen=True)
class RunSettings:
    trainer: TrainerSettings
    optimizer: OptimizerSettings
    schedule: Schedule
    averaging: Averaging
    early_stopping: EarlyStopping
    logger: LoggerSettings
    checkpoint_minutes: float
    run_dir: Path | None
    seed: int
    resume: bool

    def __post_init__(self) -> None:
        check_number("checkpoint.every_minutes", self.checkpoint_minutes)
        check_integer("seed", self.seed, 0)
        check_number("seed", self.seed, below=2**32)
        check_flag("resume", self.resume)
        if self.resume and self.run_dir is None:
            raise UserError("resume=true needs the folder of the run to continue: add run_dir=FOLDER.")
