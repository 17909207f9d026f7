"""Interleaved timing, the matrix-product floor and result tables."""

import statistics
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import torch

from benchmarks import memory
from nlp_lstm.kernels.engine import load_engine, native_engine

Work = Callable[[], object]
# Numbers, names, or None for a blank.
Row = dict[str, Any]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# A stock version that takes this many times as long as another is not timed again.
_HOPELESS = 1.7


def onednn_off() -> AbstractContextManager[object]:
    return torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)


def without_onednn(work: Work) -> Work:
    """oneDNN lays out the weights again at every call, so small stock work is also tried without it."""

    def call() -> object:
        with onednn_off():
            return work()

    return call


@dataclass(frozen=True)
class Bench:
    device: torch.device
    precision: str
    # Timing goes on for this long for each row, and for three rounds at least.
    seconds: float
    # The share of an epoch on which a stock script's training time is measured. None runs it in full.
    epoch_share: float | None = None

    def autocast(self) -> AbstractContextManager[object]:
        dtype = DTYPES[self.precision]
        return torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False)

    def race(self, contenders: Mapping[str, Work], rivals: Collection[str] = ()) -> dict[str, float]:
        """Each one's median milliseconds. They take turns, so that all see the same noise.

        Of `rivals` only the fastest matters.
        """
        for name, work in contenders.items():
            # TorchScript optimises on its second run.
            _time(self.device, work, 2 if "script" in name.lower() else 1)
        deadline, rounds = time.perf_counter() + self.seconds, 0
        times: dict[str, list[float]] = {name: [] for name in contenders}
        while rounds < 3 or time.perf_counter() < deadline:
            for name, work in contenders.items():
                repeats = max(1, int(0.02 / times[name][-1])) if rounds else 1
                times[name].append(_time(self.device, work, repeats))
            rounds += 1
            # A single short call says too little.
            if rivals and (rounds > 1 or min(times[name][0] for name in rivals) > 0.02):
                limit = _HOPELESS * min(statistics.median(times[name]) for name in rivals)
                losers = {name for name in rivals if min(times[name]) > limit}
                contenders = {name: work for name, work in contenders.items() if name not in losers}
        return {name: 1e3 * statistics.median(each) for name, each in times.items()}

    def compare(
        self, ours: Work, stocks: Mapping[str, Work], flops: float | None = None, **shown: Work
    ) -> Row:
        """Us beside the fastest of `stocks`, in milliseconds. Each of `shown` gets its own column and ratio."""
        times = self.race({"Ours": ours, **stocks, **shown}, stocks)
        best = min(stocks, key=times.__getitem__)
        row: Row = {
            "Floor": flops and self.floor(flops),
            "Ours": times["Ours"],
            "Stock": times[best],
            "Best stock": best,
            "x stock": times[best] / times["Ours"],
        }
        for name in shown:
            row |= {name: times[name], f"x {name}": times[name] / times["Ours"]}
        if self.device.type == "cpu" and memory.CAN_MEASURE:
            row |= {"Ours, MB": memory.peak_of(ours), "Stock, MB": memory.peak_of(stocks[best])}
        return row

    @property
    def in_fp32(self) -> "Bench":
        return replace(self, precision="fp32")

    @property
    def products(self) -> "Products":
        return _products(self.device, DTYPES[self.precision])

    def floor(self, flops: float) -> float:
        return 1e3 * flops / self.products.best_rate()


class Products:
    """The fastest large product that torch, oneDNN or our own kernel gives."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        size = 8192 if device.type == "cuda" else 1536
        left, right, out = torch.randn(3, size, size, device=device).to(dtype)
        engine = load_engine(native_engine(left))
        products: list[Work] = [
            lambda: torch.mm(left, right.T, out=out),
            lambda: engine.matmul(left, right, out),
        ]
        if device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled:
            products.append(lambda: torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], ""))
        self._device, self._flops = device, 2 * size**3
        times = ((_time(device, product, 1), product) for product in products * 4)
        self._seconds, self._best = min(times, key=lambda pair: pair[0])

    def best_rate(self) -> float:
        """FLOP/s. Each call measures again, as one slow moment would put the floor above what a layer takes."""
        self._seconds = min(self._seconds, _time(self._device, self._best, 1))
        return self._flops / self._seconds


_products = cache(Products)


def _time(device: torch.device, work: Work, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


@dataclass
class Table:
    """Prints Markdown, a row at a time. Columns named "x ..." are ratios, and get a geometric mean."""

    title: str
    rows: dict[str, Row] = field(default_factory=dict)

    def add(self, label: str, figures: Row) -> None:
        if not self.rows:
            print(f"\n### {self.title}\n")
            self._print("Case", list(figures))
            self._print("---", ["---:"] * len(figures))
        self.rows[label] = figures
        self._print(label, [_cell(value) for value in figures.values()])

    def close(self) -> "Table":
        means = [
            f"**{statistics.geometric_mean(row[name] for row in self.rows.values()):.2f}**"
            if name.startswith("x ")
            else ""
            for name in next(iter(self.rows.values()))
        ]
        self._print("Geometric mean", means)
        return self

    @staticmethod
    def _print(label: str, cells: Sequence[str]) -> None:
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def _cell(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:.2f}" if value < 100 else f"{value:,.0f}"
