"""The few largest entries of each long row, in one pass. `torch.topk` first copies and indexes every entry."""

import torch
from torch import Tensor

from nlp_lstm.kernels.cpu.team import available_workers, launch

_ENTRIES_PER_THREAD = 50_000


def largest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`values.topk(count)` for fp32 [R, V], where NaN counts as minus infinity."""
    values = values.contiguous()
    best = values.new_full((len(values), count), -torch.inf)
    places = torch.zeros(best.shape, dtype=torch.int64, device="cpu")
    addresses = [tensor.data_ptr() for tensor in (values, best, places)]
    launch(
        "largest.largest",
        available_workers(values.numel(), _ENTRIES_PER_THREAD),
        [*addresses, *values.shape, count],
    )
    return best, places
