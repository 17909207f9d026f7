"""Whole hypotheses from any step function: by beam search, for a batch at once, or by sampling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from nlp_lstm.checks import check_integer, check_number
from nlp_lstm.decoding.sampling import Chooser
from nlp_lstm.decoding.step import DecoderState, StepFunction
from nlp_lstm.errors import UserError
from nlp_lstm.kernels.softmax_loss import log_normalizers
from nlp_lstm.limits import BEAM, SENTENCE_TOKENS

# Each hypothesis has a row of logits, so a wide beam takes fewer sentences at a time.
_MOST_HYPOTHESES = 1024
# Up to this width it pays to find each hypothesis's best tokens first. That work grows with the width's cube.
_NARROW_BEAM = 64


@dataclass(frozen=True)
class Search:
    beam_size: int = 5
    # A score is the log-probability over the length to this power, the end token included.
    length_penalty: float = 1.0
    n_best: int = 1
    # No run of so many tokens appears twice. 0 allows any.
    no_repeat_ngram: int = 0
    # In tokens, without the end token. None follows from the length of the source.
    max_length: int | None = None

    def __post_init__(self) -> None:
        BEAM.check_setting("n-best", self.n_best)
        BEAM.check_setting("The beam size", self.beam_size)
        check_number("The length penalty", self.length_penalty, below=10)
        check_integer("no-repeat-ngram", self.no_repeat_ngram, 0)
        if self.max_length is not None:
            SENTENCE_TOKENS.check_setting("The maximum length", self.max_length)
        if self.n_best > self.beam_size:
            raise UserError(
                f"An n-best list of {self.n_best} needs a beam at least as wide, not {self.beam_size}."
            )


class Hypothesis(NamedTuple):
    # Without the end token.
    tokens: list[int]
    score: float


def beam_search(
    step: StepFunction, state: DecoderState, end: int, limits: Sequence[int], search: Search
) -> list[list[Hypothesis]]:
    """The best hypotheses, best first, for each row of `state`. `end` also starts them, and `limits` cut them.

    A hypothesis that ends keeps its place in the beam, which so narrows until it is empty. So a beam of one is
    greedy, a beam that never fills is exhaustive, and no sentence depends on the others in its batch.
    """
    size, found = max(1, _MOST_HYPOTHESES // search.beam_size), []
    for first in range(0, len(limits), size):
        rows = slice(first, first + size)
        found += _search_together(step, tuple(part[rows] for part in state), end, limits[rows], search)
    return found


def _search_together(
    step: StepFunction, state: DecoderState, end: int, limits: Sequence[int], search: Search
) -> list[list[Hypothesis]]:
    device, count = state[0].device, len(limits)
    found: list[list[Hypothesis]] = [[] for _ in limits]
    room, last_step = torch.full((count,), search.beam_size), torch.tensor(limits)
    # The live hypotheses of all sentences: whose each is, its place in that beam, its tokens and log-probability.
    owner, place = torch.arange(count), torch.zeros(count, dtype=torch.int64)
    history, scores = torch.full((count, 1), end), torch.zeros(count, dtype=torch.float64)
    while len(owner):
        length = history.shape[1]
        logits, state = step(history[:, -1].to(device), state)
        gains, tokens = _continuations(logits.float(), history, last_step[owner] < length, end, search)

        width = gains.shape[1]
        grid = scores.new_full((count, int(place.max()) + 1, width), -math.inf)
        grid[owner, place] = scores[:, None] + gains
        rows = torch.zeros(grid.shape[:2], dtype=torch.int64).index_put_(
            (owner, place), torch.arange(len(owner))
        )
        best, where = grid.flatten(1).topk(min(search.beam_size, grid[0].numel()))
        kept = (torch.arange(best.shape[1]) < room[:, None]) & (best > -math.inf)
        owner, place = kept.nonzero().unbind(1)
        scores, where = best[owner, place], where[owner, place]
        parents = rows[owner, where // width]
        history = torch.cat([history[parents], tokens[parents, where % width, None]], 1)

        live = history[:, -1] != end
        if not live.all():
            ended, penalty = ~live, length**search.length_penalty
            for sentence, ids, score in zip(
                *(x[ended].tolist() for x in (owner, history, scores)), strict=True
            ):
                found[sentence].append(Hypothesis(ids[1:-1], score / penalty))
            room -= owner[ended].bincount(minlength=count)
            owner, place, scores, parents, history = (
                x[live] for x in (owner, place, scores, parents, history)
            )
        parents = parents.to(device)
        state = tuple(part.index_select(0, parents) for part in state)
    # Only a model that gives NaN leaves a sentence with nothing.
    return [
        sorted(each, key=lambda one: -one.score)[: search.n_best] or [Hypothesis([], -math.inf)]
        for each in found
    ]


def _continuations(
    logits: Tensor, history: Tensor, at_limit: Tensor, end: int, search: Search
) -> tuple[Tensor, Tensor]:
    """The log-probabilities and ids of each row's likeliest allowed tokens, on the CPU. `logits` are used up."""
    normalizers, size = log_normalizers(logits), search.no_repeat_ngram
    if 0 < size < history.shape[1]:
        grams = history[:, 1:].unfold(1, size, 1)  # [R, positions, size]
        repeats = (grams[..., :-1] == history[:, None, history.shape[1] - size + 1 :]).all(-1)
        logits[repeats.nonzero()[:, 0], grams[..., -1][repeats]] = -math.inf
    if at_limit.any():
        only_end = torch.full_like(logits[0], -math.inf)
        only_end[end] = 0
        logits[at_limit] += only_end
    count = min(search.beam_size, logits.shape[1])
    if logits.is_cpu and count > _NARROW_BEAM:
        best, tokens = (
            logits.nan_to_num_(-math.inf, neginf=-math.inf),
            torch.arange(logits.shape[1]).expand_as(logits),
        )
    elif logits.is_cpu:
        from nlp_lstm.kernels.cpu.largest import largest  # It imports Numba, which a GPU can do without.

        best, tokens = largest(logits, count)
    else:
        best, tokens = logits.topk(count)
    return (best - normalizers[:, None]).cpu(), tokens.cpu()


def sample_to_end(
    step: StepFunction, state: DecoderState, end: int, limit: int, choose: Chooser
) -> Hypothesis:
    """One drawn hypothesis for a state of one row, scored by its mean log-probability."""
    tokens: list[int] = []
    latest, total = torch.tensor([end], device=state[0].device), 0.0
    while True:
        logits, state = step(latest, state)
        latest = choose(logits) if len(tokens) < limit else torch.full_like(latest, end)
        total += float(logits[0].float().log_softmax(0)[latest])
        if latest == end:
            return Hypothesis(tokens, total / (len(tokens) + 1))
        tokens.append(int(latest))
