"""Every task and cell in conf/ trains, saves, moves, loads and predicts."""

import json
import math
import shutil
from pathlib import Path

import pytest

import nlp_lstm

CONF = Path(__file__).resolve().parent.parent / "conf"
TASKS, CELLS = (sorted(path.stem for path in (CONF / group).glob("*.yaml")) for group in ("task", "cell"))
INPUTS = ["the cat sat on the mat", "", "we saw", "words that it has never met, <pad> and é " * 9]
SMALL = ["model.hidden_size=16", "model.embedding_size=16", "data.batch_size=8", "logger=none"]


def move_and_load(run, tmp_path):
    moved = shutil.move(run / "model", tmp_path / "elsewhere")
    shutil.rmtree(run)
    return nlp_lstm.load(moved)


def assert_consistent(model):
    together = model.predict(INPUTS)
    alone = model.predict(INPUTS[::-1], batch_size=1)[::-1]
    assert len(together) == len(INPUTS)
    json.dumps(together, allow_nan=False)
    for left, right in zip(together, alone, strict=True):
        assert left.keys() == right.keys()
        for key in left:
            assert left[key] == right[key] or left[key] == pytest.approx(right[key], rel=1e-4, abs=1e-5)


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
