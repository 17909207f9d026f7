"""Measuring the gradients and updating the weights: in torch's fused optimizers or, on a CPU, in our kernels."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import Tensor, nn

from nlp_lstm.kernels.program import Buffer, Program, Scope, stores
from nlp_lstm.nn import TokenEmbedding
from nlp_lstm.training.optimizers import OptimizerSettings

Number = Any


class Updates:
    """`optimizer` holds the parameters, their state and the rate.

    A `Number` stays on the device as a tensor, so that nothing waits for it. On a CPU it is Python's own.
    """

    def __init__(self, parameters: Sequence[Tensor], optimizer: torch.optim.Optimizer) -> None:
        self.parameters, self.optimizer = parameters, optimizer

    @contextmanager
    def accumulating(self) -> Iterator[None]:
        """For the block that computes one step's gradients."""
        for parameter in self.parameters:
            parameter.grad = None
        yield

    def gradients(self) -> list[Tensor]:
        return [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]

    def read(self, numbers: Tensor) -> Number:
        return numbers

    def at_least_one(self, number: Number) -> Number:
        return number.clamp(min=1.0)

    def add_if(self, condition: Number, totals: Tensor, numbers: list[Number]) -> None:
        totals += torch.stack([number.float() for number in numbers]).where(condition, 0.0)

    def norm(self, gradients: Sequence[Tensor]) -> Number:
        return torch.nn.utils.get_total_norm(gradients)

    def apply(self, gradients: Sequence[Tensor], divisor: Number, finite: Number) -> None:
        """Take a step on `gradients / divisor`, if they are `finite`."""
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        self.optimizer.grad_scale = divisor  # type: ignore[attr-defined]
        self.optimizer.found_inf = (~finite).float()  # type: ignore[attr-defined]
        self.optimizer.step()


class CpuUpdates(Updates):
    """One launch for the norm and one for the step. torch takes several calls for each tensor, and more passes."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        optimizer: torch.optim.Optimizer,
        settings: OptimizerSettings,
        model: nn.Module,
    ) -> None:
        from nlp_lstm.kernels.cpu.elementwise import Elementwise  # A GPU can do without llvmlite.

        super().__init__(parameters, optimizer)
        self._settings = settings
        self._tables = [module for module in model.modules() if isinstance(module, TokenEmbedding)]
        # For each table that is only looked up in: its gradient, and the rows of that which are not zero.
        self._gradients: dict[TokenEmbedding, tuple[Tensor, Tensor]] = {}

        states = [optimizer.state.get(parameter, {}) for parameter in parameters]
        floats = parameters[0].detach()
        self._steps = floats.new_zeros(len(states))
        for state, count in zip(states, self._steps, strict=True):
            if "step" in state:
                state["step"] = count
        self._state = {name: [state[name] for state in states] for name in states[0] if name != "step"}
        # For each tensor: its decay, the gradient's factor, the rate, and the optimizer's numbers at its own step.
        self._numbers = floats.new_zeros(len(parameters), 3 + len(settings.numbers(1)))
        self._numbers[:, 0] = floats.new_tensor([settings.decay_of(parameter) for parameter in parameters])

        sizes = [parameter.numel() for parameter in parameters]
        gradient = Buffer("gradient", Scope.TOKEN).load()
        squares = stores("squares", Scope.SEQUENCE, [(gradient * gradient).row_sum()], is_scalar=True)
        self._sum_squares = Elementwise(Program(squares), sizes)
        self._squares = floats.new_zeros(self._sum_squares.pieces)
        self._step = Elementwise(self._step_program(), sizes)

    def _step_program(self) -> Program:
        weight, gradient, *state = (
            Buffer(name, Scope.TOKEN).load() for name in ("weight", "gradient", *self._state)
        )
        by_tensor = Buffer("numbers", Scope.SHARED, self._numbers.shape[1], is_scalar=True)
        decay, factor, rate, *numbers = by_tensor.load_all()
        results = self._settings.equations(weight, gradient * factor, state, rate, decay, numbers)
        named = zip(("weight", *self._state), results, strict=True)
        return Program([store for name, value in named for store in stores(name, Scope.TOKEN, [value])])

    @contextmanager
    def accumulating(self) -> Iterator[None]:
        for table in self._tables:
            table.lookups = []
        try:
            with super().accumulating():
                yield
            for table in self._tables:
                self._add_lookups(table)
        finally:
            for table in self._tables:
                table.lookups = None

    def _add_lookups(self, table: TokenEmbedding) -> None:
        found = [(ids.flatten(), each.grad) for ids, each in table.lookups or () if each.grad is not None]
        weight = table.weight
        if found and weight.grad is None:
            rows = torch.cat([ids for ids, _ in found]).long()
            gradient, used = self._gradients.get(table) or (torch.zeros_like(weight), rows)
            self._gradients[table], weight.grad = (gradient, rows), gradient.index_fill_(0, used, 0)
        for ids, gradients in found:
            cast(Tensor, weight.grad).index_add_(0, ids, gradients.reshape(-1, table.embedding_dim))

    def gradients(self) -> list[Tensor]:
        return [gradient.contiguous() for gradient in super().gradients()]

    def read(self, numbers: Tensor) -> Number:
        return numbers.tolist()

    def at_least_one(self, number: Number) -> Number:
        return max(number, 1.0)

    def add_if(self, condition: Number, totals: Tensor, numbers: list[Number]) -> None:
        if condition:
            totals.numpy()[:] += numbers

    def norm(self, gradients: Sequence[Tensor]) -> Number:
        self._sum_squares({"gradient": gradients}, {"squares": self._squares})
        return math.sqrt(sum(self._squares.tolist()))

    def apply(self, gradients: Sequence[Tensor], divisor: Number, finite: Number) -> None:
        if not finite:
            return
        steps, rate = self._steps.numpy(), self.optimizer.param_groups[0]["lr"]
        steps += 1
        # A weight that was frozen for a part of the run has taken fewer steps.
        for step in set(steps.tolist()):
            self._numbers.numpy()[steps == step, 1:] = [
                1 / divisor,
                float(rate),
                *self._settings.numbers(int(step)),
            ]
        lists = {"weight": self.parameters, "gradient": gradients, **self._state}
        self._step(lists, {"numbers": self._numbers})
        torch.autograd.graph.increment_version(self.parameters)
