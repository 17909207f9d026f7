"""Which backend serves a call."""

from typing import NamedTuple

import torch
from torch import Tensor

from nlp_lstm.cells.step import Step
from nlp_lstm.errors import UserError
from nlp_lstm.kernels import vendor
from nlp_lstm.kernels.engine import (
    compute_dtype,
    engine_obstacle,
    has_native_bf16,
    native_engine,
)

BACKENDS = ("auto", "reference", "vendor", "numba", "triton")


class BackendError(UserError, RuntimeError):
    """A backend was named that cannot serve the call."""


class Request(NamedTuple):
    step: Step
    rows: Tensor
    packed: bool
    projects: bool
    recurrent_dropout: bool

    def obstacle(self, backend: str) -> str | None:
        """Why the backend cannot serve this call, or None if it can."""
        if backend == "reference":
            return None
        if backend == "vendor":
            if self.step.cell not in vendor.KERNELS or self.step.layer_norm:
                return "it has only torch's own cells, without layer norm"
            return "it has no recurrent dropout" if self.recurrent_dropout else None
        if self.projects:
            return "it has no proj_size"
        return engine_obstacle(backend, self.rows)

    def choose(self, asked: str) -> str:
        if asked != "auto":
            if obstacle := self.obstacle(asked):
                raise BackendError(f"backend={asked!r} cannot serve this call: {obstacle}")
            return asked
        own = native_engine(self.rows)
        for backend in ("vendor", own) if self._vendor_wins() else (own, "vendor"):
            if not self.obstacle(backend):
                return backend
        return "reference"

    def _vendor_wins(self) -> bool:
        """torch's kernels are slow on packed input, and each is fast in some types only."""
        if self.packed:
            return False
        bfloat = compute_dtype(self.rows) == torch.bfloat16
        if not self.rows.is_cpu:
            return not bfloat
        # oneDNN has only the LSTM. It leads on a processor with bf16 where our recurrent product is fp32.
        if not (bfloat and self.step.cell.has_cell_state and self.step.bias):
            return False
        from nlp_lstm.kernels.cpu.processor import FAST_PAIRS  # A GPU can do without llvmlite.

        return has_native_bf16(self.rows.device) and not FAST_PAIRS
