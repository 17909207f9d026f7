"""What happens between steps, in order: log, validate, save, stop."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from nlp_lstm.tasks.saved import own_weights
from nlp_lstm.training import health
from nlp_lstm.training.checkpoint import Checkpoint
from nlp_lstm.training.datamodule import TaskDataModule
from nlp_lstm.training.evaluation import evaluate
from nlp_lstm.training.gallery import Gallery
from nlp_lstm.training.module import TaskModule
from nlp_lstm.training.recorder import Recorder
from nlp_lstm.training.run_folder import RunFolder
from nlp_lstm.training.signals import Interrupted, StopSignals
from nlp_lstm.training.stopwatch import Stopwatch
from nlp_lstm.training.weights import copy_into, cpu_copies, swapped_in

# Given the validation scores so far, signed so that lower is better, it says whether to give the run up.
Judge = Callable[[Sequence[float]], bool]

# Agreeing with the other ranks can take as long as a whole step on a GPU.
STEPS_BETWEEN_CHECKS = {"cpu": 1, "cuda": 8}


class Supervisor(Callback):
    """Every decision here follows from values that all ranks share, so they always take the same path.

    Only the first rank is given the folder and the checkpoint, and has a recorder.
    """

    def __init__(
        self,
        module: TaskModule,
        data: TaskDataModule,
        signals: StopSignals,
        config: dict[str, Any],
        fingerprint: dict[str, str],
        folder: RunFolder | None,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.module = module
        self.data = data
        self.signals = signals
        self.config = config
        self.fingerprint = fingerprint
        self.folder = folder
        self.settings = module.settings
        self.plan = module.plan
        self.ranks = module.ranks
        self.recorder: Recorder | None = None
        self.gallery: Gallery | None = None
        # The rows of all ranks, from which the first takes its examples.
        self.whole_data = data
        self.is_hopeless: Judge | None = None
        self.metrics: dict[str, float] = {}
        self._resumed_from = checkpoint
        self._has_saved_model = False
        module.between_steps = self._between_steps

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.ranks.connect()
        checkpoint, self._resumed_from = self.ranks.from_first(self._resumed_from), None
        if checkpoint is not None:
            self.module.restore(checkpoint)
        self.progress = progress = self.module.progress
        self.data.first_step = progress.step
        self.stopwatch = Stopwatch(progress)
        self._steps_between_checks = STEPS_BETWEEN_CHECKS[trainer.strategy.root_device.type]
        self._saved_at_seconds = progress.total_seconds
        self._logged_at = progress.tokens, progress.training_seconds
        if self.folder is not None:
            self.recorder = Recorder(self.folder, self.settings, self.config, self.plan, progress)
            if self.settings.logger.plots:
                self.gallery = Gallery(self.module.task, self.whole_data, self.recorder)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        sanity_steps = self.settings.trainer.num_sanity_val_steps
        if sanity_steps and self.data.has("val"):
            batches = islice(self.data.evaluation_batches("val"), sanity_steps)
            evaluate(self.module.task, batches, self.ranks, self.signals)
        # A run that was stopped during a validation still owes it.
        if (
            self.plan.validates_after(self.progress.step)
            and self.progress.validated_step < self.progress.step
        ):
            self._validate_and_save()
        trainer.should_stop = self._agree_to_stop()
        self.stopwatch.count_as_training(True)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.should_stop:  # Before the planned pause.
            return
        step = self.progress.step
        self._show_step()
        if self.plan.logs_after(step):
            self._log_training()
        if self.plan.validates_after(step):
            self._validate_and_save()
        elif self.plan.ends_epoch(step):
            self._save_checkpoint()
        trainer.should_stop = self._agree_to_stop()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        progress, task = self.progress, self.module.task
        if progress.logged_step < progress.step:
            self._log_training()
        self.stopwatch.count_as_training(False)
        if progress.validated_step < progress.step:
            self._validate_and_save()

        test = {}
        with swapped_in(task, self.module.best_weights):
            if self.data.has("test"):
                test = evaluate(task, self.data.evaluation_batches("test"), self.ranks, self.signals)
        copy_into(own_weights(task), self.module.best_weights)
        self.stopwatch.update()
        self.metrics = {
            **_prefixed("val", progress.best_metrics),
            **_prefixed("test", test),
            "train/tokens_per_second": progress.tokens / progress.training_seconds,
            "train/seconds": progress.total_seconds,
        }
        if progress.skipped_steps:
            self.metrics["train/skipped_steps"] = progress.skipped_steps
        if self.recorder is not None:
            if test:
                self.recorder.record(_prefixed("test", test))
            # A killed run may have left a model of another step than its checkpoint's best.
            if not self._has_saved_model:
                self.recorder.folder.save_model(task)
            self.recorder.record_results(self.metrics)
        if self.gallery is not None:
            self.gallery.show_result()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, Interrupted):
            self._save_checkpoint()

    def _between_steps(self, trainer: Trainer) -> None:
        if self.progress.step % self._steps_between_checks == 0:
            self._show_step()
            trainer.should_stop = self._agree_to_stop()

    def _show_step(self) -> None:
        if self.recorder is not None:
            self.recorder.console.advance_to(self.progress.step)

    def _agree_to_stop(self) -> bool:
        """Act on signals and clocks, which differ between ranks. Returns whether training is over."""
        progress, settings = self.progress, self.settings
        self.stopwatch.update()
        signal_number, out_of_time, checkpoint_due = self.ranks.highest(
            self.signals.received,
            progress.step > 0 and progress.total_seconds >= settings.trainer.max_seconds,
            progress.total_seconds - self._saved_at_seconds >= 60 * settings.checkpoint_minutes,
        )
        if signal_number:
            raise Interrupted(signal_number)
        if checkpoint_due:
            self._save_checkpoint()
        if out_of_time:
            self._say("Stopping: trainer.max_time has passed.")
            return True
        just_scored = progress.validated_step == progress.step and progress.step >= self.plan.min_steps
        if just_scored and settings.early_stopping.stops(progress.scores):
            self._say(f"Stopping early: the best model is that of step {progress.best_step}.")
            return True
        unfinished = 0 < progress.step < self.plan.total_steps
        if just_scored and unfinished and self.is_hopeless and self.is_hopeless(progress.scores):
            self._say("Stopping: this trial is behind the others.")
            return True
        return False

    def _log_training(self) -> None:
        progress = self.progress
        totals = self.module.step.take_totals()
        self.stopwatch.update()
        steps, progress.logged_step = progress.step - progress.logged_step, progress.step
        tokens, seconds = self._logged_at
        self._logged_at = progress.tokens, progress.training_seconds
        # No time has passed if a resumed run has nothing left to train.
        speed = (progress.tokens - tokens) / max(progress.training_seconds - seconds, 1e-9)
        skipped = steps - int(totals.taken)
        if self.recorder is not None:
            scalars = {"train/lr": progress.lr, "train/tokens_per_second": speed}
            if totals.taken:
                scalars["train/loss"] = totals.loss / max(totals.count, 1)
                scalars["train/gradient_norm"] = totals.gradient_norm / totals.taken
                if self.module.step.clip_norm:
                    scalars["train/clipped_share"] = totals.clipped / totals.taken
                self.recorder.console.show_training(progress.step, scalars["train/loss"], speed)
            if skipped:
                scalars["train/skipped_steps"] = skipped
                self._say(
                    f"Skipped {skipped} of the last {steps} steps: the loss or gradient was not finite."
                )
            self.recorder.record(scalars)
            self.recorder.record_memory(self.module.task.device)
        health.check_training(progress, steps, totals)

    def _validate_and_save(self) -> None:
        task = self.module.task
        with self.stopwatch.not_training():
            with swapped_in(task, self.module.step.average):
                is_best = self._validate() if self.data.has("val") else True
                if is_best:
                    self.progress.best_step = self.progress.step
                    self.module.best_weights = cpu_copies(own_weights(task))
                if self.gallery is not None and self.progress.step < self.plan.total_steps:
                    self.gallery.show_progress(self.progress.training_seconds)
            self.progress.validated_step = self.progress.step
            # The checkpoint comes first, so that a run which has a model can always be resumed.
            self._save_checkpoint()
            if is_best and self.recorder is not None:
                with swapped_in(task, self.module.step.average):
                    self.recorder.folder.save_model(task)
                self._has_saved_model = True

    def _validate(self) -> bool:
        """Returns whether the model is the best so far."""
        progress, task = self.progress, self.module.task
        metrics = evaluate(task, self.data.evaluation_batches("val"), self.ranks, self.signals)
        name, direction = task.selection
        health.check_validation(progress, metrics)
        sign = 1 if direction == "min" else -1
        # On a small split, F1 or accuracy soon ties. The loss then tells the better-trained model.
        best = progress.best_metrics
        is_best = not best or (sign * metrics[name], metrics["loss"]) < (sign * best[name], best["loss"])
        if is_best:
            progress.best_metrics = metrics
        # The extra validation at the end of a run must not use up patience if that run is later extended.
        if self.plan.validates_after(progress.step):
            self.module.add_score(sign * metrics[name])
        if self.recorder is not None:
            self.recorder.record(_prefixed("val", metrics))
            self.recorder.console.show_validation(progress.step, metrics, is_best)
        return is_best

    def _save_checkpoint(self) -> None:
        self.stopwatch.update()
        self._saved_at_seconds = self.progress.total_seconds
        if self.settings.trainer.enable_checkpointing:
            checkpoint = self.module.to_checkpoint(self.config, self.fingerprint)
            if self.folder is not None:
                checkpoint.write(self.folder.checkpoint)

    def _say(self, message: str) -> None:
        if self.recorder is not None:
            self.recorder.console.say(message)


def _prefixed(split: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{split}/{name}": value for name, value in metrics.items()}
