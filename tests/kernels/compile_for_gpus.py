"""Compiles the kernels that calls would launch, for GPUs that need not be there. Prints a line for each."""

import torch
import triton
from torch.nn.utils.rnn import pack_sequence
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from nlp_lstm.kernels import engine
from nlp_lstm.kernels.gpu import engine as gpu
from nlp_lstm.kernels.softmax_loss import log_normalizers
from nlp_lstm.nn import CELL_NAMES, AttentionDecoder, linear_cross_entropy, recurrent_layer

POINTERS = {
    torch.float32: "*fp32",
    torch.bfloat16: "*bf16",
    torch.float16: "*fp16",
    torch.int64: "*i64",
    torch.int32: "*i32",
}
# Multiprocessors and shared memory of an A100 and an H100.
GPUS = {80: (108, 166_912), 90: (132, 232_448)}


def type_of(value):
    if isinstance(value, tuple):
        return tuple(map(type_of, value))
    return POINTERS[value.dtype] if isinstance(value, torch.Tensor) else "i32"


def compile_instead_of_launching(capability):
    def launch(kernel, grid, device, *args, **options):
        constants = {name: options.pop(name) for name in kernel.arg_names[len(args) :]}
        signature = dict(zip(kernel.arg_names, map(type_of, args), strict=False)) | dict.fromkeys(
            constants, "constexpr"
        )
        compiled = triton.compile(
            ASTSource(kernel, signature, constants), GPUTarget("cuda", capability, 32), options
        )
        assert compiled.asm["cubin"] and compiled.metadata.shared <= GPUS[capability][1]
        print(f"sm_{capability} {kernel.__name__}")

    gpu._launch, gpu._capacity = launch, lambda device: GPUS[capability]


engine._triton_obstacle, engine.native_engine = lambda device: None, lambda tensor: "triton"
for capability in GPUS:
    compile_instead_of_launching(capability)
    for number, cell in enumerate(CELL_NAMES):
        dtype = [torch.bfloat16, torch.float32, torch.float16][number % 3]
        layer = recurrent_layer(cell, 8, 40, layer_norm=True, recurrent_dropout=0.1, backend="triton")
        layer.to(dtype)(torch.zeros(2, 3, 8, dtype=dtype))[0].sum().backward()
    for attention, dtype in [("additive", torch.bfloat16), ("general", torch.float32)]:
        decoder = AttentionDecoder("lstm", 8, 40, 8, attention=attention, dropout=0.1, backend="triton").to(
            dtype
        )
        rows = pack_sequence([torch.zeros(1, 8, dtype=dtype)])
        decoder(rows, rows).sum().backward()
    log_normalizers(torch.zeros(3, 50))
    for vocabulary in (50, 5000):
        weight = torch.zeros(vocabulary, 8, requires_grad=True)
        linear_cross_entropy(torch.zeros(3, 8), weight, torch.zeros(vocabulary), torch.zeros(3).long(), 0.1)
