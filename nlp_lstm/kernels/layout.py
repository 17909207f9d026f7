"""How sequences lie in packed rows: step after step, with the longest sequence first in each."""

from array import array
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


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
        """Of `offsets`, for a kernel on the CPU."""
        if self._host_offsets is None:
            self._host_offsets = array("q", accumulate(self.sizes, initial=0))
        return self._host_offsets.buffer_info()[0]

    @cached_property
    def offsets(self) -> Tensor:
        """[T + 1], on the device: where each step's rows start."""
        if self.batch_sizes is None:
            return torch.arange(self.steps + 1, device=self.device).mul_(self.rows)
        offsets = torch.zeros(
            self.steps + 1, dtype=torch.int64, device="cpu", pin_memory=self.device.type == "cuda"
        )
        torch.cumsum(self.batch_sizes, 0, out=offsets[1:])
        return offsets.to(self.device, non_blocking=True)

    @cached_property
    def step_of_token(self) -> Tensor:
        """[N], on the device."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=self.tokens)

    @cached_property
    def row_of_token(self) -> Tensor:
        """[N], on the device: the sequence that each packed row belongs to."""
        steps = self.step_of_token
        return torch.arange(len(steps), device=self.device) - self.offsets.index_select(0, steps)

    @cached_property
    def earlier_token(self) -> Tensor:
        """[N - B], on the device: for each packed row after the first step, the one before it in its sequence."""
        sizes, count = self.offsets.diff(), self.tokens
        gaps = sizes[:-1].repeat_interleave(sizes[1:], output_size=count - self.rows)
        return torch.arange(self.rows, count, device=self.device) - gaps
