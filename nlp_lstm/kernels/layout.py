"""How sequences lie in packed rows: step after step, with the longest sequence first in each."""

from array import array
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


def sent(array: np.ndarray, device: torch.device) -> Tensor:
    """Without waiting for the device. Tables of indices are made on the host, where NumPy's calls cost less."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class Layout:
    def __init__(
        self, steps: int, rows: int, device: torch.device, batch_sizes: Tensor | None = None
    ) -> None:
        """`batch_sizes` [T] is a `PackedSequence`'s. Without it, every step has all the rows."""
        self.steps = steps
        self.rows = rows
        self.device = device
        self.batch_sizes = batch_sizes
        self._sizes = None if batch_sizes is None else batch_sizes.tolist()
        self.tokens = steps * rows if self._sizes is None else sum(self._sizes)
        self._host_offsets: array[int] | None = None

    @classmethod
    def of(cls, sequences: Tensor | PackedSequence) -> "Layout":
        """Of a `PackedSequence`, or of a tensor [T, B, ...] with its first two axes joined."""
        if not isinstance(sequences, PackedSequence):
            steps, rows = sequences.shape[:2]
            return cls(steps, rows, sequences.device)
        data, batch_sizes = sequences[:2]
        layout = cls(batch_sizes.shape[0], 0, data.device, batch_sizes)
        sizes = layout.sizes
        if layout.tokens != data.shape[0] or sizes != sorted(sizes, reverse=True) or sizes[-1] < 0:
            raise ValueError("batch_sizes must not rise, and must add up to the number of packed rows")
        layout.rows = sizes[0]
        return layout

    @property
    def sizes(self) -> list[int]:
        """The number of rows at each step."""
        return [self.rows] * self.steps if self._sizes is None else self._sizes

    @property
    def address(self) -> int:
        """Of `host_offsets`, for a kernel on the CPU."""
        return self.host_offsets.buffer_info()[0]

    @property
    def host_offsets(self) -> "array[int]":
        if self._host_offsets is None:
            self._host_offsets = array("q", accumulate(self.sizes, initial=0))
        return self._host_offsets

    @cached_property
    def offsets(self) -> Tensor:
        """[T + 1], on the device: where each step's rows start."""
        if self.batch_sizes is None:
            return torch.arange(self.steps + 1, device=self.device).mul_(self.rows)
        return sent(np.array(self.host_offsets), self.device)

    @cached_property
    def lengths(self) -> Tensor:
        """[B], on the device."""
        return sent(
            self.steps - np.searchsorted(self.sizes[::-1], np.arange(self.rows), "right"), self.device
        )

    @cached_property
    def step_of_token(self) -> Tensor:
        """[N], on the device."""
        return sent(np.arange(self.steps).repeat(self.sizes), self.device)

    @cached_property
    def row_of_token(self) -> Tensor:
        """[N], on the device: the sequence that each packed row belongs to."""
        return sent(
            np.arange(self.tokens) - np.asarray(self.host_offsets)[:-1].repeat(self.sizes), self.device
        )

    @cached_property
    def earlier_token(self) -> Tensor:
        """[N - B], on the device: for each packed row after the first step, the one before it in its sequence."""
        sizes = np.array(self.sizes)
        return sent(np.arange(self.rows, self.tokens) - sizes[:-1].repeat(sizes[1:]), self.device)
