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


def _load_projections(step: Step, first: Scope, second: Scope | None) -> tuple[list[Symbol], list[Symbol]]:
    gates = len(step.cell.gates)
    projected = Buffer("projected", first, gates).load_all()
    if second is None:
        return projected, [
            symbol(-0.0) for _ in range(gates)
        ]  # Compilers drop an addition of -0, but not of 0.
    return projected, Buffer("recurrent", second, gates).load_all()


def masked(value: Symbol, has_mask: bool) -> Symbol:
    return value * Buffer("mask", SEQUENCE).load() if has_mask else value


@cache
def forward_program(
    step: Step, has_mask: bool, saves: bool, scopes: tuple[Scope, Scope | None] | None = None
) -> Program:
    """From the recurrent "product" to the "operand" of the next one. With `saves`, also what backward reads.

    With `scopes`, the products are already in "projected" and "recurrent", which have those scopes. A second scope
    of None says that the first buffer holds their sum.
    """
    gates = len(step.cell.gates)
    if scopes is None:
        projected = Buffer("projected", TOKEN, gates).load_all()
        recurrent = Buffer("product", SEQUENCE, gates).load_all()
    else:
        projected, recurrent = _load_projections(step, *scopes)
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
            *stores("recurrent", TOKEN, [] if scopes else recurrent),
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
        """For one direction after the other. Equal gradients share their slots, but must not share memory."""
        distinct = list(dict.fromkeys(self.vector_slots))
        directions = len(totals) // (distinct[-1].stop * width)
        pieces = totals.split_with_sizes([len(slots) * width for slots in distinct] * directions)
        order = [distinct.index(slots) for slots in self.vector_slots]
        return [
            pieces[first + at].clone() if at in order[:number] else pieces[first + at]
            for first in range(0, len(pieces), len(distinct))
            for number, at in enumerate(order)
        ]


def _differentiate(
    step: Step, d_output: Symbol, d_memory: Symbol, *, summed: bool = False
) -> dict[str, list[Symbol]]:
    vectors = _load_vectors(step)
    projected, recurrent = _load_projections(step, TOKEN, None if summed else TOKEN)
    previous = Buffer("previous_memory", TOKEN).load()
    norms = _Norms(Buffer("statistics", TOKEN, statistics_count(step), is_scalar=True))
    output, memory, _ = step(projected, recurrent, previous, vectors, norms)
    found = gradients([(output, d_output), (memory, d_memory)])
    inputs = {"memory": [previous], "recurrent": recurrent, "projected": projected, **vectors}
    return {name: [found.get(value, symbol(0)) for value in values] for name, values in inputs.items()}


@cache
def adds_projections(step: Step) -> bool:
    """Whether the step reads only the sum of the input's projection and the recurrent one."""
    grads = _differentiate(step, symbol(1), symbol(1))
    return grads["projected"] == grads["recurrent"]


@cache
def backward_programs(
    step: Step,
    has_mask: bool,
    product_parts: int,
    defer: Literal["nothing", "vectors", "all"],
    in_place: bool = False,
) -> Backward:
    """The "product" arrives as `product_parts` terms to be added. `defer` names the gradients that can wait.

    `in_place` follows a forward program with `scopes`, and defers nothing. The projections turn into their own
    gradients, and there is no "operand".
    """
    carried = masked(total(Buffer("product", SEQUENCE, product_parts).load_all()), has_mask)
    d_output = Buffer("d_output", TOKEN).load() + carried + Buffer("d_hidden", SEQUENCE).load()
    d_memory = Buffer("d_memory", SEQUENCE).load()
    adds = adds_projections(step)
    grads = _differentiate(step, d_output, d_memory, summed=in_place and adds)
    prefix = "" if in_place else "d_"
    d_recurrent = "projected" if in_place and adds else f"{prefix}recurrent"
    in_loop = [
        # The final state's gradient enters at a sequence's last step only.
        *stores("d_hidden", SEQUENCE, [symbol(0)]),
        *stores("d_memory", SEQUENCE, grads["memory"]),
        *stores(d_recurrent, TOKEN, grads["recurrent"]),
        *stores("operand", SEQUENCE, [] if in_place else grads["recurrent"]),
    ]
    late = grads if defer == "nothing" else _differentiate(step, *Buffer("d_step", TOKEN, 2).load_all())
    others: list[Store] = []
    d_projected = d_recurrent if adds else f"{prefix}projected"
    if not adds and defer == "all":
        others += stores(d_projected, TOKEN, late["projected"])
    elif not adds:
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
