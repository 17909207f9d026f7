import errno
import os
import shutil
import signal

import filelock
import pytest
import torch

from nlp_lstm.tasks.lm import LanguageModel
from scripts.checks.events import signal_in_evaluation, signal_in_step

# Every kind of state at once. An epoch is 7 batches, so its last accumulation window is short.
RANDOM = [
    "model.dropout=0.3",
    "model.recurrent_dropout=0.2",
    "model.weight_dropout=0.2",
    "model.embedding_dropout=0.1",
]
RECIPES = {
    "adamw": [*RANDOM, "averaging.kind=ema", "trainer.log_every_n_steps=3", "trainer.val_check_interval=0.5"],
    "sgd": [
        *RANDOM,
        *("optimizer=sgd", "optimizer.lr=3", "optimizer.momentum=0.9", "schedule=plateau"),
        *("averaging.kind=tail", "averaging.start=0.3", "trainer.accumulate_grad_batches=2"),
        *("trainer.val_check_interval=1", "trainer.precision=16-mixed"),
    ],
    "bidirectional": [*RANDOM, "model.bidirectional=true", "trainer.limit_train_batches=3"],
}


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_a_run_stopped_at_every_step_equals_an_unbroken_one(train, recipe):
    unbroken = train(*recipe, name="unbroken")
    for step in range(1, unbroken.checkpoint["progress"]["step"] + 1):
        with signal_in_step(1):
            assert train(*recipe, "resume=true", exit_code=143).checkpoint["progress"]["step"] == step
    train(*recipe, "resume=true").assert_identical(unbroken)


def test_drawing_pictures_changes_no_step(train):
    recipe = [*RANDOM, "trainer.limit_train_batches=2"]
    train(*recipe, "logger.plots=true").assert_identical(train(*recipe, name="plain"))


def test_ctrl_c_in_a_validation_or_the_test_loses_nothing(train, capsys):
    recipe = RECIPES["adamw"]
    unbroken = train(*recipe, name="unbroken")
    with signal_in_evaluation(signal.SIGINT):
        assert not train(*recipe, exit_code=130).series("val/loss")
    assert "resume=true" in capsys.readouterr().err
    train(*recipe, "resume=true").assert_identical(unbroken)
    with signal_in_evaluation():
        train(*recipe, "resume=true", exit_code=143)
    train(*recipe, "resume=true").assert_identical(unbroken)


@pytest.mark.parametrize(("minutes", "saved_step"), [(10, 7), (0, 10)])
def test_a_crash_loses_only_the_steps_since_the_last_checkpoint(train, monkeypatch, minutes, saved_step):
    recipe = ["trainer.log_every_n_steps=1", f"checkpoint.every_minutes={minutes}"]
    unbroken = train(*recipe, name="unbroken")
    step, calls = LanguageModel.step, []

    def crash_in_step_11(model, *arguments):
        calls.append(model.training)
        assert sum(calls) < 11
        return step(model, *arguments)

    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(LanguageModel, "step", crash_in_step_11)
        train(*recipe)
    crashed = type(unbroken)(unbroken.path.with_name("run"))
    assert (crashed.checkpoint["progress"]["step"], crashed.history[-1]["step"]) == (saved_step, 10)
    train(*recipe, "resume=true").assert_identical(unbroken)


def test_a_longer_run_recomputes_the_schedule(train, capsys):
    train("schedule.warmup=0")
    run = train("schedule.warmup=0", "trainer.max_epochs=4", "resume=true")
    assert "trainer.max_epochs was 2 and is now 4" in capsys.readouterr().err
    rates = run.series("train/lr")
    assert (rates[14], rates[21], rates[28]) == pytest.approx((0.02 / 14, 0.02 * 8 / 28, 0.02 / 28))


def test_a_run_that_stopped_early_stays_stopped(train):
    recipe = ["trainer.max_epochs=9", "early_stopping.patience=1", "early_stopping.min_delta=100"]
    assert train(*recipe).checkpoint["progress"]["step"] == 14
    assert train(*recipe, "resume=true").checkpoint["progress"]["step"] == 14


def test_another_run_is_refused_with_the_difference_named(train, tiny_corpus, tmp_path, capsys):
    run = train("trainer.max_steps=2")
    before = {path: path.read_bytes() for path in run.path.rglob("*.*") if path.is_file()}
    reordered = tmp_path / "reordered.txt"
    reordered.write_text("".join(sorted((tiny_corpus / "train.txt").read_text().splitlines(keepends=True))))
    for change, named in {
        f"data.train={reordered}": "the training data changed",
        "tokenizer=char": "the tokenizer changed",
        "model.hidden_size=8": "model.hidden_size was 16 and is now 8",
        "cell=gru": "model.cell was lstm and is now gru",
        "data.batch_size=4": "data.batch_size was 5 and is now 4",
        "optimizer=sgd": "optimizer was AdamW and is now SGD",
    }.items():
        capsys.readouterr()
        train(change, "resume=true", exit_code=1)
        assert "Cannot resume" in (message := capsys.readouterr().err) and named in message
        assert "Repeat the settings" in message
    assert before == {path: path.read_bytes() for path in before}


def test_other_data_under_the_same_settings_is_not_blamed_on_them(train, tiny_corpus, tmp_path, capsys):
    text, path = (tiny_corpus / "train.txt").read_text(), tmp_path / "edited.txt"
    path.write_text(text)
    train(f"data.train={path}", "trainer.max_steps=1")
    path.write_text(text + text)
    train(f"data.train={path}", "trainer.max_steps=2", "resume=true", exit_code=1)
    assert "the files were changed, or this version" in capsys.readouterr().err


def test_a_run_of_another_task_is_refused_in_one_line(train, train_command, capsys):
    run = train("trainer.max_steps=1")
    assert train_command("task=forecast", f"run_dir={run.path}", "resume=true") == 1
    assert "of another task" in capsys.readouterr().err.splitlines()[-1]


def test_another_selection_metric_is_refused(train_command, tmp_path, capsys):
    """Early stopping and the plateau schedule would compare its scores with those of the saved one."""
    pairs = tmp_path / "pairs.csv"
    pairs.write_text("source,target\na b,b a\nb,a\n")
    settings = ["task=seq2seq", f"data.train={pairs}", f"data.val={pairs}", f"run_dir={tmp_path / 'run'}"]
    settings += ["model.embedding_size=4", "model.hidden_size=4", "trainer.max_steps=1", "resume=true"]
    settings += ["logger=none", "logger.plots=false"]
    assert train_command(*settings) == 0
    assert train_command(*settings, "model.select_by=loss") == 1
    assert "model.select_by was bleu and is now loss" in capsys.readouterr().err


def test_the_same_data_under_another_name_is_accepted(train, tiny_corpus, tmp_path):
    train("trainer.max_steps=2")
    train(f"data.train={shutil.copy(tiny_corpus / 'train.txt', tmp_path)}", "resume=true")


def test_a_run_is_never_overwritten(train, capsys):
    run = train("trainer.max_steps=1")
    history = run.history
    train(exit_code=1)
    assert "already holds a run" in capsys.readouterr().err
    shutil.rmtree(run.path / "checkpoints")
    train("resume=true", exit_code=1)
    assert "no checkpoint" in capsys.readouterr().err
    assert run.history == history


def test_two_jobs_cannot_share_a_folder(train, tmp_path, capsys):
    (tmp_path / "run").mkdir()
    with filelock.FileLock(tmp_path / "run/.lock"):
        assert train("resume=true", exit_code=1).path.exists()
    assert "Another job" in capsys.readouterr().err


def test_a_damaged_or_newer_checkpoint_is_named(train, capsys):
    run = train("trainer.max_steps=1")
    path = run.path / "checkpoints/last.pt"
    torch.save({**run.checkpoint, "format_version": 2}, path)
    train("resume=true", exit_code=1)
    assert f"{path} has format version 2" in capsys.readouterr().err
    path.write_bytes(path.read_bytes()[:1000])
    train("resume=true", exit_code=1)
    assert f"{path} is damaged" in capsys.readouterr().err


def test_a_failed_write_is_loud_and_keeps_the_previous_checkpoint(train, monkeypatch, capsys):
    train("trainer.max_steps=2")
    save = torch.save

    class FullDisk:
        def __init__(self, file):
            self.file, self.flush = file, file.flush

        def write(self, data):
            if self.file.tell() > 2000:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return self.file.write(data)

    monkeypatch.setattr(torch, "save", lambda content, file: save(content, FullDisk(file)))
    run = train("resume=true", exit_code=1)
    assert "last.pt: No space left on device" in capsys.readouterr().err
    assert run.checkpoint["progress"]["step"] == 2
    assert [path.name for path in (run.path / "checkpoints").iterdir()] == ["last.pt"]


def test_format_1_keeps_its_names(train):
    """Renaming or removing one of these needs a new format version, and code that reads this one."""
    checkpoint = train("trainer.max_steps=1", "trainer.precision=16-mixed").checkpoint
    assert checkpoint.pop("format_version") == 1
    names = {
        "": "config fingerprint progress weights best_weights average optimizer counters carried",
        "counters": "taken loss count gradient_norm clipped loss_scale steps_at_scale",
        "progress": "run_id step tokens lr training_seconds total_seconds logged_step history_bytes "
        "first_loss skipped_steps failing_steps validated_step scores best_step best_metrics",
    }
    for part, expected in names.items():
        assert set(expected.split()) <= checkpoint.get(part, checkpoint).keys()


@pytest.mark.parametrize("change", ["cell=gru", "model.scale_embeddings=false"])
def test_another_model_of_the_same_shape_is_refused(train, capsys, change):
    train("cell=lstm1997", "trainer.max_steps=1")
    train("cell=lstm1997", change, "resume=true", exit_code=1)
    assert "Cannot resume" in capsys.readouterr().err
