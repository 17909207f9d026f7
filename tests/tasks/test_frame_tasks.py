"""The classifier, the transcriber and the captioner on frames, from a manifest to their predictions."""

import io
import itertools
import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch.nn.utils.rnn import PackedSequence

import nlp_lstm
from nlp_lstm.cli.main import main
from nlp_lstm.cli.train import main as train
from nlp_lstm.data.batch import Shard
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.captioning_data import CaptionerData
from nlp_lstm.tasks.error_rates import error_counts, error_rates
from nlp_lstm.tasks.evaluation import sum_totals
from nlp_lstm.tasks.frames_data import FrameClassifierData
from nlp_lstm.tasks.seq2seq_data import TranslatorData, seq2seq_data
from nlp_lstm.tasks.transcribe_data import TranscriberData

CONF = Path(__file__).resolve().parents[2] / "conf"
WORDS = ("ab", "ba", "aab", "c")
SMALL = [
    *("model.hidden_size=16", "model.embedding_size=16", "model.num_layers=1", "model.dropout=0"),
    *(
        "data.batch_size=8",
        "optimizer.lr=0.03",
        "trainer.max_epochs=10",
        "trainer.check_val_every_n_epoch=10",
    ),
    *("trainer.accelerator=cpu", "trainer.precision=32-true", "logger=none", "logger.plots=false"),
]
# For each task, its own settings, the key of its answer, and the metric that is 1 if all are right.
TASKS = {
    "frames": (["model.pooling=attention"], "label", "accuracy"),
    "transcribe": (
        ["model.layer_norm=false", "data.stack=3", "trainer.max_epochs=20"],
        "text",
        "exact_match",
    ),
    "seq2seq": (["tokenizer=char"], "text", "exact_match"),
}
CHARACTERS = {"tokenizer": {"kind": "char"}, "batch_size": 2}


def said(word, random):
    """Each letter raises a feature of its own for some frames. The features are far from standard."""
    places = [place for letter in word for place in ["abc".index(letter)] * random.integers(4, 7) + [3] * 3]
    return 1000 + 50 * np.eye(4)[places] + random.normal(0, 3, (len(places), 4))


def manifest(path, rows):
    for index, (frames, _) in enumerate(rows):
        np.save(path.with_name(f"{path.stem}{index}.npy"), frames)
    path.write_text(
        "path,text\n" + "".join(f"{path.stem}{at}.npy,{text}\n" for at, (_, text) in enumerate(rows))
    )
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("frames"), np.random.default_rng(0)
    for split, copies in (("train", 16), ("test", 1)):
        manifest(folder / f"{split}.csv", [(said(word, random), word) for word in WORDS * copies])
    return folder


def run(task, files, folder, *settings):
    data = [f"data.{split}={files / split}.csv" for split in ("train", "test")]
    return train([f"task={task}", *SMALL, *TASKS[task][0], *data, *settings, f"run_dir={folder}"], CONF)


@pytest.fixture(scope="module", params=TASKS)
def trained(request, files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert run(request.param, files, folder) == 0
    return request.param, folder


def test_it_learns_and_evaluate_repeats_the_runs_figures(trained, files):
    task, folder = trained
    metrics = json.loads((folder / "metrics.json").read_text())
    assert metrics[f"test/{TASKS[task][2]}"] == 1
    found = nlp_lstm.load(folder / "model").evaluate(files / "test.csv", batch_size=3)
    assert found == pytest.approx({key: metrics[f"test/{key}"] for key in found}, rel=1e-4, abs=1e-6)


def test_a_manifest_standard_input_and_arrays_agree(trained, files, capsys, monkeypatch):
    task, folder = trained
    paths, key = [files / f"test{index}.npy" for index in range(len(WORDS))], TASKS[task][1]
    expected = nlp_lstm.load(folder / "model").predict([np.load(path) for path in paths])
    assert [record[key] for record in expected] == list(WORDS)
    lines = "".join(f"{path}\n" for path in paths).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines)))
    (files / f"{task}.csv").write_text("old,new\n" + "".join(f"lost.npy,{path.name}\n" for path in paths))
    for arguments in ([], [files / "test.csv"], [files / f"{task}.csv", "--source-column", "new"]):
        capsys.readouterr()
        assert main(["predict", str(folder / "model"), *map(str, arguments)]) == 0
        assert list(map(json.loads, capsys.readouterr().out.splitlines())) == expected


def test_an_empty_row_keeps_its_place_among_the_answers(trained, files):
    model, key = nlp_lstm.load(trained[1] / "model"), TASKS[trained[0]][1]
    (files / "gaps.csv").write_text("path,note\n,\ntest0.npy,\n\ntest1.npy,\n,\n")
    records = model.predict(model.read_inputs(files / "gaps.csv"))
    assert [record[key] for record in records] == [None, WORDS[0], None, WORDS[1], None]


def test_exhibits_and_inspect_draw_over_the_steps(trained, files):
    model = nlp_lstm.load(trained[1] / "model").task
    with model.evaluating():
        table, *pictures = model.exhibits(model.read_for_evaluation([files / "test.csv"], 3, "utf-8"), "test")
        inspected = model.inspect(np.tile(np.load(files / "test0.npy"), (30, 1)))
        listed, named = (model.inspect(str(files / name)).maps[0] for name in ("test.csv", "test0.npy"))
    assert listed.values.equal(named.values)
    right = {(f"test{index}.npy", word, word) for index, word in enumerate(WORDS)}
    assert {row[:3] for row in table.rows} == (set() if trained[0] == "frames" else right)
    assert all(each.values.shape[1] == len(each.columns) for shown in pictures for each in shown.maps)
    assert "the first 100 of" in inspected.title and {each.values.shape[1] for each in inspected.maps} == {
        100
    }


def test_init_from_keeps_the_weights_and_the_scaling(trained, files, tmp_path):
    task, folder = trained
    for split in ("train", "test"):
        manifest(tmp_path / f"{split}.csv", [(np.load(files / "test3.npy") + 9, "c")] * 2)
    settings = [
        "model.hidden_size=5",
        "data.stack=3",
        "data.val=none",
        "optimizer.lr=1e-9",
        "trainer.max_epochs=1",
    ]
    assert run(task, tmp_path, tmp_path / "run", f"model.init_from={folder / 'model'}", *settings) == 0
    before, after = (nlp_lstm.load(each / "model").task.state_dict() for each in (folder, tmp_path / "run"))
    torch.testing.assert_close(after, before)


def test_scaling_is_fitted_on_the_training_split_alone(tmp_path):
    rows = [(np.array([[index, 5.0], [index + 1, 5.0]]), "ab"[index % 2]) for index in range(20)]
    data = FrameClassifierData(train=manifest(tmp_path / "rows.csv", rows), batch_size=2)
    kept = np.concatenate([rows[int(Path(name).stem[4:])][0] for name in data.prepared.splits["train"].names])
    layer = data.build_model(embedding_size=4, hidden_size=4).encoder.embedding
    assert len(kept) == 36 and sorted(data.prepared.splits["val"].targets) == ["a", "b"]
    assert layer.mean.tolist() == pytest.approx(kept.mean(0))
    assert layer.deviation.tolist() == pytest.approx([kept[:, 0].std(), 1])


@pytest.mark.parametrize("task", TASKS)
def test_it_trains_in_mixed_precision(files, tmp_path, task):
    assert run(task, files, tmp_path, "trainer.precision=bf16-mixed", "trainer.max_steps=2") == 0
    assert math.isfinite(json.loads((tmp_path / "metrics.json").read_text())["test/loss"])


def test_a_changed_file_is_noticed(tmp_path):
    path = manifest(tmp_path / "rows.csv", [(np.ones(3), "a"), (np.zeros(3), "b")])
    before = FrameClassifierData(train=path, val="none", batch_size=2).fingerprint()
    np.save(tmp_path / "rows1.npy", np.full(3, 2.0))
    assert FrameClassifierData(train=path, val="none", batch_size=2).fingerprint() != before


@pytest.mark.parametrize(
    ("labels", "message"), [(["a", " "], "line 3: this sequence has no label"), ("aa", "two classes")]
)
def test_bad_labels_are_named(tmp_path, labels, message):
    path = manifest(tmp_path / "rows.csv", [(np.ones(3), label) for label in labels])
    with pytest.raises(UserError, match=message):
        FrameClassifierData(train=path, val="none", batch_size=2).prepare()


def transcriber_data(tmp_path, rows):
    random = np.random.default_rng(0)
    path = manifest(tmp_path / "rows.csv", [(random.normal(size=(steps, 2)), text) for steps, text in rows])
    return TranscriberData(train=path, val=path, **CHARACTERS)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_loss_sums_every_alignment_and_leaves_out_what_is_too_long(tmp_path, caplog, device):
    rows = [(4, "aa"), (2, "aa"), (3, "ab"), (2, "")]
    data = transcriber_data(tmp_path, rows)
    data.prepare()
    assert "1 of the 4 train sequences have a transcript too long" in caplog.text and "line 3" in caplog.text
    assert sum(len(batch.texts) for batch in data.training_batches(Shard(), 0).epoch(0)) == 3
    model, expected = data.build_model(embedding_size=4, hidden_size=4).to(device), 0
    letters = [entry.strip() for entry in model.tokenizer.entries]
    for steps, (_, text) in zip(data.prepared.splits["val"].sequences(), rows, strict=True):
        with model.evaluating():
            sizes = torch.ones(len(steps), dtype=torch.long)
            chances = model(torch.tensor(steps, device=device), sizes).data.exp().tolist()
        total = sum(
            math.prod(row[token] for row, token in zip(chances, path, strict=True))
            for path in itertools.product(range(len(letters)), repeat=len(steps))
            if "".join(letters[token] for token, _ in itertools.groupby(path)) == text
        )
        expected -= math.log(total) if total else 0
    metrics = model.metrics(sum_totals(model, data.evaluation_batches("val", Shard())))
    assert (metrics["loss"], metrics["too_long"]) == (pytest.approx(expected / 5, rel=1e-4), 1)
    one_by_one = model.read_for_evaluation([tmp_path / "rows.csv"], 1, "utf-8")
    assert model.metrics(sum_totals(model, one_by_one)) == pytest.approx(metrics, rel=1e-4)


def test_with_every_transcript_too_long_the_setting_is_named(tmp_path):
    with pytest.raises(UserError, match=r"nothing to train on.*data\.stack"):
        transcriber_data(tmp_path, [(1, "ab")]).prepare()


def test_greedy_decoding_merges_runs_and_never_writes_unknown(tmp_path):
    model = transcriber_data(tmp_path, [(9, "a b")]).build_model(embedding_size=4, hidden_size=4)
    path = [model.tokenizer.entries.index(entry) for entry in [*" aa\na  \n b", "<unk>"]]
    scores = torch.full((len(path), len(model.tokenizer)), -9.0)
    scores[:, model.tokenizer.line_end] = -5
    scores[range(len(path)), path] = -0.5
    records = model._decode(PackedSequence(scores, torch.ones(len(path), dtype=torch.long)))
    assert list(records) == [{"text": "aa b", "score": -10}]


def test_error_rates_are_of_the_whole_split():
    parts = error_counts(["kitten"], ["sitting"]), error_counts(["a b c", "x", "no"], ["a c", "", "no"])
    rates = error_rates({name: parts[0][name] + parts[1][name] for name in parts[0]})
    assert rates == pytest.approx({"cer": (3 + 2 + 1) / 12, "wer": 3 / 4, "exact_match": 1 / 4})


def test_a_model_of_audio_reads_files_and_samples_alike(tmp_path):
    samples = np.random.default_rng(0).normal(0, 0.1, (4000, 2)).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", samples, 16000, "FLOAT")
    (tmp_path / "rows.csv").write_text("audio,sentence\na.wav,Hello  THERE\n")
    data = TranscriberData(
        train=tmp_path / "rows.csv", val="none", tokenizer={"kind": "char", "lowercase": True}, batch_size=1
    )
    model = data.build_model(embedding_size=4, hidden_size=4)
    from_file, from_samples = model.predict([tmp_path / "a.wav", (samples, 16000)], 1)
    assert from_file == from_samples and data.splits["train"].references == ["hello there"]


def test_seq2seq_tells_frames_from_text(files, tmp_path):
    (tmp_path / "texts.csv").write_text("source,target\nplay a.wav,x\nstop,y\n")
    assert isinstance(seq2seq_data(train=tmp_path / "texts.csv", **CHARACTERS), TranslatorData)
    frames = {"train": files / "test.csv", **CHARACTERS}
    assert isinstance(seq2seq_data(**frames), CaptionerData)
    assert isinstance(seq2seq_data(source_kind="text", **frames), TranslatorData)
    with pytest.raises(UserError, match=r"model\.pretrained_embeddings does not apply to a source of frames"):
        seq2seq_data(pretrained_embeddings="vectors.txt", **frames)
    with pytest.raises(UserError, match=r"data\.stack does not apply to a source of text"):
        seq2seq_data(source_kind="text", stack=2, **frames)


def test_a_single_frame_is_captioned_with_attention(tmp_path):
    path = manifest(tmp_path / "rows.csv", [(np.ones((1, 3)), "a" * 30), (np.zeros((1, 3)), "")])
    data = seq2seq_data(train=path, val="none", **CHARACTERS)
    model = data.build_model(embedding_size=4, hidden_size=4, beam_size=1)
    model.network.output_bias.data[model.tokenizers.target.line_end] = -99
    (record,) = model.with_options(attention=True).predict([np.ones((1, 3))], 1)
    assert len(data.splits["train"]) == 1 and len(record["text"]) >= 30
    assert record["source_frames"] == [0] and record["attention"][0] == [1]
