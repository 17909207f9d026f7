"""Pooling and self-attention on packed rows equal the same done on each sequence alone."""

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from nlp_lstm.nn import Pooling, SelfAttention

KINDS = [("last", "dot"), ("mean", "dot"), ("max", "dot")] + [
    ("attention", score) for score in ("additive", "dot", "general")
]


def sequences():
    torch.manual_seed(0)
    return [torch.randn(length, 8, dtype=torch.float64, requires_grad=True) for length in (3, 1, 9, 3)]


def pool_one(pooling, steps):
    last = torch.cat([steps[-1, :4], steps[0, 4:]]) if pooling.bidirectional else steps[-1]
    if pooling.kind != "attention":
        return {"last": last, "mean": steps.mean(0), "max": steps.amax(0)}[pooling.kind]
    if pooling.attention == "additive":
        scores = pooling.score((pooling.key(steps) + pooling.query(last)).tanh())[:, 0]
    else:
        scores = steps @ pooling.query(last) / 8**0.5
    return scores.softmax(0) @ steps


def assert_same_with_gradients(found, expected, inputs):
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(result.square().sum(), inputs) for result in (found, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize(("kind", "attention"), KINDS)
def test_pooling(kind, attention, bidirectional):
    inputs, pooling = sequences(), Pooling(kind, 8, bidirectional, attention).double()
    expected = torch.stack([pool_one(pooling, steps) for steps in inputs])
    assert_same_with_gradients(pooling(pack_sequence(inputs, enforce_sorted=False)), expected, inputs)


def test_attention_survives_huge_scores():
    packed = pack_sequence([1e3 * steps.float() for steps in sequences()], enforce_sorted=False)
    assert Pooling("attention", 8, attention="dot")(packed).isfinite().all()


def test_self_attention_starts_as_the_identity_and_equals_torchs():
    inputs, layer = sequences(), SelfAttention(8, heads=2).double()
    packed = pack_sequence(inputs, enforce_sorted=False)
    assert torch.equal(layer(packed).data, packed.data)

    stock = torch.nn.MultiheadAttention(8, 2).double()
    layer.output.load_state_dict(stock.out_proj.state_dict())
    layer.inputs.load_state_dict({"weight": stock.in_proj_weight, "bias": stock.in_proj_bias})
    expected = torch.cat([steps + stock(*[layer.norm(steps)] * 3)[0] for steps in inputs])
    assert_same_with_gradients(torch.cat(unpack_sequence(layer(packed))), expected, inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tie_for_the_largest_value_gives_its_gradient_to_the_first(dtype):
    torch.manual_seed(0)
    rows = [torch.randint(-3, 3, (length, 21)).to(dtype).requires_grad_() for length in (3, 1, 9, 3)]
    pooled = Pooling("max", 21)(pack_sequence(rows, enforce_sorted=False))
    assert_same_with_gradients(pooled, torch.stack([row.max(0).values for row in rows]).float(), rows)


@pytest.mark.parametrize("step", [0, 1, 2])
def test_max_pooling_hides_no_nan(step):
    rows = torch.tensor([[1.0, -torch.inf], [3.0, -torch.inf], [2.0, -torch.inf]])
    rows[step, 0] = torch.nan
    pooled = Pooling("max", 2)(pack_sequence([rows]))
    torch.testing.assert_close(pooled, torch.tensor([[torch.nan, -torch.inf]]), equal_nan=True)


def test_max_pooling_without_gradients():
    rows = [torch.randn(length, 8) for length in (3, 1, 9, 3)]
    pooled = Pooling("max", 8)(pack_sequence(rows, enforce_sorted=False))
    assert torch.equal(pooled, torch.stack([row.amax(0) for row in rows]))
