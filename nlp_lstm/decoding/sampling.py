"""Draw tokens one at a time from any step function."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from nlp_lstm.checks import check_integer, check_number
from nlp_lstm.decoding.step import DecoderState, StepFunction
from nlp_lstm.errors import UserError

# From logits [B, V] to tokens [B].
Chooser = Callable[[Tensor], Tensor]

# A nucleus is usually this small, and finding so few is much quicker than sorting a vocabulary.
_LIKELY_NUCLEUS = 256


@dataclass(frozen=True)
class Sampling:
    """Temperature applies first, then top-k, then top-p. Temperature 0 always takes the likeliest token."""

    temperature: float = 1.0
    top_k: int = 0  # 0 keeps all.
    top_p: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature)
        check_integer("top-k", self.top_k, 0)
        if not isinstance(self.top_p, int | float) or not 0 < self.top_p <= 1:
            raise UserError(f"top-p must be above 0 and at most 1, not {self.top_p!r}.")
        if self.seed is not None:
            check_integer("seed", self.seed, 0)

    def chooser(self) -> Chooser:
        # A generator of our own leaves the global one alone; on the CPU it draws the same for every device.
        generator = torch.Generator()
        if self.seed is None:
            generator.seed()
        else:
            generator.manual_seed(self.seed % 2**64)
        return lambda logits: _choose(logits.float(), self, generator)


def sample(step: StepFunction, tokens: Tensor, state: DecoderState, choose: Chooser) -> Iterator[Tensor]:
    """The tokens [B] that follow `tokens` [B], for as long as the caller asks for them."""
    while True:
        logits, state = step(tokens, state)
        tokens = choose(logits)
        yield tokens


def _choose(logits: Tensor, sampling: Sampling, generator: torch.Generator) -> Tensor:
    limits = torch.finfo(logits.dtype)
    if sampling.temperature < limits.tiny:
        return logits.argmax(-1)
    candidates = None
    if 0 < sampling.top_k < logits.shape[-1]:
        logits, candidates = logits.topk(sampling.top_k)
    # Shifted first, so that a tiny temperature cannot overflow.
    weights = (logits - logits.amax(-1, keepdim=True)).div_(min(sampling.temperature, limits.max)).exp_()
    if sampling.top_p < 1:
        weights, kept = _nucleus(weights, sampling.top_p)
        candidates = kept if candidates is None else candidates.gather(-1, kept)
    # One random number for a row, where `torch.multinomial` draws one for every entry. It lies in (0, 1], so
    # it never lands on an entry of weight zero.
    cumulative = weights.cumsum(-1)
    point = 1 - torch.rand(len(weights), 1, generator=generator)
    choice = torch.searchsorted(cumulative, point.to(weights.device) * cumulative[:, -1:])
    return (choice if candidates is None else candidates.gather(-1, choice)).squeeze(-1)


def _nucleus(weights: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The fewest entries that hold `share` of each row's weight: their weights, zero-padded, and places."""
    needed = share * weights.sum(-1, keepdim=True)
    largest, places = weights.topk(min(_LIKELY_NUCLEUS, weights.shape[-1]))
    if (largest.sum(-1, keepdim=True) < needed).any():
        largest, places = weights.sort(descending=True)
    return largest.masked_fill(largest.cumsum(-1) - largest > needed, 0), places
