"""The search command."""

import json
import shlex
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from nlp_lstm.cli.overrides import compose
from nlp_lstm.cli.search_spaces import ready_space
from nlp_lstm.cli.sweeps import Interval, split_sweeps
from nlp_lstm.cli.tune import main

ROOT = Path(__file__).resolve().parent.parent
SCRIPT, CONF = ROOT / "scripts/tune.py", ROOT / "conf"
# The search kills its own process as the third trial is about to write its second checkpoint.
KILLED = """
import os, runpy, signal, sys
from nlp_lstm.training.checkpoint import Checkpoint
write = Checkpoint.write
def write_or_die(checkpoint, path):
    if path.parts[-3] == "trial-002" and path.exists():
        os.kill(os.getpid(), signal.SIGKILL)
    write(checkpoint, path)
Checkpoint.write = write_or_die
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""

pytest.importorskip("optuna")
tune = partial(main, conf=CONF)


@pytest.fixture
def settings(tiny_lm):
    return [*tiny_lm, "trainer.limit_train_batches=2", "trainer.limit_val_batches=1"]


def table(output):
    header, *rows = [line.split() for line in output.split("\n\n")[0].splitlines()]
    return [
        {name: cell for name, cell in zip(header, row, strict=False) if name != "seconds"} for row in rows
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_search_ends_as_an_unbroken_one_does(settings, train_command, tmp_path, capsys):
    search = [*settings, "optimizer.lr=tag(log,interval(1e-4,0.05))", "--only", "--trials", "6"]
    assert tune([*search, f"run_dir={tmp_path / 'whole'}"]) == 0
    whole = table(capsys.readouterr().out)
    assert len({row["lr"] for row in whole}) == 6
    pruned = next(row["trial"] for row in whole if row["state"] == "pruned")
    assert '"epoch": 2' not in (tmp_path / f"whole/trial-00{pruned}/history.jsonl").read_text()

    folder = tmp_path / "is it 50%20 dead?"
    killed = subprocess.run([sys.executable, "-c", KILLED, SCRIPT, *search, f"run_dir={folder}"])
    assert killed.returncode == -signal.SIGKILL
    assert tune([*search, f"run_dir={folder}"]) == 0
    output = capsys.readouterr()
    assert "2 of 6 trials done" in output.err and "Resuming after step 2." in output.err
    assert table(output.out) == whole and (folder / "study.db").exists()

    best = json.loads((folder / f"trial-00{whole[0]['trial']}/metrics.json").read_text())
    assert "test/loss" not in best
    assert float(whole[0]["val/loss"]) == min(float(row["val/loss"]) for row in whole)
    _, script, *arguments = shlex.split(output.out.splitlines()[-1])
    assert Path(script).name == "train.py"
    assert train_command(*arguments, f"run_dir={tmp_path / 'again'}") == 0
    again = json.loads((tmp_path / "again/metrics.json").read_text())
    assert again["val/loss"] == best["val/loss"] and "test/loss" in again

    assert tune([*search, "seed=2", f"run_dir={folder}"]) == 1
    assert "another search, which differs in: seed" in capsys.readouterr().err


def test_the_first_trial_has_the_settings_as_they_are_and_a_given_one_stays(
    settings, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert tune([*settings, "cell=gru,lstm", "--trials", "1"]) == 0
        (row,) = table(capsys.readouterr().out)
    assert (row["cell"], row["dropout"], row["weight_decay"]) == ("lstm", "0.2", "0.1")
    assert not {"lr", "hidden_size"} & row.keys()
    assert len(list(tmp_path.glob("runs/*/trial-*"))) == 1


def test_a_live_trial_is_left_to_its_search_and_a_dead_one_is_taken_over(tmp_path):
    from nlp_lstm.cli.study import Study

    one, other = (Study(tmp_path, {"x": Interval(0.0, 1.0, False)}, "min", {}, {}, 1) for _ in range(2))
    with one.next_trial(2) as first, other.next_trial(2) as second, other.next_trial(2) as third:
        assert (first.number, second.number, third) == (0, 1, None)
        values = one.values(first)
    with other.next_trial(2) as trial:
        assert (trial.number, other.values(trial)) == (0, values)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--only"], "Nothing is left"),
        (["data.val=none"], "needs validation"),
        (["trainer.devices=2"], "one device"),
        (["task=lm,tagging"], "cannot vary task"),
        (["model.dropuot=0.1,0.2"], "Did you mean model.dropout"),
        (["optimizer.lr=tag(log,interval(0,1))"], "above 0"),
        (["--only", "model.dropout=2,3"], "3 trials in a row failed"),
        (["--only", "optimizer.lr=1e30,1e31", "--trials", "1"], "No trial has finished"),
    ],
)
def test_a_mistake_gets_a_message(settings, tmp_path, capsys, arguments, expected):
    assert tune([*settings, *arguments, f"run_dir={tmp_path}"]) == 1
    assert expected in capsys.readouterr().err.splitlines()[-1]


def test_without_optuna_the_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert tune([]) == 1
    assert ".[tune]" in capsys.readouterr().err


@pytest.mark.parametrize("task", sorted(path.stem for path in (CONF / "task").glob("*.yaml")))
def test_a_ready_space_holds_its_tasks_defaults(task):
    config = compose([f"task={task}"], CONF)
    fixed, space = split_sweeps(ready_space(task, config), CONF)
    assert not fixed and "optimizer.lr" in space
    for key, values in space.items():
        group, name = key.split(".")
        default = config[group][name]
        assert (
            values.low <= default <= values.high if isinstance(values, Interval) else str(default) in values
        )
