"""Each way in which a CPU divides a layer's work gives the reference's results."""

import itertools
import random

import pytest
import torch
from layer_checks import assert_same, randomized, results
from torch.autograd.functional import jacobian

from nlp_lstm.kernels.cpu import policy
from nlp_lstm.nn import LSTM, recurrent_layer

CELLS = [("lstm", False), ("lstm", True), ("gru", False)]


def both_backends(layer, lengths, autocast=False):
    found = []
    for layer.backend in ("numba", "reference"):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast and not found):
            found.append(results(layer, lengths))
            with torch.no_grad():
                torch.manual_seed(0)
                output, _ = layer(torch.randn(max(lengths), len(lengths), layer.input_size))
        found[-1].append(output)
    return found


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    ("way", "apart"), [("in loop", True), *itertools.product(["own", "library"], [False, True])]
)
def test_any_team(way, apart, autocast, set_threads, monkeypatch):
    generator = random.Random(f"{way} {apart} {autocast}")
    monkeypatch.setattr(policy, "OWN_PRODUCTS", way != "library")
    for workers, bidirectional in itertools.product([1, 2, 3, 4], [False, True]):
        set_threads(workers)
        monkeypatch.setattr(policy, "layer_team", lambda *_, workers=workers: (workers, apart, way))
        cell, layer_norm = generator.choice(CELLS)
        sizes = generator.choice([1, 9, 70, 401]), generator.choice([5, 33, 101])
        options = {"bidirectional": bidirectional, "layer_norm": layer_norm and not autocast}
        torch.manual_seed(workers)
        layer = randomized(recurrent_layer(cell, *sizes, recurrent_dropout=0.2 * (workers % 2), **options))
        lengths = [generator.randint(1, 5) for _ in range(generator.choice([1, 3, 14, 110]))]
        assert_same(*both_backends(layer, lengths, autocast), 0.04 if autocast else 2e-4)


@pytest.mark.parametrize("sequences", [1, 40])
@pytest.mark.parametrize(("cell", "layer_norm"), CELLS)
def test_a_single_step(cell, layer_norm, sequences):
    layer = randomized(recurrent_layer(cell, 6, 20, bidirectional=True, layer_norm=layer_norm))
    assert_same(*both_backends(layer, [1] * sequences), 1e-4)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_a_retained_graph_gives_its_gradients_again(layer_norm):
    layer = LSTM(4, 6, layer_norm=layer_norm, backend="numba")
    loss = layer(torch.randn(5, 3, 4))[0].square().sum()
    loss.backward(retain_graph=True)
    first = [parameter.grad.clone() for parameter in layer.parameters()]
    loss.backward()
    assert_same([parameter.grad / 2 for parameter in layer.parameters()], first, 1e-7)


def test_no_two_gradients_share_memory():
    layer = LSTM(4, 6, bidirectional=True, backend="numba")
    grads = torch.autograd.grad(layer(torch.randn(5, 3, 4))[0].sum(), list(layer.parameters()))
    expected = [2 * grad for grad in grads]
    assert_same([grad.mul_(2) for grad in grads], expected, 0)


def test_a_vectorised_jacobian_and_a_strict_export():
    layer, inputs = LSTM(3, 4, layer_norm=True), torch.randn(3, 2, 3)
    found = [jacobian(lambda x: layer(x)[0], inputs, vectorize=each) for each in (False, True)]
    assert_same(found[:1], found[1:], 1e-4)
    plain = LSTM(3, 4)
    assert_same([torch.export.export(plain, (inputs,), strict=True).module()(inputs)[0]], [plain(inputs)[0]])


def test_frozen_weights_get_no_gradient():
    layer = LSTM(4, 6, bidirectional=True, backend="numba")
    inputs = torch.randn(5, 3, 4)
    expected = torch.autograd.grad(layer(inputs)[0].sum(), layer.weight_hh_l0_reverse)
    layer.requires_grad_(False).weight_hh_l0_reverse.requires_grad_()
    layer(inputs)[0].sum().backward()
    assert_same([parameter.grad for parameter in layer.parameters() if parameter.grad is not None], expected)
