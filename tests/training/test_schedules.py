import math

import pytest
import torch

from nlp_lstm.training.averaging import Averaging
from nlp_lstm.training.precision import choose_dtype
from nlp_lstm.training.schedules import Constant, Cosine, EarlyStopping, Linear, Plateau


@pytest.mark.parametrize("warmup", [2, 1 / 3])
def test_linear_warms_up_and_decays_without_wasting_a_step_at_zero(warmup):
    assert [Linear(warmup).factor(done, 6) for done in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]


def test_cosine_matches_torch():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    stock = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10, eta_min=0.1)
    for done in range(10):
        assert Cosine(0, 0.1).factor(done, 10) == pytest.approx(stock.get_last_lr()[0])
        optimizer.step()
        stock.step()


def test_constant_needs_no_length():
    assert [Constant(2).factor(done, math.inf) for done in range(4)] == [0.5, 1, 1, 1]


@pytest.mark.parametrize("patience", [0, 1, 2])
def test_plateau_matches_torch(patience):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    stock = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=patience, threshold=0)
    scores = [5, 4, 4, 6, 3, 3.5, 3.2, 3.1, 3.1, 3.3, 3.4, 2]
    for count, score in enumerate(scores, 1):
        stock.step(score)
        assert Plateau(0, 0.5, patience).cut(scores[:count]) == stock.get_last_lr()[0]


def test_early_stopping_counts_validations_since_a_real_improvement():
    assert not EarlyStopping(2).stops([3, 2, 2.5])
    assert EarlyStopping(2).stops([3, 2, 2.5, 2])
    assert not EarlyStopping(2).stops([3, 2, 2.5, 1.95])
    assert EarlyStopping(2, min_delta=0.1).stops([3, 2, 2.5, 1.95])
    assert not EarlyStopping().stops([1, 2, 3, 4])


def test_averaging_follows_the_weights_until_it_starts():
    assert [Averaging("tail", 0.5).share(done, 6) for done in range(6)] == [1, 1, 1, 1, 1 / 2, 1 / 3]
    assert Averaging("ema", decay=0.99).share(0, math.inf) == 1
    assert Averaging("ema", decay=0.99).share(5000, math.inf) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ({"avx2": True, "avx512_f": True, "avx512_bf16": False}, torch.float32),
        ({"avx512_bf16": True}, torch.bfloat16),
        ({"amx_bf16": True}, torch.bfloat16),
        ({"neon": True, "bf16": True}, torch.bfloat16),
    ],
)
def test_bf16_is_the_default_only_where_it_is_native(monkeypatch, capabilities, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert choose_dtype("auto", torch.device("cpu")) == expected
