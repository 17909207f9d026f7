"""Matrix products that a kernel can call: out [M, P] = left [M, K] @ right [K, P].

They cut the matrices into blocks that stay in a core's cache, pack those, and multiply them tile by tile.
Addresses are integers, and strides count bytes.
"""

from typing import Any

import numba

from nlp_lstm.kernels.cpu.jit.compiler import call, device_function, own_turn, tuple_at
from nlp_lstm.kernels.cpu.processor import LANES
from nlp_lstm.kernels.cpu.tiles import (
    BLOCK_ROWS,
    LEFT_SCRATCH,
    MATMUL_SCRATCH,
    PANEL,
    RIGHT_BLOCK_WORDS,
    TILE_ROWS,
    WORD,
)

# A matrix as a product reads it: its address; its strides along the depth and across it; the routine that packs
# it, or 0 if it is read in place; and whether its lines run along the depth.
Factor = tuple[int, int, int, int, int]
# How a product is done: the tile's routine, the numbers in a word, and the words in a block's depth.
Method = tuple[int, int, int]
# The address of a result, and its strides from row to row and from column to column.
Result = tuple[int, int, int]
Range = tuple[int, int]
_CACHE_LINE = 64


@device_function
def padded(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@device_function
def share(count: int, part: int, parts: int) -> Range:
    """The start and stop of one of `parts` nearly equal ranges."""
    return count * part // parts, count * (part + 1) // parts


@device_function
def block_depth(depth: int, method: Method) -> int:
    """Blocks of whole words and nearly equal depth, so that the last is not a sliver."""
    words = -(-depth // method[1])
    return -(-words // -(-words // method[2])) * method[1]


@device_function
def pack(factor: Factor, first_depth: int, depth: int, across: Range, target: int, panel: int) -> None:
    address, depth_stride, stride, packer, along = factor
    source, count = address + first_depth * depth_stride + across[0] * stride, across[1] - across[0]
    if along:
        call(packer, (source, stride, count, depth, target, panel))
    else:
        call(packer, (source, depth_stride, depth, count, target, panel))


@device_function
def panel_share(columns: int, part: int, parts: int) -> Range:
    start, stop = share(-(-columns // PANEL), part, parts)
    return start * PANEL, min(stop * PANEL, columns)


@device_function
def pack_share(right: Factor, method: Method, depth: int, columns: Range, packed: int, turn: Range) -> None:
    """One worker's panels of some columns, which become a whole packed matrix for `multiply_rows`."""
    step, width = block_depth(depth, method), columns[1] - columns[0]
    first, stop = panel_share(width, *turn)
    for k in range(0, depth if first < stop else 0, step):
        span = min(step, depth - k)
        start = k // method[1] * padded(width) + first * -(-span // method[1])
        pack(right, k, span, (columns[0] + first, columns[0] + stop), packed + WORD * start, PANEL)


@device_function
def _multiply_block(
    left: Factor,
    method: Method,
    depths: Range,
    rows: Range,
    packed: int,
    columns: Range,
    out: Result,
    accumulate: bool,
    scratch: int,
) -> None:
    """Some rows times one packed block of the right matrix."""
    words, blocks = -(-(depths[1] - depths[0]) // method[1]), -(-(rows[1] - rows[0]) // BLOCK_ROWS)
    for block in range(blocks):
        start, stop = share(rows[1] - rows[0], block, blocks)
        first, count = rows[0] + start, stop - start
        source, row_stride, word_stride = (
            left[0] + depths[0] * left[1] + first * left[2],
            left[2],
            WORD if left[4] else left[1],
        )
        if left[3]:
            pack(left, depths[0], depths[1] - depths[0], (first, first + count), scratch, BLOCK_ROWS)
            source, row_stride = scratch, WORD * padded(words) if left[4] else WORD
            word_stride = WORD if left[4] else WORD * padded(count)
        # Tiles of nearly equal height: a low one cannot hide the latency of its additions.
        tiles = -(-count // TILE_ROWS)
        height, taller = divmod(count, tiles)
        # A transposed left matrix lies in many short pieces, so the first tiles each fetch a part of the next block.
        following = (depths[0], first + count) if block + 1 < blocks else (depths[1], rows[0])
        ahead = left[0] + following[0] * left[1] + following[1] * left[2]
        fetches = 0 if left[4] or left[3] else count * WORD // _CACHE_LINE + 1
        for column in range(columns[0], columns[1], PANEL):
            panel, width = packed + WORD * (column - columns[0]) * words, min(PANEL, columns[1] - column)
            row = 0
            for tile in range(tiles):
                own, place = height + (tile < taller), out[0] + (first + row) * out[1] + column * out[2]
                factors = (source + row * row_stride, row_stride, word_stride, panel, words)
                fetches -= 1
                fetch = (ahead + fetches * _CACHE_LINE, left[1]) if fetches >= 0 else (panel, 0)
                call(method[0], (own, width) + factors + (place, out[1], numba.int64(accumulate)) + fetch)  # noqa: RUF005
                row += own


@device_function
def multiply_rows(
    left: Factor,
    method: Method,
    packed: int,
    shape: tuple[int, int],
    rows: Range,
    columns: Range,
    out: Result,
    accumulate: bool,
    scratch: int,
) -> None:
    """Ranges of rows and columns of a product with a whole packed matrix. The columns start at a panel."""
    (depth, width), step = shape, block_depth(shape[0], method)
    for k in range(0, depth, step):
        stop = min(k + step, depth)
        block = packed + WORD * (k // method[1] * padded(width) + columns[0] * -((k - stop) // method[1]))
        _multiply_block(left, method, (k, stop), rows, block, columns, out, accumulate or k > 0, scratch)


@device_function
def column_parts(rows: int, columns: int, workers: int) -> int:
    """Into how many ranges the workers cut the columns of a result, so that each reads the least."""
    best, least = 1, rows // workers + columns
    for parts in range(2, min(workers, padded(columns) // LANES) + 1):
        read = rows * parts // workers + columns // parts
        if workers % parts == 0 and read <= least:
            best, least = parts, read
    return best


@device_function
def column_share(columns: int, part: int, parts: int) -> Range:
    start, stop = share(padded(columns) // LANES, part, parts)
    return start * LANES, min(stop * LANES, columns)


def matmul(arguments: Any) -> None:
    """The kernel for one large product."""
    shape, (accumulate, scratch) = tuple_at(arguments, 0, 3), tuple_at(arguments, 3, 2)
    left, right = tuple_at(arguments, 5, 5), tuple_at(arguments, 10, 5)
    method, out, turn = tuple_at(arguments, 15, 3), tuple_at(arguments, 18, 3), own_turn()
    multiply(
        left, right, method, out, shape, accumulate != 0, turn, scratch + WORD * turn[0] * MATMUL_SCRATCH
    )


@device_function
def multiply(
    left: Factor,
    right: Factor,
    method: Method,
    out: Result,
    shape: tuple[int, int, int],
    accumulate: bool,
    turn: Range,
    scratch: int,
) -> None:
    """One worker's part of a product of `shape` (M, K, P)."""
    (rows, depth, columns), (worker, workers) = shape, turn
    parts = column_parts(rows, columns, workers)
    first_column, column_stop = column_share(columns, worker % parts, parts)
    own_rows = share(rows, worker // parts, workers // parts)
    packed, step = scratch + WORD * LEFT_SCRATCH, block_depth(depth, method)
    most_columns = RIGHT_BLOCK_WORDS // (step // method[1]) // PANEL * PANEL
    for column in range(first_column, column_stop, most_columns):
        own = column, min(column + most_columns, column_stop)
        for k in range(0, depth, step):
            stop = min(k + step, depth)
            pack(right, k, stop - k, own, packed, PANEL)
            _multiply_block(left, method, (k, stop), own_rows, packed, own, out, accumulate or k > 0, scratch)
