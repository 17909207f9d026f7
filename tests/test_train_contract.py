"""Every task and cell in conf/ trains, saves, moves, loads and predicts."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from records import approximately

import nlp_lstm

CONF = Path(__file__).resolve().parent.parent / "conf"
TASKS, CELLS = (sorted(path.stem for path in (CONF / group).glob("*.yaml")) for group in ("task", "cell"))
INPUTS = ["the cat sat on the mat", "", "we saw", "words that it has never met, <pad> and é " * 9]
# For each task that reads no text: inputs that the model of its demo takes.
OWN_INPUTS = {
    "forecast": [list(range(400, 428)), [7] * 30, " ".join(["380", "420.5", "NA"] * 20 + ["390"])],
    "frames": [np.random.default_rng(length).normal(size=(length, 2)) for length in (9, 1, 70)],
    "transcribe": [(np.sin(np.arange(length) ** 1.2), 11025) for length in (900, 1, 7000)],
}
SMALL = ["model.hidden_size=16", "model.embedding_size=16", "data.batch_size=8", "logger=none"]


def move_and_load(run, tmp_path):
    moved = shutil.move(run / "model", tmp_path / "elsewhere")
    shutil.rmtree(run)
    return nlp_lstm.load(moved)


def assert_consistent(model):
    inputs = OWN_INPUTS.get(model.task.name, INPUTS)
    together = model.predict(inputs)
    alone = model.predict(inputs[::-1], batch_size=1)[::-1]
    assert len(together) == len(inputs)
    json.dumps(together, allow_nan=False)
    assert together == approximately(alone, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("task", TASKS)
def test_every_task_runs_on_its_demo(train_command, tmp_path, task, accelerator):
    run = tmp_path / "run"
    arguments = [f"task={task}", *SMALL, f"trainer.accelerator={accelerator}", "trainer.fast_dev_run=3"]
    assert train_command(*arguments, f"run_dir={run}") == 0
    metrics = json.loads((run / "metrics.json").read_text())
    assert {"val/loss", "train/tokens_per_second", "train/seconds"} <= metrics.keys()
    assert all(map(math.isfinite, metrics.values()))
    assert_consistent(move_and_load(run, tmp_path))


@pytest.mark.parametrize("cell", CELLS)
def test_every_cell_learns(train_command, tiny_lm, tiny_corpus, tmp_path, cell):
    run = tmp_path / "run"
    assert train_command(*tiny_lm, f"cell={cell}", "trainer.max_epochs=6", f"run_dir={run}") == 0
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test/perplexity"] < 6  # Word frequencies alone give about 17.
    model = move_and_load(run, tmp_path)
    assert model.evaluate(tiny_corpus / "test.txt")["loss"] == pytest.approx(metrics["test/loss"], rel=1e-5)
    assert_consistent(model)
