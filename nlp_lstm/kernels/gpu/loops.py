"""The kernels that run a row program: over independent rows, and over time with the recurrent product.

Axis 0 of the grid holds the blocks that share the work, and axis 1 the directions.
"""

# Triton reads annotations, so only compile-time arguments can have one.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

from nlp_lstm.kernels.gpu.signals import arrive, wait


@triton.jit(do_not_specialize=["rows"])
def map_rows(buffers, rows, RUN_ROWS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    RUN_ROWS(buffers, 0, rows, rows, None, 0, WIDTH, WIDTH, BLOCK)


@triton.jit
def multiply(
    operand,
    weight,
    product,
    count,
    GATES: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PITCH: tl.constexpr,
    UNITS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    ACCUMULATE: tl.constexpr,
):
    """product [count, GATES, WIDTH] = operand [count, SLOTS, PITCH] times weight [GATES, WIDTH, PITCH], by gate."""
    PER_GATE: tl.constexpr = (WIDTH + UNITS - 1) // UNITS
    for tile in range(tl.program_id(0), GATES * PER_GATE * tl.cdiv(count, ROWS), tl.num_programs(0)):
        units = tile % PER_GATE * UNITS + tl.arange(0, UNITS)
        gate = tile // PER_GATE % GATES
        rows = tile // (PER_GATE * GATES) * ROWS + tl.arange(0, ROWS)
        weights = weight + (gate * WIDTH + units[:, None]) * PITCH
        operands = operand + (rows[None, :] * SLOTS + gate % SLOTS) * PITCH
        total = tl.zeros([UNITS, ROWS], tl.float32)
        for start in range(0, PITCH, DEPTH):
            k = start + tl.arange(0, DEPTH)
            left = tl.load(weights + k[None, :], (units[:, None] < WIDTH) & (k[None, :] < PITCH), 0.0)
            right = tl.load(operands + k[:, None], (rows[None, :] < count) & (k[:, None] < PITCH), 0.0)
            total = tl.dot(left, right.to(left.dtype), total, input_precision=PRECISION)
        inside = (units[:, None] < WIDTH) & (rows[None, :] < count)
        places = product + (rows[None, :] * GATES + gate) * WIDTH + units[:, None]
        if ACCUMULATE:
            total += tl.load(places, inside, 0.0)
            # Several threads may load an element that one of them overwrites.
            tl.debug_barrier()
        tl.store(places, total, inside)


@triton.jit(do_not_specialize=["rows", "steps"])
def sweep(
    buffers,
    operand,
    weight,
    product,
    offsets,
    counters,
    rows,
    steps,
    RUN_ROWS: tl.constexpr,
    BACKWARD: tl.constexpr,
    GATES: tl.constexpr,
    WIDTH: tl.constexpr,
    PITCH: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """The whole time loop in one launch. The weight stays in the level-2 cache if it fits."""
    SLOTS: tl.constexpr = GATES if BACKWARD else 1
    direction = tl.program_id(1)
    operand += direction * rows * SLOTS * PITCH
    weight += direction * GATES * WIDTH * PITCH
    product += direction * rows * GATES * WIDTH
    # A cache line each.
    rows_done, products_done = counters + direction * 64, counters + direction * 64 + 32
    ahead = direction == BACKWARD
    span = offsets + tl.where(ahead, 0, steps - 1)
    next_first, next_stop = tl.load(span), tl.load(span + 1)
    for done in range(steps):
        first_token, count = next_first, (next_stop - next_first).to(tl.int32)
        # Read a step early, so that no step starts by waiting for memory.
        span += tl.where(done + 1 < steps, tl.where(ahead, 1, -1), 0)
        next_first, next_stop = tl.load(span), tl.load(span + 1)
        if BACKWARD:
            RUN_ROWS(buffers, first_token, count, rows, products_done, done, WIDTH, PITCH, BLOCK)
            arrive(rows_done)
        wait(rows_done, done + BACKWARD)
        multiply(
            operand,
            weight,
            product,
            count,
            GATES,
            SLOTS,
            WIDTH,
            PITCH,
            TILE[0],
            TILE[1],
            TILE[2],
            PRECISION,
            False,
        )
        arrive(products_done)
        if not BACKWARD:
            RUN_ROWS(buffers, first_token, count, rows, products_done, done + 1, WIDTH, PITCH, BLOCK)
            arrive(rows_done)
