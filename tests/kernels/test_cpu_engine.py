import os
import platform
import random
import subprocess
import sys

import pytest
import torch

from nlp_lstm.kernels.cpu import engine, machine_code, policy, workspace
from nlp_lstm.kernels.program import Buffer, Program, Scope, stores
from nlp_lstm.nn import GRU


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_products_of_any_size_and_stride(threads, dtype, set_threads, monkeypatch):
    for name, value in [("OWN_PRODUCTS", True), ("FEWEST_ROWS_TO_PACK", 1)]:
        monkeypatch.setattr(policy, name, value)
    set_threads(threads)
    generator = random.Random(threads)

    def matrix(rows, columns, stored):
        def draw(*shape):
            return torch.randn(shape).to(dtype).to(stored)

        ways = [draw(rows, columns + 3)[:, 3:], draw(columns, rows).T, draw(rows, 2 * columns)[:, ::2]]
        return generator.choice([*ways, draw(1, 1).expand(rows, columns)])

    for _ in range(60):
        rows, depth, columns = (generator.choice([1, 5, 6, 17, 49, 257, 530]) for _ in range(3))
        right_dtype, out_dtype = (generator.choice([dtype, torch.float32]) for _ in range(2))
        left, right = matrix(rows, depth, dtype), matrix(depth, columns, right_dtype)
        accumulate = generator.random() < 0.5
        fenced = torch.full((rows + 2, columns), 1.0 if accumulate else torch.nan, dtype=out_dtype)
        expected = fenced.double()
        expected[1:-1] = left.double() @ right.double() + accumulate
        engine.matmul(left, right, fenced[1:-1], accumulate)
        rounding = 1e-4 if out_dtype == torch.float32 else 2**-8
        torch.testing.assert_close(fenced.double(), expected, rtol=rounding, atol=2e-4, equal_nan=True)


def apply(function, values, dtype=torch.float32):
    program = Program(stores("result", Scope.TOKEN, [function(Buffer("values", Scope.TOKEN).load())]))
    result = torch.empty_like(values, dtype=dtype)
    engine.map_rows(program, {"values": values, "result": result}, 1, 1, len(values))
    return result


@pytest.mark.parametrize(
    ("name", "top", "rtol", "atol"), [("tanh", 30, 5e-7, 0), ("sigmoid", 30, 0, 3e-7), ("exp", 0, 4e-6, 0)]
)
def test_elementary_functions(name, top, rtol, atol):
    values = torch.cat([torch.linspace(-30, top, 100_001), torch.tensor([-1e-20, torch.nan])])
    expected = getattr(values.double(), name)()
    found = apply(lambda value: getattr(value, name)(), values)
    torch.testing.assert_close(found.double(), expected, rtol=rtol, atol=atol, equal_nan=True)


def test_bfloat16_is_rounded_as_torch_rounds_it():
    values = torch.cat(
        [torch.randn(1000), torch.tensor([1.00390625, 1.01171875, torch.inf, torch.nan, 3.4e38])]
    )
    found = apply(lambda value: value, values, torch.bfloat16)
    torch.testing.assert_close(found, values.bfloat16(), rtol=0, atol=0, equal_nan=True)


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(machine_code, "_folders", lambda: [tmp_path / "file" / "folder"])
    assert apply(lambda value: value * 3, torch.ones(2)).tolist() == [3, 3]


def test_damaged_machine_code_is_compiled_again(monkeypatch, tmp_path):
    monkeypatch.setattr(machine_code, "_folders", lambda: [tmp_path])
    machine_code._store("name", b"code")
    assert machine_code._read("name") == b"code"
    for damaged in (b"", (tmp_path / "name").read_bytes()[:-1]):
        (tmp_path / "name").write_bytes(damaged)
        assert machine_code._read("name") is None


def test_a_buffer_is_reused_only_when_its_last_view_is_gone(monkeypatch):
    monkeypatch.setattr(workspace, "_idle", {})

    def take():
        return workspace.empty((1 << 18,), torch.float32, torch.device("cpu"))

    view = take()[:5]
    address = view.data_ptr()
    other = take()
    assert other.data_ptr() != address
    del view
    assert take().data_ptr() == address


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 features")
@pytest.mark.parametrize(("lanes", "features"), [(4, "+sse2"), (16, "+avx512f,-avx512f,-avx")])
def test_other_vector_widths(lanes, features):
    """The second turns AVX-512 off again, so LLVM splits its vectors and any processor can run its code."""
    script = f"""
import torch
from nlp_lstm.kernels.cpu.processor import LANES
from nlp_lstm.nn import LSTM
layer, inputs, found = LSTM(90, 83, layer_norm=True), torch.randn(5, 13, 90), []
for layer.backend in ("numba", "reference"):
    output = layer(inputs)[0]
    found.append([output, *torch.autograd.grad(output.square().mean(), list(layer.parameters()))])
torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)
assert LANES == {lanes}
"""
    settings = {"OMP_NUM_THREADS": "2", "NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | settings)


def test_an_fp16_weight_is_not_read_as_bf16():
    torch.manual_seed(0)
    layer, inputs = GRU(8, 8, backend="numba").half(), torch.randn(5, 3, 8)
    with torch.autocast("cpu", torch.bfloat16):
        found = layer(inputs)[0]
    torch.testing.assert_close(found.float(), layer.float()(inputs)[0], rtol=0, atol=0.02)
