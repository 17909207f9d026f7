"""What a released version wrote still opens, whole. The folders in `released/` never change.

Each holds a tiny run on generated text: its settings, data, model folder, checkpoint and some predictions.
"""

import json
import shutil
from pathlib import Path

import pytest
from records import approximately

import nlp_lstm

RUNS = sorted((Path(__file__).parent / "released").glob("format_*/*"))
each_run = pytest.mark.parametrize("folder", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")


@each_run
def test_a_model_folder_predicts_what_it_did(folder, monkeypatch):
    monkeypatch.chdir(folder)  # Some inputs are paths.
    expected = json.loads((folder / "predictions.json").read_text())
    found = nlp_lstm.load(folder / "run/model").predict(list(expected))
    for record, saved in zip(json.loads(json.dumps(found)), expected.values(), strict=True):
        for key, value in saved.items():
            assert record[key] == approximately(value, rel=1e-4)


@each_run
def test_a_checkpoint_resumes(folder, train_command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
    history = Path("run/history.jsonl")
    before = history.read_text()
    settings = Path("settings.txt").read_text().split()
    assert train_command(*settings, "run_dir=run", "resume=true", "trainer.max_epochs=3") == 0
    steps = [json.loads(line)["step"] for line in history.read_text().splitlines()]
    assert history.read_text().startswith(before.splitlines()[0])
    assert steps[-1] * 2 == json.loads(before.splitlines()[-1])["step"] * 3
