"""Noticing that a run has diverged."""

import math
from collections.abc import Mapping
from typing import NoReturn

from nlp_lstm.errors import UserError
from nlp_lstm.training.plan import Progress
from nlp_lstm.training.step import StepTotals

# More than the 16 steps that fp16 can skip while its loss scale falls to 1.
_FAILING_STEPS_ALLOWED = 20
# A loss this many times that of the untrained model is not a spike that training recovers from.
_EXPLOSION = 20


class Diverged(UserError):
    pass


def check_training(progress: Progress, steps: int, totals: StepTotals) -> None:
    """Account for the `steps` steps that `totals` covers."""
    progress.skipped_steps += steps - int(totals.taken)
    if totals.taken:
        loss = totals.loss / max(totals.count, 1)
        if progress.first_loss is None:
            progress.first_loss = loss
        if loss <= _EXPLOSION * max(progress.first_loss, 1.0):
            progress.failing_steps = 0
            return
        symptom = f"the loss rose from {progress.first_loss:.3g} to {loss:.3g}"
    else:
        symptom = "the loss or the gradient is no longer finite"
    progress.failing_steps += steps
    if progress.failing_steps >= _FAILING_STEPS_ALLOWED:
        _give_up(progress, symptom)


def check_validation(progress: Progress, metrics: Mapping[str, float]) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            _give_up(progress, f"the validation {name} is {value}")


def _give_up(progress: Progress, symptom: str) -> NoReturn:
    kept = f" The best model, from step {progress.best_step}, is kept." if progress.best_step else ""
    raise Diverged(
        f"Training diverged by step {progress.step}: {symptom}. Lower optimizer.lr (it had reached "
        f"{progress.lr:.3g}) or trainer.gradient_clip_val, lengthen schedule.warmup, or set "
        f"trainer.precision=32-true.{kept}"
    )
