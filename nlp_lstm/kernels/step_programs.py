"""The row programs of a time step, forward and backward, traced from the cell's equations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from torch import Tensor

from nlp_lstm.cells.step import NORM_EPSILON, Step
from nlp_lstm.kernels.program import Buffer, Program, Scope, Store, stores
from nlp_lstm.kernels.symbols import Symbol, gradients, row_width, symbol, total

TOKEN, SEQUENCE = Scope.TOKEN, Scope.SEQUENCE


class _Norms:
    """Layer norm over symbols. The forward pass measures each mean and scale, and the backward one loads them."""

    def __init__(self, saved: Buffer | None = None) -> None:
        self.saved = saved
        self.statistics: list[Symbol] = []

    def __call__(self, values: Sequence[Symbol]) -> list[Symbol]:
        share = 1 / (row_width() * len(values))
        slot = len(self.statistics)
        mean = self.saved.load(slot) if self.saved else total(values).row_sum() * share
        centred = [value - mean for value in values]
        variance = total([value * value for value in centred]).row_sum() * share
        scale = self.saved.load(slot + 1) if self.saved else 1 / (variance + NORM_EPSILON).sqrt()
        self.statistics += [mean, scale]

        def through_mean(grad: Symbol) -> list[tuple[Symbol, Symbol]]:
            each = grad.row_sum() * share
            return [(value, each) for value in values]

        def through_scale(grad: Symbol) -> list[tuple[Symbol, Symbol]]:
            # Straight to the values: the variance has no slope in the mean.
            slope = -(grad.row_sum() * scale * scale * scale * share)
            return [(value, slope * offset) for value, offset in zip(values, centred, strict=True)]

        mean.derivative, scale.derivative = through_mean, through_scale
        return [value * scale for value in centred]


def statistics_count(step: Step) -> int:
    return 2 * sum(name.startswith("gain_") for name in step.vectors)


def _load_vectors(step: Step) -> dict[str, list[Symbol]]:
    return {name: Buffer(name, Scope.SHARED, slots).load_all() for name, slots in step.vectors.items()}


def masked(value: Symbol, has_mask: bool) -> Symbol:
    return value * Buffer("mask", SEQUENCE).load() if has_mask else value


@cache
def forward_program(step: Step, has_mask: bool, saves: bool) -> Program:
    """From the recurrent "product" to the "operand" of the next one. With `saves`, also what backward reads."""
    gates = len(step.cell.gates)
    projected = Buffer("projected", TOKEN, gates).load_all()
    recurrent = Buffer("product", SEQUENCE, gates).load_all()
    previous = Buffer("memory", SEQUENCE).load()
    norms = _Norms()
    output, memory, _ = step(projected, recurrent, previous, _load_vectors(step), norms)
    outputs = [
        *stores("output", TOKEN, [output]),
        *stores("hidden", SEQUENCE, [output]),
        *stores("memory", SEQUENCE, [memory]),
        *stores("operand", SEQUENCE, [masked(output, has_mask)]),
    ]
    if saves:
        outputs += [
            *stores("recurrent", TOKEN, recurrent),
            *stores("previous_memory", TOKEN, [previous]),
            *stores("previous_operand", TOKEN, [Buffer("operand", SEQUENCE).load()]),
            *stores("statistics", TOKEN, norms.statistics, is_scalar=True),
        ]
    return Program(outputs)


@cache
def normalizing_program() -> Program:
    """A layer norm by itself."""
    gain, bias = (Buffer(name, Scope.SHARED).load() for name in ("gain", "bias"))
    return Program(stores("output", TOKEN, [_Norms()([Buffer("input", TOKEN).load()])[0] * gain + bias]))


@dataclass(frozen=True)
class Backward:
    # Runs in the time loop: from the "product" that carries the later step's gradient to the next "operand".
    in_loop: Program
    # What no earlier step waits for, where a backend would rather do it for all tokens at once.
    after_loop: Program | None
    # The buffer with the input projection's gradient: "d_recurrent" where the two are equal.
    d_projected: str
    # For each of the step's vectors, the slots of the totals that hold its gradient.
    vector_slots: list[range]

    def vector_gradients(self, totals: Tensor, width: int) -> list[Tensor]:
        """Copies, as equal gradients share their slots, and `.grad`s must not share memory."""
        return [totals[at.start * width : at.stop * width].clone() for at in self.vector_slots]


def _differentiate(step: Step, d_output: Symbol, d_memory: Symbol) -> dict[str, list[Symbol]]:
    gates = len(step.cell.gates)
    vectors = _load_vectors(step)
    recurrent = Buffer("recurrent", TOKEN, gates).load_all()
    projected = Buffer("projected", TOKEN, gates).load_all()
    previous = Buffer("previous_memory", TOKEN).load()
    norms = _Norms(Buffer("statistics", TOKEN, statistics_count(step), is_scalar=True))
    output, memory, _ = step(projected, recurrent, previous, vectors, norms)
    found = gradients([(output, d_output), (memory, d_memory)])
    inputs = {"memory": [previous], "recurrent": recurrent, "projected": projected, **vectors}
    return {name: [found.get(value, symbol(0)) for value in values] for name, values in inputs.items()}


@cache
def backward_programs(
    step: Step, has_mask: bool, product_parts: int, defer: Literal["nothing", "vectors", "all"]
) -> Backward:
    """The "product" arrives as `product_parts` terms to be added. `defer` names the gradients that can wait."""
    carried = masked(total(Buffer("product", SEQUENCE, product_parts).load_all()), has_mask)
    d_output = Buffer("d_output", TOKEN).load() + carried + Buffer("d_hidden", SEQUENCE).load()
    d_memory = Buffer("d_memory", SEQUENCE).load()
    grads = _differentiate(step, d_output, d_memory)
    in_loop = [
        # The final state's gradient enters at a sequence's last step only.
        *stores("d_hidden", SEQUENCE, [symbol(0)]),
        *stores("d_memory", SEQUENCE, grads["memory"]),
        *stores("d_recurrent", TOKEN, grads["recurrent"]),
        *stores("operand", SEQUENCE, grads["recurrent"]),
    ]
    late = grads if defer == "nothing" else _differentiate(step, *Buffer("d_step", TOKEN, 2).load_all())
    others: list[Store] = []
    d_projected = "d_recurrent" if grads["projected"] == grads["recurrent"] else "d_projected"
    if d_projected != "d_recurrent" and defer == "all":
        others += stores(d_projected, TOKEN, late["projected"])
    elif d_projected != "d_recurrent":
        in_loop += stores(d_projected, TOKEN, grads["projected"])
    summed: list[Symbol] = []
    slots: dict[tuple[Symbol, ...], range] = {}
    for name in step.vectors:
        if tuple(late[name]) not in slots:
            slots[tuple(late[name])] = range(len(summed), len(summed) + len(late[name]))
            summed += late[name]
    others += stores("d_vectors", Scope.TOTAL, summed)
    vector_slots = [slots[tuple(late[name])] for name in step.vectors]
    if defer == "nothing" or not others:
        return Backward(Program(in_loop + others), None, d_projected, vector_slots)
    in_loop += stores("d_step", TOKEN, [d_output, d_memory])
    return Backward(Program(in_loop), Program(others), d_projected, vector_slots)
