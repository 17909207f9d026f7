"""Whole hypotheses from any step function: by beam search, for a batch at once, or by sampling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from nlp_lstm.checks import check_integer, check_number
from nlp_lstm.decoding.sampling import Picker
from nlp_lstm.decoding.step import Start, StepFunction
from nlp_lstm.errors import UserError
from nlp_lstm.kernels.ranking import best_of_groups
from nlp_lstm.limits import BEAM, SENTENCE_TOKENS

# Each hypothesis has a row of logits, so a wide beam takes fewer sentences at a time.
_MOST_HYPOTHESES = 1024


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


def beam_search(start: Start, end: int, limits: Sequence[int], search: Search) -> list[list[Hypothesis]]:
    """The best hypotheses, best first, for each sentence. `end` also starts them, and `limits` cut them.

    A hypothesis that ends keeps its place in the beam, which so narrows until it is empty. So a beam of one is
    greedy, a beam that never fills is exhaustive, and no sentence depends on the others in its batch.
    """
    size, found = max(1, _MOST_HYPOTHESES // search.beam_size), []
    for first in range(0, len(limits), size):
        own = limits[first : first + size]
        found += _search_together(start(len(own) * search.beam_size), first, end, own, search)
    return found


def _search_together(
    step: StepFunction, first: int, end: int, limits: Sequence[int], search: Search
) -> list[list[Hypothesis]]:
    """For the sentences from `first` on. It keeps its books in NumPy, whose calls cost a fraction of torch's."""
    count, shortest, last_step = len(limits), min(limits), np.array(limits)
    found: list[list[Hypothesis]] = [[] for _ in limits]
    room = np.full(count, search.beam_size)
    # The live hypotheses, sentence by sentence: whose each is, its log-probability and its tokens.
    owner, scores, history = np.arange(count), np.zeros(count), np.full((count, 1), end)
    parents = first + owner
    while len(owner):
        length = history.shape[1]
        gains = step(history[:, -1], parents)
        if 0 < search.no_repeat_ngram < length:
            _forbid_repeats(gains, history[:, 1:], search.no_repeat_ngram)
        if shortest < length:
            at_limit = np.flatnonzero(last_step[owner] < length)
            gains[at_limit, :end] = gains[at_limit, end + 1 :] = -math.inf

        scores, parents, tokens = best_of_groups(gains, scores, owner, room)
        owner, history = owner[parents], np.concatenate([history[parents], tokens[:, None]], 1)
        if len(ended := (tokens == end).nonzero()[0]):
            penalty = length**search.length_penalty
            for row in ended.tolist():
                found[owner[row]].append(Hypothesis(history[row, 1:-1].tolist(), scores.item(row) / penalty))
                room[owner[row]] -= 1
            live = tokens != end
            owner, scores, parents, history = owner[live], scores[live], parents[live], history[live]
    # Only a model that gives NaN leaves a sentence with nothing.
    return [
        sorted(each, key=lambda one: -one.score)[: search.n_best] or [Hypothesis([], -math.inf)]
        for each in found
    ]


def _forbid_repeats(gains: Tensor, history: np.ndarray, size: int) -> None:
    grams = sliding_window_view(history, size, 1)  # [R, positions, size]
    repeats = (grams[..., :-1] == history[:, None, history.shape[1] - size + 1 :]).all(-1)
    gains[repeats.nonzero()[0], grams[..., -1][repeats]] = -math.inf


def sample_to_end(start: Start, sentence: int, end: int, limit: int, pick: Picker) -> Hypothesis:
    """One drawn hypothesis, scored by its mean log-probability."""
    tokens: list[int] = []
    step, latest, total = start(1), end, 0.0
    while True:
        (gains,) = step(np.array([latest]), np.array([0 if tokens else sentence])).numpy(force=True)
        latest = pick(gains) if len(tokens) < limit else end
        total += gains.item(latest)
        if latest == end:
            return Hypothesis(tokens, total / (len(tokens) + 1))
        tokens.append(latest)
