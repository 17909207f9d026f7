import math

import pytest
import torch
from torch.nn import functional

from nlp_lstm.kernels import softmax_loss
from nlp_lstm.kernels.engine import load_engine
from nlp_lstm.nn import linear_cross_entropy, target_log_probabilities


@pytest.fixture
def device(fused, monkeypatch):
    """With small chunks, so that every case has several."""
    monkeypatch.setattr("nlp_lstm.kernels.engine.native_engine", lambda tensor: fused.backend)
    monkeypatch.setattr(softmax_loss, "_FEWEST_ROWS", 5)
    monkeypatch.setattr(softmax_loss, "_CHUNK_LOGITS", {"cpu": 1, "gpu": 1})
    return fused.device


def draw(vocabulary, device="cpu", tokens=13):
    torch.manual_seed(0)
    shapes = [(tokens, 6), (vocabulary, 6), (vocabulary,)]
    targets = torch.randint(vocabulary, (tokens,))
    targets[:3] = torch.tensor([-100, 0, vocabulary - 1])
    return [torch.randn(shape).to(device).requires_grad_() for shape in shapes], targets.to(device)


def stock(hidden, weight, bias, targets, **options):
    logits = functional.linear(hidden.double(), weight.double(), None if bias is None else bias.double())
    return functional.cross_entropy(logits, targets, **options)


@pytest.mark.parametrize("vocabulary", [2, 37, 4099])
@pytest.mark.parametrize(("has_bias", "smoothing"), [(True, 0.0), (False, 0.1), (True, 0.1)])
def test_loss_and_gradients_match_torch(device, vocabulary, has_bias, smoothing):
    (hidden, weight, bias), targets = draw(vocabulary, device)
    inputs = [hidden, weight, bias if has_bias else None]
    found = linear_cross_entropy(*inputs, targets, smoothing)
    expected = stock(*inputs, targets, reduction="sum", label_smoothing=smoothing)
    torch.testing.assert_close(found, expected.float())
    grads = [torch.autograd.grad(loss * 0.3, inputs[: 2 + has_bias]) for loss in (found, expected)]
    torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(
        target_log_probabilities(*inputs, targets), -stock(*inputs, targets, reduction="none").float()
    )


def test_reduced_precision(device, fused):
    inputs, targets = draw(37, device)
    with torch.autocast(device, torch.float16 if fused == ("triton", "cpu") else torch.bfloat16):
        found = linear_cross_entropy(*inputs, targets)
    expected = stock(*inputs, targets, reduction="sum")
    torch.testing.assert_close(found, expected.float(), rtol=1e-2, atol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, inputs) for loss in (found, expected)), rtol=0, atol=0.06
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_and_targets_past_the_vocabulary_show_in_their_own_rows(device):
    (hidden, weight, bias), targets = draw(37, device)
    hidden.data[4, 0], targets[7] = torch.nan, 37
    assert target_log_probabilities(hidden, weight, bias, targets).isnan().nonzero().flatten().tolist() == [
        4,
        7,
    ]


def test_large_logits_do_not_overflow(device):
    (hidden, weight, bias), targets = draw(37, device)
    expected = stock(hidden * 1e3, weight, bias, targets, reduction="sum")
    torch.testing.assert_close(linear_cross_entropy(hidden * 1e3, weight, bias, targets), expected.float())


def test_float64_takes_the_plain_path():
    inputs, targets = draw(9)
    inputs = [tensor.double() for tensor in inputs]
    assert torch.autograd.gradcheck(lambda *each: linear_cross_entropy(*each, targets, 0.1), inputs)


def test_no_tokens_give_zero_gradients():
    (hidden, weight, bias), targets = draw(9)
    loss = linear_cross_entropy(hidden[:0], weight, bias, targets[:0])
    assert loss == 0 and not any(grad.any() for grad in torch.autograd.grad(loss, [weight, bias]))


def test_memory_does_not_grow_with_tokens_times_vocabulary(monkeypatch):
    engine, sizes = load_engine("numba"), []
    allocate = engine.empty
    monkeypatch.setattr(engine, "empty", lambda shape, *rest: sizes.append(shape) or allocate(shape, *rest))
    inputs, targets = draw(20_000, tokens=4_000)
    linear_cross_entropy(*inputs, targets).backward()
    assert max(map(math.prod, sizes)) <= 4_000 * 20_000 / 8


def test_wrong_shapes_are_refused():
    (hidden, weight, bias), targets = draw(9)
    with pytest.raises(ValueError, match="must be"):
        linear_cross_entropy(hidden, weight, bias[:5], targets)
