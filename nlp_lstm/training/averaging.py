"""How the average of the weights follows the weights."""

import math
from dataclasses import dataclass

from nlp_lstm.checks import check_choice, check_number


@dataclass(frozen=True)
class Averaging:
    kind: str = "none"
    start: float = 0.0
    decay: float = 0.999

    def __post_init__(self) -> None:
        check_choice("averaging.kind", self.kind, ("none", "ema", "tail"))
        check_number("averaging.start", self.start, below=1)
        check_number("averaging.decay", self.decay, below=1)

    @property
    def enabled(self) -> bool:
        return self.kind != "none"

    @property
    def needs_length(self) -> bool:
        return self.enabled and self.start > 0

    def share(self, done: int, total: float) -> float:
        """The share of the average that goes to the weights of the step that follows `done` of `total` steps.

        It is 1 until averaging starts, so that the average is the raw weights until then.
        """
        averaged = max(0, done - (math.floor(self.start * total) if self.needs_length else 0))
        if self.kind == "tail":
            return 1 / (averaged + 1)
        # A short memory at first, or the untrained weights would linger for thousands of steps.
        return max(1 - self.decay, 9 / (averaged + 9))
