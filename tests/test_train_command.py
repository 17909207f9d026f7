"""The training command as a user meets it."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf

from nlp_lstm.cli.catalogue import Catalogue
from nlp_lstm.cli.main import main as use
from nlp_lstm.cli.overrides import compose, quoted
from nlp_lstm.cli.overview import MAIN_SETTINGS
from nlp_lstm.cli.train import main

ROOT = Path(__file__).resolve().parent.parent
CONF = ROOT / "conf"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["model.hiden_size=8"], "Did you mean model.hidden_size?"),
        (["lr=0.1"], "Did you mean optimizer.lr?"),
        (["trainer.batch_size=8"], "Did you mean data.batch_size?"),
        (["optimiser=sgd"], "Did you mean optimizer?"),
        (["trainer.epochs=3"], "Did you mean trainer.max_epochs or"),
        (["optimizer.momentum=0.9"], "--cfg lists"),
        (["cell=lsmt"], "Did you mean lstm?"),
        (["task=poetry"], "Choose from: "),
        (["logger=false"], "Choose from: both, none"),
        (["tokenizer=null"], "Choose from: "),
        (["trainer.benchmark=fast"], "trainer.benchmark"),
        (["+trainer.colour=red"], "no setting trainer.colour"),
        (["+model.colour=red"], "no setting model.colour"),
        (["book.txt"], "KEY=VALUE"),
        (["seed=1,2"], "several values"),
        (["model=big"], "model is a group"),
        (["data.train=missing.txt"], "missing.txt"),
        (["data.train=empty.txt"], "empty.txt"),
        (["run_dir="], "run_dir is empty"),
        (["run_dir=empty.txt"], "Cannot write empty.txt"),
        (["model.hidden_size=0"], "model.hidden_size"),
        (["data.batch_size=abc"], "data.batch_size"),
        (["optimizer.lr=-1"], "optimizer.lr"),
        (["optimizer=sgd", "optimizer.nesterov=true"], "needs momentum"),
        (["trainer.max_epochs=0"], "trainer.max_epochs"),
        (["trainer.max_epochs=-1"], "length of the run"),
        (["trainer.max_time=1h"], "DD:HH:MM:SS"),
        (["trainer.precision=8"], "trainer.precision"),
        (["trainer.devices=0"], "trainer.devices"),
        (["trainer.devices=6"], "data.batch_size=5"),
        (["schedule=plateau", "data.val=none"], "needs validation"),
        (["resume=true"], "run_dir"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(
    train_command, tiny_lm, tmp_path, monkeypatch, capsys, arguments, expected
):
    monkeypatch.chdir(tmp_path)
    Path("empty.txt").touch()
    assert train_command(*tiny_lm, *arguments) == 1
    output = capsys.readouterr()
    (line,) = output.err.splitlines()
    assert expected in line and not output.out
    assert list(tmp_path.iterdir()) == [tmp_path / "empty.txt"]


AWKWARD = ["é ü/it's (1)!.txt", "d[1].txt", "a=b,c.txt", "007", "true", "a\\b", "50%{x}.txt"]


@pytest.mark.parametrize("path", AWKWARD)
def test_paths_arrive_as_typed_however_often_they_are_quoted(path):
    once = quoted(f"data.train={path}")
    assert quoted(once) == once
    assert compose(["task=lm", once], CONF).data.train == path


def test_lists_of_paths_and_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    once = quoted("data.train=[~/é.de, 'a,b.en']")
    assert quoted(once) == once
    assert compose(["task=lm", once], CONF).data.train == ["/home/me/é.de", "a,b.en"]


def test_sgd_does_not_inherit_a_rate_tuned_for_adamw():
    for path in [*(CONF / "task").glob("*.yaml"), *(CONF / "experiment").glob("*.yaml")]:
        assert "lr" not in yaml.safe_load(path.read_text()).get("optimizer", {}), (
            f"{path}: set it under `tuned`"
        )
        choice = f"{path.parent.name}={path.stem}"
        adamw, sgd = (compose([choice, f"optimizer={name}"], CONF).optimizer.lr for name in ("adamw", "sgd"))
        assert adamw < 0.1 <= sgd
        assert compose([choice, "optimizer.lr=0.125"], CONF).optimizer.lr == 0.125


def test_a_preset_chooses_its_tokenizer_and_the_command_line_wins():
    assert compose(["data=ptb"], CONF).tokenizer.kind == "whitespace"
    assert compose(["data=ptb", "tokenizer=char"], CONF).tokenizer.kind == "char"


def test_an_experiment_overrides_the_task_and_a_typo_in_it_is_named(tiny_lm, tmp_path, capsys):
    conf = shutil.copytree(CONF, tmp_path / "conf")
    (conf / "experiment").mkdir(exist_ok=True)
    (conf / "experiment/mine.yaml").write_text(
        "# @package _global_\n"
        "defaults: [override /task: lm, override /data: ptb, override /cell: gru, override /optimizer: sgd]\n"
        "model: {num_layers: 3, dropuot: 0.1}\n"
        "tuned: {sgd: {lr: 20}}\n"
    )
    config = compose(["experiment=mine"], conf)
    assert (config.tokenizer.kind, config.model.cell) == ("whitespace", "gru")
    assert (config.model.num_layers, config.optimizer.lr) == (3, 20)
    assert compose(["experiment=mine", "cell=rnn"], conf).model.cell == "rnn"
    assert main([*tiny_lm, "experiment=mine", f"run_dir={tmp_path / 'run'}"], conf) == 1
    assert "no setting model.dropuot" in capsys.readouterr().err


def test_every_setting_of_the_trainer_is_documented():
    manual = (ROOT / "docs/training.md").read_text()
    config = compose([], CONF)
    for group in ("trainer", "averaging", "early_stopping", "checkpoint"):
        assert [key for key in config[group] if f"{key}`" not in manual] == []


def test_each_run_gets_its_own_dated_folder(train_command, tiny_lm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert train_command(*tiny_lm, "trainer.max_steps=1") == 0
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    assert len(list(tmp_path.glob("runs/*/metrics.json"))) == 2


def test_a_run_is_quiet_and_its_closing_command_works(train_command, tiny_lm, tiny_corpus, tmp_path, capsys):
    text = shutil.copy(tiny_corpus / "train.txt", tmp_path / "l'été [1].txt")
    assert train_command(*tiny_lm, f"data.train={text}", f"run_dir={tmp_path / 'my run'}") == 0
    run = capsys.readouterr()
    assert all(line.startswith(("Training ", "  network.", "Epoch ")) for line in run.err.splitlines())
    assert "test/perplexity" in run.out

    command = shlex.split(run.out.splitlines()[-1])
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.startswith("The")


@pytest.mark.parametrize(("task", "file"), [("forecast", "series.csv"), ("frames", "frames.npy")])
def test_the_closing_command_names_a_file_for_a_model_that_reads_no_text(
    train_command, tmp_path, capsys, task, file
):
    quick = ["trainer.fast_dev_run=true", "logger=none", "logger.plots=false"]
    assert train_command(f"task={task}", *quick, f"run_dir={tmp_path}") == 0
    assert shlex.split(capsys.readouterr().out.splitlines()[-1])[-2:] == [str(tmp_path / "model"), file]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("task=lm data=conll2003", "a preset for task=tagging"),
        ("task=lm data=etth1", "a preset for task=forecast"),
        ("task=forecast data=ptb", "choose from: generated_visits, etth1."),
        ("experiment=ud_pos data=imdb", "a preset for task=sentiment"),
        ("experiment=ptb_small task=tagging", "a recipe for task=lm"),
        ("task=forcast data=etth1", "Did you mean forecast?"),
        ("data=imbd data.train=reviews.csv", "Did you mean imdb?"),
        ("experiment=sst data.train=reviews.csv", "Did you mean sst2?"),
        ("data.train=reviews.csv", "add task="),
        ("data.train=[de.txt,en.txt]", "add task="),
        ("data.hub=stanfordnlp/imdb", "add task="),
    ],
)
def test_data_is_never_read_by_a_task_that_was_not_meant(train_command, capsys, arguments, expected):
    assert train_command(*arguments.split()) == 1
    assert expected in capsys.readouterr().err


def test_a_preset_brings_its_task():
    catalogue = Catalogue(CONF)
    presets = {preset: task for task in catalogue.names("task") for preset in catalogue.presets(task)}
    assert sorted(presets) == catalogue.names("data")
    for preset, task in presets.items():
        own = yaml.safe_load((CONF / f"task/{task}.yaml").read_text())["data"]["_target_"]
        assert compose([f"data={preset}"], CONF).data._target_ == own
    assert compose(["data.train=book.txt"], CONF).data.bptt
    assert compose(["data=imdb", "task=lm"], CONF).data.bptt


@pytest.mark.parametrize("module", ["train", "main"])
def test_help_lists_all_that_conf_offers_without_importing_torch(module):
    command = [sys.executable, "-X", "importtime", "-m", f"nlp_lstm.cli.{module}", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert " torch\n" not in shown.stderr and " yaml\n" in shown.stderr
    words = set(shown.stdout.replace(",", " ").split())
    assert {path.stem for path in CONF.glob("*/*.yaml") if path.parent.name != "trainer"} <= words
    assert {*MAIN_SETTINGS, "examples:"} <= words and "-" not in words  # That stands for a missing summary.


@pytest.mark.parametrize(("arguments", "code"), [([], 0), (["train", "task=lm"], 2)])
def test_the_other_command_points_to_training(capsys, arguments, code):
    with pytest.raises(SystemExit) as ended:
        use(arguments)
    assert ended.value.code == code and "nlp-lstm-train" in "".join(capsys.readouterr())


def test_a_text_in_place_of_a_file_gets_the_command_that_was_meant(capsys):
    assert use(["predict", str(ROOT / "tests/released/format_1/sentiment/run/model"), "a fine film"]) == 1
    assert "echo TEXT |" in capsys.readouterr().err


def test_the_settings_in_the_help_exist():
    config, absent = compose(["task=sentiment"], CONF), object()
    assert [key for key in MAIN_SETTINGS if OmegaConf.select(config, key, default=absent) is absent] == []


def test_help_lists_what_is_in_the_users_own_folder(tmp_path, capsys):
    conf = shutil.copytree(CONF, tmp_path / "conf")
    (conf / "experiment/mine.yaml").write_text("# @package _global_\n# Of my own making.\nseed: 2\n")
    assert main(["--help", "--config-dir", str(conf)]) == 0
    assert "mine Of my own making." in " ".join(capsys.readouterr().out.split())


def test_training_on_the_test_file_or_on_a_table_is_pointed_out(
    train_command, tiny_lm, tiny_corpus, tmp_path, capsys
):
    table = shutil.copy(tiny_corpus / "train.txt", tmp_path / "reviews.csv")
    arguments = [f"data.train=[{tiny_corpus},{table}]", "trainer.max_steps=1", f"run_dir={tmp_path / 'run'}"]
    assert train_command(*tiny_lm, *arguments) == 0
    messages = capsys.readouterr().err
    assert "the test figures will be too good" in messages and "add task=sentiment" in messages
