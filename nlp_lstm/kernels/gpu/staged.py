"""Writes the kernel that runs a list of stages over time. Its blocks share each stage and meet after it."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from nlp_lstm.kernels.gpu.loops import multiply
from nlp_lstm.kernels.gpu.rows import define
from nlp_lstm.kernels.gpu.signals import arrive, wait


class ProductShape(NamedTuple):
    depth: int
    columns: int
    left_by_token: bool
    out_by_token: bool
    accumulate: bool
    tile: tuple[int, int, int]


@cache
def stages_kernel(stages: tuple[Any, ...], backward: bool) -> Any:
    """Each stage is a `ProductShape` or a function of `rows_function`, and is given a tuple of tensors."""
    names = {f"run_rows{number}": stage for number, stage in enumerate(stages)}
    names |= {"multiply": multiply, "arrive": arrive, "wait": wait}
    return define("run_stages", _lines(stages, backward), names, do_not_specialize=["rows", "steps"])


def _lines(stages: tuple[Any, ...], backward: bool) -> Iterator[str]:
    tensors = ", ".join(f"tensors{number}" for number in range(len(stages)))
    sizes = "WIDTH: tl.constexpr, BLOCK: tl.constexpr, PRECISION: tl.constexpr"
    yield f"def run_stages({tensors}, offsets, counter, rows, steps, {sizes}):"
    yield "    for done in range(steps):"
    yield f"        span = offsets + {'(steps - 1 - done)' if backward else 'done'}"
    yield "        first = tl.load(span)"
    yield "        count = (tl.load(span + 1) - first).to(tl.int32)"
    for number, stage in enumerate(stages):
        if isinstance(stage, ProductShape):
            left = f"tensors{number}[0] + first * {stage.depth * stage.left_by_token}"
            out = f"tensors{number}[2] + first * {stage.columns * stage.out_by_token}"
            shape = f"1, 1, {stage.columns}, {stage.depth}, {', '.join(map(str, stage.tile))}"
            yield f"        multiply({left}, tensors{number}[1], {out}, count, {shape}, PRECISION, {stage.accumulate})"
        else:
            yield f"        run_rows{number}(tensors{number}, first, count, rows, None, 0, WIDTH, WIDTH, BLOCK)"
        yield "        arrive(counter)"
        yield f"        wait(counter, done * {len(stages)} + {number + 1})"
