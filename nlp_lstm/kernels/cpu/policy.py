"""How work is divided among threads, and whose products do it."""

from typing import Literal

import torch

from nlp_lstm.kernels.cpu.processor import IS_AMD
from nlp_lstm.kernels.cpu.team import available_workers
from nlp_lstm.kernels.cpu.tiles import RIGHT_BLOCK_WORDS
from nlp_lstm.kernels.layout import Layout

# torch's products come from MKL and oneDNN, which are at their best on Intel's processors only.
OWN_PRODUCTS = torch.backends.mkl.is_available() and IS_AMD
# Multiply-adds that make a thread worth its wait at a barrier, and worth waking at all.
WORK_PER_MEETING = 40_000
WORK_PER_LAUNCH = 8 * WORK_PER_MEETING
# What one unit of a row program counts as.
WORK_PER_UNIT = 200
# With fewer rows, packing the right matrix costs more than it saves.
FEWEST_ROWS_TO_PACK = 12
# Unless it has so few entries that packing is faster than a call of the library.
SMALL_MATRIX = 1 << 17
# The words of weights that stay in a core's own cache, and the sequences that let a worker go its own way.
_CACHED_WORDS = RIGHT_BLOCK_WORDS * 3 // 2
_ROWS_FOR_CACHED_WEIGHT = 4
_ROWS_FOR_ANY_WEIGHT = 16
# A worker's rows in a step that make the input's product as fast there as outside, and tokens too few to matter.
_ROWS_FOR_INPUT = 12
_FEW_TOKENS = 16

# Where a layer multiplies by its input weight: step by step, or for all tokens at once in our kernel or torch's.
# A single step does not repay packing either weight.
Way = Literal["in loop", "own", "library", "single step"]
# The number of workers, whether they go apart, and the way.
Team = tuple[int, bool, Way]


def _go_apart(rows: int, workers: int, weights: int, paired: bool = False) -> bool:
    """Workers that own whole sequences never wait for each other, but each reads all weights at every step."""
    if weights <= RIGHT_BLOCK_WORDS:
        return True
    return rows >= workers * (
        _ROWS_FOR_CACHED_WEIGHT if _stay_cached(weights, paired) else _ROWS_FOR_ANY_WEIGHT
    )


def _stay_cached(weights: int, paired: bool) -> bool:
    return weights <= _CACHED_WORDS * (1 + paired)


def stages_team(layout: Layout, stages: int, weights: int, width: int) -> tuple[int, bool]:
    """The workers for stages whose products have so many `weights`, and whether they go apart."""
    if not weights:
        return min(max(layout.rows, 1), available_workers(layout.tokens * width, WORK_PER_MEETING)), True
    workers = available_workers(layout.rows * weights, stages * WORK_PER_MEETING)
    return workers, _go_apart(layout.rows, workers, weights)


def layer_team(
    layout: Layout, directions: int, widths: tuple[int, int, int], paired: bool, backward: bool
) -> Team:
    """`widths` are those of the input, the state and all the gates."""
    input_width, width, gate_width = widths
    rows, tokens, weights = layout.rows, layout.tokens, gate_width * (input_width + width)
    if not tokens:
        return 1, True, "library"
    if layout.steps == 1 and not backward and weights > SMALL_MATRIX and rows < FEWEST_ROWS_TO_PACK:
        workers = available_workers(directions * rows * width * WORK_PER_UNIT, WORK_PER_LAUNCH)
        return workers, True, "single step"
    work = directions * tokens * (weights * (1 + backward) + width * WORK_PER_UNIT)
    workers = available_workers(work, WORK_PER_LAUNCH)
    crews = directions if workers % directions == 0 else 1
    members = workers // crews
    outside: Way = "own" if OWN_PRODUCTS else "library"
    sharing = min(members, rows * width * (gate_width + WORK_PER_UNIT) // WORK_PER_MEETING)
    if sharing > 1 and not _go_apart(rows, members, gate_width * width, paired):
        return crews * sharing, False, outside
    repays = tokens >= _ROWS_FOR_INPUT * members * layout.steps or tokens <= _FEW_TOKENS
    return workers, True, "in loop" if repays and _stay_cached(weights, paired) else outside
