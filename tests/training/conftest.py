import json

import pytest
import torch


class Run:
    """Reads what a run left in its folder."""

    def __init__(self, path):
        self.path = path

    @property
    def metrics(self):
        return json.loads((self.path / "metrics.json").read_text())

    @property
    def checkpoint(self):
        return torch.load(self.path / "checkpoints/last.pt", weights_only=True)

    @property
    def history(self):
        return [json.loads(line) for line in (self.path / "history.jsonl").read_text().splitlines()]

    def series(self, name):
        return {record["step"]: record[name] for record in self.history if name in record}

    def assert_identical(self, other):
        for part in ("weights", "best_weights", "average", "optimizer", "counters", "carried"):
            torch.testing.assert_close(self.checkpoint[part], other.checkpoint[part], rtol=0, atol=0)
        assert list(map(_without_timings, self.history)) == list(map(_without_timings, other.history))
        assert _without_timings(self.metrics) == _without_timings(other.metrics)
        ours, theirs = (run.path / "model/model.safetensors" for run in (self, other))
        assert ours.read_bytes() == theirs.read_bytes()


def _without_timings(record):
    return {name: value for name, value in record.items() if "second" not in name}


@pytest.fixture
def train(train_command, tiny_lm, tmp_path):
    """Train the tiny language model in this process, into the folder `name`."""

    def run(*arguments, name="run", exit_code=0):
        assert train_command(*tiny_lm, f"run_dir={tmp_path / name}", *arguments) == exit_code
        return Run(tmp_path / name)

    return run


@pytest.fixture
def read_run():
    return Run
