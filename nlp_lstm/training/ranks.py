"""Agreement among the processes of a run."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist

from nlp_lstm.data.batch import Shard

T = TypeVar("T")


class Ranks:
    """Small exchanges that every rank must join. They use the CPU, so they never wait for a GPU."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.is_first = shard.rank == 0
        self._group: Any = None

    def connect(self) -> None:
        """Call once the default process group exists."""
        if self.shard.world_size > 1:
            self._group = dist.new_group(backend="gloo")

    def highest(self, *values: int) -> list[int]:
        if self._group is None:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.int64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self._group)
        return tensor.tolist()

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
