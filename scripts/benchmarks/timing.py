"""Interleaved timing, the matrix-product floor and result tables."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import torch

from nlp_lstm.kernels.engine import load_engine, native_engine

Work = Callable[[], object]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Bench:
    device: torch.device
    precision: str
    # Timing goes on for this long for each row, and for three rounds at least.
    seconds: float
    _rates: list[float] = field(default_factory=list)

    def autocast(self) -> AbstractContextManager[object]:
        dtype = DTYPES[self.precision]
        return torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False)

    def _time(self, work: Work, repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats

    def race(self, contenders: Mapping[str, Work]) -> dict[str, float]:
        """Each one's median milliseconds. They take turns, so that all see the same noise."""
        repeats = {}
        for name, work in contenders.items():
            # TorchScript optimises on its second run.
            self._time(work, 3 if "script" in name.lower() else 1)
            repeats[name] = max(1, int(0.02 / self._time(work, 1)))
        times: dict[str, list[float]] = {name: [] for name in contenders}
        deadline, rounds = time.perf_counter() + self.seconds, 0
        while rounds < 3 or time.perf_counter() < deadline:
            for name, work in contenders.items():
                times[name].append(self._time(work, repeats[name]))
            rounds += 1
        return {name: 1e3 * statistics.median(each) for name, each in times.items()}

    def best_rate(self) -> float:
        """FLOP/s of the fastest large product that torch, oneDNN or our own kernel has given so far.

        Each call measures again, as one slow moment would put the floor above what a layer really takes.
        """
        size = 8192 if self.device.type == "cuda" else 1536
        left, right, out = torch.randn(3, size, size, device=self.device).to(DTYPES[self.precision])
        engine = load_engine(native_engine(self.device))
        products: list[Work] = [
            lambda: torch.mm(left, right.T, out=out),
            lambda: engine.matmul(left, right, out),
        ]
        if self.device.type == "cpu" and torch.backends.mkldnn.is_available():
            products.append(lambda: torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], ""))
        self._rates.extend(2 * size**3 / self._time(product, 1) for product in products * 3)
        return max(self._rates)

    def floor(self, flops: float) -> float:
        return 1e3 * flops / self.best_rate()


class Table:
    """Prints Markdown, a row at a time. Columns named "x ..." are ratios, and get a geometric mean."""

    def __init__(self, title: str) -> None:
        self.rows: list[Mapping[str, float]] = []
        print(f"\n### {title}\n", flush=True)

    def add(self, label: str, figures: Mapping[str, float]) -> None:
        if not self.rows:
            self._print("Case", list(figures))
            self._print("---", ["---:"] * len(figures))
        self.rows.append(figures)
        self._print(label, [f"{value:.2f}" if value < 100 else f"{value:,.0f}" for value in figures.values()])

    def close(self) -> None:
        means = {name: statistics.geometric_mean(row[name] for row in self.rows) for name in self.rows[0]}
        self._print(
            "Geometric mean",
            [f"**{mean:.2f}**" if name.startswith("x ") else "" for name, mean in means.items()],
        )

    @staticmethod
    def _print(label: str, cells: Sequence[str]) -> None:
        print(f"| {label} | {' | '.join(cells)} |", flush=True)
