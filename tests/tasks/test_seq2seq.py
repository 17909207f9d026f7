"""The translator, from its data to its predictions."""

import itertools
import json
import logging
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sacrebleu
import torch

import nlp_lstm
from nlp_lstm import model_folder
from nlp_lstm.cli.main import main
from nlp_lstm.cli.overrides import compose
from nlp_lstm.cli.train import main as train
from nlp_lstm.data.batch import Shard
from nlp_lstm.data.pairs import decode_sentence
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.evaluation import sum_totals
from nlp_lstm.tasks.seq2seq_data import TranslatorData
from nlp_lstm.tasks.seq2seq_metrics import overlap_counts, overlap_scores

CONF = Path(__file__).resolve().parents[2] / "conf"
SMALL = {"embedding_size": 8, "hidden_size": 8}
WORDS = {"Hund": "dog", "Café": "café", "läuft": "runs", "Zoë": "Zoë", "rot": "red", "und": "and"}
INPUTS = ["Hund und Zoë.", "", "Café rot läuft und Hund!", " ", "Zoë läuft."]


def sentences(count, seed):
    generator = random.Random(seed)
    for _ in range(count):
        words, mark = generator.sample(list(WORDS), generator.randint(2, 5)), generator.choice(".!")
        yield " ".join(words) + mark, " ".join(map(WORDS.get, words)) + mark


def aligned(stem, pairs):
    files = [stem.with_suffix(suffix) for suffix in (".de", ".en")]
    for file, lines in zip(files, zip(*pairs, strict=True), strict=True):
        file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return files


def data_of(kind="word", **settings):
    tokenizer = {"kind": kind, "vocabulary_size": 300}
    return TranslatorData(**{"tokenizer": tokenizer, "batch_size": 4, "val": "none", **settings})


def decoded(data, split="train"):
    pairs, tokenizers = data.prepared.splits[split], data.prepared.tokenizers
    return [
        tuple(
            decode_sentence(tokenizer, side.values[side.bounds[index] : side.bounds[index + 1] - 1])
            for side, tokenizer in ((pairs.sources, tokenizers.source), (pairs.targets, tokenizers.target))
        )
        for index in range(len(pairs))
    ]


def texts(records):
    return [record["text"] for record in records]


@pytest.fixture(scope="module")
def test_files(tmp_path_factory):
    hard = [("", "nothing to translate"), ("Hund rot.", ""), ("Hund und " * 12, "dog and " * 12)]
    return aligned(tmp_path_factory.mktemp("pairs") / "test", [*sentences(40, seed=1), *hard])


@pytest.fixture(scope="module")
def run(tmp_path_factory, test_files):
    folder = tmp_path_factory.mktemp("translator")
    source, target = aligned(folder / "train", list(sentences(600, seed=0)))
    arguments = [
        *("task=seq2seq", f"data.train=[{source},{target}]", "data.test=[{},{}]".format(*test_files)),
        *("data.max_tokens=10", "data.batch_tokens=100", "data.val_beam_size=1", "model.beam_size=3"),
        *("model.embedding_size=32", "model.hidden_size=32", "model.dropout=0", "optimizer.lr=0.02"),
        *("trainer.max_epochs=8", "trainer.check_val_every_n_epoch=4", "trainer.accelerator=cpu"),
        *("trainer.precision=32-true", "logger=none", f"run_dir={folder / 'run'}"),
    ]
    assert train(arguments, CONF) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def model(run):
    return nlp_lstm.load(run / "model")


@pytest.fixture
def files(tmp_path):
    return aligned(tmp_path / "train", list(sentences(20, seed=0)))


def test_it_learns_and_keeps_case_accents_and_punctuation(model):
    records = model.predict(INPUTS)
    assert texts(records) == ["dog and Zoë.", "", "café red runs and dog!", "", "Zoë runs."]
    assert all(record.keys() == {"text", "score"} and record["score"] <= 0 for record in records)


def test_the_run_and_the_command_report_sacrebleus_scores_of_every_pair(run, model, test_files, capsys):
    sources, references = (file.read_text(encoding="utf-8").splitlines() for file in test_files)
    outputs = texts(model.predict(sources))
    reported = json.loads((run / "metrics.json").read_text())
    assert main(["evaluate", str(run / "model"), *map(str, test_files)]) == 0
    printed = capsys.readouterr()
    for name, metric in (("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF())):
        score = metric.corpus_score(outputs, [references]).score
        assert 50 < score == reported[f"test/{name}"] == json.loads(printed.out)[name] < 100
        assert f"{name} signature: {metric.get_signature()}" in printed.err
        assert reported[f"val/{name}"] > 90


def test_counts_add_up_to_the_corpus_scores():
    outputs = ["A dog runs, fast.", "", "the the the the", "Ça va très bien aujourd'hui", "same"]
    references = ["A dog runs very fast.", "missing", "", "Ça va très bien aujourd'hui !", "same "]
    parts = [overlap_counts(outputs[part], references[part]) for part in (slice(2), slice(2, None))]
    assert overlap_scores({name: (parts[0][name] + parts[1][name]).double() for name in parts[0]}) == {
        "bleu": sacrebleu.corpus_bleu(outputs, [references]).score,
        "chrf": sacrebleu.corpus_chrf(outputs, [references]).score,
        "exact_match": 0.2,
    }


def test_the_counts_are_the_librarys_for_any_texts():
    draw, pieces = random.Random(0), [*"aab  .,-1\u00e9\u00a0\0\U0001f600", "the ", "the ", "&amp;"]
    for pairs, most in itertools.product([1, 2, 20], [0, 3, 8, 40]):
        outputs, references = (
            ["".join(draw.choices(pieces, k=draw.randint(0, most))) for _ in range(pairs)] for _ in range(2)
        )
        outputs[-1] += references[-1]
        counts = overlap_counts(outputs, references)
        for name, metric in (("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF())):
            expected = torch.tensor(metric._extract_corpus_statistics(outputs, [references])).sum(0)
            assert torch.equal(counts[name], expected)


def test_changed_weights_reach_the_next_prediction(run):
    task = nlp_lstm.load(run / "model").task
    assert next(task.predict(["3 May 2001"], 1))["text"]
    task.network.output_bias.data[task.tokenizers.target.line_end] = 1e4
    assert not next(task.predict(["3 May 2001"], 1))["text"]


def test_ranks_sum_to_the_metrics_of_one(run, model, files, test_files):
    data = data_of(train=files, test=test_files, init_from=run / "model")
    shares = [sum_totals(model.task, data.evaluation_batches("test", Shard(rank, 3))) for rank in range(3)]
    totals = {name: sum(share[name] for share in shares) for name in shares[0]}
    assert model.task.metrics(totals) == pytest.approx(model.evaluate(*test_files, batch_size=7), rel=1e-5)


def test_ranks_sum_to_the_gradient_of_one(files):
    data = data_of(train=files)
    task, pairs = data.build_model(**SMALL), data.prepared.splits["train"]

    def gradients(ranks):
        batches = [pairs.collate(torch.arange(3).numpy(), Shard(rank, ranks)) for rank in range(ranks)]
        objective = sum(task.step(batch, ()).objective for batch in batches)
        return torch.autograd.grad(objective, list(task.parameters()))

    torch.testing.assert_close(gradients(3), gradients(1))


def test_label_smoothing_stays_out_of_evaluation(files):
    data = data_of(train=files, val=files)
    plain, smoothed = (data.build_model(**SMALL, label_smoothing=share) for share in (0.0, 0.3))
    smoothed.load_state_dict(plain.state_dict())
    batch = next(data.training_batches(Shard(), seed=0).epoch(0))
    assert plain.step(batch, ()).objective != smoothed.step(batch, ()).objective
    assert plain.eval().step(batch, ()).objective == smoothed.eval().step(batch, ()).objective


def test_options_hold_for_one_call_in_any_thread(model):
    calls = [{}, {"max_length": 2}, {"n_best": 5}, {"beam_size": 1, "attention": True}, {"seed": 1}] * 3
    expected = [model.predict(INPUTS, **options) for options in calls]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda options: model.predict(INPUTS, **options), calls)) == expected
    assert expected[0] == expected[5] != expected[1]
    assert model.task.search.beam_size == 3


def test_an_n_best_list_is_ranked_and_may_be_wider_than_the_saved_beam(model):
    (record,) = model.predict(INPUTS[:1], n_best=5)
    scores = [entry["score"] for entry in record["n_best"]]
    assert len(scores) == 5
    assert scores == sorted(scores, reverse=True)
    assert record["n_best"][0] == {"text": record["text"], "score": record["score"]}


def test_attention_belongs_to_its_own_input(model):
    # The longest source has the shortest output, so the two sides are packed in different orders.
    inputs = [*INPUTS, "qqqqqqqqqq Hund."]
    for text, record in zip(inputs, model.predict(inputs, attention=True), strict=True):
        assert "".join(record["source_tokens"]).strip() == text.strip()
        assert "".join(record["target_tokens"]).strip() == record["text"]
        weights = torch.tensor(record["attention"])
        assert weights.shape == (len(record["target_tokens"]), len(record["source_tokens"]))
        torch.testing.assert_close(weights.sum(1), torch.ones(len(weights)))
        (alone,) = model.predict([text], attention=True)
        torch.testing.assert_close(weights, torch.tensor(alone["attention"]), atol=1e-4, rtol=0)


def test_samples_follow_the_seed_and_differ_between_inputs(model):
    def draw(seed, batch_size=None):
        return texts(model.predict(INPUTS[:1] * 6, batch_size=batch_size, temperature=3, seed=seed))

    assert draw(1) == draw(1, batch_size=2) != draw(2)
    assert len(set(draw(1))) > 1
    assert texts(model.predict(INPUTS, temperature=0)) == texts(model.predict(INPUTS, beam_size=1))


def test_the_commands_read_tables(run, tmp_path, capsys):
    table = tmp_path / "pairs.csv"
    table.write_text("id,en,de\n1,dog and Zoë.,Hund und Zoë.\n", encoding="utf-8")
    on_table = [str(run / "model"), str(table), "--source-column", "de"]
    assert main(["predict", *on_table, "--n-best", "2", "--attention", "--no-repeat-ngram", "2"]) == 0
    assert main(["evaluate", *on_table, "--target-column", "en", "--beam-size", "1"]) == 0
    record, metrics = map(json.loads, capsys.readouterr().out.splitlines())
    assert (record["text"], len(record["n_best"]), len(record["attention"])) == ("dog and Zoë.", 2, 5)
    assert metrics["exact_match"] == 1
    assert main(["evaluate", *on_table]) == 1
    assert "Choose one with --target-column" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_size": 0}, "1 or more"),
        ({"beam_size": 2, "temperature": 0.5}, "temperature asks for sampling, and beam_size for a search"),
        ({"beams": 2}, "no option beams"),
        ({"attention": "yes"}, "true or false"),
    ],
)
def test_wrong_options_are_refused(model, options, message):
    with pytest.raises(UserError, match=message):
        model.predict(INPUTS, **options)


def test_empty_and_long_pairs_are_reported_and_left_out_of_training_only(tmp_path, caplog):
    pairs = [("a b", "c"), (" ", "c"), ("a", ""), ("a", "c c c"), ("b", "c c")]
    files = aligned(tmp_path / "pairs", pairs)
    for _ in range(2):  # The second time from the cache.
        caplog.clear()
        data = data_of(train=files, test=files, max_tokens=2)
        with caplog.at_level(logging.WARNING):
            data.prepare()
        assert "2 of the 5 train pairs have an empty side, and are left out" in caplog.text
        assert f"max_tokens=2, and are scored all the same. The first is {files[0]}, line 4." in caplog.text
    assert decoded(data) == [pairs[0], pairs[-1]]
    assert data.prepared.splits["test"].references == [target for _, target in pairs]
    with pytest.raises(UserError, match=r"No pair .* can be trained on. 2 of the 3 train pairs"):
        data_of(train=aligned(tmp_path / "unfit", pairs[1:4]), max_tokens=2).prepare()


def test_an_edited_file_is_noticed_and_validation_has_its_own_sources(tmp_path):
    files = aligned(tmp_path / "train", [(f"n {index // 2}", "x") for index in range(40)])
    data = data_of("char", train=files, val=None)
    trained, held = ({source for source, _ in decoded(data, split)} for split in ("train", "val"))
    assert (len(trained - held), len(held)) == (18, 2)
    files[1].write_text("y\n" * 40)
    assert data_of("char", train=files, val=None).fingerprint() != data.fingerprint()


@pytest.mark.parametrize("nested", [False, True])
def test_the_hub(tmp_path, monkeypatch, nested):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (folder := tmp_path / "set").mkdir()
    for split, target in (("train", "dog"), ("validation", "dog"), ("test", "")):
        row = {"en": target, "de": "Hund"}
        (folder / f"{split}.jsonl").write_text(json.dumps({"translation": row} if nested else row) + "\n")
    preset = {**compose(["task=seq2seq", "data=multi30k"], CONF).data.preset, "hub": str(folder)}
    data = data_of(preset=preset, val=None)
    assert decoded(data) == decoded(data, "val") == [("Hund", "dog")]
    assert data.evaluation_batches("test", Shard()) is None
    assert "no targets in the test split" in data.prepared.notes[0]
    assert decoded(data_of(preset=preset, source_column="en")) == [("dog", "Hund")]
    assert decoded(data_of(hub=str(folder), source_column="de", target_column="en")) == [("Hund", "dog")]


def test_a_saved_model_keeps_its_vocabulary_search_and_columns(tmp_path):
    table = tmp_path / "pairs.tsv"
    table.write_text("words\tdigits\n" + "seventy-seven thousand seven hundred\t7\n")
    data = data_of("char", train=table, target_column="words", joint_vocabulary=True)
    task = data.build_model(**SMALL, share_embeddings=True, beam_size=2, select_by="loss")
    assert task.selection == ("loss", "min")
    with torch.no_grad():
        task.network.output_bias[task.tokenizers.target.line_end] = -1e4
    model_folder.save(task, tmp_path / "model")
    model = nlp_lstm.load(tmp_path / "model")
    assert model.task.tokenizers.joint
    assert model.task.search.beam_size == 2
    assert list(model.read_inputs(table)) == ["7"]
    # It never ends by itself, which shows the limit.
    assert len(model.predict(["7"])[0]["text"]) >= len("seventy-seven thousand seven hundred")
    with pytest.raises(UserError, match=r"needs data\.joint_vocabulary"):
        data_of(train=table, target_column="words").build_model(**SMALL, share_embeddings=True)


def test_training_goes_on_from_a_translator(run, model, tmp_path):
    data = data_of(train=aligned(tmp_path / "more", [("neu", "new")]), init_from=run / "model")
    task = data.build_model(**SMALL, beam_size=3)
    assert list(task.predict(INPUTS, 64)) == model.predict(INPUTS)


def test_vectors_or_a_language_model_start_the_source_side(files, tmp_path):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("Hund 1 0 0\nrot 0 1 0\nKatze 0 0 1\n")
    task = data_of(train=files, pretrained_embeddings=vectors).build_model(**SMALL)
    table = task.network.encoder.embedding.weight
    assert (table.shape[1], table.requires_grad) == (3, False)
    assert table[task.tokenizers.source.encode("Katze")[0]].argmax() == 2
    assert "Katze" not in task.tokenizers.target.entries

    folder = CONF.parent / "tests/released/format_1/lm/run/model"
    task, language_model = (
        data_of(train=files, init_from=folder).build_model(**SMALL),
        nlp_lstm.load(folder).task,
    )
    assert task.tokenizers.source.entries == language_model.tokenizer.entries
    assert "café" in task.tokenizers.target.entries
    assert torch.equal(
        task.network.encoder.recurrent.weight_hh_l0, language_model.network.readers[0].recurrent.weight_hh_l0
    )
