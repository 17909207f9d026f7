"""The one DataModule: any task's batches, as accumulation windows from the run's current step on."""

from collections.abc import Iterator
from itertools import count, islice
from typing import Literal

import torch
from pytorch_lightning import LightningDataModule

from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.base import TaskData
from nlp_lstm.training.plan import Plan
from nlp_lstm.training.settings import TrainerSettings, limited

Split = Literal["val", "test"]
# The batches of one optimizer step.
Window = list[Batch]


class TaskDataModule(LightningDataModule):
    """Lightning sees the rest of the run as one epoch, and the steps up to the next planned pause as one batch.

    So its own counters, which a mid-epoch restart leaves out of step with the data, decide nothing. And its hooks,
    which can take as long as a small model's step, run seldom.
    """

    def __init__(self, data: TaskData, shard: Shard, seed: int, trainer: TrainerSettings) -> None:
        super().__init__()
        self._training = data.training_batches(shard, seed)
        if not len(self._training):
            raise UserError("The training data does not fill one batch. Lower data.batch_size, or add data.")
        self.plan = Plan(trainer, len(self._training))
        self.first_step = 0
        self._limits: dict[Split, float] = {
            "val": trainer.limit_val_batches,
            "test": trainer.limit_test_batches,
        }
        self._splits = {
            split: batches
            for split, limit in self._limits.items()
            if limit and (batches := data.evaluation_batches(split, shard)) is not None
        }

    def has(self, split: Split) -> bool:
        return split in self._splits

    def evaluation_batches(self, split: Split) -> Iterator[Batch]:
        batches = self._splits[split]
        return islice(batches, limited(len(batches), self._limits[split]))

    def train_dataloader(self) -> Iterator[Iterator[Window]]:
        windows, step = self._windows(), self.first_step
        while step < self.plan.total_steps:
            size = next(n for n in count(1) if self.plan.pauses_after(step + n))
            yield islice(windows, size)
            step += size

    def transfer_batch_to_device(
        self, batch: Iterator[Window], device: torch.device, dataloader_idx: int
    ) -> Iterator[Window]:
        return ([part.to(device) for part in window] for window in batch)

    def _windows(self) -> Iterator[Window]:
        plan = self.plan
        first_epoch, steps_done = divmod(self.first_step, plan.steps_per_epoch)
        for epoch in count(first_epoch):
            start = steps_done * plan.batches_per_step if epoch == first_epoch else 0
            batches = islice(self._training.epoch(epoch, start), plan.batches_per_epoch - start)
            while window := list(islice(batches, plan.batches_per_step)):
                yield window
