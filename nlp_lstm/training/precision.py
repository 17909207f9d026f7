"""The number format of training steps."""

import torch

from nlp_lstm.errors import UserError

# Lightning's names. Weights always stay in fp32.
PRECISIONS = {
    "32-true": torch.float32,
    "32": torch.float32,
    "bf16-mixed": torch.bfloat16,
    "bf16": torch.bfloat16,
    "16-mixed": torch.float16,
    "16": torch.float16,
}


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The type that matrix products run in."""
    if precision == "auto":
        return torch.bfloat16 if has_native_bf16(device) else torch.float32
    dtype = PRECISIONS[precision]
    if dtype == torch.bfloat16 and device.type == "cuda" and not has_native_bf16(device):
        raise UserError("This GPU has no bf16. Use trainer.precision=16-mixed or trainer.precision=32-true.")
    return dtype
