"""What a person sees of a run: one progress bar on a terminal, and plain lines otherwise."""

import math
import sys
import time
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from nlp_lstm.training.plan import Plan

_SECONDS_BETWEEN_LINES = 10


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 and abs(value) < 1e9 else f"{value:.4g}"


def headline(metrics: Mapping[str, float]) -> list[tuple[str, float]]:
    """One split's metrics without the details, such as `f1/positive`."""
    return [(name, value) for name, value in metrics.items() if "/" not in name]


class Console:
    def __init__(self, plan: Plan, step: int, *, shows_progress: bool) -> None:
        self._plan = plan
        self._shows_progress = shows_progress
        self._last_line = -math.inf
        self._bar: tqdm[Any] | None = None
        if shows_progress and sys.stderr.isatty():
            total = None if math.isinf(plan.total_steps) else max(step, int(plan.total_steps))
            self._bar = tqdm(total=total, initial=step, unit="step", dynamic_ncols=True, leave=False)

    def advance_to(self, step: int) -> None:
        if self._bar is not None:
            self._bar.update(step - self._bar.n)

    def say(self, message: str) -> None:
        tqdm.write(message, file=sys.stderr)

    def show_training(self, step: int, loss: float, tokens_per_second: float) -> None:
        figures = f"loss {format_number(loss)}, {format_number(tokens_per_second)} tokens/s"
        if self._bar is not None:
            self._bar.set_description(f"Epoch {self._plan.epoch_of(step)}", refresh=False)
            self._bar.set_postfix_str(figures, refresh=False)
        elif self._shows_progress and time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say(f"{self._position(step)}: {figures}")

    def show_validation(self, step: int, metrics: Mapping[str, float], is_best: bool) -> None:
        figures = ", ".join(f"{name} {format_number(value)}" for name, value in headline(metrics))
        self.say(f"{self._position(step)}: validation {figures}{' (best)' if is_best else ''}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _position(self, step: int) -> str:
        of_total = "" if math.isinf(self._plan.total_steps) else f"/{self._plan.total_steps}"
        return f"Epoch {self._plan.epoch_of(step)}, step {step}{of_total}"
