"""The kernels that run a compiled row program: over independent rows, and over time with the recurrent product."""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nlp_lstm.kernels.cpu.lanes import INDEX
from nlp_lstm.kernels.cpu.products import (
    FLOAT,
    block_depth,
    column_parts,
    column_share,
    integers_at,
    multiply_rows,
    pack,
    padded,
    share,
)
from nlp_lstm.kernels.cpu.team import barrier, device_function, worker_count, worker_number


@intrinsic
def call_row(_: Any, function: Any, args: Any) -> Any:
    """Called by address, so that the loops and products are compiled once for all programs."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [INDEX] * 8)
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), cgutils.unpack_tuple(builder, values[1]))

    return types.void(types.int64, types.UniTuple(types.int64, 8)), generate


@device_function
def _run_rows(
    arguments: Any, direction: int, first_token: int, own_rows: tuple[int, int], worker: int
) -> None:
    function, addresses, scratch, scratch_each, rows, directions, width = numba.carray(arguments, 7)
    total, own_scratch = worker * directions + direction, scratch + FLOAT * worker * scratch_each
    for row in range(own_rows[0], own_rows[1]):
        token, sequence = (first_token + row) * directions + direction, direction * rows + row
        call_row(function, (addresses, token, sequence, direction, total, 0, width, own_scratch))


def map_rows(arguments: Any) -> None:
    rows, directions = arguments[4], arguments[5]
    worker, workers = numba.int64(worker_number()), numba.int64(worker_count())
    for direction in range(directions):
        _run_rows(arguments, direction, 0, share(rows, worker, workers), worker)


@device_function
def _sequences_holding(starts: Any, steps: int, tokens: int) -> int:
    """How many of the first sequences it takes to hold so many tokens."""
    sequences, held, length = 0, 0, steps
    while held < tokens:
        while starts[length] - starts[length - 1] <= sequences:
            length -= 1
        held += length
        sequences += 1
    return sequences


@device_function
def own_sequences(starts: Any, steps: int, worker: int, workers: int) -> tuple[int, int]:
    """A range of the sequences that holds the worker's share of the tokens."""
    first_token, token_stop = share(starts[steps], worker, workers)
    return _sequences_holding(starts, steps, first_token), _sequences_holding(starts, steps, token_stop)


def sweep(arguments: Any) -> None:
    """Workers that are `apart` each take whole sequences, with equal shares of the tokens.

    Otherwise each keeps some columns of the weight, which stay in its own cache, and they meet twice a step.
    """
    scratch, scratch_each, rows, directions, width, gate_width = numba.carray(arguments, 15)[2:8]
    steps, offsets, backward, apart, weights, operands, products = numba.carray(arguments, 15)[8:]
    worker, workers = numba.int64(worker_number()), numba.int64(worker_count())
    starts = integers_at(offsets)
    depth, columns = (gate_width, width) if backward else (width, gate_width)
    depth_stride, column_stride = (width, 1) if backward else (1, width)
    depth_step = block_depth(depth)
    parts = 1 if apart else column_parts(rows, columns, workers)
    first_column, column_stop = column_share(columns, worker % parts, parts)
    own_columns = column_stop - first_column
    own_packed = scratch + FLOAT * (workers * scratch_each + depth * first_column)
    own = own_sequences(starts, steps, worker, workers)

    for direction in range(directions):
        weight = weights + FLOAT * (direction * gate_width * width + first_column * column_stride)
        operand = operands + FLOAT * direction * rows * depth
        product = products + FLOAT * (direction * rows * columns + first_column)
        # Workers with the same columns share the packing.
        for k in range(worker // parts * depth_step, depth, workers // parts * depth_step):
            source, block = weight + FLOAT * k * depth_stride, own_packed + FLOAT * k * padded(own_columns)
            pack(source, depth_stride, column_stride, min(depth_step, depth - k), own_columns, block)
        # Phases alternate between the product and the row program; the backward pass starts with the program.
        for phase in range(2 * steps):
            if workers > 1 and (phase == 0 or not apart):
                barrier()
            step = phase // 2 if direction == backward else steps - 1 - phase // 2
            count = starts[step + 1] - starts[step]
            own_rows = min(own[0], count), min(own[1], count)
            if phase % 2 != backward:
                _run_rows(
                    arguments,
                    direction,
                    starts[step],
                    own_rows if apart else share(count, worker, workers),
                    worker,
                )
                continue
            multiplied = own_rows if apart else share(count, worker // parts, workers // parts)
            shape = (depth, own_columns)
            multiply_rows(operand, own_packed, product, columns, shape, multiplied, (0, own_columns), False)
        if workers > 1:
            barrier()
