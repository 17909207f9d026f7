"""What a run leaves in its folder, and comparisons of two runs."""

import json
from pathlib import Path
from typing import Any

import torch


class Run:
    def __init__(self, path: Path, messages: str = "") -> None:
        self.path = path
        # What its processes printed.
        self.messages = messages

    @property
    def metrics(self) -> dict[str, float]:
        return json.loads((self.path / "metrics.json").read_text())

    @property
    def checkpoint(self) -> dict[str, Any]:
        return torch.load(self.path / "checkpoints/last.pt", weights_only=True, map_location="cpu")

    @property
    def saved_step(self) -> int:
        return self.checkpoint["progress"]["step"] if (self.path / "checkpoints/last.pt").exists() else 0

    @property
    def history(self) -> list[dict[str, Any]]:
        """The lines that are complete."""
        path = self.path / "history.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    @property
    def logged_step(self) -> int:
        return max((record["step"] for record in self.history), default=0)

    def series(self, name: str) -> dict[int, float]:
        return {record["step"]: record[name] for record in self.history if name in record}

    def assert_identical(self, other: "Run") -> None:
        ours, theirs = self.checkpoint, other.checkpoint
        for part in ("weights", "best_weights", "average", "optimizer", "counters", "carried"):
            torch.testing.assert_close(ours[part], theirs[part], rtol=0, atol=0)
        _assert_close(self.history, other.history, 0)
        _assert_close([self.metrics], [other.metrics], 0)
        model = "model/model.safetensors"
        assert (self.path / model).read_bytes() == (other.path / model).read_bytes(), "The models differ."

    def assert_agrees(self, other: "Run") -> float:
        """To rounding, in weights, history and metrics. Returns the largest difference of a weight."""
        ours, theirs = self.checkpoint["weights"], other.checkpoint["weights"]
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)
        _assert_close(self.history, other.history, 1e-4)
        _assert_close([self.metrics], [other.metrics], 1e-4)
        return max(float((ours[name].double() - theirs[name].double()).abs().max()) for name in ours)


def _assert_close(ours: list[dict[str, float]], theirs: list[dict[str, float]], tolerance: float) -> None:
    def without_timings(records: list[dict[str, float]]) -> list[dict[str, float]]:
        return [{name: float(record[name]) for name in record if "second" not in name} for record in records]

    torch.testing.assert_close(without_timings(ours), without_timings(theirs), rtol=tolerance, atol=0)
