"""The optimizers, as torch's and as equations for a CPU kernel.

torch's are fused, so a step can rescale or skip its gradients without reading them back.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nlp_lstm.checks import check_flag, check_number, check_positive
from nlp_lstm.errors import UserError
from nlp_lstm.kernels.symbols import Symbol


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

    @abstractmethod
    def numbers(self, step: int) -> list[float]:
        """What `equations` needs at this step, of which the first is 1."""

    @abstractmethod
    def equations(
        self,
        weight: Symbol,
        gradient: Symbol,
        state: list[Symbol],
        rate: Symbol,
        decay: Symbol,
        numbers: list[Symbol],
    ) -> list[Symbol]:
        """The new weight, and the new `state`: that of `build`, without the step."""

    def decay_of(self, parameter: Tensor) -> float:
        """Matrices decay. Vectors, which are biases and the gains of norms, do not."""
        return self.weight_decay if parameter.ndim > 1 else 0.0

    def _groups(self, parameters: dict[str, nn.Parameter]) -> list[dict[str, Any]]:
        groups: dict[float, list[nn.Parameter]] = {}
        for parameter in parameters.values():
            groups.setdefault(self.decay_of(parameter), []).append(parameter)
        return [{"params": members, "weight_decay": decay} for decay, members in groups.items()]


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

    def numbers(self, step: int) -> list[float]:
        first, second = self.betas
        return [1 - first, 1 - second, 1 / (1 - first**step), (1 - second**step) ** -0.5, self.eps]

    def equations(
        self,
        weight: Symbol,
        gradient: Symbol,
        state: list[Symbol],
        rate: Symbol,
        decay: Symbol,
        numbers: list[Symbol],
    ) -> list[Symbol]:
        (mean, square), (mean_share, square_share, mean_correction, root_correction, eps) = state, numbers
        mean = mean + (gradient - mean) * mean_share
        square = square * (1 - square_share) + gradient * square_share * gradient
        change = mean * (rate * mean_correction) / (square.sqrt() * root_correction + eps)
        return [weight - weight * (rate * decay) - change, mean, square]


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

    def numbers(self, step: int) -> list[float]:
        return [self.momentum]

    def equations(
        self,
        weight: Symbol,
        gradient: Symbol,
        state: list[Symbol],
        rate: Symbol,
        decay: Symbol,
        numbers: list[Symbol],
    ) -> list[Symbol]:
        gradient = gradient + weight * decay
        if not state:
            return [weight - rate * gradient]
        velocity = state[0] * numbers[0] + gradient
        return [weight - rate * (gradient + velocity * numbers[0] if self.nesterov else velocity), velocity]
