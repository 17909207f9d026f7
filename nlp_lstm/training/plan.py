"""What happens at which step, and how far a run has come."""

import math
import uuid
from dataclasses import dataclass, field

from nlp_lstm.training.settings import TrainerSettings, limited


class Plan:
    """The arithmetic of steps and epochs. A run's position is one number, the optimizer steps done."""

    def __init__(self, trainer: TrainerSettings, batches_available: int) -> None:
        self._trainer = trainer
        self.batches_per_epoch = limited(batches_available, trainer.limit_train_batches)
        self.batches_per_step = trainer.accumulate_grad_batches
        self.steps_per_epoch = math.ceil(self.batches_per_epoch / self.batches_per_step)
        # Infinite when only time or early stopping ends the run.
        self.total_steps: float = min(
            _or_infinity(trainer.max_epochs) * self.steps_per_epoch, _or_infinity(trainer.max_steps)
        )
        self.min_steps = max((trainer.min_epochs or 0) * self.steps_per_epoch, trainer.min_steps or 0)

    def epoch_of(self, step: int) -> int:
        """Both count from 1."""
        return math.ceil(step / self.steps_per_epoch)

    def ends_epoch(self, step: int) -> bool:
        return step % self.steps_per_epoch == 0

    def validates_after(self, step: int) -> bool:
        interval = self._trainer.val_check_interval
        if step == 0 or self.epoch_of(step) % (self._trainer.check_val_every_n_epoch or 1):
            return False
        if isinstance(interval, int):
            return step % interval == 0
        # Evenly spread, with the last one on the end of the epoch.
        times = round(1 / interval)
        return step * times // self.steps_per_epoch > (step - 1) * times // self.steps_per_epoch

    def logs_after(self, step: int) -> bool:
        return step == 1 or step % self._trainer.log_every_n_steps == 0 or self.validates_after(step)

    def pauses_after(self, step: int) -> bool:
        """Whether anything but the next step is planned."""
        return self.logs_after(step) or self.ends_epoch(step) or step >= self.total_steps


def _or_infinity(limit: int | None) -> float:
    return math.inf if limit is None or limit == -1 else limit


@dataclass
class Progress:
    """It is saved in checkpoints: keep the names, and give a new field a default, so that old ones open."""

    run_id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    step: int = 0
    tokens: int = 0
    # The rate of the last step.
    lr: float = 0.0
    training_seconds: float = 0.0
    total_seconds: float = 0.0

    logged_step: int = 0
    history_bytes: int = 0
    first_loss: float | None = None
    skipped_steps: int = 0
    # Steps since the loss was last finite and of a sane size.
    failing_steps: int = 0

    validated_step: int = 0
    # Of the planned validations only, signed so that lower is better.
    scores: list[float] = field(default_factory=list)
    averaging_triggered_at: int | None = None
    best_step: int = 0
    best_metrics: dict[str, float] = field(default_factory=dict)
