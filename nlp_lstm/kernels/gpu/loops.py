"""The kernels that run a row program: over independent rows, and over time with the recurrent product.

Axis 0 of the grid holds the blocks that share the work, and axis 1 the directions.
"""

# Triton reads annotations, so only compile-time arguments can have one.
# mypy: allow-untyped-defs

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["first_token", "count", "rows"])
def map_rows(
    buffers, first_token, count, rows, RUN_ROWS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    RUN_ROWS(buffers, first_token, count, rows, WIDTH, WIDTH, BLOCK)


@triton.jit
def _barrier(counter, passed):
    """Waits for all the blocks of this direction. A cooperative launch guarantees that they run together."""
    tl.debug_barrier()
    arrived = tl.atomic_add(counter, 1, sem="acq_rel") + 1
    while arrived < (passed + 1) * tl.num_programs(0):
        arrived = tl.atomic_add(counter, 0, sem="acquire")
    tl.debug_barrier()


@triton.jit
def _multiply(
    operand,
    weight,
    product,
    count,
    GATES: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PITCH: tl.constexpr,
    TILE: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """product [count, GATES, WIDTH] = operand [count, SLOTS, PITCH] times weight [GATES, WIDTH, PITCH], by gate."""
    UNITS: tl.constexpr = TILE[0]
    ROWS: tl.constexpr = TILE[1]
    DEPTH: tl.constexpr = TILE[2]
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
            total = tl.dot(left, right, total, input_precision=PRECISION)
        inside = (units[:, None] < WIDTH) & (rows[None, :] < count)
        tl.store(product + (rows[None, :] * GATES + gate) * WIDTH + units[:, None], total, inside)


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
    counter = counters + direction * 32  # A cache line each.
    for done in range(steps):
        step = tl.where(direction == BACKWARD, done, steps - 1 - done)
        first_token = tl.load(offsets + step)
        count = (tl.load(offsets + step + 1) - first_token).to(tl.int32)
        if BACKWARD:
            RUN_ROWS(buffers, first_token, count, rows, WIDTH, PITCH, BLOCK)
            _barrier(counter, 2 * done)
        _multiply(operand, weight, product, count, GATES, SLOTS, WIDTH, PITCH, TILE, PRECISION)
        if not BACKWARD:
            _barrier(counter, 2 * done)
            RUN_ROWS(buffers, first_token, count, rows, WIDTH, PITCH, BLOCK)
        _barrier(counter, 2 * done + 1)
