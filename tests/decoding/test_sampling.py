import math

import pytest
import torch

from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.errors import UserError

PROBABILITIES = torch.tensor([0.0, 0.1, 0.4, 0.2, 0.3, 0.0])


def draw(sampling, probabilities=PROBABILITIES, rows=20_000):
    pick, logits = sampling.picker(), probabilities.log().numpy()
    return torch.tensor([pick(logits) for _ in range(rows)])


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [0, 1, 4, 2, 3, 0]),
        ({"temperature": 0.5}, [0, 1, 16, 4, 9, 0]),
        ({"temperature": 0}, [0, 0, 1, 0, 0, 0]),
        ({"temperature": 1e-30}, [0, 0, 1, 0, 0, 0]),
        ({"temperature": 1e300}, [0, 1, 1, 1, 1, 0]),
        ({"top_k": 2}, [0, 0, 4, 0, 3, 0]),
        ({"top_k": 99}, [0, 1, 4, 2, 3, 0]),
        ({"top_p": 0.75}, [0, 0, 4, 2, 3, 0]),
        ({"top_p": 1e-9}, [0, 0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 0, 4, 0, 3, 0]),
    ],
)
def test_frequencies(options, weights):
    expected = torch.tensor(weights) / sum(weights)
    found = draw(Sampling(seed=0, **options)).bincount(minlength=6) / 20_000
    torch.testing.assert_close(found, expected, atol=0.015, rtol=0)
    assert torch.equal(found == 0, expected == 0)


def test_a_wide_nucleus_is_not_cut_short():
    weights = torch.linspace(1.01, 1, 1000)
    assert 480 < draw(Sampling(top_p=0.5, seed=0), weights / weights.sum(), rows=1000).max() <= 500


def test_seeds_repeat_and_leave_the_global_generator_alone():
    before = torch.get_rng_state()
    assert torch.equal(draw(Sampling(seed=3)), draw(Sampling(seed=3)))
    assert not torch.equal(draw(Sampling()), draw(Sampling()))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": -1},
        {"temperature": math.nan},
        {"top_k": -1},
        {"top_p": 0},
        {"top_p": 1.5},
        {"seed": -1},
    ],
)
def test_impossible_settings(options):
    with pytest.raises(UserError):
        Sampling(**options)


def test_a_large_vocabulary_is_drawn_from_in_blocks():
    probabilities = torch.zeros(3000)
    probabilities[[0, 255, 256, 2999]] = torch.tensor([0.1, 0.4, 0.2, 0.3])
    found = draw(Sampling(seed=0), probabilities, rows=5000).bincount(minlength=3000) / 5000
    torch.testing.assert_close(found, probabilities, atol=0.03, rtol=0)
    assert torch.equal(found == 0, probabilities == 0)


@pytest.mark.parametrize("size", [6, 3000])
@pytest.mark.parametrize("options", [{}, {"top_k": 3}, {"top_p": 0.5}])
def test_a_diverged_model_still_gives_a_token(size, options):
    assert 0 <= draw(Sampling(**options), torch.full((size,), math.nan), rows=1) < size
