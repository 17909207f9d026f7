"""What a fused backend provides, and how one is found."""

import importlib
import importlib.util
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Protocol, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from nlp_lstm.kernels.layer_call import LayerCall
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.program import Program
from nlp_lstm.kernels.stages import Packed, Stage

Tensors = Mapping[str, Tensor]


class Engine(Protocol):
    """Runs row programs. Tensors are contiguous and named as the program's buffers are."""

    def empty(self, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor: ...

    def factor(self, weight: Tensor, dtype: torch.dtype) -> Tensor:
        """The weight as the right matrix of several products in `dtype`: cast once, if it has to be cast."""

    def matmul(self, left: Tensor, right: Tensor, out: Tensor, accumulate: bool = False) -> Tensor:
        """`out` [M, P] = (`out` +) `left` [M, K] @ `right` [K, P], in the type of `left`. The others may be wider."""

    def map_rows(
        self, program: Program, tensors: Tensors, rows: int, directions: int, width: int
    ) -> Tensor | None:
        """Run the program on `rows` independent rows of each direction, and return its totals."""

    def pack(self, right: Tensor, dtype: torch.dtype) -> Packed:
        """`right` [K, P] for the products of stages, with activations of `dtype`."""

    def run_stages(self, stages: Sequence[Stage], layout: Layout, width: int, backward: bool) -> None:
        """Run the stages in order at every step: from the last step to the first if `backward`."""


class LayerPasses(Protocol):
    """A backend's time loop over a whole layer. Direction 1 goes from the last step to the first."""

    def forward(
        self, call: LayerCall, inputs: Sequence[Tensor], saves: bool
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """The output and the final states. If it `saves`, also the tensors for `backward`."""

    def backward(
        self,
        call: LayerCall,
        inputs: Sequence[Tensor],
        tensors: dict[str, Tensor],
        grads: Sequence[Tensor | None],
        needs: Sequence[bool],
    ) -> list[Tensor | None]:
        """The gradients of the inputs that it `needs`, from those of `forward`'s results."""


def library_matmul(left: Tensor, right: Tensor, out: Tensor, accumulate: bool = False) -> Tensor:
    """`Engine.matmul` on torch's own products."""
    right = right.to(left.dtype)
    if left.dtype == out.dtype:
        return torch.addmm(out, left, right, out=out) if accumulate else torch.mm(left, right, out=out)
    if out.is_cuda:
        return torch.addmm(out, left, right, out.dtype, beta=int(accumulate), out=out)
    return out.add_(left @ right) if accumulate else out.copy_(left @ right)


_TRACING_MODES = (torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY)
_PACKAGES = {"numba": "nlp_lstm.kernels.cpu", "triton": "nlp_lstm.kernels.gpu"}


@cache
def load_engine(name: str) -> Engine:
    return cast(Engine, importlib.import_module(f"{_PACKAGES[name]}.engine"))


@cache
def load_passes(name: str) -> LayerPasses:
    return cast(LayerPasses, importlib.import_module(f"{_PACKAGES[name]}.layer"))


@cache
def _triton_obstacle(device: torch.device) -> str | None:
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1":
        return None
    if device.type != "cuda" or torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "it needs an NVIDIA GPU of compute capability 8.0 or more"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "Triton builds its launcher with gcc or clang, and neither is installed"
    return None


def is_transformed() -> bool:
    """Whether torch follows the operations, to trace, compile or transform them. It cannot see into a kernel."""
    if torch.compiler.is_compiling() or torch._C._is_tracing():
        return True
    if torch._C._len_torch_dispatch_stack() and any(map(torch._C._get_dispatch_mode, _TRACING_MODES)):
        return True
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def engine_obstacle(name: str, tensor: Tensor) -> str | None:
    """Why the engine cannot serve such tensors, or None if it can."""
    dtype = compute_dtype(tensor)
    if dtype not in (torch.float32, torch.bfloat16) and (name, dtype) != ("triton", torch.float16):
        return f"it does not compute in {dtype}"
    if is_transformed():
        return "it cannot be traced or transformed"
    if name == "triton":
        return _triton_obstacle(tensor.device)
    return None if tensor.is_cpu else "it runs on the CPU only"


def native_engine(tensor: Tensor) -> str:
    return "numba" if tensor.is_cpu else "triton"


def usable_engine(tensor: Tensor) -> Engine | None:
    """The engine of the tensor's device, if it can serve."""
    name = native_engine(tensor)
    return None if engine_obstacle(name, tensor) else load_engine(name)


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """The type in which a product of `tensor` is computed, autocast considered."""
    is_cpu = tensor.is_cpu  # Several times faster than the device's type, which shows on small inputs.
    kind = "cpu" if is_cpu else tensor.device.type
    autocast = (is_cpu or torch.amp.is_autocast_available(kind)) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if autocast and tensor.dtype != torch.float64 else tensor.dtype


def as_type(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor.to(dtype)`, which is slow to find that it has nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)
