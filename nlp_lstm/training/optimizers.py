"""The optimizers. Both are fused, so a step can rescale or skip its gradients without reading them back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nlp_lstm.checks import check_flag, check_number, check_positive
from nlp_lstm.errors import UserError


@dataclass(frozen=True)
class OptimizerSettings(ABC):
    lr: float
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        check_positive("optimizer.lr", self.lr)
        check_number("optimizer.weight_decay", self.weight_decay)

    @abstractmethod
    def build(self, parameters: dict[str, nn.Parameter], lr: Tensor) -> torch.optim.Optimizer:
        """An optimizer that reads its rate from `lr`, with all its state allocated.

        State made on first use could not be restored in place, and is garbage after a skipped first step.
        """

    def _groups(self, parameters: dict[str, nn.Parameter]) -> list[dict[str, Any]]:
        groups: dict[bool, list[nn.Parameter]] = {}
        for parameter in parameters.values():
            groups.setdefault(_decays(parameter), []).append(parameter)
        return [
            {"params": members, "weight_decay": self.weight_decay if decayed else 0.0}
            for decayed, members in groups.items()
        ]


def _decays(parameter: Tensor) -> bool:
    """Matrices decay. Vectors, which are biases and the gains of norms, do not."""
    return parameter.ndim > 1


@dataclass(frozen=True)
class AdamW(OptimizerSettings):
    betas: Sequence[float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.betas, list | tuple) or len(self.betas) != 2:
            raise UserError(f"optimizer.betas must be a pair, such as [0.9,0.999], not {self.betas!r}.")
        for beta in self.betas:
            check_number("Each of optimizer.betas", beta, below=1)
        check_positive("optimizer.eps", self.eps)

    def build(self, parameters: dict[str, nn.Parameter], lr: Tensor) -> torch.optim.Optimizer:
        betas = float(self.betas[0]), float(self.betas[1])
        optimizer = torch.optim.AdamW(
            self._groups(parameters), lr, betas, self.eps, fused=True, capturable=lr.is_cuda
        )
        for parameter in parameters.values():
            optimizer.state[parameter] = {
                "step": torch.zeros((), device=parameter.device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        return optimizer


@dataclass(frozen=True)
class SGD(OptimizerSettings):
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("optimizer.momentum", self.momentum, below=1)
        check_flag("optimizer.nesterov", self.nesterov)
        if self.nesterov and not self.momentum:
            raise UserError("optimizer.nesterov needs momentum: add optimizer.momentum=0.9.")

    def build(self, parameters: dict[str, nn.Parameter], lr: Tensor) -> torch.optim.Optimizer:
        optimizer = torch.optim.SGD(
            self._groups(parameters), lr, self.momentum, nesterov=self.nesterov, fused=True
        )
        if self.momentum:
            for parameter in parameters.values():
                optimizer.state[parameter] = {"momentum_buffer": torch.zeros_like(parameter)}
        return optimizer
