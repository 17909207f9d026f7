"""What the data of any task looks like to the trainer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor

from nlp_lstm.errors import UserError


@dataclass(frozen=True)
class Shard:
    """This process's place among the ranks."""

    rank: int = 0
    world_size: int = 1

    @property
    def rows(self) -> slice:
        """This rank's rows of a global batch. Dealing them in turn balances rows sorted by length."""
        return slice(self.rank, None, self.world_size)

    def check_batch_size(self, batch_size: int) -> None:
        if batch_size < self.world_size:
            raise UserError(
                f"data.batch_size={batch_size} is shared among all {self.world_size} ranks, and each needs a "
                f"row. Raise it to {self.world_size} or more, or use fewer devices."
            )


@dataclass(frozen=True)
class Batch:
    """One rank's rows of a global batch."""

    # Moved to the model's device. There are none if this rank has no rows.
    tensors: dict[str, Tensor]
    # Terms in the loss sum (target tokens or examples) over all ranks. It is known without communication,
    # so dividing by it weights gradients rightly across ranks and accumulation windows.
    global_count: int
    # Real target tokens over all ranks, for throughput.
    global_tokens: int
    # Stays on the CPU, so that reading it never waits for a GPU: lengths, for example.
    host: dict[str, Tensor] = field(default_factory=dict)
    # Whether the rows continue those of the batch before, and so take over its recurrent state.
    continues: bool = False
    # For metrics on raw text: what each row's output is compared with.
    texts: Sequence[str] = ()
    # For exhibits: what to call each row whose input is not text, such as by its file.
    names: Sequence[str] = ()

    def to(self, device: torch.device) -> "Batch":
        # Only a copy from pinned memory lets the host run ahead of a GPU.
        pin = device.type == "cuda"
        moved = {
            name: (tensor.pin_memory() if pin else tensor).to(device, non_blocking=pin)
            for name, tensor in self.tensors.items()
        }
        return replace(self, tensors=moved)


class TrainingBatches(Protocol):
    """Every epoch's batches for one rank: a pure function of the seed and the epoch.

    All ranks see the same number of batches, and together they see the same global batches as one rank would.
    """

    def __len__(self) -> int:
        """Batches in an epoch, the same for every epoch."""

    def epoch(self, number: int, start: int = 0) -> Iterator[Batch]:
        """The batches of one epoch, from batch `start` on."""


class EvaluationBatches(Protocol):
    """One rank's share of a split. Together the ranks score everything once; a share may be empty."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Batch]: ...
