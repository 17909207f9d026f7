"""What a person sees of a run: one progress bar on a terminal, and plain lines otherwise."""

import math
import re
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn
from tqdm import tqdm

from nlp_lstm.nn.stack import RecurrentStack
from nlp_lstm.training.plan import Plan

_SECONDS_BETWEEN_LINES = 10


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 and abs(value) < 1e9 else f"{value:.4g}"


def headline(metrics: Mapping[str, float]) -> list[tuple[str, float]]:
    """One split's metrics without the details, such as `f1/positive`."""
    return [(name, value) for name, value in metrics.items() if "/" not in name]


def format_table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """The first columns are aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def harmless(text: str) -> str:
    """With its control characters spelt out, so that a user's text cannot command the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def model_summary(model: nn.Module) -> str:
    """A line for each layer that has weights, and then for each weight outside a layer."""
    layers, loose = [], []
    for path, module in model.named_modules():
        own = dict(module.named_parameters(recurse=False))
        if next(module.children(), None) is not None:
            loose += [(f"{path}.{name}".lstrip("."), _shape(each), [each]) for name, each in own.items()]
        elif own:
            layers.append((path, _description(module), list(own.values())))
    rows, counted = [], set[int]()
    for name, description, weights in [*layers, *loose]:
        count = sum(weight.numel() for weight in weights if id(weight) not in counted)
        counted.update(map(id, weights))
        frozen = "" if any(weight.requires_grad for weight in weights) else "frozen "
        rows.append((f"  {name}", description, f"{frozen}{count:,}" if count else "tied"))
    return format_table(rows, text_columns=2)


def _description(layer: nn.Module) -> str:
    if not isinstance(layer, RecurrentStack):
        return f"{type(layer).__name__} {_shape(next(layer.parameters()))}"
    cell = type(layer.step.cell).__name__.removesuffix("Cell")
    depth = f", {layer.num_layers} layers" if layer.num_layers > 1 else ""
    return f"{cell} {layer.input_size} to {layer.hidden_size}{depth}{', two-way' * layer.bidirectional}"


def _shape(weight: nn.Parameter) -> str:
    return " x ".join(map(str, weight.shape))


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
        tqdm.write(harmless(message), file=sys.stderr)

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
