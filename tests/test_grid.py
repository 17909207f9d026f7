"""Hydra's multirun."""

import json
import signal
import sys
from pathlib import Path

import pytest
import yaml

from nlp_lstm.cli.sweeps import Interval, split_sweeps
from nlp_lstm.training.recorder import Recorder

CONF = Path(__file__).resolve().parent.parent / "conf"


@pytest.fixture
def grid(train_command, tiny_lm, tmp_path):
    quick = ["trainer.max_steps=2", "logger.plots=false", f"run_dir={tmp_path / 'my grid'}"]
    return lambda *arguments: train_command(*tiny_lm, *quick, *arguments, "-m")


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("seed=range(1,4)", ["1", "2", "3"]),
        ("seed=1,1,2", ["1", "2"]),
        ("cell=glob(lstm*)", ["lstm", "lstm1997"]),
        ("optimizer.betas=[0.9,0.99],[0.8,0.9]", ["[0.9,0.99]", "[0.8,0.9]"]),
        ("optimizer.lr=tag(log,interval(0.1,1.0))", Interval(0.1, 1.0, log=True)),
        ("data.train=l'été.txt,d[1].txt", ["l'été.txt", "d[1].txt"]),
        ("data.train=[a.de,a.en],[b.de,b.en]", ["[a.de,a.en]", "[b.de,b.en]"]),
        ("data.train=[a.de,a.en]", None),
        ("data.train='a,b.txt'", None),
        ("run_dir=a,b", None),
    ],
)
def test_several_values_are_told_from_one(argument, values):
    expected = ([argument], {}) if values is None else ([], {argument.partition("=")[0]: values})
    assert split_sweeps([argument], CONF) == expected


def test_each_job_has_its_folder_and_a_grown_grid_resumes_each_as_itself(grid, tmp_path, capsys):
    assert grid("optimizer.lr=0.01,0.02", "model.hidden_size=8,0") == 1
    output = capsys.readouterr()
    assert output.err.count("error: model.hidden_size must be") == 2
    header, *rows = [line.split() for line in output.out.splitlines()[:5]]
    assert [row[1] == "(failed)" for row in rows] == [False, True, False, True]
    folder = tmp_path / "my grid" / rows[2][0]
    assert yaml.safe_load((folder / "config.yaml").read_text())["optimizer"]["lr"] == 0.02
    metrics = json.loads((folder / "metrics.json").read_text())
    assert float(rows[2][header.index("val/loss")]) == pytest.approx(metrics["val/loss"], rel=1e-3)

    weights = (folder / "model/model.safetensors").read_bytes()
    grown = ["optimizer.lr=0.03,0.02", "model.hidden_size=choice(8)"]
    assert grid(*grown) == 1
    assert "already holds a run" in capsys.readouterr().err and len(list(folder.parent.iterdir())) == 2
    assert grid(*grown, "resume=true") == 0
    assert (folder / "model/model.safetensors").read_bytes() == weights
    assert len(list(folder.parent.glob("*/metrics.json"))) == 3


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("cell=lstm,gro", "no cell named gro"),
        ("optimizer.lr=0.1,-1", "optimizer.lr must be"),
        ("optimizer.lr=interval(0.1,1)", "nlp-lstm-tune"),
        ("seed=range(3,1)", "gives no values"),
        ("trainer.num_nodes=2,3", "one machine"),
    ],
)
def test_a_mistake_stops_the_grid_before_its_first_job(grid, tmp_path, capsys, argument, expected):
    assert grid(argument) == 1
    assert expected in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_signal_as_a_job_ends_still_stops_the_grid(grid, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Recorder, "close", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    assert grid("seed=1,2") == 143
    assert "my grid' resume=true" in capsys.readouterr().err
    assert [path.parent.name for path in tmp_path.rglob("metrics.json")] == ["seed-1"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs Gloo's ranks")
def test_a_job_on_two_ranks_is_one_run_of_its_own(grid, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert grid("trainer.devices=1,2", "logger=wandb") == 0
    sys.modules["wandb"].teardown()
    assert [path.name for path in tmp_path.iterdir()] == ["my grid"]
    runs = sorted(tmp_path.rglob("*.wandb"))
    assert [path.parts[-4] for path in runs] == ["devices-1", "devices-2"]
    assert runs[0].name != runs[1].name and all(b"my-grid" in path.read_bytes() for path in runs)
