"""What a run on one device does and leaves behind."""

import io
import math
import sys
from dataclasses import replace
from unittest import mock

import pytest
import torch

import nlp_lstm
from nlp_lstm import model_folder
from nlp_lstm.tasks.lm import LanguageModel
from nlp_lstm.training.supervisor import STEPS_BETWEEN_CHECKS

NO_DROPOUT = "model.dropout=0"


def scripted_validation(monkeypatch, losses):
    """Report these validation losses in turn, and the real ones afterwards."""
    metrics, remaining = LanguageModel.metrics, list(losses)

    def scripted(model, totals):
        return {"loss": remaining.pop(0)} if remaining else metrics(model, totals)

    monkeypatch.setattr(LanguageModel, "metrics", scripted)


def test_a_run_learns_and_reports_the_saved_model(train, tiny_corpus):
    run = train("trainer.max_epochs=8")
    losses = list(run.series("val/loss").values())
    assert len(losses) == 8
    assert run.metrics["val/loss"] == min(losses) < 0.5 * losses[0]
    model = nlp_lstm.load(run.path / "model")
    for split in ("val", "test"):
        assert model.evaluate(tiny_corpus / f"{split}.txt")["loss"] == pytest.approx(
            run.metrics[f"{split}/loss"]
        )

    text = (tiny_corpus / "train.txt").read_text()
    progress = run.checkpoint["progress"]
    assert progress["tokens"] == 8 * (len(text.split()) + text.count("\n"))
    assert run.metrics["train/tokens_per_second"] > progress["tokens"] / run.metrics["train/seconds"]
    assert all(norm > 0 for norm in run.series("train/gradient_norm").values())


@pytest.mark.parametrize(
    ("setting", "steps"),
    [("trainer.max_steps=3", 3), ("trainer.max_time=00:00:00:00", 1), ("trainer.fast_dev_run=true", 1)],
)
def test_a_run_that_ends_mid_epoch_still_validates_and_tests(train, setting, steps):
    run = train(setting)
    assert list(run.series("val/loss")) == [steps]
    assert max(run.series("train/loss")) == steps
    assert {"val/perplexity", "test/perplexity", "train/seconds"} <= run.metrics.keys()
    assert (run.path / "model/model.safetensors").exists()


def test_early_stopping_tests_the_best_model_and_plateau_cuts_the_rate(train, monkeypatch, tiny_corpus):
    short = ["trainer.limit_train_batches=2", "schedule=plateau"]
    two_epochs = train(*short, name="two")
    scripted_validation(monkeypatch, [3.0, 2.0, 2.5, 2.4])
    run = train(*short, "trainer.max_epochs=50", "early_stopping.patience=2")
    assert run.series("train/lr") == pytest.approx({1: 0.02, 2: 0.02, 4: 0.02, 6: 0.02, 8: 0.005})
    assert run.metrics["val/loss"] == 2.0
    assert run.metrics["test/loss"] == two_epochs.metrics["test/loss"]
    saved = nlp_lstm.load(run.path / "model").evaluate(tiny_corpus / "test.txt")
    assert saved["loss"] == pytest.approx(run.metrics["test/loss"])


def test_a_tie_goes_to_the_lower_loss(train, monkeypatch):
    losses = iter([3.0, 2.0, 2.5, 9.0])
    monkeypatch.setattr(LanguageModel, "selection", ("f1", "max"))
    monkeypatch.setattr(LanguageModel, "metrics", lambda model, totals: {"loss": next(losses), "f1": 1.0})
    assert train("trainer.max_epochs=3", "trainer.limit_train_batches=1").metrics["val/loss"] == 2.0


def test_validation_does_not_disturb_training(train):
    often = train("trainer.val_check_interval=1", "averaging.kind=ema", "trainer.num_sanity_val_steps=1")
    never = train("trainer.limit_val_batches=0", name="never")
    assert len(often.series("val/loss")) == often.checkpoint["progress"]["step"]
    torch.testing.assert_close(often.checkpoint["weights"], never.checkpoint["weights"], rtol=0, atol=0)


def test_checking_only_every_few_steps_as_on_a_gpu_changes_nothing(train, monkeypatch):
    recipe = ["trainer.max_epochs=9", "trainer.max_steps=25", "trainer.check_val_every_n_epoch=2"]
    recipe += ["trainer.log_every_n_steps=10", "averaging.kind=ema"]
    singly = train(*recipe, name="singly")
    monkeypatch.setitem(STEPS_BETWEEN_CHECKS, "cpu", 4)
    train(*recipe).assert_identical(singly)


def test_a_best_model_is_written_once(train):
    with mock.patch.object(model_folder, "save", wraps=model_folder.save) as save:
        train("trainer.max_steps=1")
    assert save.call_count == 1


def test_validation_is_spread_over_the_epoch(train):
    run = train("trainer.limit_train_batches=5", "trainer.val_check_interval=0.5")
    assert list(run.series("val/loss")) == [3, 5, 8, 10]
    run = train(
        "trainer.limit_train_batches=2", "trainer.max_epochs=5", "trainer.check_val_every_n_epoch=2", name="b"
    )
    assert list(run.series("val/loss")) == [4, 8, 10]


def test_state_is_carried_within_an_epoch_only(train, monkeypatch):
    step, seen = LanguageModel.step, []

    def watched(model, batch, state):
        if model.training:
            seen.append(bool(state))
        return step(model, batch, state)

    monkeypatch.setattr(LanguageModel, "step", watched)
    run = train("trainer.limit_train_batches=3", "trainer.accumulate_grad_batches=2")
    assert seen == [False, True, True] * 2
    assert run.checkpoint["progress"]["step"] == 4


def test_the_average_is_validated_and_saved(train, tiny_corpus):
    steps = [train("schedule=constant", f"trainer.max_steps={count}", name=str(count)) for count in (3, 4)]
    run = train("schedule=constant", "trainer.max_steps=4", "averaging.kind=tail", "averaging.start=0.5")
    model = nlp_lstm.load(run.path / "model")
    for name, saved in model.task.named_parameters():
        torch.testing.assert_close(saved, sum(step.checkpoint["weights"][name] for step in steps) / 2)
    assert model.evaluate(tiny_corpus / "val.txt")["loss"] == pytest.approx(run.metrics["val/loss"])


def test_without_validation_the_last_model_is_kept(train):
    run = train("data.val=none")
    assert not any(name.startswith("val/") for name in run.metrics)
    for name, saved in nlp_lstm.load(run.path / "model").task.named_parameters():
        assert torch.equal(saved, run.checkpoint["weights"][name])


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_learns_and_reports_in_fp32(train, tiny_corpus, precision, accelerator):
    exact = train(NO_DROPOUT, name="exact")
    run = train(NO_DROPOUT, f"trainer.precision={precision}", f"trainer.accelerator={accelerator}")
    assert run.series("train/loss") != exact.series("train/loss")
    assert run.metrics["val/loss"] == pytest.approx(exact.metrics["val/loss"], rel=0.3)
    loss = nlp_lstm.load(run.path / "model").evaluate(tiny_corpus / "test.txt")["loss"]
    assert loss == pytest.approx(run.metrics["test/loss"], rel=1e-5)


def poison_batches(monkeypatch, is_poisoned):
    step, calls = LanguageModel.step, []

    def poisoned(model, batch, state):
        result = step(model, batch, state)
        calls.append(model.training)
        if model.training and is_poisoned(sum(calls)):
            return replace(
                result, objective=result.objective * math.nan, state=tuple(s / 0 for s in result.state)
            )
        return result

    monkeypatch.setattr(LanguageModel, "step", poisoned)


def test_a_non_finite_step_is_skipped_and_reported(train, monkeypatch, capsys):
    poison_batches(monkeypatch, lambda number: number == 3)
    run = train()
    assert list(run.series("train/skipped_steps").values()) == [1]
    assert run.metrics["train/skipped_steps"] == 1
    assert "Skipped 1 of" in capsys.readouterr().err
    assert all(weight.isfinite().all() for weight in run.checkpoint["weights"].values())


def test_a_run_that_stays_non_finite_stops_with_advice_and_keeps_its_best(train, monkeypatch, capsys):
    poison_batches(monkeypatch, lambda number: number > 10)
    run = train("trainer.max_epochs=100", exit_code=1)
    assert "diverged" in (message := capsys.readouterr().err) and "optimizer.lr" in message
    assert run.history[-1]["step"] < 50
    assert math.isfinite(nlp_lstm.load(run.path / "model").predict(["we saw"])[0]["perplexity"])


def test_an_exploding_loss_stops_the_run(train, capsys):
    train("optimizer=sgd", "optimizer.lr=1e4", "data.val=none", "trainer.max_epochs=100", exit_code=1)
    assert "the loss rose from" in capsys.readouterr().err


def test_running_out_of_memory_names_the_settings(train, monkeypatch, capsys):
    monkeypatch.setattr(LanguageModel, "step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    run = train(exit_code=1)
    assert "Out of memory. Lower data.batch_size" in capsys.readouterr().err
    assert not run.path.exists()


def test_a_terminal_gets_a_bar_and_a_file_gets_plain_lines(train, monkeypatch, capsys):
    train()
    plain = capsys.readouterr().err
    assert "Epoch 1, step 1/" in plain and "\r" not in plain

    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    train(name="terminal")
    assert "%|" in terminal.getvalue() and "Epoch 1, step 1/" not in terminal.getvalue()
