"""Dropout for sequences."""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.kernels.engine import as_type, is_transformed
from nlp_lstm.kernels.layout import Layout

Sequences = TypeVar("Sequences", Tensor, PackedSequence)


def check_probability(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def dropout_mask(
    shape: tuple[int, ...], probability: float, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Zeros, and the factor that keeps the expectation."""
    if probability == 1:
        return torch.zeros(shape, dtype=dtype, device=device)
    if device.type == "cpu" and not is_transformed():
        from nlp_lstm.kernels.cpu.masks import draw_mask  # It imports llvmlite, which a GPU can do without.

        mask = draw_mask(shape, probability)
        return mask.sign().double() / (1 - probability) if dtype == torch.float64 else as_type(mask, dtype)
    return (
        torch.rand(shape, dtype=torch.float32, device=device).ge_(probability).to(dtype).div_(1 - probability)
    )


def dropped(values: Tensor, probability: float) -> Tensor:
    return values * dropout_mask(tuple(values.shape), probability, values.dtype, values.device)


def drop_rows(rows: Tensor, layout: Layout, probability: float, locked: bool) -> Tensor:
    """Dropout on packed `rows` [N, H]: with one mask for each sequence if `locked`, else one for each step."""
    if not locked:
        return dropped(rows, probability)
    mask = dropout_mask((layout.rows, rows.shape[1]), probability, rows.dtype, rows.device)
    if layout.batch_sizes is None:
        return (rows.unflatten(0, (layout.steps, layout.rows)) * mask).flatten(0, 1)
    return rows * mask.index_select(0, layout.row_of_token)


class Dropout(nn.Dropout):
    """`torch.nn.Dropout` with our masks, which a CPU draws many times faster."""

    def forward(self, input: Tensor) -> Tensor:
        return dropped(input, self.p) if self.training and self.p and input.is_cpu else super().forward(input)


class SequenceDropout(nn.Module):
    """Dropout on [T, B, H] or a `PackedSequence`. If `locked`, a sequence loses the same units at every step."""

    def __init__(self, p: float, locked: bool = True) -> None:
        super().__init__()
        self.p = check_probability("p", p)
        self.locked = locked

    def forward(self, sequences: Sequences) -> Sequences:
        if not self.training or not self.p:
            return sequences
        if isinstance(sequences, PackedSequence):
            rows = drop_rows(sequences.data, Layout.of(sequences), self.p, self.locked)
            return PackedSequence(rows, *sequences[1:])
        shape = sequences.shape[1:] if self.locked else sequences.shape
        return sequences * dropout_mask(tuple(shape), self.p, sequences.dtype, sequences.device)

    def extra_repr(self) -> str:
        return f"p={self.p}, locked={self.locked}"
