"""The long-memory and music recipes, and their scripts."""

import random
import runpy
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch

import nlp_lstm
from nlp_lstm.cli.main import main as use
from nlp_lstm.cli.overrides import compose
from nlp_lstm.data.generated_recall import CUES, generate_recall
from nlp_lstm.nn import CELL_NAMES, LSTM, recurrent_layer

ROOT = Path(__file__).resolve().parent.parent
recall, check_tunes = (runpy.run_path(str(ROOT / f"scripts/{name}.py")) for name in ("recall", "check_tunes"))
HEADER = "X: 1\nT:Scale\nM:4/4\nL:1/4\nK:D\n"
TUNE = f'{HEADER}"D"DEFG|"A7"ABcd|"G"dcBA|"D"GFED|\n'


def test_only_the_first_character_tells_the_label():
    splits = {split: generate_recall(30, split) for split in ("train", "val", "test")}
    for rows in splits.values():
        assert all(text[0] == label and text[1:].isdigit() and len(text) == 31 for text, label in rows)
        assert Counter(label for _, label in rows) == dict.fromkeys(CUES, len(rows) / len(CUES))
    digits = [text[1:] for rows in splits.values() for text, _ in rows]
    assert len(set(digits)) == len(digits)
    assert generate_recall(30, "val") == splits["val"]


def test_the_recall_model_sees_nothing_but_its_last_state():
    model = compose(["experiment=recall", "data.preset.delay=70"], ROOT / "conf").model
    assert not (model.bidirectional or model.class_evidence or model.self_attention)
    assert (model.pooling, model.chrono) == ("last", 70)


@pytest.mark.parametrize("cell", CELL_NAMES)
def test_chrono_sets_the_gates_that_a_cell_has_and_nothing_else(cell):
    layers = []
    for chrono in (None, 100):
        torch.manual_seed(0)
        layers.append(recurrent_layer(cell, 3, 200, num_layers=2, bidirectional=True, chrono=chrono))
    plain, started = (layer.state_dict() for layer in layers)
    assert all(plain[name].equal(started[name]) for name in plain if not name.startswith("bias"))
    for own in (name for name in plain if name.startswith("bias_ih")):
        before, after = (
            dict(
                zip(
                    layers[0].step.cell.gates,
                    (each[own] + each[own.replace("ih", "hh")]).split(200),
                    strict=True,
                )
            )
            for each in (plain, started)
        )
        for gate, bias in after.items():
            if gate in ("forget", "update", "input"):
                steps = 1 / (bias if gate == "input" else -bias).sigmoid()
                assert 1.999 < steps.min() < 10 and 90 < steps.max() < 100.001
            else:
                assert bias.equal(before[gate])
        if "forget" in after:
            assert after["input"].equal(-after["forget"])


def test_chrono_draws_nothing_for_a_cell_without_gates():
    states = []
    for chrono in (None, 100):
        torch.manual_seed(0)
        recurrent_layer("rnn", 3, 4, chrono=chrono)
        states.append(torch.get_rng_state())
    assert torch.equal(*states)


def test_bad_delays_are_named(train_command, tmp_path, capsys):
    for setting in ("data.preset.delay=0", "data.preset.delay=long", "model.chrono=1"):
        arguments = ["experiment=recall", "data.preset.delay=5", setting, "logger=none"]
        assert train_command(*arguments, f"run_dir={tmp_path / 'run'}") == 1
        assert f"error: {setting.partition('=')[0]} must be a whole number" in capsys.readouterr().err
    for options in ({"chrono": 1}, {"chrono": 9, "bias": False}):
        with pytest.raises(ValueError, match="chrono"):
            LSTM(3, 4, **options)


def test_the_script_shows_that_chrono_bridges_a_delay(tmp_path):
    grid = ["--cells", "lstm", "--delays", "60", "--folder", str(tmp_path)]
    assert recall["main"]([*grid, "trainer.max_epochs=2", "trainer.accelerator=cpu"]) == 0
    plain, chrono = (recall["read_curves"](tmp_path / name)["lstm"][60] for name in ("plain", "chrono"))
    assert plain < 0.3 and chrono > 0.95
    assert (tmp_path / "recall.png").read_bytes().startswith(b"\x89PNG")
    records = nlp_lstm.load(next(tmp_path.glob("chrono/*/model"))).predict(
        [cue + "3141592653" * 6 for cue in CUES]
    )
    assert "".join(record["label"] for record in records) == CUES


def test_music_has_no_data_of_its_own(train_command, tmp_path, capsys):
    assert train_command("experiment=music", "logger=none", f"run_dir={tmp_path / 'run'}") == 1
    assert "Set data.train" in capsys.readouterr().err


def test_music_learns_a_tune_and_writes_it_back(train_command, tmp_path, capsys):
    (tmp_path / "tunes.abc").write_text(f"{TUNE}\n" * 200)
    small = ["model.hidden_size=32", "data.bptt=32", "trainer.max_epochs=6", "optimizer.lr=0.02"]
    run = tmp_path / "run"
    arguments = ["experiment=music", f"data.train={tmp_path / 'tunes.abc'}", *small, "logger=none"]
    assert train_command(*arguments, f"run_dir={run}") == 0
    capsys.readouterr()
    assert use(["generate", str(run / "model"), "--prompt", "X:", "--temperature", "0"]) == 0
    assert check_tunes["split_tunes"](capsys.readouterr().out)[0] == TUNE


@pytest.mark.skipif(shutil.which("abc2midi") is None, reason="needs abc2midi")
def test_the_reader_tells_tunes_from_garbage():
    judge = check_tunes["judge"]
    assert judge(TUNE) == (True, True)
    assert judge(TUNE.replace("ABcd", "ABcde")) == (True, False)
    notes = TUNE.removeprefix(HEADER)
    shuffled = "".join(random.Random(0).sample(notes, len(notes)))
    for garbage in ("Some prose.\n", notes, HEADER, f"{HEADER}Some prose.\n", HEADER + shuffled):
        assert judge(garbage) == (False, False)
