"""The tagger, through the training command and the Python interface."""

import gzip
import hashlib
import json
import logging
import shutil
from itertools import islice
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import nlp_lstm
from nlp_lstm.cli.train import main
from nlp_lstm.data.batch import Shard
from nlp_lstm.data.entities import find_entities, spell
from nlp_lstm.data.tagging_demo import generate_sentences
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.tagging_data import TaggingData
from nlp_lstm.tasks.tagging_metrics import condensed, count_entities, entity_metrics

CONF = Path(__file__).resolve().parents[2] / "conf"
SIZES = {"embedding_size": 16, "hidden_size": 32, "character_embedding_size": 16, "character_hidden_size": 16}
SMALL = ["task=tagging", *(f"model.{key}={size}" for key, size in SIZES.items()), "trainer.accelerator=cpu"]
SENTENCES = [(each.words, each.tags) for each in islice(generate_sentences("train"), 500)]


def write_columns(path, sentences):
    blocks = ("".join(f"{word}\t{tag}\n" for word, tag in zip(*each, strict=True)) for each in sentences)
    path.write_text("\n".join(blocks))
    return path


def train(run, *arguments):
    assert main([*SMALL, "logger=none", f"run_dir={run}", *map(str, arguments)], CONF) == 0
    return nlp_lstm.load(run / "model"), json.loads((run / "metrics.json").read_text())


def data_of(**settings):
    data = TaggingData(**{"tokenizer": {"kind": "whitespace"}, "batch_size": 8, "val": "none", **settings})
    data.prepare()
    return data


def as_iob1(tags):
    """B- only where an entity follows another of its type."""
    return [
        f"I-{tag[2:]}" if tag[0] == "B" and before[2:] != tag[2:] else tag
        for before, tag in zip(["O", *tags], tags, strict=False)
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagging")
    write_columns(folder / "train.conll", [(words, as_iob1(tags)) for words, tags in SENTENCES[:400]])
    write_columns(folder / "test.conll", SENTENCES[400:])
    return folder


@pytest.fixture(scope="module")
def trained(folder):
    files = [f"data.{split}={folder / split}.conll" for split in ("train", "test")]
    return train(folder / "run", *files, "data.batch_size=16", "optimizer.lr=0.02", "trainer.max_epochs=6")


def test_it_learns_entities_from_iob1_and_evaluate_agrees(trained, folder):
    model, metrics = trained
    assert model.task.crf is not None
    assert metrics["test/f1"] > 0.9
    reported = {name[5:]: value for name, value in metrics.items() if name.startswith("test/")}
    for batch_size in (1, 64):
        assert model.evaluate(folder / "test.conll", batch_size=batch_size) == pytest.approx(
            reported, rel=1e-4
        )
    predicted = [record["tags"] for record in model.predict([words for words, _ in SENTENCES[400:]])]
    true, found = (
        {(row, entity) for row, tags in enumerate(side) for entity in find_entities(tags)}
        for side in ([tags for _, tags in SENTENCES[400:]], predicted)
    )
    assert reported["f1"] == pytest.approx(2 * len(true & found) / (len(true) + len(found)))


def test_offsets_point_into_the_text_as_given(trained):
    text = "\t😀 cafe\u0301: we  flew from Port\u00a0Zorvan to Lima on 3 May."
    (record,) = trained[0].predict([text])
    assert [text[start:end] for start, end in record["offsets"]] == record["tokens"]
    assert record["tokens"][:4] == ["😀", "cafe\u0301", ":", "we"]
    start = text.index("Port")
    assert {"type": "PLACE", "text": "Port\u00a0Zorvan", "start": start, "end": start + 11} in record[
        "entities"
    ]


def test_every_input_has_one_answer_at_any_batch_size_and_order(trained):
    texts = [
        "",
        "they ate rice in Oslo",
        " \t",
        "x" * 5000,
        "to Lima , " * 300,
        [],
        ["", "a b"],
        "\x00 <unk>",
    ]
    together = trained[0].predict(texts)
    assert together == trained[0].predict(texts[::-1], batch_size=1)[::-1]
    assert [len(record["tags"]) for record in together[:7]] == [0, 5, 0, 1, 900, 0, 2]
    for wrong in (None, 3, [3], "\ud800"):
        with pytest.raises(UserError, match="valid Unicode"):
            trained[0].predict([wrong])


def test_files_to_predict_are_read_by_their_names(trained, tmp_path):
    files = {"a.txt": "to Oslo\n", "a.conll": "to\nOslo\n", "a.csv": "text\nto Oslo\n"}
    files |= {
        "a.jsonl": '{"tokens": ["to", "Oslo"]}',
        "a.conllu": "1\tto" + 8 * "\t_" + "\n2\tOslo" + 8 * "\t_",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        inputs = trained[0].task.read_for_prediction(tmp_path / name, "utf-8")
        assert trained[0].predict(inputs) == trained[0].predict(["to Oslo"])


def test_entity_scores():
    true = ["B-A", "I-A", "O", "B-B", "B-A", "B-A"]
    predicted = ["B-A", "O", "O", "I-B", "B-A", "O"]
    metrics = entity_metrics(count_entities(true, predicted, "ABC"), "ABC")
    assert metrics == pytest.approx(
        {"precision": 2 / 3, "recall": 2 / 4, "f1": 4 / 7, "f1/A": 2 / 5, "f1/B": 1}
    )
    assert entity_metrics(count_entities(["O"], ["O"], "A"), "A") == {
        "f1": 0,
        "precision": 0,
        "recall": 0,
    }


@pytest.mark.parametrize("share_outside", [0, 0.7, 1])
def test_a_batch_has_the_entities_of_its_sentences_and_none_across_them(share_outside):
    torch.manual_seed(0)
    names = ["B-A", "I-A", "O", "I-B", "E-B", "S-A"]
    sentences = [
        torch.randint(6, (length, 2)).masked_fill(torch.rand(length, 2) < share_outside, 2)
        for length in sorted([1, 2, 3, 9] * 30, reverse=True)
    ]
    expected = sum(
        count_entities(*([names[tag] for tag in side] for side in tags.T), "AB") for tags in sentences
    )
    packed = pack_sequence(sentences)
    assert count_entities(*condensed(*packed.data.T, packed.batch_sizes, names), "AB").equal(expected)


@pytest.mark.parametrize("scheme", ["BIO", "BIOES", "BILOU"])
def test_even_random_weights_give_valid_sequences_in_the_scheme_of_the_data(tmp_path, scheme):
    sentences = [(words, spell(find_entities(tags), len(tags), scheme)) for words, tags in SENTENCES[:40]]
    model = data_of(train=write_columns(tmp_path / "a.txt", sentences)).build_model(**SIZES)
    torch.nn.init.normal_(model.network.output.weight, std=10)
    records = list(model.predict([words for words, _ in sentences], 8))
    assert any(record["entities"] for record in records)
    for record in records:
        assert record["tags"] == spell(find_entities(record["tags"]), len(record["tags"]), scheme)


def test_plain_tags_get_a_softmax_and_keep_their_names(tmp_path):
    sentences = [(["I", "007", "("], ["I", "01", "-LRB-"]), (["no", "NA"], ["O", "null"])]
    data = data_of(train=write_columns(tmp_path / "a.txt", sentences))
    model = data.build_model(**SIZES)
    assert (model.crf, model.selection) == (None, ("accuracy", "max"))
    assert model.tags.labels.names == ["-LRB-", "01", "I", "O", "null"]
    assert list(next(model.predict(["no"], 1))) == ["tokens", "tags", "offsets"]
    assert data.build_model(**SIZES, output="crf").crf.allowed.all()


@pytest.mark.parametrize("output", ["softmax", "crf"])
def test_ranks_together_take_the_step_of_one(folder, output):
    data = data_of(train=folder / "train.conll", tokenizer={"kind": "bpe", "vocabulary_size": 280})
    model = data.build_model(**SIZES, output=output).double()

    def gradients(ranks):
        batches = [next(data.training_batches(Shard(rank, ranks), 0).epoch(0)) for rank in range(ranks)]
        steps = [model.step(batch, ()) for batch in batches]
        assert {batch.global_count for batch in batches} == {sum(int(step.totals["count"]) for step in steps)}
        return torch.autograd.grad(sum(step.objective for step in steps), list(model.parameters()))

    torch.testing.assert_close(gradients(3), gradients(1))


def test_small_data_gets_small_batches(tmp_path):
    for count, batches in ((80, 10), (960, 48), (3200, 100)):
        path = write_columns(tmp_path / "a.txt", [("ab", "XY")] * count)
        assert len(data_of(train=path, batch_size=None).training_batches(Shard(), 0)) == batches


def test_a_word_is_spelt_once_and_has_the_mean_of_its_subwords(tmp_path):
    path = write_columns(tmp_path / "a.txt", [(["abc", "d", "abc"], "XYX"), (["d", "ef"], "YX")])
    data = data_of(train=path, tokenizer={"kind": "char"})
    (batch,) = data.training_batches(Shard(), 0).epoch(0)
    assert len(batch.tensors["characters"]) == len("abcdef")
    model, seen = data.build_model(**SIZES), []
    model.network.encoder.recurrent.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].data))
    model.step(batch, ())
    table, tokenizer = model.network.encoder.embedding.weight, model.vocabularies.tokenizer
    expected = [table[tokenizer.encode(f" {word}")].mean(0) for word in ("abc", "d", "d", "ef", "abc")]
    torch.testing.assert_close(seen[0][:, :16], torch.stack(expected))


def test_predict_spells_a_word_once_for_all_its_batches(trained, monkeypatch):
    model, sentences = trained[0].task, [words for words, _ in SENTENCES[:16]]
    alone, spelt = list(model.predict(sentences, 1)), []
    monkeypatch.setattr("nlp_lstm.tasks.tagging._SPELT_AT_ONCE", 7)
    with model.network.characters.register_forward_hook(lambda *call: spelt.append(len(call[2]))):
        assert list(model.predict(sentences, 4)) == alone
    assert max(spelt) == 7 and sum(spelt) == len({word for words in sentences for word in words})


def test_every_format_gives_the_same_data(tmp_path, caplog):
    import datasets

    sentences = SENTENCES[:30]
    names = sorted({tag for _, tags in sentences for tag in tags})
    rows = [{"tokens": words, "ner_tags": [names.index(tag) for tag in tags]} for words, tags in sentences]
    columns = write_columns(tmp_path / "a.tsv", sentences)
    expected = data_of(train=columns).fingerprint()

    lines = "".join(json.dumps(row) + "\n" for row in [*rows, {"tokens": [], "ner_tags": []}])
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    with caplog.at_level(logging.WARNING, "nlp_lstm"):
        assert data_of(train=tmp_path / "a.jsonl.gz", tag_names=names).fingerprint() == expected
    assert "a.jsonl.gz, line 31" in caplog.text

    hub = tmp_path / "hub"
    hub.mkdir()
    classes = datasets.Sequence(datasets.ClassLabel(names=names))
    datasets.Dataset.from_list(rows).cast_column("ner_tags", classes).to_parquet(hub / "train.parquet")
    hidden = datasets.Dataset.from_list([{"tokens": ["a"], "ner_tags": [-1]}])
    hidden.cast_column("ner_tags", classes).to_parquet(hub / "test.parquet")
    assert data_of(train=hub / "train.parquet").fingerprint() == expected
    assert data_of(hub=str(hub)).fingerprint() == expected

    (numbered := tmp_path / "numbered").mkdir()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), numbered / "train.parquet")
    assert data_of(preset={"hub": str(numbered), "tag_names": names}).fingerprint() == expected
    source = {"url": columns.as_uri(), "sha256": hashlib.sha256(columns.read_bytes()).hexdigest()}
    assert data_of(preset={"downloads": {"train": source}}).fingerprint() == expected


@pytest.mark.parametrize(
    ("name", "text", "settings", "message"),
    [
        ("a.txt", "a O\nb O\n", {}, "a.txt, line 1: every token from here on has the tag 'O'"),
        ("a.txt", "a O\nb B-X\n\nc 0\n", {}, "a.txt, line 4: '0' is not an entity tag.*data.entities=false"),
        ("a.txt", "a X\nb Y\n", {"val": None}, "too few different sentences"),
        ("a.txt", "a 0\nb 2\n", {"tag_names": ["O", "B"]}, "a.txt, line 2: the tag 2 has no name"),
        ("a.jsonl", '{"tokens": ["a"], "tags": []}', {}, "a.jsonl, line 1: there are 1 tokens but 0 tags"),
        ("a.jsonl", '{"tokens": ["a"], "tags": [" "]}', {}, "a.jsonl, line 1: 'a' has no tag"),
        ("a.jsonl", '{"tokens": ["a"], "tags": [null]}', {}, "a.jsonl, line 1: 'tags' must be a list"),
        ("a.jsonl", '{"tokens": ["a"], "kinds": ["X"]}', {}, "Its columns are: 'tokens', 'kinds'"),
        ("a.csv", "tokens,tags\na b c,X Y\n", {}, "a.csv, line 2: there are 3 tokens but 2 tags"),
    ],
)
def test_bad_input_is_named_with_its_line(tmp_path, name, text, settings, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        data_of(train=tmp_path / name, **settings)


def test_a_tag_seen_only_in_validation_is_refused_unless_allowed(tmp_path):
    files = {"train": tmp_path / "a.txt", "val": tmp_path / "b.txt"}
    files["train"].write_text("a O\nb B-X\n")
    files["val"].write_text("a B-X\nb I-X\n\nc B-Y\n")
    with pytest.raises(UserError, match=r"b.txt, line 4: the label 'B-Y'.*data.allow_unseen_tags=true"):
        data_of(**files)
    assert data_of(**files, allow_unseen_tags=True).build_model(**SIZES).tags.entity_types == ["X", "Y"]


def test_going_on_from_a_tagger(trained, folder, tmp_path):
    saved, texts = folder / "run" / "model", [words for words, _ in SENTENCES[400:]]
    other_sizes = {**SIZES, "character_hidden_size": 8, "output": "softmax"}
    fewer = write_columns(tmp_path / "a.txt", [(["to", "Oslo"], ["O", "B-PLACE"])])
    model = data_of(train=fewer, init_from=saved).build_model(**other_sizes)
    assert [x["tags"] for x in model.predict(texts, 32)] == [x["tags"] for x in trained[0].predict(texts)]

    plain = write_columns(tmp_path / "b.txt", [(["to", "Oslo"], ["ADP", "PROPN"])])
    model = data_of(train=plain, init_from=saved).build_model(**SIZES)
    assert model.crf is None and model.tags.labels.names == ["ADP", "PROPN"]
    for part in ("characters", "encoder"):
        torch.testing.assert_close(*(getattr(x.network, part).state_dict() for x in (model, trained[0].task)))


def test_starting_from_a_language_model(train_command, tiny_lm, folder, tmp_path):
    assert train_command(*tiny_lm, "trainer.max_steps=2", f"run_dir={tmp_path / 'lm'}") == 0
    source = nlp_lstm.load(tmp_path / "lm" / "model").task
    start = [f"data.train={folder / 'test.conll'}", f"model.init_from={tmp_path / 'lm' / 'model'}"]
    train(tmp_path / "run", *start, "trainer.max_steps=1", "optimizer.lr=1e-9")
    shutil.rmtree(tmp_path / "lm")
    encoder = nlp_lstm.load(tmp_path / "run" / "model").task.network.encoder
    torch.testing.assert_close(
        encoder.recurrent.weight_hh_l0, source.network.readers[0].recurrent.weight_hh_l0
    )


def test_pretrained_vectors_are_frozen_and_stay_in_the_model(folder, tmp_path):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("the 1 0 -1\nzanzibar -1 0 1\n")
    start = [f"data.train={folder / 'test.conll'}", f"model.pretrained_embeddings={vectors}"]
    train(tmp_path / "run", *start, "trainer.max_steps=3")
    vectors.unlink()
    task = nlp_lstm.load(tmp_path / "run" / "model").task
    the, other = task.network.encoder.embedding.weight[task.vocabularies.tokenizer.encode("The Zanzibar")]
    assert the[0] > 0 and the[1] == 0 and torch.equal(the, -other)


@pytest.mark.parametrize("header", ["", "token\ttag\n"])
def test_predict_reads_a_tsv_file_as_training_does_unless_it_has_texts(trained, tmp_path, header):
    model, _ = trained
    path = write_columns(tmp_path / "test.tsv", SENTENCES[:3])
    path.write_text(header + path.read_text())
    assert list(model.read_inputs(path)) == [list(words) for words, _ in SENTENCES[:3]]
    path.write_text("id\ttext\n1\tWe flew home.\n")
    assert list(model.read_inputs(path)) == ["We flew home."]
    path.write_text("id\treview\n1\tWe flew home.\n")
    with pytest.raises(UserError, match="--text-column"):
        model.read_inputs(path)
