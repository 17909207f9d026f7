"""How the average of the weights follows the weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nlp_lstm.checks import check_choice, check_integer, check_number
from nlp_lstm.errors import UserError


@dataclass(frozen=True)
class Averaging:
    kind: str = "none"
    start: float = 0.0
    decay: float = 0.999
    patience: int | None = None

    def __post_init__(self) -> None:
        check_choice("averaging.kind", self.kind, ("none", "ema", "tail"))
        check_number("averaging.start", self.start, below=1)
        check_number("averaging.decay", self.decay, below=1)
        if self.patience is not None:
            check_integer("averaging.patience", self.patience)
            if self.start:
                raise UserError(
                    "averaging.start and averaging.patience both say when to begin. Set only one."
                )

    @property
    def enabled(self) -> bool:
        return self.kind != "none"

    @property
    def needs_length(self) -> bool:
        return self.enabled and self.start > 0

    @property
    def needs_validation(self) -> bool:
        return self.enabled and self.patience is not None

    def is_triggered(self, scores: Sequence[float]) -> bool:
        """The non-monotonic rule of Merity et al. 2018, for validation scores of which lower is better."""
        if not self.enabled or self.patience is None:
            return False
        return scores[-1] > min(scores[: -self.patience - 1], default=math.inf)

    def share(self, done: int, total: float, triggered_at: int | None = None) -> float:
        """The share of the average that goes to the weights of the step that follows `done` of `total` steps.

        It is 1 until averaging starts, so that the average is the raw weights until then.
        """
        if self.patience is not None:
            first = done if triggered_at is None else triggered_at
        else:
            first = math.floor(self.start * total) if self.needs_length else 0
        averaged = max(0, done - first)
        if self.kind == "tail":
            return 1 / (averaged + 1)
        # A short memory at first, or the untrained weights would linger for thousands of steps.
        return max(1 - self.decay, 9 / (averaged + 9))
