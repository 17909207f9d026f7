"""All that a search needs to know about a model."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

# From `tokens` [R] and `parents` [R] to the next token's log-probabilities, fp32 [R, V], which the caller may
# change and the next call may overwrite. Each token continues its parent: a row of the call before or, in the
# first call, a sentence.
StepFunction = Callable[[np.ndarray, np.ndarray], Tensor]
# Makes a step function for at most so many rows. The one that it made before is then of no more use.
Start = Callable[[int], StepFunction]
# Whatever a model carries from one token to the next. Rows are on axis 0 of every tensor.
DecoderState = tuple[Tensor, ...]


def carrying_state(
    advance: Callable[[Tensor, DecoderState], tuple[Tensor, DecoderState]], first: DecoderState
) -> Start:
    """For a model that goes from tokens [R] and a state to logits [R, V] and the new state."""

    def start(_: int) -> StepFunction:
        state = first

        def step(tokens: np.ndarray, parents: np.ndarray) -> Tensor:
            nonlocal state
            latest, rows = torch.from_numpy(np.stack([tokens, parents])).to(first[0].device)
            logits, state = advance(latest, tuple(part.index_select(0, rows) for part in state))
            return logits.float().log_softmax(1)

        return step

    return start
