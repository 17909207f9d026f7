"""Agreement among the processes of a run."""

from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from nlp_lstm.data.batch import Shard

T = TypeVar("T")

# One node may have a corpus to prepare that another finds in its cache. `Lifeline` notices a lost rank.
_LONGEST_WAIT = timedelta(days=7)


class Ranks:
    """Small exchanges that every rank must join. They use the CPU, so they never wait for a GPU."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.is_first = shard.rank == 0
        self._group: Any = None

    def connect(self) -> None:
        if self._group is None and dist.is_initialized():
            self._group = dist.new_group(backend="gloo")

    @property
    def are_connected(self) -> bool:
        return self._group is not None

    def wait_for_all(self) -> None:
        if self._group is not None:
            dist.monitored_barrier(self._group, _LONGEST_WAIT)

    def highest(self, *values: int) -> list[int]:
        if self._group is None:
            return list(values)
        # This is one exchange, where `all_reduce` takes several, and on a CPU it follows every step.
        own = torch.tensor([values] * self.shard.world_size, dtype=torch.int64)
        everyones = torch.empty_like(own)
        dist.all_to_all_single(everyones, own, group=self._group)
        return everyones.amax(0).tolist()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        values = [value] * self.shard.world_size
        if self._group is not None:
            dist.all_gather_object(values, value, self._group)
        return values

    def from_first(self, value: T) -> T:
        values = [value]
        if self._group is not None:
            dist.broadcast_object_list(values, 0, self._group)
        return values[0]
