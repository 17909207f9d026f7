"""All that a decoder needs to know about a model."""

from collections.abc import Callable

from torch import Tensor

# Whatever a model carries from one token to the next. Rows are on axis 0 of every tensor.
DecoderState = tuple[Tensor, ...]
# From the latest tokens [B] and the state to the next token's logits [B, V] and the new state.
StepFunction = Callable[[Tensor, DecoderState], tuple[Tensor, DecoderState]]
