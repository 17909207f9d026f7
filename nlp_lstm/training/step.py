"""One optimizer step: forward, backward, clip, update, average. It never waits for a GPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from nlp_lstm.data.batch import Batch
from nlp_lstm.tasks.base import State, Task
from nlp_lstm.training.optimizers import OptimizerSettings
from nlp_lstm.training.reduction import Reduction
from nlp_lstm.training.updates import CpuUpdates, Number, Updates

# fp16 gradients are scaled up so that they do not underflow. These are the rules of `torch.amp.GradScaler`.
_FIRST_LOSS_SCALE = 2.0**16
_STEPS_BEFORE_DOUBLING = 2000


@dataclass(frozen=True)
class StepTotals:
    """Sums over the steps that were taken, rather than skipped, on all ranks."""

    taken: float
    loss: float
    count: float
    gradient_norm: float
    clipped: float


class TrainingStep:
    """Trains `task`, which must already be on its device.

    All that changes from call to call lives in tensors that are updated in place, so a CUDA graph can capture
    a call. Set `lr` and `average_share` with `fill_`.
    """

    def __init__(
        self,
        task: Task,
        optimizer: OptimizerSettings,
        *,
        dtype: torch.dtype = torch.float32,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        averaged: bool = False,
        distributed: bool = False,
        one_node: bool = True,
    ) -> None:
        self.task = task
        self.dtype = dtype
        self.clip_norm = clip_norm
        self.clip_value = clip_value
        self.distributed = distributed
        self.device = task.device
        self.parameters = {name: p for name, p in task.named_parameters() if p.requires_grad}
        self.average = {name: p.detach().clone() for name, p in self.parameters.items()} if averaged else {}

        self.lr = self._scalar(optimizer.lr)
        self.average_share = self._scalar(1.0)
        self.loss_scale = self._scalar(_FIRST_LOSS_SCALE if dtype == torch.float16 else 1.0)
        self.steps_at_scale = self._scalar(0.0)
        self.totals = torch.zeros(len(fields(StepTotals)), device=self.device)
        self.optimizer = optimizer.build(self.parameters, self.lr)
        parameters = list(self.parameters.values())
        self._updates = (
            CpuUpdates(parameters, self.optimizer, optimizer, task)
            if all(p.is_cpu and p.dtype == torch.float32 and p.is_contiguous() for p in parameters)
            else Updates(parameters, self.optimizer)
        )
        if distributed:
            size = sum(p.numel() for p in self.parameters.values()) + 2  # With the loss and the count.
            self._sum_over_ranks = Reduction(size, self.device, one_node)

    def __call__(self, batches: Sequence[Batch], state: State, count: Tensor | None = None) -> State:
        """Take one step on the batches of an accumulation window, and return the state to carry on.

        `count` replaces the sum of the batches' `global_count`, which a captured graph would freeze.
        """
        terms = max(1, sum(batch.global_count for batch in batches)) if count is None else count
        # Only fp16 minds how large gradients are. Otherwise a CPU divides as it updates, which saves a pass over them.
        divides_late = self.device.type == "cpu" and self.dtype != torch.float16
        weight = None if divides_late else self.loss_scale / terms
        with self._updates.accumulating():
            state, loss_and_count = self._accumulate(batches, state, weight)
        self._update(loss_and_count, terms if divides_late else self._updates.read(self.loss_scale))
        return state

    def _accumulate(
        self, batches: Sequence[Batch], state: State, weight: Tensor | None
    ) -> tuple[State, Tensor]:
        sums = []
        for batch in batches:
            if not batch.tensors:
                sums.append(torch.zeros(2, device=self.device))
                continue
            # The autocast cache would outlive a graph capture.
            with torch.autocast(
                self.device.type, self.dtype, self.dtype != torch.float32, cache_enabled=False
            ):
                result = self.task.step(batch, state if batch.continues else ())
            (result.objective if weight is None else result.objective * weight).backward()
            sums.append(torch.stack([result.totals["loss"].float(), result.totals["count"].float()]))
            # Carried on as it is, one NaN would spoil every later batch of the epoch.
            state = tuple(part.nan_to_num(0.0, 0.0, 0.0) for part in result.state)
        return state, sum(sums[1:], sums[0])

    def named_totals(self) -> dict[str, Tensor]:
        """Views of the running totals."""
        return {field.name: self.totals[index] for index, field in enumerate(fields(StepTotals))}

    def take_totals(self) -> StepTotals:
        """The totals since they were last taken. This waits for the device."""
        totals = StepTotals(*self.totals.tolist())
        self.totals.zero_()
        return totals

    @torch.no_grad()
    def _update(self, loss_and_count: Tensor, scale: Number) -> None:
        """The gradients are `scale` times those of the mean loss."""
        gradients = self._updates.gradients()
        if self.distributed:
            *gradients, loss_and_count = self._sum_over_ranks([*gradients, loss_and_count])

        updates = self._updates
        loss, count = updates.read(loss_and_count)
        norm = updates.norm(gradients) / scale
        finite = abs(norm + loss) < math.inf
        excess = updates.at_least_one(norm / (self.clip_norm or math.inf))
        if self.clip_value:
            upper = self.clip_value * scale
            lower = -upper
            for gradient in gradients:
                gradient.clamp_(lower, upper)

        updates.apply(gradients, scale * excess, finite)

        for name, average in self.average.items():
            average.lerp_(self.parameters[name], self.average_share)
        if self.dtype == torch.float16:
            self._adjust_loss_scale(torch.as_tensor(finite))
        updates.add_if(finite, self.totals, [finite, loss, count, norm, excess > 1])

    def _adjust_loss_scale(self, finite: Tensor) -> None:
        self.steps_at_scale.add_(1).mul_(finite)
        doubles = self.steps_at_scale >= _STEPS_BEFORE_DOUBLING
        self.steps_at_scale.mul_(~doubles)
        self.loss_scale.mul_(torch.where(finite, 1.0 + doubles, 0.5))

    def _scalar(self, value: float) -> Tensor:
        return torch.tensor(value, dtype=torch.float32, device=self.device)
