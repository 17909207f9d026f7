"""Dropout masks on a CPU."""

import torch
from torch import Tensor

from nlp_lstm.kernels.cpu.team import available_workers, launch
from nlp_lstm.kernels.cpu.workspace import empty

_ENTRIES_PER_THREAD = 1 << 14


def draw_mask(shape: tuple[int, ...], probability: float) -> Tensor:
    """In fp32. It depends on one number from torch's generator, and not on the number of threads."""
    mask, seed = empty(shape, torch.float32), int(torch.randint(2**63 - 1, (), device="cpu"))
    count = mask.numel()
    arguments = [mask.data_ptr(), count, seed, int(probability * 2**32)]
    launch("masks.draw", available_workers(count, _ENTRIES_PER_THREAD), arguments)
    return mask
