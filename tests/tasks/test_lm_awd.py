"""The AWD-LSTM recipe at a tiny size, and the options that it brings."""

import math
from pathlib import Path

import pytest
import torch

import nlp_lstm
from nlp_lstm.cli.overrides import compose
from nlp_lstm.data.batch import Shard
from nlp_lstm.tasks.lm_data import LanguageModelData
from nlp_lstm.training.averaging import Averaging
from scripts.checks.events import signal_in_step
from scripts.checks.runs import Run

CONF = Path(__file__).parents[2] / "conf"


@pytest.fixture
def train(train_command, tiny_corpus, tmp_path):
    def run(name, *arguments, exit_code=0):
        recipe = [
            *("experiment=ptb_awd", "model.embedding_size=8", "model.hidden_size=12", "data.bptt=8"),
            *(f"data.{split}={tiny_corpus / split}.txt" for split in ("train", "val")),
            *("trainer.max_steps=12", "trainer.val_check_interval=1", "averaging.patience=1"),
            *("trainer.accelerator=cpu", "logger=none", "logger.plots=false", f"run_dir={tmp_path / name}"),
        ]
        assert train_command(*recipe, *arguments) == exit_code
        return Run(tmp_path / name)

    return run


@pytest.fixture
def data(tiny_corpus):
    return LanguageModelData(
        train=tiny_corpus / "train.txt", tokenizer={"kind": "word"}, batch_size=4, bptt=8
    )


def test_the_recipe_has_the_layers_of_the_paper_and_their_plain_start(data):
    network = data.build_model(**compose(["experiment=ptb_awd"], CONF).model).network
    layers = [(400, 1150), (1150, 1150), (1150, 400)]
    recurrent = sum(4 * hidden * (below + hidden + 2) for below, hidden in layers)
    assert sum(map(torch.numel, network.parameters())) == recurrent + 401 * len(data.corpus.tokenizer)
    assert all(parameter.abs().max() <= 0.1 for parameter in network.parameters())


def test_without_the_norm_ar_is_on_the_dropped_output(data):
    settings = {"final_norm": False, "output_dropout": 0.5, "activation_penalty": 900.0}
    model = data.build_model(embedding_size=8, hidden_size=8, **settings)
    batch, seen = next(data.training_batches(Shard(), 0).epoch(0)), []
    model.network.readers[0].output_dropout.register_forward_hook(lambda *call: seen.append(call[-1]))
    step = model.step(batch, ())
    assert (seen[0] == 0).any()
    torch.testing.assert_close(step.objective, step.totals["loss"] + 900 * seen[0].square().mean(-1).sum())


def test_averaging_begins_when_a_score_is_worse_than_one_from_before_the_patience():
    averaging, scores = Averaging("tail", patience=2), [9, 5, 6, 7, 6, 4]
    assert [end for end in range(1, 7) if averaging.is_triggered(scores[:end])] == [5]
    assert averaging.share(70, math.inf) == 1
    assert [averaging.share(done, math.inf, 70) for done in (70, 71, 72)] == [1, 1 / 2, 1 / 3]


def test_the_recipe_resumes_exactly_once_averaging_has_begun(train):
    unbroken = train("unbroken")
    saved = unbroken.checkpoint
    began = saved["progress"]["averaging_triggered_at"]
    assert began < 10
    assert not saved["average"]["network.output_bias"].equal(saved["weights"]["network.output_bias"])
    with signal_in_step(began + 2):
        train("run", exit_code=143)
    train("run", "resume=true").assert_identical(unbroken)


def test_its_model_can_be_drawn_and_started_from(train, train_command, tiny_lm, tmp_path):
    folder = train("first", "trainer.max_steps=1").path / "model"
    source = nlp_lstm.load(folder).task
    with source.evaluating():
        maps = source.inspect("the cat").maps
    assert [len(each.values) for each in maps if each.title.startswith("cell state")] == [12, 12, 8]

    start = [f"model.init_from={folder}", "trainer.max_steps=1", "optimizer.lr=1e-9"]
    assert train_command(*tiny_lm, *start, f"run_dir={tmp_path / 'lm'}") == 0
    torch.testing.assert_close(nlp_lstm.load(tmp_path / "lm/model").task.state_dict(), source.state_dict())

    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(f"the cat {n},{n % 2}\n" for n in range(20)))
    rows = ["task=sentiment", f"data.train={tmp_path / 'rows.csv'}", "logger=none", "logger.plots=false"]
    assert train_command(*rows, *start, "trainer.accelerator=cpu", f"run_dir={tmp_path / 'rows'}") == 0
    stack = nlp_lstm.load(tmp_path / "rows/model").task.encoder.recurrent
    assert stack.num_layers == 2
    torch.testing.assert_close(stack.weight_hh_l1, source.network.readers[0].recurrent.weight_hh_l1)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.val=none", "averaging.patience needs validation data"),
        ("averaging.start=0.5", "Set only one"),
        ("model.num_layers=1", "model.last_hidden_size needs"),
    ],
)
def test_settings_that_cannot_go_together_are_named(train, capsys, setting, message):
    train("run", setting, exit_code=1)
    assert message in capsys.readouterr().err
