"""The CPU's own dropout masks and linear layer."""

import pytest
import torch
from layer_checks import assert_same
from torch.fx.experimental.proxy_tensor import make_fx

from nlp_lstm.nn.dropout import SequenceDropout, dropout_mask
from nlp_lstm.nn.linear import Linear

CPU = torch.device("cpu")


@pytest.mark.parametrize("rate", [0.001, 0.3, 0.95])
def test_masks_keep_the_mean_and_are_independent(rate, set_threads):
    def draw(threads):
        set_threads(threads)
        torch.manual_seed(0)
        return [dropout_mask((1001, 999), rate, torch.float32, CPU).flatten() for _ in range(2)]

    first, second = draw(1)
    assert torch.equal(first, draw(3)[0])
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert abs(first.mean() - 1) < 4 * (rate / (1 - rate) / len(first)) ** 0.5
    for other in (second, first.roll(1), first.roll(2), first.roll(999)):
        assert torch.corrcoef(torch.stack([first, other]))[0, 1].abs() < 4 / len(first) ** 0.5


def test_a_traced_dropout_draws_a_new_mask_at_each_call():
    traced = make_fx(lambda rows: SequenceDropout(0.5)(rows), tracing_mode="fake")(torch.ones(2, 3, 64))
    assert not torch.equal(traced(torch.ones(2, 3, 64)), traced(torch.ones(2, 3, 64)))


def test_the_last_entry_of_an_odd_mask_is_drawn():
    torch.manual_seed(0)
    assert {float(dropout_mask((3,), 0.5, torch.float32, CPU)[-1]) for _ in range(30)} == {0, 2}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("shape", [(130,), (0, 130), (5, 130), (700, 130), (9, 80, 130)])
def test_linear_equals_torchs_in_two_derivatives(shape, autocast):
    torch.manual_seed(0)
    layer, rows = Linear(130, 70), torch.randn(shape, requires_grad=True)
    sources = [rows, *layer.parameters()]

    def results(output):
        loss = output.square().sum()
        again = torch.autograd.grad(loss, rows, create_graph=True)[0].square().sum()
        return [
            output,
            *torch.autograd.grad(again, sources, retain_graph=True),
            *torch.autograd.grad(loss, sources),
        ]

    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        output = layer(rows)
    assert_same(results(output), results(torch.nn.functional.linear(*sources)), 0.02 if autocast else 1e-5)
