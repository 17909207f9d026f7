"""Replays whole training steps as CUDA graphs. A small model's step is mostly the cost of its launches."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from nlp_lstm.data.batch import Batch
from nlp_lstm.tasks.base import State
from nlp_lstm.training.step import TrainingStep

# Steps of any further shape run without a graph.
_MOST_SHAPES = 8


@dataclass(frozen=True)
class _Captured:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    count: Tensor
    state: State


class GraphedStep:
    """Calls `step`. A shape's first step runs as usual, which compiles its kernels, and its second is captured.

    Replays draw fresh dropout masks, from the generator's state at the time of the replay.
    """

    def __init__(self, step: TrainingStep) -> None:
        self.step = step
        self._shapes: dict[Hashable, _Captured | None] = {}
        # Graphs run one at a time and hand on nothing but copies, so they can share their memory.
        self._pool: Any = None

    def __call__(self, batches: Sequence[Batch], state: State) -> State:
        # What stays on the host, such as lengths, steers the step in ways that a graph would freeze.
        if self.step.device.type != "cuda" or self.step.distributed or any(batch.host for batch in batches):
            return self.step(batches, state)
        state = state if batches[0].continues else ()
        inputs = [*(tensor for batch in batches for tensor in batch.tensors.values()), *state]
        shape = (tuple(batch.continues for batch in batches), tuple(tensor.shape for tensor in inputs))
        if shape not in self._shapes:
            if len(self._shapes) < _MOST_SHAPES:
                self._shapes[shape] = None
            return self.step(batches, state)
        captured = self._shapes[shape] = self._shapes[shape] or self._capture(batches, state)
        for static, tensor in zip(captured.inputs, inputs, strict=True):
            static.copy_(tensor)
        captured.count.fill_(max(1, sum(batch.global_count for batch in batches)))
        captured.graph.replay()
        return tuple(part.clone() for part in captured.state)

    def _capture(self, batches: Sequence[Batch], state: State) -> _Captured:
        batches = [
            replace(batch, tensors={key: value.clone() for key, value in batch.tensors.items()})
            for batch in batches
        ]
        state = tuple(part.clone() for part in state)
        graph, count = torch.cuda.CUDAGraph(), torch.ones((), device=self.step.device)
        # Other threads, such as one that pins batches, may go on using the device.
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            new_state = self.step(batches, state, count)
        self._pool = graph.pool()
        inputs = [*(tensor for batch in batches for tensor in batch.tensors.values()), *state]
        return _Captured(graph, inputs, count, new_state)
