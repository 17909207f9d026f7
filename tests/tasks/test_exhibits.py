"""Each task's examples and pictures, and `inspect`."""

import csv
import html
import io
import json
import re
import warnings

import matplotlib
import pytest
import torch
from PIL import Image

import nlp_lstm
from nlp_lstm import pictures
from nlp_lstm.cli.main import main
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.tasks.class_metrics import confusion_picture
from nlp_lstm.tasks.exhibits import MOST_TOKENS, HeatMap, Picture
from nlp_lstm.tasks.lm import LanguageModel
from nlp_lstm.tasks.lm_network import LanguageModelSettings
from nlp_lstm.training.console import harmless

SMALL = ["model.hidden_size=8", "model.embedding_size=8", "logger=none", "trainer.max_steps=2"]
AWKWARD = ["$a^$", r"$\nothing$", "<b>", "**日本**", "नमस्ते", "\x1b[2J\n", " ", ""]


@pytest.fixture
def train(train_command, tmp_path, monkeypatch):
    """Returns the model, the rows of examples.html, and the pictures that the run would have drawn."""

    def run(*arguments):
        drawn = {}
        monkeypatch.setattr(pictures, "draw_curves", lambda *_: b"")
        monkeypatch.setattr(pictures, "draw", lambda picture: drawn.update({picture.name: picture}) or b"")
        assert train_command(*SMALL, *arguments, f"run_dir={tmp_path / 'run'}") == 0
        assert {path.stem for path in tmp_path.glob("run/plots/*.png")} == {"learning_curves", *drawn}
        monkeypatch.undo()
        page = (tmp_path / "run/examples.html").read_text(encoding="utf-8")
        rows = [re.findall("<td>(.*?)</td>", row) for row in page.split("<tr>")[2:]]
        return nlp_lstm.load(tmp_path / "run/model"), [list(map(html.unescape, row)) for row in rows], drawn

    return run


def maps_of(task, text):
    with task.evaluating():
        return {each.title: each for each in task.inspect(text).maps}


def test_a_classifier_shows_its_worst_mistakes_first(train, tmp_path, capsys):
    labels = AWKWARD[:3]
    examples = [(f"<i> {'$x$ ' * (index % 7)}*{index}*", labels[index % 3]) for index in range(60)]
    with (tmp_path / "texts.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *examples])
    data = [f"data.{split}={tmp_path / 'texts.csv'}" for split in ("train", "val")]
    model, rows, drawn = train(
        "task=sentiment", "tokenizer=char", "model.pooling=attention", "model.class_evidence=false", *data
    )
    records = model.predict([text for text, _ in examples])
    mistakes = sorted(
        (record["probabilities"][label], [text, label, record["label"]])
        for (text, label), record in zip(examples, records, strict=True)
        if record["label"] != label
    )
    assert len(rows) == 20 and [row[:3] for row in rows] == [row for _, row in mistakes[:20]]

    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    (confusion,) = drawn["confusion_matrix"].maps
    assert confusion.values.tolist() == [
        [metrics.get(f"val/confusion/{true}/{found}", 0) for found in confusion.columns]
        for true in confusion.rows
    ]
    for each in (*drawn["attention"].maps, maps_of(model.task, "<i> *1*")["attention"]):
        assert each.values.shape == (1, len(each.columns)) and float(each.values.sum()) == pytest.approx(1)

    def inspect(text, out):
        capsys.readouterr()
        return main(["inspect", str(tmp_path / "run/model"), "--text", text, "--out", str(tmp_path / out)])

    assert inspect("$x^$ <i>", "new/picture.png") == 0
    assert Image.open(tmp_path / "new/picture.png").format == "PNG"
    assert inspect("", "empty.png") == 1 and "no tokens" in capsys.readouterr().err
    assert inspect("x", "texts.csv") == 1 and "must end in .png" in capsys.readouterr().err


def test_a_tagger_marks_the_words_that_it_gets_wrong(train, tmp_path):
    for split, copies in (("train", 3), ("val", 1)):  # A character that is seen once is read as unknown.
        (tmp_path / f"{split}.conll").write_text("Fly V\nto P\n<b> N\n\nRome N\nwaits V\n\nGo V\n\n" * copies)
    data = [f"data.{split}={tmp_path / split}.conll" for split in ("train", "val")]
    model, rows, drawn = train("task=tagging", "optimizer.lr=1e-9", *data)
    expected = []
    for words, tags in ((["Fly", "to", "<b>"], "VPN"), (["Rome", "waits"], "NV"), (["Go"], "V")):
        found = model.predict([words])[0]["tags"]
        marked = [w if t == f else f"[{w}: {t} → {f}]" for w, t, f in zip(words, tags, found, strict=True)]
        if count := sum(part.startswith("[") for part in marked):
            expected.append([" ".join(marked), str(count)])
    assert rows and sorted(rows) == sorted(expected)
    (confusion,) = drawn["confusion_matrix"].maps
    assert confusion.values.sum() == 6 and confusion.values.trace() == 6 - sum(int(row[1]) for row in rows)
    cells = maps_of(model.task, "Rome waits")["cell state"]
    assert cells.values.shape == (16, 2) and cells.columns[0].startswith("Rome [")


def test_a_translator_shows_each_source_beside_its_own_reference(train, tmp_path):
    pairs = {"a b c d": "x", "b": "y z z y x", "c a": "z y"}
    for name, lines in (("a.de", pairs), ("a.en", pairs.values())):
        (tmp_path / name).write_text("\n".join(lines))
    data = [f"data.{split}=[{tmp_path / 'a.de'},{tmp_path / 'a.en'}]" for split in ("train", "val")]
    model, rows, drawn = train("task=seq2seq", "tokenizer=whitespace", *data)
    assert sorted(rows) == [[each, pairs[each], model.predict([each])[0]["text"]] for each in sorted(pairs)]
    (inspected,) = maps_of(model.task, "c a").values()
    assert inspected.columns == ["c", "a", "\n"]
    for each in (inspected, *drawn["attention"].maps):
        assert each.values.shape == (len(each.rows), len(each.columns))
        assert each.values.sum(1).tolist() == pytest.approx([1] * len(each.rows))


def language_model(**settings):
    tokenizer = Tokenizer.fit(TokenizerSettings("char"), ["abc\n"])
    return LanguageModel(tokenizer, LanguageModelSettings(4, 6, **settings)).eval()


@pytest.mark.parametrize(
    ("cell", "titles"),
    [
        ("lstm", ["input gate", "forget gate", "candidate", "output gate", "cell state"]),
        ("lstm1997", ["input gate", "candidate", "output gate", "cell state"]),
        ("gru", ["reset gate", "update gate", "candidate", "hidden state"]),
        ("rnn", ["hidden state"]),
    ],
)
def test_every_cell_shows_its_own_gates_over_the_start_of_a_long_text(cell, titles):
    _, *maps = maps_of(language_model(cell=cell), "abc" * 50).values()
    assert [each.title for each in maps] == titles
    assert all(each.values.shape == (6, MOST_TOKENS) for each in maps)


def test_the_maps_of_each_direction_obey_the_cells_equation_in_its_own_order():
    maps = maps_of(language_model(bidirectional=True), "abcab")
    for way, flipped in (("forward", []), ("backward", [1])):
        cell, forget, admit, new = (
            maps[f"{way}: {title}"].values.flip(flipped)
            for title in ("cell state", "forget gate", "input gate", "candidate")
        )
        torch.testing.assert_close(cell[:, 1:], (forget * cell.roll(1, 1) + admit * new)[:, 1:])


def test_the_losses_of_the_tokens_are_those_of_predict():
    model = language_model()
    (record,) = model.predict(["abca"], 1)
    losses = maps_of(model, "abca\n")["loss on each token"].values
    assert -float(losses.sum()) == pytest.approx(record["log_probability"], rel=1e-5)


def test_of_many_classes_the_most_confused_are_drawn():
    true, predicted = torch.arange(100), torch.arange(100)
    predicted[98] = 99
    (drawn,) = confusion_picture(true, predicted, list(map(str, range(100))), "val").maps
    assert len(drawn.rows) == 40 and drawn.rows[-2:] == ["98", "99"] and drawn.values[-2, -1] == 1


def test_any_label_is_drawn_as_text_without_a_warning(caplog):
    counts = HeatMap(AWKWARD[1], torch.eye(len(AWKWARD)), "count", AWKWARD, AWKWARD)
    with matplotlib.rc_context({"text.usetex": True}), warnings.catch_warnings(action="error"):
        png = pictures.draw(Picture("name", " ".join(AWKWARD), [counts]))
    assert Image.open(io.BytesIO(png)).format == "PNG" and not caplog.records
    assert harmless("a\x1b[2J\tb\n") == "a\\x1b[2J\tb\n"
