"""The parts of pictures over frames. A column is a step, and is labelled by its first frame."""

from collections.abc import Sized

import torch
from torch import Tensor

from nlp_lstm.nn.frames import FrameProjection
from nlp_lstm.tasks.exhibits import MOST_TOKENS, HeatMap, packed_row
from nlp_lstm.tasks.frame_reader import FrameReader
from nlp_lstm.tasks.inspection import extent
from nlp_lstm.tasks.text_encoder import TextEncoder

_STEPS_PER_LABEL = 5
_MOST_NAMED_FEATURES = 24


def packed_steps(steps: Tensor, batch_sizes: Tensor, row: int) -> Tensor:
    """One sequence of packed `steps` [N, stack, features]."""
    return steps[packed_row(torch.arange(len(steps)), batch_sizes, row)]


def step_labels(steps: Tensor) -> list[str]:
    count, stack = min(len(steps), MOST_TOKENS), steps.shape[1]
    return ["" if step % _STEPS_PER_LABEL else str(step * stack) for step in range(count)]


def step_extent(steps: Sized) -> str:
    return extent(len(steps), "steps")


def frames_map(reader: FrameReader, encoder: TextEncoder, steps: Tensor) -> HeatMap:
    assert isinstance(encoder.embedding, FrameProjection)
    values = encoder.embedding.standardized(steps[:MOST_TOKENS]).mean(1).T.cpu()
    if reader.format.highest_frequency:
        return HeatMap("standardised mel bands, highest first", values.flip(0), "signed", step_labels(steps))
    names = (reader.columns.features or ()) if len(values) <= _MOST_NAMED_FEATURES else ()
    return HeatMap("standardised features", values, "signed", step_labels(steps), names)
