"""The one LightningModule. It trains any task, and holds all the state that a checkpoint saves."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from nlp_lstm.data.batch import Shard
from nlp_lstm.tasks.base import State, Task
from nlp_lstm.tasks.saved import own_weights
from nlp_lstm.training.checkpoint import Checkpoint
from nlp_lstm.training.datamodule import Window
from nlp_lstm.training.graphs import GraphedStep
from nlp_lstm.training.plan import Plan, Progress
from nlp_lstm.training.precision import choose_dtype
from nlp_lstm.training.ranks import Ranks
from nlp_lstm.training.settings import RunSettings
from nlp_lstm.training.step import TrainingStep
from nlp_lstm.training.weights import copy_into


class TaskModule(LightningModule):
    step: TrainingStep
    # Called between the steps of one of Lightning's batches.
    between_steps: Callable[[Trainer], None]

    def __init__(self, task: Task, settings: RunSettings, plan: Plan, ranks: Ranks) -> None:
        super().__init__()
        # Lightning would weight a window by batches, not tokens, and cannot clip for a fused optimizer.
        self.automatic_optimization = False
        self.task = task.train()
        self.settings = settings
        self.plan = plan
        self.ranks = ranks
        self.progress = Progress()
        self.carried: State = ()
        self.best_weights: dict[str, Tensor] = {}
        self._lr_cut = 1.0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trainer = self.settings.trainer
        by_norm = trainer.gradient_clip_algorithm == "norm"
        self.step = TrainingStep(
            self.task,
            self.settings.optimizer,
            dtype=choose_dtype(str(trainer.precision), self.task.device),
            clip_norm=trainer.gradient_clip_val if by_norm else None,
            clip_value=None if by_norm else trainer.gradient_clip_val,
            averaged=self.settings.averaging.enabled,
            distributed=self.ranks.are_connected,
            one_node=self.trainer.num_nodes == 1,
        )
        self._run_step = GraphedStep(self.step)
        return self.step.optimizer

    def training_step(self, windows: Iterator[Window]) -> None:
        trainer = self.trainer
        for window in windows:
            self._take_step(window)
            if not self.plan.pauses_after(self.progress.step):
                self.between_steps(trainer)
            if trainer.should_stop:
                break

    def _take_step(self, window: Window) -> None:
        settings, progress, total = self.settings, self.progress, self.plan.total_steps
        self._seed_dropout()
        progress.lr = settings.optimizer.lr * settings.schedule.factor(progress.step, total) * self._lr_cut
        self.step.lr.fill_(progress.lr)
        if settings.averaging.enabled:
            share = settings.averaging.share(progress.step, total, progress.averaging_triggered_at)
            self.step.average_share.fill_(share)
        self.carried = self._run_step(window, self.carried)
        progress.step += 1
        progress.tokens += sum(batch.global_tokens for batch in window)

    def add_score(self, score: float) -> None:
        progress = self.progress
        progress.scores.append(score)
        self._lr_cut = self.settings.schedule.cut(progress.scores)
        if progress.averaging_triggered_at is None and self.settings.averaging.is_triggered(progress.scores):
            progress.averaging_triggered_at = progress.step

    def to_checkpoint(self, config: dict[str, Any], fingerprint: dict[str, str]) -> Checkpoint:
        """Every rank must call this. The result shares the model's tensors."""
        states = self.ranks.gather([part.cpu() for part in self.carried])
        return Checkpoint(
            config=config,
            fingerprint=fingerprint,
            progress=asdict(self.progress),
            weights=own_weights(self.task),
            best_weights=self.best_weights,
            average=self.step.average,
            optimizer=self._optimizer_state(),
            counters=self._counters(),
            carried=[_in_global_order(parts) for parts in zip(*states, strict=True)],
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        self.progress = Progress(**checkpoint.progress)
        self._lr_cut = self.settings.schedule.cut(self.progress.scores)
        self.best_weights = checkpoint.best_weights
        copy_into(own_weights(self.task), checkpoint.weights)
        for targets, saved in (
            (self.step.average, checkpoint.average),
            (self._optimizer_state(), checkpoint.optimizer),
            (self._counters(), checkpoint.counters),
        ):
            # A change of momentum or precision adds or removes entries.
            copy_into(targets, {name: saved[name] for name in targets if name in saved})
        rows = self.ranks.shard.rows
        self.carried = tuple(part[rows].to(self.task.device).contiguous() for part in checkpoint.carried)

    def _optimizer_state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": tensor
            for name, parameter in self.step.parameters.items()
            for key, tensor in self.step.optimizer.state.get(parameter, {}).items()
        }

    def _counters(self) -> dict[str, Tensor]:
        counters = self.step.named_totals()
        if self.step.dtype == torch.float16:
            counters |= {"loss_scale": self.step.loss_scale, "steps_at_scale": self.step.steps_at_scale}
        return counters

    def _seed_dropout(self) -> None:
        """Make the masks a function of seed, rank and step, so that there is no random state to save."""
        key = f"{self.settings.seed} {self.ranks.shard.rank} {self.progress.step}".encode()
        seed = int.from_bytes(hashlib.blake2b(key, digest_size=7).digest())
        torch.default_generator.manual_seed(seed)
        if self.step.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def _in_global_order(shares: Sequence[Tensor]) -> Tensor:
    """The ranks' rows as one rank would hold them, so that any number of ranks can resume from them."""
    whole = torch.cat(list(shares))
    for rank, share in enumerate(shares):
        whole[Shard(rank, len(shares)).rows] = share
    return whole
