"""fp32 matrix products that a kernel can call: out [M, P] = left [M, K] @ right [K, P].

The right matrix is packed into panels of a few vectors' width, and the result is computed in tiles that stay in
registers. Addresses are integers, and strides count elements.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nlp_lstm.kernels.cpu.lanes import INDEX, LANES, Lanes
from nlp_lstm.kernels.cpu.team import device_function, worker_count, worker_number

FLOAT = 4
# The sums of a tile fill 12 of AVX2's 16 registers, or 24 of the 32 that AVX-512 and NEON have.
TILE_ROWS = 6
TILE_VECTORS = 2 if LANES == 8 else 4
PANEL = TILE_VECTORS * LANES
# Block sizes: a block of each matrix fits in the level-2 cache together.
BLOCK_ROWS = 48
BLOCK_DEPTH = 256
BLOCK_COLUMNS = 256 if LANES == 8 else 512
# Scratch floats for one worker of `matmul`.
MATMUL_SCRATCH = BLOCK_DEPTH * (BLOCK_COLUMNS + BLOCK_ROWS)
_PREFETCH_FLOATS = 512

# Rows, depth and columns.
Shape = tuple[int, int, int]


def _emit_tile(lanes: Lanes, rows: int, vectors: int, args: Any) -> None:
    builder = lanes.builder
    left, row_stride, depth_stride, panel, depth, out, out_stride, _, columns, accumulate = args
    left, panel, out = lanes.pointer(left), lanes.pointer(panel), lanes.pointer(out)
    left_rows = [lanes.at(left, builder.mul(INDEX(row), row_stride)) for row in range(rows)]
    out_rows = [lanes.at(out, builder.mul(INDEX(row), out_stride)) for row in range(rows)]
    sums = [
        [cgutils.alloca_once_value(builder, lanes.constant(0.0)) for _ in range(vectors)] for _ in range(rows)
    ]
    for out_row in out_rows:
        for offset in range(0, vectors * LANES, 16):
            lanes.prefetch(lanes.at(out_row, offset))
    with cgutils.for_range(builder, depth) as loop:
        line = lanes.at(panel, builder.mul(loop.index, INDEX(vectors * LANES)))
        for offset in range(0, vectors * LANES, 16):
            lanes.prefetch(lanes.at(line, _PREFETCH_FLOATS + offset))
        factors = [lanes.load(lanes.at(line, vector * LANES)) for vector in range(vectors)]
        for left_row, row_sums in zip(left_rows, sums, strict=True):
            scalar = lanes.splat(builder.load(lanes.at(left_row, builder.mul(loop.index, depth_stride))))
            for factor, total in zip(factors, row_sums, strict=True):
                builder.store(lanes.add(builder.load(total), lanes.mul(scalar, factor)), total)

    def write(last_mask: Any) -> None:
        places = [
            (lanes.at(out_row, vector * LANES), total, last_mask if vector == vectors - 1 else None)
            for out_row, row_sums in zip(out_rows, sums, strict=True)
            for vector, total in enumerate(row_sums)
        ]
        with builder.if_then(builder.icmp_signed("!=", accumulate, INDEX(0))):
            for place, total, mask in places:
                builder.store(lanes.add(builder.load(total), lanes.load(place, mask)), total)
        for place, total, mask in places:
            lanes.store(place, builder.load(total), mask)

    with builder.if_else(builder.icmp_signed("==", columns, INDEX(vectors * LANES))) as (full, partial):
        with full:
            write(None)
        with partial:
            write(lanes.first(builder.sub(columns, INDEX((vectors - 1) * LANES))))


@intrinsic
def _tile(_: Any, args: Any) -> Any:
    """(left, row_stride, depth_stride, panel, depth, out, out_stride, rows, columns, accumulate)"""

    def generate(context: Any, builder: Any, signature: Any, packed_args: Any) -> None:
        values = cgutils.unpack_tuple(builder, packed_args[0])
        vectors_wanted = builder.udiv(builder.add(values[8], INDEX(LANES - 1)), INDEX(LANES))
        done = builder.append_basic_block()
        shapes = builder.switch(builder.add(builder.mul(values[7], INDEX(8)), vectors_wanted), done)
        for rows in range(1, TILE_ROWS + 1):
            for vectors in range(1, TILE_VECTORS + 1):
                case = builder.append_basic_block()
                shapes.add_case(INDEX(rows * 8 + vectors), case)
                builder.position_at_end(case)
                _emit_tile(Lanes(builder), rows, vectors, values)
                builder.branch(done)
        builder.position_at_end(done)

    return types.void(types.UniTuple(types.int64, 10)), generate


def _copier(count: int) -> Any:
    @intrinsic
    def copy(_: Any, source: Any, target: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            source, target = (builder.inttoptr(address, ir.IntType(8).as_pointer()) for address in args)
            cgutils.raw_memcpy(builder, target, source, INDEX(count), FLOAT)

        return types.void(types.int64, types.int64), generate

    return copy


_copy_vector, _copy_tile_column = _copier(LANES), _copier(TILE_ROWS)


@intrinsic
def floats_at(_: Any, address: Any) -> Any:
    pointer = types.CPointer(types.float32)
    return pointer(types.int64), lambda context, builder, signature, args: Lanes(builder).pointer(args[0])


@intrinsic
def integers_at(_: Any, address: Any) -> Any:
    pointer = types.CPointer(types.int64)
    return pointer(types.int64), lambda context, builder, signature, args: builder.inttoptr(
        args[0], INDEX.as_pointer()
    )


@device_function
def padded(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@device_function
def _copy_block(
    source: int, depth_stride: int, column_stride: int, depth: int, columns: int, target: int
) -> None:
    """Into [depth, columns] with rows padded by zeros to whole vectors."""
    width = padded(columns)
    whole = columns - columns % LANES if column_stride == 1 else 0
    if whole:
        for k in range(depth):
            for column in range(0, whole, LANES):
                _copy_vector(
                    source + FLOAT * (k * depth_stride + column), target + FLOAT * (k * width + column)
                )
    values, copies = floats_at(source), floats_at(target)
    for column in range(whole, columns):
        for k in range(depth):
            copies[k * width + column] = values[k * depth_stride + column * column_stride]
    for column in range(columns, width):
        for k in range(depth):
            copies[k * width + column] = 0.0


@device_function
def block_depth(depth: int) -> int:
    """Blocks of nearly equal depth, so that the last is not a sliver."""
    return -(-depth // -(-depth // BLOCK_DEPTH))


@device_function
def pack(right: int, depth_stride: int, column_stride: int, depth: int, columns: int, packed: int) -> None:
    """One block of the right matrix, into `depth * padded(columns)` floats."""
    for column in range(0, columns, PANEL):
        source, target = right + FLOAT * column * column_stride, packed + FLOAT * column * depth
        _copy_block(source, depth_stride, column_stride, depth, min(PANEL, columns - column), target)


@device_function
def multiply(
    left: int, stride: int, packed: int, out: int, out_stride: int, shape: Shape, accumulate: bool
) -> None:
    """A block of contiguous rows times a packed block."""
    rows, depth, columns = shape
    tiles, add = -(-rows // TILE_ROWS), numba.int64(accumulate)
    # Tiles of nearly equal height: a low one cannot hide the latency of its additions.
    height, taller = divmod(rows, tiles)
    for column in range(0, columns, PANEL):
        panel, width = packed + FLOAT * column * depth, min(PANEL, columns - column)
        row = 0
        for tile in range(tiles):
            count = height + (tile < taller)
            source, target = left + FLOAT * row * stride, out + FLOAT * (row * out_stride + column)
            _tile((source, stride, 1, panel, depth, target, out_stride, count, width, add))
            row += count


@device_function
def _gather_tiles(
    left: int, row_stride: int, depth_stride: int, rows: int, depth: int, gathered: int
) -> None:
    """Into [tiles, depth, TILE_ROWS]. Read in place, a transposed matrix costs a cache line for a few numbers."""
    whole = rows - rows % TILE_ROWS if row_stride == 1 else 0
    values, copies = floats_at(left), floats_at(gathered)
    for k in range(depth):
        for row in range(0, whole, TILE_ROWS):
            _copy_tile_column(
                left + FLOAT * (k * depth_stride + row), gathered + FLOAT * (row * depth + k * TILE_ROWS)
            )
    for row in range(whole, rows):
        start = (row - row % TILE_ROWS) * depth + row % TILE_ROWS
        for k in range(depth):
            copies[start + k * TILE_ROWS] = values[k * depth_stride + row * row_stride]


@device_function
def _multiply_tiles(
    gathered: int, packed: int, out: int, out_stride: int, shape: Shape, accumulate: bool
) -> None:
    rows, depth, columns = shape
    for row in range(0, rows, TILE_ROWS):
        source, count = gathered + FLOAT * row * depth, min(TILE_ROWS, rows - row)
        for column in range(0, columns, PANEL):
            panel, target = packed + FLOAT * column * depth, out + FLOAT * (row * out_stride + column)
            width = min(PANEL, columns - column)
            _tile(
                (
                    source,
                    1,
                    TILE_ROWS,
                    panel,
                    depth,
                    target,
                    out_stride,
                    count,
                    width,
                    numba.int64(accumulate),
                )
            )


@device_function
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The start and stop of one of `parts` nearly equal ranges."""
    return count * part // parts, count * (part + 1) // parts


@device_function
def multiply_rows(
    left: int,
    packed: int,
    out: int,
    out_stride: int,
    packed_shape: tuple[int, int],
    rows: tuple[int, int],
    columns: tuple[int, int],
    accumulate: bool,
) -> None:
    """Ranges of rows and columns of a product with a whole packed matrix. The columns start at a panel."""
    depth, depth_step = packed_shape[0], block_depth(packed_shape[0])
    row_blocks = -(-(rows[1] - rows[0]) // BLOCK_ROWS)
    for k in range(0, depth, depth_step):
        span = min(depth_step, depth - k)
        block = packed + FLOAT * (k * padded(packed_shape[1]) + columns[0] * span)
        for row_block in range(row_blocks):
            start, stop = share(rows[1] - rows[0], row_block, row_blocks)
            row, shape = rows[0] + start, (stop - start, span, columns[1] - columns[0])
            source, target = left + FLOAT * (row * depth + k), out + FLOAT * (row * out_stride + columns[0])
            multiply(source, depth, block, target, out_stride, shape, accumulate or k > 0)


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
def column_share(columns: int, part: int, parts: int) -> tuple[int, int]:
    start, stop = share(padded(columns) // LANES, part, parts)
    return start * LANES, min(stop * LANES, columns)


def matmul(arguments: Any) -> None:
    """The kernel for one large product."""
    rows, depth, columns, accumulate, scratch, out, out_stride = numba.carray(arguments, 13)[:7]
    left, row_stride, left_depth_stride, right, depth_stride, column_stride = numba.carray(arguments, 13)[7:]
    worker, workers = numba.int64(worker_number()), numba.int64(worker_count())
    parts = column_parts(rows, columns, workers)
    first_column, column_stop = column_share(columns, worker % parts, parts)
    first_row, row_stop = share(rows, worker // parts, workers // parts)
    packed = scratch + FLOAT * worker * MATMUL_SCRATCH
    gathered = packed + FLOAT * BLOCK_DEPTH * BLOCK_COLUMNS
    depth_step = block_depth(depth)
    for column in range(first_column, column_stop, BLOCK_COLUMNS):
        width = min(BLOCK_COLUMNS, column_stop - column)
        for k in range(0, depth, depth_step):
            span = min(depth_step, depth - k)
            pack(
                right + FLOAT * (k * depth_stride + column * column_stride),
                depth_stride,
                column_stride,
                span,
                width,
                packed,
            )
            for row in range(first_row, row_stop, BLOCK_ROWS):
                shape, add = (min(BLOCK_ROWS, row_stop - row), span, width), accumulate != 0 or k > 0
                block = left + FLOAT * (row * row_stride + k * left_depth_stride)
                target = out + FLOAT * (row * out_stride + column)
                if left_depth_stride == 1:
                    multiply(block, row_stride, packed, target, out_stride, shape, add)
                else:
                    _gather_tiles(block, row_stride, left_depth_stride, shape[0], span, gathered)
                    _multiply_tiles(gathered, packed, target, out_stride, shape, add)
