"""The attending decoder: against equations written separately, and each fused backend against the reference."""

import itertools

import pytest
import torch
from layer_checks import assert_same, randomized
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from nlp_lstm.kernels.backends import BackendError
from nlp_lstm.nn import CELL_NAMES, AttentionDecoder
from nlp_lstm.nn.pooling import ATTENTIONS

INPUT = 5
SOURCES, TARGETS = [2, 4, 1], [3, 2, 1]


def build(cell="lstm", width=7, **options):
    torch.manual_seed(0)
    return randomized(AttentionDecoder(cell, INPUT, width, 2 * width, **options))


def example(decoder, sources=SOURCES, targets=TARGETS):
    generator, like = torch.Generator().manual_seed(1), next(decoder.parameters())

    def draw(lengths, width):
        return [
            torch.randn(length, width, generator=generator).to(like).requires_grad_() for length in lengths
        ]

    return draw(targets, INPUT), draw(sources, 2 * decoder.hidden_size)


def decode(decoder, inputs, encoded):
    return decoder(pack_sequence(inputs), pack_sequence(encoded, enforce_sorted=False))


def results(decoder, backend, *lengths):
    decoder.recurrent.backend = backend
    inputs, encoded = example(decoder, *lengths)
    torch.manual_seed(2)
    output = decode(decoder, inputs, encoded)
    seed = torch.randn(output.shape, generator=torch.Generator().manual_seed(3)).to(output)
    return [output, *torch.autograd.grad(output, [*inputs, *encoded, *decoder.parameters()], seed)]


def textbook(decoder, attention, inputs, encoded):
    """One sentence on torch's own LSTM, with the context joined to the output inside the loop."""
    width = decoder.hidden_size
    lstm = torch.nn.LSTM(INPUT + width, width, 2)
    lstm.load_state_dict(decoder.recurrent.state_dict())
    first = decoder.bridge(torch.cat([encoded[-1, :width], encoded[0, width:]])).tanh().view(2, 2, width)
    state, fed = (first[:, 0], first[:, 1]), torch.zeros(width)
    joining = torch.cat([decoder.own.weight, decoder.value.weight], 1)
    outputs, weights = [], []
    for row in inputs:
        (top,), state = lstm(torch.cat([row, fed])[None], state)
        if attention == "additive":
            scores = decoder.score((decoder.key(encoded) + decoder.query(top)).tanh())[:, 0]
        else:
            scores = (
                encoded[:, :width] + encoded[:, width:] if attention == "dot" else decoder.key(encoded)
            ) @ top
        weights.append(scores.softmax(0))
        fed = (joining @ torch.cat([top, weights[-1] @ encoded]) + decoder.value.bias).tanh()
        outputs.append(fed)
    return torch.stack(outputs), torch.stack(weights)


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_the_reference_follows_the_papers(attention):
    decoder = build(attention=attention, num_layers=2, backend="reference")
    inputs, encoded = example(decoder)
    packed = pack_sequence(inputs)
    outputs = unpack_sequence(packed._replace(data=decode(decoder, inputs, encoded)))
    weights = decoder.attention_weights(packed, pack_sequence(encoded, enforce_sorted=False))
    for row, pair in enumerate(zip(inputs, encoded, strict=True)):
        own = weights[row, : TARGETS[row], : SOURCES[row]]
        assert_same([outputs[row], own], textbook(decoder, attention, *pair))
        assert weights[row].sum().item() == pytest.approx(TARGETS[row])


@pytest.mark.parametrize(("cell", "attention"), list(itertools.product(CELL_NAMES, ATTENTIONS)))
def test_gradients_match_the_reference(fused, cell, attention):
    options = {
        "additive": {"num_layers": 2, "layer_norm": True, "dropout": 0.3, "recurrent_dropout": 0.3},
        "dot": {"input_feeding": False, "weight_dropout": 0.3},
        "general": {},
    }[attention]
    decoder = build(cell, attention=attention, **options).to(fused.device)
    assert_same(results(decoder, fused.backend), results(decoder, "reference"), 1e-4)


@pytest.mark.parametrize(("threads", "rows"), [(1, 9), (2, 3), (2, 50), (3, 20)])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_wide_batches_match_however_the_work_is_shared(set_threads, device, threads, rows):
    set_threads(threads)
    decoder = build(width=270).to(device)
    lengths = (
        [1 + row * 7 % 11 for row in range(rows)],
        sorted((1 + row % 6 for row in range(rows)), reverse=True),
    )
    assert_same(results(decoder, "auto", *lengths), results(decoder, "reference", *lengths), 1e-4)


def test_mixed_precision_stays_close(fused):
    decoder = build().to(fused.device)
    # Triton's interpreter has no bf16 products.
    with torch.autocast(fused.device, torch.float16 if fused == ("triton", "cpu") else torch.bfloat16):
        found = results(decoder, fused.backend)
    assert_same(found, results(decoder, "reference"), 0.05)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@torch.no_grad()
def test_single_steps_equal_one_pass_when_rows_are_reordered(fused, cell):
    decoder = build(cell, backend=fused.backend).to(fused.device).eval()
    inputs, encoded = example(decoder, SOURCES, [3, 3, 3])
    whole = decode(decoder, inputs, encoded).view(3, 3, -1)
    step, state = decoder.start(decoder.read(pack_sequence(encoded, enforce_sorted=False)))
    rows = torch.arange(3, device=fused.device)
    for time, chosen in enumerate([[0, 1, 2], [2, 0, 0, 1], [3, 1]]):
        rows, state = rows[chosen], tuple(part[chosen] for part in state)
        output, state = step(torch.stack(inputs)[rows, time] @ decoder.input_weight.T, state)
        assert_same([output], [whole[time, rows]])


def test_nan_in_a_source_reaches_only_its_own_sentence(fused):
    decoder = build(backend=fused.backend).to(fused.device)
    inputs, encoded = example(decoder, SOURCES, [1, 1, 1])
    encoded[1].data[2, 0] = torch.nan
    assert decode(decoder, inputs, encoded).isnan().all(1).tolist() == [False, True, False]


def test_what_cannot_be_served_is_refused():
    with pytest.raises(ValueError, match="as wide as"):
        AttentionDecoder("lstm", 4, 8, 10, attention="dot")
    with pytest.raises(BackendError, match="no decoder"):
        results(build(), "vendor")
    with pytest.raises(ValueError, match="2 inputs for 3 sources"):
        results(build(), "auto", SOURCES, [2, 1])
