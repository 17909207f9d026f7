"""What torch's layers lack, against equations written out again here."""

import copy
import itertools

import pytest
import torch
from layer_checks import assert_same, parts, random_sizes, randomized, results
from torch.nn.utils.rnn import PackedSequence, pack_sequence, unpack_sequence

from nlp_lstm import nn
from nlp_lstm.nn import CELL_NAMES, recurrent_layer
from nlp_lstm.nn.dropout import dropout_mask


def normalized(values):
    return (values - values.mean()) / (values.var(unbiased=False) + 1e-5).sqrt()


def textbook_step(cell, weights, x, h, c, mask):
    """One step of one sequence."""
    x, r = weights["weight_ih"] @ x, weights["weight_hh"] @ (h * mask)
    if "gain_ih" in weights:
        x, r = normalized(x) * weights["gain_ih"], normalized(r) * weights["gain_hh"]
    x, r = x + weights.get("bias_ih", 0), r + weights.get("bias_hh", 0)
    if cell == "rnn":
        return torch.tanh(x + r), c
    if cell == "gru":
        (x_reset, x_update, x_new), (r_reset, r_update, r_new) = x.chunk(3), r.chunk(3)
        z = torch.sigmoid(x_update + r_update)
        return (1 - z) * torch.tanh(x_new + torch.sigmoid(x_reset + r_reset) * r_new) + z * h, c
    peep_i, peep_f, peep_o = weights["peephole"].chunk(3) if cell == "peephole" else (0, 0, 0)
    if cell == "lstm1997":
        i, g, o = (x + r).chunk(3)
        c = c + torch.sigmoid(i) * torch.tanh(g)
    else:
        i, f, g, o = (x + r).chunk(4)
        c = torch.sigmoid(f + peep_f * c) * c + torch.sigmoid(i + peep_i * c) * torch.tanh(g)
    shown = (
        normalized(c) * weights["gain_cell"] + weights.get("bias_cell", 0) if "gain_cell" in weights else c
    )
    return torch.sigmoid(o + peep_o * shown) * torch.tanh(shown), c


def textbook(cell, layer):
    """A float64 copy of the layer that runs one unpacked sequence at a time."""
    device, twin = layer.weight_ih_l0.device, copy.deepcopy(layer).cpu().double()

    def forward(packed, initial):
        sequences, finals = unpack_sequence(packed), []
        suffixes = ["", "_reverse"][: 1 + twin.bidirectional]
        for depth in range(twin.num_layers):
            # The same draws as the layer's, which takes the sequences longest first.
            masks = torch.ones(len(suffixes), len(sequences), twin.hidden_size)
            if rate := twin.recurrent_dropout:
                masks = dropout_mask(masks.shape, rate, torch.float32, device).cpu().sign() / (1 - rate)
            masks = masks[:, packed.unsorted_indices]
            outputs = [[] for _ in sequences]
            for way, suffix in enumerate(suffixes):
                end = f"_l{depth}{suffix}"
                weights = {
                    key.removesuffix(end): value
                    for key, value in twin.named_parameters()
                    if key.endswith(end)
                }
                for row, sequence in enumerate(sequences):
                    h, c = (parts(initial)[part][depth * len(suffixes) + way, row] for part in (0, -1))
                    steps = []
                    for x in sequence.flip(0) if way else sequence:
                        h, c = textbook_step(cell, weights, x, h, c, masks[way, row])
                        steps.append(h)
                    outputs[row].append(torch.stack(steps[::-1] if way else steps))
                    finals.append(torch.stack([h, c]))
            sequences = [sum(each) if twin.merge == "sum" else torch.cat(each, 1) for each in outputs]
        h, c = torch.stack(finals).view(-1, len(sequences), 2, twin.hidden_size).unbind(2)
        return pack_sequence(sequences, enforce_sorted=False), (h, c) if twin.mode == "LSTM" else h

    twin.forward = forward
    return twin


def check_against_textbook(cell, layer_norm, seed, backend, device):
    sizes, lengths = random_sizes(f"{cell} {layer_norm} {seed}", device)
    torch.manual_seed(seed)
    options = {
        "recurrent_dropout": 0.3 * (seed % 2),
        "merge": ("concat", "sum")[seed % 3 == 1],
        "forget_bias": None,
    }
    layer = randomized(recurrent_layer(cell, **sizes, **options, layer_norm=layer_norm, backend=backend)).to(
        device
    )
    assert_same(results(layer, lengths), results(textbook(cell, layer), lengths), 1e-4)


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("cell", CELL_NAMES)
class TestEveryCell:
    def test_fused(self, cell, layer_norm, fused):
        for seed in range(8) if fused.backend == "numba" else [1]:
            check_against_textbook(cell, layer_norm, seed, *fused)

    def test_reference(self, cell, layer_norm):
        for seed in range(4):
            check_against_textbook(cell, layer_norm, seed, "reference", "cpu")

    def test_reference_passes_gradcheck(self, cell, layer_norm):
        torch.manual_seed(0)
        layer = recurrent_layer(cell, 2, 3, bidirectional=True, layer_norm=layer_norm, backend="reference")
        names, values = zip(*randomized(layer).double().named_parameters(), strict=True)

        def call(rows, *values):
            packed = PackedSequence(rows, torch.tensor([2, 2, 1]))
            output, final = torch.func.functional_call(
                layer, dict(zip(names, values, strict=True)), (packed,)
            )
            return output.data, *parts(final)

        rows = torch.randn(5, 2, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(call, (rows, *values), fast_mode=True)

    @pytest.mark.filterwarnings("ignore::RuntimeWarning")
    def test_nan_stays_in_its_own_sequence(self, cell, layer_norm, fused):
        layer = recurrent_layer(cell, 2, 7, layer_norm=layer_norm, backend=fused.backend).to(fused.device)
        inputs = torch.randn(3, 2, 2, device=fused.device)
        inputs[1, 0, 0] = torch.nan
        output = layer(inputs)[0]
        output.sum().backward()
        assert output[1:, 0].isnan().all()
        assert output[0].isfinite().all() and output[:, 1].isfinite().all()
        assert layer.weight_hh_l0.grad.isnan().any()


def check_against_reference(layer, lengths, tolerance, form="unsorted", dtype=None):
    device = layer.weight_ih_l0.device.type
    with torch.autocast(device, dtype, enabled=dtype is not None):
        found = results(layer, lengths, form)
    assert found[0].dtype == (dtype or torch.float32)
    twin = copy.deepcopy(layer).double()
    twin.backend = "reference"
    assert_same(found, results(twin, lengths, form), tolerance)


@pytest.mark.parametrize("cell", ["peephole", "gru"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 4e-2), (torch.float16, 5e-3)])
def test_autocast(cell, dtype, tolerance, fused):
    if (fused, dtype) in [(("numba", "cpu"), torch.float16), (("triton", "cpu"), torch.bfloat16)]:
        pytest.skip("Numba has no fp16, and Triton's interpreter no bf16")
    torch.manual_seed(0)
    options = {"bidirectional": True, "layer_norm": True, "recurrent_dropout": 0.2, "backend": fused.backend}
    layer = randomized(recurrent_layer(cell, 9, 37, **options)).to(fused.device)
    check_against_reference(layer, [4, 1, 3], tolerance, dtype=dtype)


@pytest.mark.parametrize("threads", [1, 2, 3, 4])
@pytest.mark.parametrize(("hidden", "rows"), [(130, 3), (70, 61), (275, 9), (190, 70)])
def test_every_division_among_threads(threads, hidden, rows, set_threads):
    set_threads(threads)
    torch.manual_seed(0)
    layer = nn.LSTM(33, hidden, bidirectional=True, layer_norm=True, recurrent_dropout=0.2, backend="numba")
    check_against_reference(randomized(layer), [1 + 5 * row % 7 for row in range(rows)], 5e-5)


@pytest.mark.gpu
@pytest.mark.parametrize(("hidden", "rows"), [(256, 300), (650, 20), (1500, 70), (2100, 5)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-4), (torch.bfloat16, 6e-2)])
def test_sizes_that_fill_a_gpu(hidden, rows, dtype, tolerance):
    torch.manual_seed(0)
    options = {
        "bidirectional": hidden != 1500,
        "layer_norm": True,
        "recurrent_dropout": 0.2,
        "backend": "triton",
    }
    layer, lengths = (
        randomized(nn.LSTM(64, hidden, **options)).cuda(),
        [1 + 5 * row % 12 for row in range(rows)],
    )
    check_against_reference(layer, lengths, tolerance, dtype=dtype)
    # A missing barrier would show as a result that changes.
    with torch.autocast("cuda", dtype, enabled=dtype is not None):
        runs = [results(layer, [10 * length for length in lengths])[:5] for _ in range(4)]
    assert all(torch.equal(*both) for run in runs[1:] for both in zip(runs[0], run, strict=True))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_saturated_gates_stay_in_range(fused):
    layer = nn.GRU(2, 7, backend=fused.backend).to(fused.device)
    inputs = torch.tensor([[[1e4, -1e4]], [[-30.0, 30.0]], [[9.0, 0.0]]], device=fused.device)
    output = layer(inputs)[0]
    assert output.abs().max() <= 1
    layer.backend = "reference"
    assert_same([output], [layer(inputs)[0]])


def test_step_by_step_equals_one_pass(fused):
    layer = randomized(nn.LSTM(3, 7, 2, layer_norm=True, backend=fused.backend)).to(fused.device)
    inputs, state, steps = torch.randn(4, 2, 3, device=fused.device), None, []
    with torch.no_grad():
        for x in inputs.split(1):
            output, state = layer(x, state)
            steps.append(output)
    whole, final = layer(inputs)
    assert_same([torch.cat(steps), *state], [whole, *final])


def test_recurrent_masks_are_constant_in_time_and_differ_by_row_and_call():
    layer = nn.RNN(1, 64, nonlinearity="relu", bias=False, recurrent_dropout=0.5)
    with torch.no_grad():
        layer.weight_hh_l0.copy_(torch.eye(64))
    first, second = (layer(torch.zeros(3, 2, 1), torch.ones(1, 2, 64))[0] for _ in range(2))
    assert set(first[0].unique().tolist()) == {0, 2}
    assert torch.equal(first[2], first[0] ** 3)
    assert not torch.equal(first[0, 0], first[0, 1]) and not torch.equal(first, second)
    assert layer.eval()(torch.zeros(3, 2, 1), torch.ones(1, 2, 64))[0].eq(1).all()


@pytest.mark.parametrize("backend", ["reference", "vendor", "numba"])
def test_weight_dropout_is_one_mask_for_each_call_and_passes_gradients(backend):
    layer = nn.LSTM(3, 16, weight_dropout=0.5, backend=backend)
    found = results(layer, [5, 4])
    kept = found[7] != 0
    assert 0.4 < kept.float().mean() < 0.6
    plain = torch.nn.LSTM(3, 16)
    plain.load_state_dict(layer.state_dict() | {"weight_hh_l0": layer.weight_hh_l0 * kept * 2})
    assert_same(found[:7], results(plain, [5, 4])[:7])
    assert not torch.equal(kept, results(layer, [5, 4], seed=1)[7] != 0)


@pytest.mark.parametrize(("locked", "packed"), list(itertools.product([True, False], repeat=2)))
def test_dropout_between_layers(locked, packed):
    layer = nn.RNN(1, 64, 2, "relu", False, dropout=0.5, locked_dropout=locked)
    weights = [torch.ones(64, 1), torch.zeros(64, 64), torch.eye(64), torch.zeros(64, 64)]
    layer.load_state_dict(dict(zip(layer.state_dict(), weights, strict=True)))
    inputs = [torch.ones(5, 1), torch.ones(3, 1)]
    rows = (
        unpack_sequence(layer(pack_sequence(inputs))[0])
        if packed
        else layer(torch.ones(5, 2, 1))[0].unbind(1)
    )
    assert all(row.eq(row[0]).all() == locked for row in rows)
    assert not torch.equal(rows[0][0], rows[1][0])
    assert set(rows[0].unique().tolist()) == {0, 2}


def test_embedding_dropout_removes_whole_tokens():
    table = nn.TokenEmbedding(200, 4, dropout=0.5)
    ratio = table(torch.arange(200).expand(3, 200)) / table.weight
    assert ratio.eq(ratio[0, :, :1]).all()
    assert 70 < ratio[0, :, 0].eq(2).sum() < 130
    assert torch.equal(table.eval()(torch.arange(200)), table.weight)


def test_a_trace_holds_the_gates_that_made_the_output():
    layer, inputs = nn.LSTM(3, 5, 2, batch_first=True), torch.randn(2, 4, 3)
    output, (_, c), traces = layer.trace(inputs)
    last = traces[-1]
    assert_same([output, last["hidden"], last["output"] * last["cell"].tanh()], [layer(inputs)[0]] * 3)
    expected = last["forget"][:, 1:] * last["cell"][:, :-1] + (last["input"] * last["candidate"])[:, 1:]
    assert_same([last["cell"][:, 1:], traces[0]["cell"][:, -1]], [expected, c[0]])


def test_forget_bias_and_orthogonal_weights():
    layer = recurrent_layer("lstm", 3, 6)
    assert (layer.bias_ih_l0 + layer.bias_hh_l0)[6:12].eq(1).all()
    for block in layer.weight_hh_l0.chunk(4):
        assert_same([block @ block.T], [torch.eye(6)])
    with pytest.raises(ValueError, match="forget_bias"):
        nn.LSTM(3, 6, forget_gate=False, forget_bias=1.0)
