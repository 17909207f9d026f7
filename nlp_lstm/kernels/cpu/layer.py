"""A layer's forward and backward pass on a CPU, in one launch each.

Memory traffic is what slows a small layer, so the projections are multiplied straight into the buffers that the
backward pass reads, and that pass writes their gradients over them.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from nlp_lstm.cells.step import Step
from nlp_lstm.kernels.cpu import policy
from nlp_lstm.kernels.cpu.processor import FAST_PAIRS
from nlp_lstm.kernels.cpu.sweep import Matrix, Product, Sweep
from nlp_lstm.kernels.cpu.team import sum_workers
from nlp_lstm.kernels.cpu.workspace import empty
from nlp_lstm.kernels.engine import as_type
from nlp_lstm.kernels.layer_call import LayerCall
from nlp_lstm.kernels.program import Scope
from nlp_lstm.kernels.step_programs import (
    adds_projections,
    backward_programs,
    forward_program,
    statistics_count,
)

TOKEN, SEQUENCE, SHARED, FLOAT = Scope.TOKEN, Scope.SEQUENCE, Scope.SHARED, torch.float32


class _Kind(NamedTuple):
    """All that a plan depends on, which leaves out the number and the lengths of the sequences."""

    step: Step
    has_mask: bool
    directions: int
    input_width: int
    width: int
    dtype: torch.dtype
    weight_dtype: torch.dtype

    @property
    def gate_width(self) -> int:
        return len(self.step.cell.gates) * self.width

    def weights(self, prefix: str = "") -> list[Matrix]:
        dtype = FLOAT if prefix else self.weight_dtype
        widths = {"weight_ih": self.input_width, "weight_hh": self.width}
        return [Matrix(prefix + name, SHARED, width, dtype) for name, width in widths.items()]

    def projections(self, scope: Scope = TOKEN) -> list[Matrix]:
        """The input's and the recurrent one, which are the same matrix where the cell only adds them."""
        names = ("projected", "projected" if adds_projections(self.step) else "recurrent")
        return [
            Matrix(name, scope, self.gate_width, self.dtype if scope is TOKEN else FLOAT) for name in names
        ]

    def saved(self) -> list[Matrix]:
        return [
            Matrix("previous_operand", TOKEN, self.width, self.dtype),
            Matrix("previous_memory", TOKEN, self.width, FLOAT),
            *[Matrix("statistics", TOKEN, statistics_count(self.step), FLOAT)] * self.step.layer_norm,
        ]


def _narrow(*matrices: Matrix) -> set[str]:
    return {matrix.name for matrix in matrices if matrix.dtype == torch.bfloat16}


@lru_cache(256)
def _forward_plan(kind: _Kind, saves: bool, way: policy.Way) -> tuple[Sweep, list[Matrix]]:
    """With the matrices to allocate."""
    projected, recurrent = kind.projections(TOKEN if saves or way != "in loop" else SEQUENCE)
    if projected != recurrent and not saves:
        recurrent = kind.projections(SEQUENCE)[1]
    rows = Matrix("rows", Scope.SOURCE, kind.input_width, kind.dtype)
    operand = Matrix("operand", SEQUENCE, kind.width, kind.dtype if FAST_PAIRS else FLOAT)
    weight_ih, weight_hh = kind.weights()
    both = [
        Product(rows, weight_ih.T, projected),
        Product(operand, weight_hh.T, recurrent, accumulate=projected == recurrent),
    ]
    outside = {"in loop": 0, "single step": 2}.get(way, 1)
    buffers = [Matrix("output", TOKEN, kind.width, kind.dtype), *dict.fromkeys([projected, recurrent])]
    buffers += kind.saved() if saves else []
    scopes = (projected.scope, None if projected == recurrent else recurrent.scope)
    program = forward_program(kind.step, kind.has_mask, saves, scopes)
    shape, products = (kind.directions, kind.width), (both[outside:], both[:outside])
    by_library = way in ("library", "single step")
    return Sweep(program, _narrow(operand, *buffers), shape, products, by_library, False), buffers


@lru_cache(256)
def _backward_plan(kind: _Kind, needs: tuple[bool, ...], way: policy.Way, d_output: torch.dtype) -> Sweep:
    """`needs` says whether the input, its weight and the recurrent weight get a gradient."""
    d_projected, d_recurrent = kind.projections()
    rows, operands = Matrix("rows", Scope.SOURCE, kind.input_width, kind.dtype), kind.saved()[0]
    (weight_ih, weight_hh), (d_weight_ih, d_weight_hh) = kind.weights(), kind.weights("d_")
    in_loop = [Product(d_recurrent, weight_hh, Matrix("product", SEQUENCE, kind.width, FLOAT))]
    outside = [Product(d_projected.T, rows, d_weight_ih)] * needs[1]
    outside += [Product(d_recurrent.T, operands, d_weight_hh)] * needs[2]
    if needs[0]:
        d_rows = Matrix("d_rows", TOKEN, kind.input_width, FLOAT)
        (in_loop if way == "in loop" else outside).append(Product(d_projected, weight_ih, d_rows))
    program = backward_programs(kind.step, kind.has_mask, 1, "nothing", in_place=True).in_loop
    narrow = _narrow(d_projected, d_recurrent, Matrix("d_output", TOKEN, kind.width, d_output))
    by_library = way == "library" or not policy.OWN_PRODUCTS
    return Sweep(program, narrow, (kind.directions, kind.width), (in_loop, outside), by_library, True)


def _begin(call: LayerCall, inputs: Sequence[Tensor]) -> tuple[_Kind, list[dict[str, Tensor]]]:
    """With each direction's parameters, as the kernel reads them."""
    rows, hidden, _, *flat = inputs
    directions, _, width = hidden.shape
    weight_dtype, dtypes = FLOAT, {tensor.dtype for tensor in flat}
    if dtypes != {FLOAT}:
        weight_dtype = torch.bfloat16 if dtypes == {torch.bfloat16} else FLOAT
        flat = [tensor.to(weight_dtype if tensor.dim() == 2 else FLOAT) for tensor in flat]
    kind = _Kind(call.step, call.mask is not None, directions, rows.shape[1], width, call.dtype, weight_dtype)
    return kind, call.by_direction([tensor.contiguous() for tensor in flat])


def _team(kind: _Kind, call: LayerCall, backward: bool) -> policy.Team:
    paired = FAST_PAIRS and kind.dtype == torch.bfloat16
    widths = (kind.input_width, kind.width, kind.gate_width)
    return policy.layer_team(call.layout, kind.directions, widths, paired, backward)


def forward(call: LayerCall, inputs: Sequence[Tensor], saves: bool) -> tuple[list[Tensor], dict[str, Tensor]]:
    layout, mask, (rows, hidden, memory) = call.layout, call.mask, inputs[:3]
    kind, parameters = _begin(call, inputs)
    workers, apart, way = _team(kind, call, False)
    sweep, buffers = _forward_plan(kind, saves, way)
    directions, tokens = kind.directions, rows.shape[0]
    tensors = {
        name: empty(
            (tokens, directions * width) if scope is TOKEN else (directions, layout.rows, width), dtype
        )
        for name, scope, width, dtype, _ in buffers
    }
    tensors["rows"] = as_type(rows, kind.dtype).contiguous()
    hidden, memory = hidden.contiguous().clone(), memory.contiguous().clone()
    # Without a mask or another type, the hidden state is its own operand.
    operand = as_type(hidden if mask is None else hidden * mask, kind.dtype if FAST_PAIRS else FLOAT)
    states = {"hidden": hidden, "memory": memory, "operand": operand}
    if mask is not None:
        states["mask"] = mask
    sweep([tensors | states | own for own in parameters], layout, workers, apart)
    return [tensors.pop("output"), hidden, memory], tensors


def backward(
    call: LayerCall,
    inputs: Sequence[Tensor],
    tensors: dict[str, Tensor],
    grads: Sequence[Tensor | None],
    needs: Sequence[bool],
) -> list[Tensor | None]:
    kind, parameters = _begin(call, inputs)
    step, has_mask, directions, input_width, width = kind[:5]
    layout, tokens, count = call.layout, inputs[0].shape[0], len(call.names)
    if torch._C._autograd._get_current_graph_task_keep_graph():
        tensors |= {matrix.name: tensors[matrix.name].clone() for matrix in set(kind.projections())}
    d_output, *d_states = grads
    if d_output is None:
        d_output = empty((tokens, directions * width), kind.dtype).zero_()
    wanted = (needs[0], any(needs[3::count]), any(needs[4::count]))
    workers, apart, way = _team(kind, call, True)
    sweep = _backward_plan(kind, wanted, way, d_output.dtype)

    product, d_hidden, d_memory = inputs[1].new_zeros(3, directions, layout.rows, width).unbind()
    for target, given in zip((d_hidden, d_memory), d_states, strict=True):
        if given is not None:
            target.copy_(given)
    tensors |= {
        "d_output": d_output.contiguous(),
        "product": product,
        "d_hidden": d_hidden,
        "d_memory": d_memory,
    }
    programs = backward_programs(step, has_mask, 1, "nothing", in_place=True)
    if totals := programs.in_loop.totals:
        tensors[totals.name] = product.new_zeros(workers, directions * totals.slots * width)
    if call.mask is not None:
        tensors["mask"] = call.mask
    if needs[0]:
        tensors["d_rows"] = empty((tokens, directions * input_width), FLOAT)
    for own in parameters:
        for name, needed in zip(("weight_ih", "weight_hh"), wanted[1:], strict=True):
            if needed:
                own["d_" + name] = empty(own[name].shape, FLOAT)
    sweep([tensors | own for own in parameters], layout, workers, apart)

    d_rows = tensors.get("d_rows")
    if d_rows is not None and directions > 1:
        d_rows = torch.add(*d_rows.chunk(2, 1), out=empty((tokens, input_width), FLOAT))
    results = [d_rows, product * call.mask if needs[1] and call.mask is not None else product, d_memory]
    vectors = programs.vector_gradients(sum_workers(tensors[totals.name]), width) if totals else []
    for direction, own in enumerate(parameters):
        results += [own.get("d_weight_ih"), own.get("d_weight_hh")]
        results += vectors[direction * (count - 2) :][: count - 2]
    return results
