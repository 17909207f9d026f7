"""The classifier, from a user's files to predictions."""

import csv
import gzip
import json
import random
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_sequence

import nlp_lstm
from nlp_lstm import model_folder
from nlp_lstm.cli.main import main
from nlp_lstm.data.batch import Shard
from nlp_lstm.data.generated_reviews import generate_reviews
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.class_evidence import ClassEvidence
from nlp_lstm.tasks.class_metrics import class_metrics, class_table, confusion_matrix
from nlp_lstm.tasks.evaluation import sum_totals
from nlp_lstm.tasks.sentiment_data import ClassifierData

CONF = Path(__file__).resolve().parents[2] / "conf"
CUES = {"01": "apple", "no": "brick", "très/bon": "cloud"}
SMALL = {"embedding_size": 8, "hidden_size": 8}


def examples(count, seed=0):
    generator = random.Random(seed)
    rows = []
    for index in range(count):
        label = list(CUES)[index % 3]
        words = [CUES[label], *generator.choices("abcdefgh", k=generator.randint(3, 12))]
        rows.append((" ".join(generator.sample(words, len(words))), label))
    return rows


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def data_of(**settings):
    data = ClassifierData(**{"tokenizer": {"kind": "word"}, "batch_size": 8, **settings})
    data.prepare()
    return data


def decoded(data, split):
    prepared, part = data.prepared, data.prepared.splits[split]
    spans = zip(part.texts.bounds, part.texts.bounds[1:], part.labels, strict=False)
    return [
        (prepared.tokenizer.decode(part.texts.values[start:end]), prepared.labels.names[label])
        for start, end, label in spans
    ]


@pytest.fixture
def table(tmp_path):
    return write_csv(tmp_path / "train.csv", examples(60))


def test_training_then_predicting_and_evaluating(train_command, tmp_path, capsys):
    header, run = ("opinion", "stars"), tmp_path / "run"
    train = write_csv(tmp_path / "train.csv", examples(150), header)
    test = write_csv(tmp_path / "test.csv", examples(30, seed=1), header)
    columns = ["data.text_column=opinion", "data.label_column=stars"]
    settings = [f"data.train={train}", f"data.test={test}", "logger=none", f"run_dir={run}"]
    assert train_command("task=sentiment", *columns, *settings, "trainer.accelerator=cpu") == 0
    assert re.search(r"\n01 +1.000 +1.000 +1.000 +10 +10 +0 +0\n", capsys.readouterr().out)
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test/accuracy"] == metrics["test/f1"] == metrics["test/f1/très/bon"] == 1
    assert metrics["test/confusion/no/no"] == 10

    def output(*arguments):
        assert main([arguments[0], str(run / "model"), *map(str, arguments[1:])]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    (scored,) = output("evaluate", test, "--batch-size", 7)
    assert scored == pytest.approx({k[5:]: v for k, v in metrics.items() if k.startswith("test/")}, rel=1e-4)
    records = output("predict", test)
    assert [record["label"] for record in records] == [label for _, label in examples(30, seed=1)]
    assert list(records[0]["probabilities"]) == list(CUES)
    assert sum(records[0]["probabilities"].values()) == pytest.approx(1)

    renamed = write_csv(tmp_path / "renamed.csv", examples(30, seed=1), ("x", "y"))
    assert output("evaluate", renamed, "--text-column", "x", "--label-column", "y")[0]["accuracy"] == 1
    assert main(["predict", str(run / "model"), str(renamed)]) == 1
    assert "'x', 'y'. Choose one with --text-column" in capsys.readouterr().err
    (tmp_path / "lines.txt").write_text("a brick, b\n\n")
    first, blank = output("predict", tmp_path / "lines.txt")
    assert first["label"] == "no"
    assert blank["label"] in CUES


def test_the_demo_is_learnt_with_its_negation_and_contrast(train_command, tmp_path):
    reviews = generate_reviews()
    assert not dict(reviews["train"]).keys() & dict(reviews["val"] + reviews["test"]).keys()

    assert train_command("task=sentiment", "logger=none", f"run_dir={tmp_path}") == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["test/accuracy"] > 0.97
    texts = ["the plot was dull but the cast was great", "the cast was great but the plot was dull"]
    records = nlp_lstm.load(tmp_path / "model").predict([*texts, "it was not good", "it was not bad"])
    assert [record["label"] for record in records] == ["positive", "negative", "negative", "positive"]


@pytest.mark.parametrize(
    "settings",
    [
        {"pooling": "last"},
        {"pooling": "last", "bidirectional": False, "cell": "gru"},
        {"pooling": "mean", "self_attention": True, "class_evidence": True},
        {"pooling": "max", "num_layers": 2, "layer_norm": True},
        *({"pooling": "attention", "attention": score} for score in ("additive", "dot", "general")),
    ],
    ids=str,
)
def test_a_saved_model_answers_alike_alone_and_beside_a_long_text(table, tmp_path, settings):
    model = data_of(train=table).build_model(**SMALL, **settings, dropout=0.5)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model_folder.save(model, tmp_path / "model")
    texts = ["a brick", "", "a b c cloud " * 200, " "]
    together = nlp_lstm.load(tmp_path / "model").predict(texts)
    for record, alone in zip(together, model.predict(texts, batch_size=1), strict=True):
        assert record["probabilities"] == pytest.approx(alone["probabilities"], abs=1e-5)
    assert together[0]["probabilities"] != together[1]["probabilities"]


def test_ranks_add_up_to_one_rank(table):
    data = data_of(train=table)
    model = data.build_model(**SMALL, class_evidence=True, label_smoothing=0.1, class_weights={"no": 3})

    def gradient(shards):
        model.zero_grad()
        for shard in shards:
            model.step(next(data.training_batches(shard, seed=0).epoch(0)), ()).objective.backward()
        return [parameter.grad for parameter in model.parameters()]

    torch.testing.assert_close(gradient([Shard(rank, 3) for rank in range(3)]), gradient([Shard()]))


def test_class_weights_and_smoothing_change_the_objective_but_not_the_reported_loss(tmp_path):
    data = data_of(train=write_csv(tmp_path / "a.csv", [("a b", "x")] * 6 + [("c", "y")] * 2), val="none")
    (batch,) = data.training_batches(Shard(), seed=0).epoch(0)
    model = data.build_model(**SMALL, class_weights="balanced", label_smoothing=0.2)
    assert model.class_weights.tolist() == pytest.approx([2 / 3, 2])
    losses = -model(batch.tensors["tokens"], batch.host["batch_sizes"]).log_softmax(1)
    smoothed = 6 * 2 / 3 * (0.9 * losses[0, 0] + 0.1 * losses[0, 1])
    smoothed += 2 * 2 * (0.1 * losses[7, 0] + 0.9 * losses[7, 1])
    step = model.step(batch, ())
    torch.testing.assert_close(step.objective, smoothed)
    torch.testing.assert_close(step.totals["loss"], 6 * losses[0, 0] + 2 * losses[7, 1])
    assert data.build_model(**SMALL, class_weights={"y": 5}).class_weights.tolist() == [0.5, 2.5]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("leaves_out", [False, True])
def test_class_evidence_is_the_same_in_the_kernel_and_in_torch(leaves_out, threads, set_threads):
    set_threads(threads)
    torch.manual_seed(0)
    evidence = ClassEvidence((40, 97), classes=3, size=4)
    evidence.counts.random_(4)
    evidence.shares.copy_(torch.tensor([0.2, 0.3, 0.5]))
    tokens = pack_sequence([torch.randint(60, (length,)) for length in range(50, 0, -1)])
    labels = torch.randint(3, (50,)) if leaves_out else None
    found = evidence(tokens, labels)
    expected = evidence.double()(tokens, labels)
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-5, atol=1e-5)


def test_class_evidence_equals_counting_by_hand_without_the_text_itself(tmp_path):
    rows = [("a b a b c", "x"), ("b a c", "y"), ("a b", "y"), ("c", "x")]
    data = data_of(train=write_csv(tmp_path / "a.csv", rows), val="none")
    evidence = ClassEvidence((10, 1009), classes=2, size=4)
    evidence.add_counts(data.prepared.splits["train"])
    (batch,) = data.training_batches(Shard(), seed=0).epoch(0)
    tokens = PackedSequence(batch.tensors["tokens"], batch.host["batch_sizes"])

    def grams(text):
        return [*text.split(), *pairwise(["", *text.split()])]

    def votes(text, counted):
        counts = Counter((gram, label) for other, label in counted for gram in set(grams(other)))
        table = torch.tensor([[counts[gram, label] for label in "xy"] for gram in grams(text)])
        ratios = (1 + table / (4 * torch.tensor([9 / 19, 10 / 19]))).log().sum(0)
        return (ratios - ratios.mean()) / len(text.split()) ** 0.5

    torch.testing.assert_close(evidence(tokens)[1], torch.stack([votes(text, rows) for text, _ in rows]))
    left_out = [votes(row[0], [other for other in rows if other != row]) for row in rows]
    torch.testing.assert_close(evidence(tokens, batch.tensors["labels"])[1], torch.stack(left_out))


def test_metrics_by_hand():
    true, predicted = torch.tensor([0, 0, 0, 1, 1, 2]), torch.tensor([0, 0, 1, 1, 0, 0])
    metrics = class_metrics(confusion_matrix(true, predicted, 4).double(), "abcd")
    assert metrics["accuracy"] == 0.5
    assert (metrics["precision/a"], metrics["recall/a"], metrics["support/a"]) == (0.5, 2 / 3, 3)
    assert metrics["f1"] == pytest.approx((4 / 7 + 1 / 2 + 0) / 3)  # d neither occurs nor is predicted.
    assert metrics["confusion/c/a"] == 1
    assert "confusion/a/c" not in metrics
    assert class_table(metrics, "abcd").splitlines()[3].split()[-5:] == ["1", "1", "0", "0", "0"]


def test_the_split_is_stratified_and_keeps_copies_together(tmp_path):
    rows = examples(150)
    data = data_of(
        train=write_csv(tmp_path / "a.csv", rows + [(text.upper(), label) for text, label in rows]),
        tokenizer={"kind": "word", "lowercase": True},
    )
    train, val = decoded(data, "train"), decoded(data, "val")
    assert sorted(train + val) == sorted(rows * 2)
    assert not set(train) & set(val)
    assert sorted(label for _, label in val) == sorted(list(CUES) * 10)


def test_long_texts_are_whole_unless_cut_on_request(table, caplog):
    long_text = "a " * 3000
    model = data_of(train=table).build_model(**SMALL, pooling="last")
    first, second = model.predict([long_text + "apple", long_text + "brick"], 2)
    assert first != second
    assert "truncated" not in first

    data = data_of(train=table, val=table, max_tokens=6)
    cut = sum(len(text.split()) > 6 for text, _ in examples(60))
    assert f"cuts {cut} of the 60 train texts" in caplog.text
    model = data.build_model(**SMALL, pooling="last")
    assert model.metrics(sum_totals(model, data.evaluation_batches("val", Shard())))["truncated"] == cut
    first, second, short = model.predict([long_text + "apple", long_text + "brick", "a " * 6], 1)
    assert first == second == {**short, "truncated": True}
    assert not short["truncated"]


def test_a_folder_for_each_class(tmp_path, caplog):
    root = tmp_path / "reviews"
    for name in ("neg", "pos/2020"):
        (root / name).mkdir(parents=True)
    (root / "neg" / "1.txt").write_text("bad\nand worse\n")
    (root / "pos" / "2020" / "1.txt.gz").write_bytes(gzip.compress(b"good"))
    (root / "README").write_text("not an example")
    assert decoded(data_of(train=root, val="none"), "train") == [("bad\nand worse", "neg"), ("good", "pos")]
    assert "not read" in caplog.text
    assert "README" in caplog.text


def test_a_folder_of_tables_and_what_is_said_of_empty_rows(tmp_path, caplog):
    write_csv(tmp_path / "1.csv", [("a", "x"), ("", ""), ("", "y")])
    (tmp_path / "2.jsonl").write_text('{"review": "b", "sentiment": 1}\n')
    for _ in range(2):  # The second time from the cache.
        caplog.clear()
        assert decoded(data_of(train=tmp_path, val="none"), "train") == [("a", "x"), ("\n", "y"), ("b", "1")]
        assert re.search("Wholly empty rows skipped in .*1.csv: 1", caplog.text)
        assert re.search("Blank texts kept.*1.csv, line 4", caplog.text)


def test_a_changed_file_is_noticed(table):
    before = data_of(train=table, val="none").fingerprint()
    write_csv(table, examples(60)[::-1])
    after = data_of(train=table, val="none").fingerprint()
    assert [name for name in before if before[name] != after[name]] == ["train split"]


def hub_folder(folder, splits, names=None):
    import datasets

    label = datasets.Value("int64") if names is None else datasets.ClassLabel(names=names)
    features = datasets.Features({"sentence": datasets.Value("string"), "label": label})
    for split, labels in splits.items():
        columns = {"sentence": [f"text {index}" for index in range(len(labels))], "label": labels}
        datasets.Dataset.from_dict(columns, features).to_parquet(folder / "data" / f"{split}.parquet")
    return str(folder)


@pytest.mark.parametrize("names", [["bad", "good"], None])
def test_hidden_labels_of_the_hub_are_never_scored(tmp_path, monkeypatch, caplog, names):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    splits = {"train": [0, 1, 1], "validation": [1, -1], "test": [-1, -1]}
    data = data_of(hub=hub_folder(tmp_path / "set", splits, names))
    assert data.prepared.labels.names == (names or ["0", "1"])
    assert decoded(data, "val") == [("text 0", "good" if names else "1")]
    assert data.evaluation_batches("test", Shard()) is None
    assert re.search(r"hidden label \(-1\) left out of the test split.*: 2", caplog.text)


def test_minus_one_is_a_class_where_training_has_it(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    data = data_of(hub=hub_folder(tmp_path / "set", {"train": [-1, 0, 1], "validation": [-1]}))
    assert decoded(data, "val") == [("text 0", "-1")]


@pytest.mark.parametrize(
    ("train", "val", "message"),
    [
        ("words,label\na,x\n", None, r"Its columns are: 'words', 'label'. Choose one with data.text_column"),
        ("text,label\na,x\nb, \n", None, "train.csv, line 3: this row has no label"),
        ("text,label\na,x\nb,y,z\n", None, "train.csv, line 3: 3 fields"),
        ("text,label\na,x\nb,x\n", None, "train.csv, line 3, has the label 'x'.*two classes"),
        (
            "text,label\na,x\nb,y\n",
            "text,label\na,x\nb,z\n",
            "val.csv, line 3: the label 'z' is not in the tr",
        ),
        ("text,label\na,x\nb,y\n", "text,label\n", "no labelled rows in .*val.csv"),
        ("text,label\na,x\nb,y\n", None, "too few different texts.*data.val=none"),
        ("text,label\n" + "".join(f"a,{n}\n" for n in range(2001)), None, "2,001 different labels"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_data_is_explained(tmp_path, train, val, message):
    (tmp_path / "train.csv").write_text(train)
    (tmp_path / "val.csv").write_text(val or "")
    with pytest.raises(UserError, match=message):
        data_of(train=tmp_path / "train.csv", val=val and tmp_path / "val.csv")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pooling": "sum"}, "model.pooling must be one of last, mean, max, attention"),
        ({"self_attention": True, "heads": 3}, "model.heads must divide"),
        ({"label_smoothing": 1}, "model.label_smoothing must be"),
        ({"class_weights": {"yes": 2}}, "model.class_weights: the label 'yes'"),
        ({"class_weights": [1, 2, 3]}, "must be null, balanced or a mapping"),
    ],
)
def test_bad_settings_are_explained(table, settings, message):
    with pytest.raises(UserError, match=message):
        data_of(train=table).build_model(**SMALL, **settings)


@pytest.mark.parametrize(
    ("choice", "hub"),
    [
        ("data=imdb", "stanfordnlp/imdb"),
        ("data=sst5", "SetFit/sst5"),
        ("data=rotten_tomatoes", "cornell-movie-review-data/rotten_tomatoes"),
        ("data=sst2", "SetFit/sst2"),
        ("experiment=sst2", "SetFit/sst2"),
    ],
)
def test_presets_name_their_data_and_not_the_demo(choice, hub):
    from nlp_lstm.cli.overrides import compose

    assert compose(["task=sentiment", choice], CONF).data.preset == {"hub": hub}
