"""The kernel for one pass of a layer: products before the time loop, the loop, and products after it.

`cpu/sweep.py` writes the integers that it reads. Where the workers divide evenly among the directions, each
direction has a **crew** of its own, and what it writes stays in that crew's caches.
"""

from typing import Any

from nlp_lstm.kernels.cpu.jit.compiler import (
    address_of,
    barrier,
    call,
    device_function,
    integers_at,
    own_turn,
    tuple_at,
)
from nlp_lstm.kernels.cpu.jit.loops import own_sequences
from nlp_lstm.kernels.cpu.jit.products import (
    Factor,
    Range,
    Result,
    column_parts,
    column_share,
    multiply,
    multiply_rows,
    pack_share,
    share,
)
from nlp_lstm.kernels.cpu.tiles import MATMUL_SCRATCH, WORD

# A product's integers: three matrices of eight, and then the method, the shape and so on.
_RIGHT, _OUT, _METHOD, _SHAPE, _PACKED_AT, _PRODUCT_SIZE = 8, 16, 24, 27, 31, 32
# The address of a direction's table of addresses, the direction, and the number of sequences.
Place = tuple[int, int, int]


@device_function
def _factor(product: Any, at: int, place: Place, first_token: int) -> Factor:
    slot, token_stride, direction_stride, sequence_stride = tuple_at(product, at, 4)
    table, direction, sequences = place
    start = first_token * token_stride + direction * (direction_stride + sequences * sequence_stride)
    return (integers_at(table)[slot] + start,) + tuple_at(product, at + 4, 4)  # noqa: RUF005


@device_function
def _result(product: Any, place: Place, first_token: int, first_column: int) -> Result:
    address, column_stride, row_stride, _, _ = _factor(product, _OUT, place, first_token)
    return address + first_column * column_stride, row_stride, column_stride


@device_function
def _multiply_once(products: int, which: Range, place: Place, tokens: int, turn: Range, scratch: int) -> None:
    for number in range(which[0], which[1]):
        product = integers_at(products + 8 * _PRODUCT_SIZE * number)
        rows, depth, columns, accumulate = tuple_at(product, _SHAPE, 4)
        left, right = _factor(product, 0, place, 0), _factor(product, _RIGHT, place, 0)
        shape, method = (rows or tokens, depth or tokens, columns), tuple_at(product, _METHOD, 3)
        multiply(left, right, method, _result(product, place, 0, 0), shape, accumulate != 0, turn, scratch)


@device_function
def _own_part(product: Any, place: Place, apart: bool, turn: Range, packed: int) -> tuple[Range, Range, int]:
    """A worker's columns of a product in the loop, its turn among those who have the same, and their words."""
    _, depth, columns = tuple_at(product, _SHAPE, 3)
    parts = 1 if apart else column_parts(place[2], columns, turn[1])
    own = column_share(columns, turn[0] % parts, parts)
    words = product[_PACKED_AT] + -(-depth // product[_METHOD + 1]) * own[0]
    return own, (turn[0] // parts, turn[1] // parts), packed + WORD * words


def sweep(arguments: Any) -> None:
    """Workers that are `apart` each take whole sequences, with equal shares of the tokens.

    Otherwise each keeps some columns of the weight, which stay in its own cache, and they meet twice a step.
    """
    plan, scratch, offsets, steps, sequences, apart = tuple_at(arguments, 0, 6)
    function, width, directions, backward, table_size, row_floats = tuple_at(integers_at(plan), 0, 6)
    packed_words, before, in_loop, after = tuple_at(integers_at(plan), 6, 4)
    products, looped = plan + 8 * 10, range(before, before + in_loop)
    worker, workers = own_turn()
    crews = directions if workers % directions == 0 else 1
    members = workers // crews
    turn, starts = (worker % members, members), integers_at(offsets)
    own = own_sequences(starts, steps, *turn)
    row_scratch = scratch + WORD * (directions * packed_words + worker * (row_floats + MATMUL_SCRATCH))
    own_scratch = row_scratch + WORD * row_floats

    for direction in range(worker // members, directions, crews):
        table = address_of(arguments) + 8 * (6 + direction * table_size)
        place, packed = (table, direction, sequences), scratch + WORD * direction * packed_words
        _multiply_once(products, (0, before), place, starts[steps], turn, own_scratch)
        for number in looped:
            product = integers_at(products + 8 * _PRODUCT_SIZE * number)
            columns, sharing, target = _own_part(product, place, apart, turn, packed)
            right, method = _factor(product, _RIGHT, place, 0), tuple_at(product, _METHOD, 3)
            pack_share(right, method, product[_SHAPE + 1], columns, target, sharing)

        # Phases alternate between the products and the row program; the backward pass starts with the program.
        for phase in range(2 * steps):
            if members > 1 and (phase == 0 or not apart):
                barrier()
            step = phase // 2 if direction == backward else steps - 1 - phase // 2
            first, count = starts[step], starts[step + 1] - starts[step]
            rows = (min(own[0], count), min(own[1], count)) if apart else share(count, *turn)
            if phase % 2 != backward:
                total = turn[0] * directions + direction
                for row in range(rows[0], rows[1]):
                    token, sequence = (first + row) * directions + direction, direction * sequences + row
                    call(function, (table, token, sequence, 0, total, 0, width, row_scratch))
                continue
            for number in looped:
                product = integers_at(products + 8 * _PRODUCT_SIZE * number)
                columns, sharing, right_at = _own_part(product, place, apart, turn, packed)
                _, depth, _, accumulate = tuple_at(product, _SHAPE, 4)
                multiply_rows(
                    _factor(product, 0, place, first),
                    tuple_at(product, _METHOD, 3),
                    right_at,
                    (depth, columns[1] - columns[0]),
                    rows if apart else share(count, *sharing),
                    (0, columns[1] - columns[0]),
                    _result(product, place, first, columns[0]),
                    accumulate != 0,
                    own_scratch,
                )
        if members > 1 and after:
            barrier()
        last = before + in_loop
        _multiply_once(products, (last, last + after), place, starts[steps], turn, own_scratch)
