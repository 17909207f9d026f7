"""Learning-rate schedules and early stopping.

All are pure functions of the step and the validation scores so far, so a resume has nothing of theirs to
restore. Scores are signed so that lower is better.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from nlp_lstm.checks import check_integer, check_number


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up, and then what the subclass does."""

    warmup: float = 0
    decays: ClassVar[bool] = False
    needs_validation: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_number("schedule.warmup", self.warmup)

    @property
    def needs_length(self) -> bool:
        return self.decays or 0 < self.warmup < 1

    def factor(self, done: int, total: float) -> float:
        """The share of the peak rate for the step that follows `done` of `total` steps."""
        warmup = math.ceil(self.warmup * total if 0 < self.warmup < 1 else self.warmup)
        if done < warmup:
            return (done + 1) / warmup
        return self._decay((done - warmup) / (total - warmup))

    def cut(self, scores: Sequence[float]) -> float:
        """A further factor, decided by the validations so far."""
        return 1.0

    def _decay(self, elapsed: float) -> float:
        return 1.0


class Constant(Schedule):
    pass


@dataclass(frozen=True)
class Linear(Schedule):
    final_factor: float = 0.0
    decays = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("schedule.final_factor", self.final_factor, below=1)

    def _decay(self, elapsed: float) -> float:
        return 1 - (1 - self.final_factor) * elapsed


class Cosine(Linear):
    def _decay(self, elapsed: float) -> float:
        return super()._decay((1 - math.cos(math.pi * elapsed)) / 2)


@dataclass(frozen=True)
class Plateau(Schedule):
    reduction: float = 0.25
    patience: int = 0
    needs_validation = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("schedule.reduction", self.reduction, below=1)
        check_integer("schedule.patience", self.patience, 0)

    def cut(self, scores: Sequence[float]) -> float:
        cuts = sum(stale > 0 and stale % (self.patience + 1) == 0 for stale in _staleness(scores, 0.0))
        return self.reduction**cuts


@dataclass(frozen=True)
class EarlyStopping:
    patience: int | None = None
    min_delta: float = 0.0

    def __post_init__(self) -> None:
        if self.patience is not None:
            check_integer("early_stopping.patience", self.patience, 1)
        check_number("early_stopping.min_delta", self.min_delta)

    def stops(self, scores: Sequence[float]) -> bool:
        if self.patience is None or not scores:
            return False
        return _staleness(scores, self.min_delta)[-1] >= self.patience


def _staleness(scores: Sequence[float], min_delta: float) -> list[int]:
    """For each validation, how many have passed since the last improvement."""
    best, stale, result = math.inf, 0, []
    for score in scores:
        best, stale = (score, 0) if score < best - min_delta else (best, stale + 1)
        result.append(stale)
    return result
