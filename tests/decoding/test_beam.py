import itertools
import math

import pytest
import torch

from nlp_lstm.decoding.beam import Search, beam_search, sample_to_end
from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.decoding.step import carrying_state
from nlp_lstm.errors import UserError

END = 0


def toy_model(vocabulary, sentences):
    """A step function whose logits depend on the whole history, and a first state for each sentence."""
    generator = torch.Generator().manual_seed(0)
    table, mixing, output = (
        torch.randn(shape, generator=generator, dtype=torch.float64)
        for shape in [(vocabulary, 6), (6, 6), (6, vocabulary)]
    )

    def step(tokens, state):
        hidden = (table[tokens] + state[0] @ mixing).tanh()
        return hidden @ output, (hidden,)

    return step, (torch.randn(sentences, 6, generator=generator, dtype=torch.float64),)


def log_probability(step, state, tokens):
    total = 0.0
    for token, following in itertools.pairwise([END, *tokens, END]):
        logits, state = step(torch.tensor([token]), state)
        total += logits.log_softmax(1)[0, following].item()
    return total


def repeats(tokens, size):
    grams = [tuple(tokens[at : at + size]) for at in range(len(tokens) - size + 1)]
    return len(set(grams)) < len(grams)


@pytest.mark.parametrize(("penalty", "blocked"), [(0.0, 0), (1.0, 0), (2.0, 1), (1.5, 2)])
def test_a_wide_beam_is_exhaustive(penalty, blocked):
    step, (first,) = toy_model(4, 3)
    limits = [4, 1, 3]
    search = Search(beam_size=121, n_best=121, length_penalty=penalty, no_repeat_ngram=blocked)
    for row, found in enumerate(beam_search(carrying_state(step, (first,)), END, limits, search)):
        every = [
            list(ids) for size in range(limits[row] + 1) for ids in itertools.product([1, 2, 3], repeat=size)
        ]
        scored = [
            (log_probability(step, (first[row, None],), ids) / (len(ids) + 1) ** penalty, ids)
            for ids in every
            if not (blocked and repeats(ids, blocked))
        ]
        scores, tokens = zip(*sorted(scored, reverse=True), strict=True)
        assert [each.tokens for each in found] == list(tokens)
        assert [each.score for each in found] == pytest.approx(scores, abs=1e-5)


def test_a_beam_of_one_is_greedy():
    start = carrying_state(*toy_model(6, 20))
    found = beam_search(start, END, [8] * 20, Search(beam_size=1))
    greedy = [sample_to_end(start, row, END, 8, Sampling(temperature=0).picker()) for row in range(20)]
    assert [each.tokens for (each,) in found] == [each.tokens for each in greedy]
    assert [each.score for (each,) in found] == pytest.approx([each.score for each in greedy], abs=1e-5)
    assert len({len(each.tokens) for each in greedy}) > 2


def test_a_sentence_does_not_depend_on_its_batch():
    step, (first,) = toy_model(9, 12)
    limits, search = [3 + row % 5 for row in range(12)], Search(beam_size=4, n_best=4)
    for row, together in enumerate(beam_search(carrying_state(step, (first,)), END, limits, search)):
        (alone,) = beam_search(carrying_state(step, (first[row, None],)), END, [limits[row]], search)
        assert len(together) == 4
        assert [each.tokens for each in alone] == [each.tokens for each in together]


def test_a_model_that_gives_nan_still_answers():
    step, (first,) = toy_model(5, 2)
    first[0] = math.nan
    broken, whole = beam_search(carrying_state(step, (first,)), END, [3, 3], Search())
    assert broken[0].score == -math.inf < whole[0].score


@pytest.mark.parametrize(
    "options", [{"beam_size": 0}, {"beam_size": 10**6}, {"n_best": 6}, {"max_length": 0}]
)
def test_impossible_searches_are_refused(options):
    with pytest.raises(UserError):
        Search(**options)
