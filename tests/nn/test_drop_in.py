"""The layers against torch's own."""

import copy
import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from layer_checks import assert_same, parts, random_sizes, results
from torch.autograd import forward_ad
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm import nn

KINDS = {"LSTM": {}, "GRU": {}, "RNN": {}, "RNN relu": {"nonlinearity": "relu"}}
FORMS = ["padded", "batch_first", "unbatched", "sorted", "unsorted"]


def pair(kind, backend, device="cpu", **sizes):
    name, sizes = kind.split()[0], sizes | KINDS[kind]
    torch.manual_seed(0)
    stock, ours = getattr(torch.nn, name)(**sizes), getattr(nn, name)(**sizes, backend=backend)
    ours.load_state_dict(stock.state_dict())
    return ours.to(device), stock.double()


def check_against_torch(kind, form, backend, device, tolerance=2e-5):
    seed = f"{kind} {form}"
    sizes, lengths = random_sizes(seed, device)
    ours, stock = pair(kind, backend, device, batch_first=form == "batch_first", **sizes)
    for with_state in (True, False):
        assert_same(
            results(ours, lengths, form, with_state), results(stock, lengths, form, with_state), tolerance
        )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
class TestParity:
    def test_fused(self, kind, form, fused):
        check_against_torch(kind, form, *fused)

    @pytest.mark.parametrize("backend", ["reference", "vendor", "auto"])
    def test_others(self, kind, form, backend):
        check_against_torch(kind, form, backend, "cpu")

    @pytest.mark.gpu
    @pytest.mark.filterwarnings("error")
    def test_cudnn(self, kind, form):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            check_against_torch(kind, form, "vendor", "cuda", tolerance=1e-4)


@pytest.mark.gpu
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"merge": "sum"}, {"dropout": 0.3, "locked_dropout": True}, {"proj_size": 8}]
)
def test_cudnn_takes_dropped_weights_without_compacting_them(bias, options):
    layer = nn.LSTM(5, 16, 2, bias, bidirectional=True, weight_dropout=0.3, device="cuda", **options)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        layer.backend = "vendor"
        found = results(layer, [4, 2, 5])
        with torch.autocast("cuda", torch.bfloat16):
            assert results(layer, [4, 2, 5])[0].dtype == torch.bfloat16
    layer.backend = "reference"
    assert_same(found, results(layer, [4, 2, 5]), 1e-4)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("backend", ["reference", "vendor", "auto"])
def test_projection(backend):
    ours, stock = pair(
        "LSTM", backend, input_size=4, hidden_size=9, num_layers=2, bidirectional=True, proj_size=5
    )
    assert_same(results(ours, [3, 5, 1]), results(stock, [3, 5, 1]))


@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
def test_a_seed_gives_the_same_parameters_as_torch(name):
    made = []
    for module in (nn, torch.nn):
        torch.manual_seed(3)
        made.append(getattr(module, name)(4, 6, 2, bidirectional=True).state_dict())
    assert list(made[0]) == list(made[1])
    torch.testing.assert_close(made[0], made[1], rtol=0, atol=0)


def test_positional_arguments_are_torchs():
    layer = nn.RNN(3, 5, 2, "relu", False, True, 0.1, True)
    assert (layer.nonlinearity, layer.bias, layer.batch_first, layer.dropout) == ("relu", False, True, 0.1)
    assert nn.LSTM(3, 5, 2, True, False, 0.0, True, 2).weight_hr_l1_reverse.shape == (2, 5)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_parameter_types(dtype):
    ours, stock = pair("LSTM", "auto", input_size=4, hidden_size=9)
    found = results(ours.to(dtype), [3, 5])
    assert {value.dtype for value in found} == {dtype}
    assert_same(found, results(stock, [3, 5]), 3e-2)


def test_copies_and_pickles_compute_the_same():
    layer, inputs = nn.LSTM(3, 5, 2, layer_norm=True, peephole=True, weight_dropout=0.2), torch.randn(4, 2, 3)
    layer(inputs)[0].sum().backward()
    file = io.BytesIO()
    torch.save(layer.eval(), file)
    file.seek(0)
    for clone in (
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        torch.load(file, weights_only=False),
    ):
        assert torch.equal(clone(inputs)[0], layer(inputs)[0])


def test_second_derivatives():
    def penalty_gradients(layer):
        inputs = torch.linspace(-1, 1, 24).view(4, 2, 3).to(layer.weight_ih_l0).requires_grad_()
        (slope,) = torch.autograd.grad(layer(inputs)[0].square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(layer.parameters()))

    ours, stock = pair("GRU", "numba", input_size=3, hidden_size=5, bidirectional=True)
    assert_same(penalty_gradients(ours), penalty_gradients(stock))


def test_large_results_can_be_changed_in_place_and_backward_can_run_twice():
    layer = nn.LSTM(8, 128)
    output = layer(torch.randn(40, 32, 8))[0]
    loss = output.relu_().sum()
    loss.backward(retain_graph=True)
    once = [parameter.grad.clone() for parameter in layer.parameters()]
    layer(torch.randn(40, 32, 8))  # Would overwrite the first call's buffers if they had been given away.
    loss.backward()
    assert_same([parameter.grad for parameter in layer.parameters()], [2 * grad for grad in once])


def test_tracing_transforms_and_compilation():
    layer, inputs = nn.LSTM(3, 5, layer_norm=True), torch.randn(4, 2, 3)
    expected = layer(inputs)[0]
    assert_same([torch.compile(layer, backend="eager")(inputs)[0]], [expected])
    assert_same([torch.export.export(layer, (inputs,)).module()(inputs)[0]], [expected])
    assert_same([torch.vmap(lambda row: layer(row)[0], 1, 1)(inputs)], [expected])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"layer_norm": True}])
def test_jit_trace_forward_derivatives_and_the_meta_device(options):
    layer, inputs = nn.GRU(3, 5, **options), torch.randn(4, 2, 3)
    assert_same([torch.jit.trace(layer, inputs)(inputs * 2)[0]], [layer(inputs * 2)[0]])
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(inputs, inputs))[0]).tangent
    assert_same([tangent], [torch.autograd.functional.jvp(lambda x: layer(x)[0], inputs, inputs)[1]], 1e-4)
    assert layer.to("meta")(inputs.to("meta"))[0].shape == (4, 2, 5)


def test_one_layer_serves_several_threads():
    layer, inputs = nn.GRU(16, 64, layer_norm=True), torch.randn(8, 30, 16, 16)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda each: layer(each)[0], inputs))
    assert_same(found, [layer(each)[0] for each in inputs])


def test_an_empty_batch():
    layer = nn.LSTM(3, 5)
    output, state = layer(torch.zeros(4, 0, 3))
    output.sum().backward()
    assert [value.shape for value in (output, *parts(state))] == [(4, 0, 5), (1, 0, 5), (1, 0, 5)]
    assert not layer.weight_hh_l0.grad.any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(4, 2, 9),), "input_size"),
        ((torch.zeros(4),), "2D or 3D"),
        ((torch.zeros(0, 2, 3),), "sequence length"),
        ((torch.zeros(4, 2, 3).double(),), "dtype"),
        ((torch.zeros(4, 2, 3), (torch.zeros(1, 3, 5),) * 2), "hidden size"),
        ((torch.zeros(4, 2, 3), torch.zeros(1, 2, 5)), "hidden size"),
        ((PackedSequence(torch.zeros(4, 3), torch.tensor([3, 2])),), "batch_sizes"),
    ],
)
@pytest.mark.parametrize("backend", ["auto", "numba"])
def test_bad_input_is_refused(arguments, message, backend):
    with pytest.raises((RuntimeError, ValueError), match=message):
        nn.LSTM(3, 5, backend=backend)(*arguments)


def test_a_replaced_parameter_of_the_wrong_shape_is_refused():
    layer = nn.LSTM(3, 5, backend="numba")
    layer.bias_hh_l0 = torch.nn.Parameter(torch.zeros(7))
    with pytest.raises(RuntimeError, match="bias_hh_l0"):
        layer(torch.zeros(4, 2, 3))


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "vendor", "layer_norm": True},
        {"backend": "vendor", "recurrent_dropout": 0.1},
        {"backend": "vendor", "peephole": True},
        {"backend": "numba", "proj_size": 2},
        {"backend": "numba", "dtype": torch.float64},
    ],
)
def test_a_named_backend_that_cannot_serve_raises(options):
    with pytest.raises(RuntimeError, match="cannot serve"):
        nn.LSTM(3, 5, **options)(torch.zeros(4, 2, 3, dtype=options.get("dtype")))


def test_the_layers_load_nothing_but_their_backend_and_reuse_its_kernels():
    results(nn.GRU(3, 5), [2, 3])
    script = """
import sys, torch
from nlp_lstm.nn import GRU
GRU(3, 5)(torch.zeros(4, 2, 3))[0].sum().backward()
assert "nlp_lstm.kernels.cpu.layer" in sys.modules and "numba" not in sys.modules
assert not {"datasets", "hydra", "pytorch_lightning", "tokenizers", "triton", "wandb"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
