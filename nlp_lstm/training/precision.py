"""The number format of training steps."""

import torch

from nlp_lstm.errors import UserError
from nlp_lstm.kernels.engine import has_native_bf16

# Lightning's names. Weights always stay in fp32.
PRECISIONS = {
    "32-true": torch.float32,
    "32": torch.float32,
    "bf16-mixed": torch.bfloat16,
    "bf16": torch.bfloat16,
    "16-mixed": torch.float16,
    "16": torch.float16,
}


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The type that matrix products run in."""
    if precision == "auto":
        return torch.bfloat16 if has_native_bf16(device) else torch.float32
    dtype = PRECISIONS[precision]
    if dtype == torch.bfloat16 and device.type == "cuda" and not has_native_bf16(device):
        raise UserError("This GPU has no bf16. Use trainer.precision=16-mixed or trainer.precision=32-true.")
    return dtype
