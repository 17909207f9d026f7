"""Summing the gradients over the ranks."""

import math
import os
import uuid
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

_SHARED_MEMORY = Path("/dev/shm")
# Values in a cache line. Every rank's row starts on one, so that all compute alike on their own.
_LINE = 16


class Reduction:
    """One sum of `size` fp32 values, always in the same layout. Every rank must create and call it.

    `DistributedDataParallel` rearranges its buckets after a process's first step, which changes the order of
    the additions, so a resumed run would round differently from an unbroken one.
    """

    def __init__(self, size: int, device: torch.device, one_node: bool) -> None:
        # Gloo sends through sockets even on one machine, which takes several times as long as adding in place.
        self._rows = _shared_rows(size) if one_node and device.type == "cpu" else None
        self._own = torch.empty(size, device=device) if self._rows is None else self._rows[dist.get_rank()]

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The sums, as views that the next call overwrites."""
        torch.cat([tensor.flatten() for tensor in tensors], out=self._own)
        if self._rows is None:
            dist.all_reduce(self._own)
        else:
            # Between the barriers each rank adds up some columns for all. Outside them it keeps to its row.
            dist.barrier()
            columns = self._rows.tensor_split(len(self._rows), dim=1)[dist.get_rank()]
            for row in columns[1:]:
                columns[0].add_(row)
            columns[1:] = columns[0]
            dist.barrier()
        pieces = self._own.split([tensor.numel() for tensor in tensors])
        return [piece.view_as(tensor) for piece, tensor in zip(pieces, tensors, strict=True)]


def _shared_rows(size: int) -> Tensor | None:
    """[ranks, size] in memory that all ranks share, or None if there is too little, as in many containers."""
    ranks, stride = dist.get_world_size(), math.ceil(size / _LINE) * _LINE
    names = [f"nlp-lstm-{uuid.uuid4().hex}"]
    dist.broadcast_object_list(names, 0)
    path, rows = _SHARED_MEMORY / names[0], None
    try:
        if dist.get_rank() == 0 and _SHARED_MEMORY.is_dir():
            _reserve(path, 4 * ranks * stride)
        dist.barrier()
        if path.exists():
            rows = torch.from_file(str(path), shared=True, size=ranks * stride).view(ranks, stride)[:, :size]
        mapped = torch.tensor(int(rows is not None))
        dist.all_reduce(mapped)
    finally:
        path.unlink(missing_ok=True)  # The memory then goes with the last process, however that ends.
    return rows if mapped == ranks else None


def _reserve(path: Path, size: int) -> None:
    """Leaves no file unless all its pages are there: to touch a missing one would kill the process."""
    try:
        path.touch(0o600)
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, size)
    except OSError:
        path.unlink(missing_ok=True)
