"""A whole run, from checking that it can start to its results."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from nlp_lstm.data.batch import Shard
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.base import Task, TaskData
from nlp_lstm.tasks.saved import own_weights
from nlp_lstm.training.checkpoint import Checkpoint
from nlp_lstm.training.console import model_summary
from nlp_lstm.training.datamodule import TaskDataModule
from nlp_lstm.training.job import Job
from nlp_lstm.training.launch import build_trainer
from nlp_lstm.training.loggers import Hint
from nlp_lstm.training.module import TaskModule
from nlp_lstm.training.precision import choose_dtype
from nlp_lstm.training.ranks import Ranks
from nlp_lstm.training.run_folder import RunFolder, claim
from nlp_lstm.training.settings import RunSettings
from nlp_lstm.training.signals import Interrupted, StopSignals
from nlp_lstm.training.supervisor import Judge, Supervisor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    folder: RunFolder
    # The best model, on the CPU and in evaluation mode.
    model: Task
    metrics: dict[str, float]
    hints: list[Hint]
    # A signal that came too late to stop this run, or 0.
    late_signal: int

    def honour_signal(self) -> None:
        """For a caller that would go on to another run."""
        if self.late_signal:
            raise Interrupted(self.late_signal)


def fit(
    data: TaskData,
    model_settings: Mapping[str, Any],
    settings: RunSettings,
    config: dict[str, Any],
    is_hopeless: Judge | None = None,
) -> Outcome | None:
    """Train, validate and test. Only the first rank has an outcome.

    `config` is the plain form of all the settings, to be logged and to be compared on a resume.
    """
    trainer = build_trainer(settings.trainer)
    ranks = Ranks(Shard(trainer.global_rank, trainer.world_size))
    dtype = choose_dtype(str(settings.trainer.precision), trainer.strategy.root_device)

    with _explaining_failures(), Job(trainer, ranks) as job, ExitStack() as stack:
        if ranks.is_first and settings.run_dir is not None:
            RunFolder(settings.run_dir).check_usable(settings.resume)  # Before the wait for the data.
        data.prepare()
        torch.manual_seed(settings.seed)
        task = data.build_model(**model_settings)
        datamodule = TaskDataModule(data, ranks.shard, settings.seed, settings.trainer)
        _check_feasible(settings, datamodule)
        plan = datamodule.plan
        fingerprint = {**data.fingerprint(), "number of batches": str(plan.batches_per_epoch)}

        folder = checkpoint = None
        if ranks.is_first:
            folder = stack.enter_context(claim(settings.run_dir, settings.resume))
            if folder.checkpoint.exists():
                checkpoint = Checkpoint.read(folder.checkpoint)
                checkpoint.check_continues(config, fingerprint, own_weights(task))
                log.info("Resuming after step %d.", checkpoint.progress["step"])
                for change in checkpoint.changed_settings(config).values():
                    log.info("  %s", change)
            if settings.trainer.enable_model_summary:
                log.info(
                    "Training %s parameters on %d x %s in %s, %s steps an epoch, into %s\n%s",
                    f"{sum(p.numel() for p in task.parameters() if p.requires_grad):,}",
                    trainer.world_size,
                    trainer.strategy.root_device.type,
                    str(dtype).removeprefix("torch."),
                    f"{plan.steps_per_epoch:,}",
                    folder.path,
                    model_summary(task),
                )

        job.assemble(config, fingerprint)
        signals = stack.enter_context(StopSignals())
        module = TaskModule(task, settings, plan, ranks)
        supervisor = Supervisor(module, datamodule, signals, config, fingerprint, folder, checkpoint)
        supervisor.is_hopeless = is_hopeless
        if ranks.is_first and trainer.world_size > 1:
            supervisor.whole_data = TaskDataModule(data, Shard(), settings.seed, settings.trainer)
        del checkpoint  # It is several times the size of the model.
        trainer.callbacks.append(supervisor)  # type: ignore[attr-defined]
        with job.ending_together():
            try:
                trainer.fit(module, datamodule=datamodule)
            except Interrupted as interruption:
                if folder is not None and settings.trainer.enable_checkpointing:
                    interruption.saved_in = folder.path
                raise
            finally:
                if supervisor.recorder is not None:
                    supervisor.recorder.close(succeeded=bool(supervisor.metrics))
    if supervisor.recorder is None:
        return None
    hints = [hint for logger in supervisor.recorder.loggers for hint in logger.hints()]
    return Outcome(supervisor.recorder.folder, task.eval(), supervisor.metrics, hints, signals.received)


def _check_feasible(settings: RunSettings, data: TaskDataModule) -> None:
    if math.isinf(data.plan.total_steps) and (
        settings.schedule.needs_length or settings.averaging.needs_length
    ):
        raise UserError(
            "The schedule or the averaging needs the length of the run. Set trainer.max_epochs or "
            "trainer.max_steps, or use schedule=constant with schedule.warmup in steps and averaging.start=0."
        )
    if settings.schedule.needs_validation and not data.has("val"):
        raise UserError("schedule=plateau needs validation data. Give some, or choose another schedule.")
    if settings.averaging.needs_validation and not data.has("val"):
        raise UserError("averaging.patience needs validation data. Give some, or set it to null.")


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise UserError(
                "Out of memory. Lower data.batch_size (and raise trainer.accumulate_grad_batches to make up "
                "for it), data.bptt, model.hidden_size or model.num_layers."
            ) from error
        if re.search("Connection (closed|reset) by peer|Broken pipe", str(error)):
            raise UserError("Another rank has ended, so this one stops too.") from error
        raise
