"""The routine that multiplies one tile of a matrix product, with its sums in registers.

It reads **words** of 32 bits: each is an fp32 number or, if `paired`, two bf16 numbers that follow each other
along the product's depth. Sums are fp32 either way.
"""

from functools import cache, partial
from typing import Any

from nlp_lstm.kernels.cpu.lanes import INDEX, Lanes
from nlp_lstm.kernels.cpu.processor import LANES
from nlp_lstm.kernels.cpu.routines import routine

WORD = 4
# The sums of a tile fill 12 of AVX2's 16 registers, or 24 of the 32 that AVX-512 and NEON have.
TILE_ROWS = 6
TILE_VECTORS = 2 if LANES == 8 else 4
# The columns of a tile. The right matrix is packed in panels of this width.
PANEL = TILE_VECTORS * LANES
_PREFETCH_WORDS = 512
# The blocks that products are cut into: one of each matrix fits in the level-2 cache together.
BLOCK_ROWS, BLOCK_WORDS, RIGHT_BLOCK_WORDS = (96, 384, 1 << 17) if LANES == 16 else (48, 256, 1 << 16)
# Deeper blocks for a bf16 result, which is rounded after each.
MOST_BLOCK_WORDS = 1024
# A worker's scratch words for a block of the left matrix, and for one of each.
LEFT_SCRATCH = BLOCK_ROWS * MOST_BLOCK_WORDS
MATMUL_SCRATCH = LEFT_SCRATCH + RIGHT_BLOCK_WORDS


def method(paired: bool, bfloat_out: bool = False) -> tuple[int, int, int]:
    """A `jit.products.Method`."""
    return _tile_routine(paired, bfloat_out), 1 + paired, MOST_BLOCK_WORDS if bfloat_out else BLOCK_WORDS


@cache
def _tile_routine(paired: bool, bfloat_out: bool) -> int:
    """(rows, columns, left, row_stride, word_stride, panel, words, out, out_stride, accumulate, ahead, ahead_stride).

    Strides are in bytes. With each word it also fetches a cache line, from `ahead` on, for a later tile.
    """
    return routine(partial(_emit_any_shape, paired, bfloat_out), 12, f"tile {paired} {bfloat_out}")


def _emit_any_shape(
    paired: bool, bfloat_out: bool, lanes: Lanes, rows: Any, columns: Any, *args: Any
) -> None:
    builder = lanes.builder
    vectors = builder.udiv(builder.add(columns, INDEX(LANES - 1)), INDEX(LANES))
    done = builder.append_basic_block()
    shapes = builder.switch(builder.add(builder.mul(rows, INDEX(8)), vectors), done)
    for height in range(1, TILE_ROWS + 1):
        for width in range(1, TILE_VECTORS + 1):
            case = builder.append_basic_block()
            shapes.add_case(INDEX(height * 8 + width), case)
            builder.position_at_end(case)
            _emit_tile(lanes, paired, bfloat_out, (height, width), columns, args)
            builder.branch(done)
    builder.position_at_end(done)


def _emit_tile(
    lanes: Lanes, paired: bool, bfloat_out: bool, shape: tuple[int, int], columns: Any, args: Any
) -> None:
    builder, (rows, vectors) = lanes.builder, shape
    left, row_stride, word_stride, panel, words, out, out_stride, accumulate, ahead, ahead_stride = args
    left_rows = [lanes.offset(left, row, row_stride) for row in range(rows)]
    out_rows = [lanes.pointer(lanes.offset(out, row, out_stride), bfloat_out) for row in range(rows)]
    sums = [[lanes.variable(lanes.constant(0.0)) for _ in range(vectors)] for _ in range(rows)]
    for out_row in out_rows:
        for offset in range(0, vectors * LANES, 32 if bfloat_out else 16):
            lanes.prefetch(lanes.at(out_row, offset))
    with lanes.each(words) as index:
        line = lanes.pointer(lanes.offset(panel, index, WORD * vectors * LANES))
        for offset in range(0, vectors * LANES, 16):
            lanes.prefetch(lanes.at(line, _PREFETCH_WORDS + offset))
        lanes.prefetch(lanes.pointer(lanes.offset(ahead, index, ahead_stride)), cache_level=2)
        factors = [lanes.load(lanes.at(line, vector * LANES)) for vector in range(vectors)]
        for left_row, row_sums in zip(left_rows, sums, strict=True):
            word = lanes.splat(
                builder.load(lanes.pointer(lanes.offset(left_row, index, word_stride)), align=2)
            )
            for factor, total in zip(factors, row_sums, strict=True):
                before = builder.load(total)
                after = (
                    lanes.add_pair_products(before, word, factor)
                    if paired
                    else lanes.add(before, lanes.mul(word, factor))
                )
                builder.store(after, total)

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
