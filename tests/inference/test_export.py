"""An export checks itself on random batches. These tests also check it on texts, and check the check."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers
import torch
from tiny_models import classifier, language_model, tagger, translator

import nlp_lstm
from nlp_lstm import model_folder
from nlp_lstm.cells.equations import CELLS
from nlp_lstm.cli.main import main
from nlp_lstm.data.pairs import decode_sentence
from nlp_lstm.errors import UserError
from nlp_lstm.inference.export import graph
from nlp_lstm.inference.export.folder import export
from nlp_lstm.inference.export.tagging import tagger_inputs

TEXTS = ["a dog", "", "It rains in the caf\u00e9, and we saw a zebra. " * 6, "tea", "x" * 20 + "well-known"]


def session(folder, name="model"):
    opened = onnxruntime.InferenceSession(folder / f"{name}.onnx")
    names = [output.name for output in opened.get_outputs()]
    return lambda **inputs: dict(zip(names, opened.run(None, inputs), strict=True))


def encode(folder, texts):
    """With nothing but the `tokenizers` library."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(texts)
    return {
        "tokens": np.array([each.ids for each in encodings]),
        "lengths": np.array([sum(each.attention_mask) for each in encodings]),
    }


def assert_exports(model, folder, int8=True):
    description = export(model, folder, int8)
    assert description["check"]["largest_difference"] < 1e-4
    assert (
        0 < description["check"]["int8_relative_error"] < 0.2 if int8 else description["precision"] == "fp32"
    )
    for name in description["graphs"]:
        onnx.checker.check_model(folder / name, full_check=True)


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("build", [language_model, classifier, tagger, translator])
def test_every_task_and_cell(build, cell, layer_norm, tmp_path):
    assert_exports(build(cell=cell, layer_norm=layer_norm, num_layers=2), tmp_path / "out")


@pytest.mark.parametrize(
    "settings",
    [
        {"bidirectional": True},
        {"bidirectional": True, "cell": "lstm1997", "hidden_size": 8},
        {"tie_embeddings": False, "final_norm": False, "scale_embeddings": False},
        {"num_layers": 3, "last_hidden_size": 8},
        {"num_layers": 2, "last_hidden_size": 5, "bidirectional": True, "cell": "gru"},
    ],
    ids=str,
)
def test_language_model_options(settings, tmp_path):
    assert_exports(language_model(**settings), tmp_path / "out", int8=False)


@pytest.mark.parametrize("cell", ["lstm", "gru", "lstm1997"])
def test_the_exported_state_carries_a_text_across_calls(cell, tmp_path):
    model = language_model(cell=cell, num_layers=2)
    description = export(model, tmp_path / "out")
    run, inputs = session(tmp_path / "out"), encode(tmp_path / "out", [f"\n{text}\n" for text in TEXTS])
    names = description["graphs"]["model.onnx"]["inputs"].keys() - inputs.keys()
    state, logits = {name: np.zeros((len(TEXTS), 2, 12), np.float32) for name in names}, []
    for start in range(0, inputs["tokens"].shape[1], 5):
        lengths = (inputs["lengths"] - start).clip(0, 5)
        found = run(tokens=inputs["tokens"][:, start : start + 5], lengths=lengths, **state)
        assert all((found[f"next_{name}"] == state[name])[lengths == 0].all() for name in names)
        state = {name: found[f"next_{name}"] for name in names}
        logits.append(found["logits"])
    scores = torch.from_numpy(np.concatenate(logits, 1)).log_softmax(2).numpy()
    for row, tokens, length, record in zip(scores, *inputs.values(), model.predict(TEXTS, 2), strict=True):
        assert row[np.arange(length - 1), tokens[1:length]].sum() == pytest.approx(
            record["log_probability"], 1e-5
        )


@pytest.mark.parametrize(
    "settings",
    [
        {"pooling": "last"},
        {"pooling": "last", "bidirectional": False, "kind": "bpe"},
        {"pooling": "mean", "class_evidence": True, "embedding_scale": 2},
        {"pooling": "max", "self_attention": True, "max_tokens": 5, "class_evidence": True},
        *({"pooling": "attention", "attention": kind} for kind in ("additive", "dot", "general")),
    ],
    ids=str,
)
def test_a_classifier_gives_the_probabilities_of_predict(settings, tmp_path):
    model, out = classifier(**settings), tmp_path / "out"
    assert_exports(model, out)
    export(model, out)
    expected = [list(record["probabilities"].values()) for record in model.predict(TEXTS, 2)]
    np.testing.assert_allclose(session(out)(**encode(out, TEXTS))["probabilities"], expected, atol=1e-5)
    assert json.loads((out / "labels.json").read_text()) == model.labels.names


@pytest.mark.parametrize(("kind", "entities"), [("word", True), ("bpe", True), ("bpe", False)])
def test_a_tagger_gives_the_tags_of_predict(kind, entities, tmp_path):
    model = tagger(kind, entities)
    export(model, tmp_path / "out")
    records, fitted = list(model.predict(TEXTS, 2)), model.vocabularies
    inputs = tagger_inputs([record["tokens"] for record in records], fitted.tokenizer, fitted.characters)
    found = session(tmp_path / "out")(**{name: values.numpy() for name, values in inputs.items()})["tags"]
    names = fitted.tags.labels.names
    assert [[names[tag] for tag in row if tag >= 0] for row in found] == [each["tags"] for each in records]
    assert len({tag for record in records for tag in record["tags"]}) > 1


@pytest.mark.parametrize(
    "settings",
    [
        {"attention": "general", "share_embeddings": True},
        {"attention": "additive", "input_feeding": False, "tie_embeddings": False, "cell": "gru"},
        {"attention": "dot", "embedding_scale": 2},
        {"attention": "dot", "bidirectional": False},
    ],
    ids=str,
)
def test_greedy_decoding_gives_the_translations_of_predict(settings, tmp_path):
    model, out = translator(**settings), tmp_path / "out"
    description, texts = export(model, out), [text.strip() for text in TEXTS if text]
    inputs = encode(out, [description["source_prefix"] + text + "\n" for text in texts])
    carried, decode = session(out, "encoder")(**inputs), session(out, "decoder")
    end = description["line_end_id"]
    history = [np.full(len(texts), end)]
    for _ in range(6):
        found = decode(tokens=history[-1], lengths=inputs["lengths"], **carried)
        carried |= {name[5:]: part for name, part in found.items() if name.startswith("next_")}
        history.append(found["logits"].argmax(1))
    rows = [[*row, end] for row in np.stack(history[1:], 1).tolist()]
    found = [decode_sentence(model.tokenizers.target, row[: row.index(end)]) for row in rows]
    expected = model.with_options(beam_size=1, max_length=6).predict(texts, 2)
    assert found == [record["text"] for record in expected] and any(found)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_int8_is_a_quarter_of_the_size_and_a_tied_table_is_stored_once(cell, tmp_path):
    model = language_model("bpe", cell=cell, embedding_size=128, hidden_size=128)
    model.network.readers[0].recurrent.reset_parameters()
    weights = sum(parameter.nbytes for parameter in model.parameters())
    for int8, share in ((False, 1.02), (True, 0.3)):
        export(model, tmp_path / "out", int8)
        assert (tmp_path / "out/model.onnx").stat().st_size < share * weights


@pytest.mark.parametrize(
    ("int8", "owner", "name", "fault"),
    [
        (False, graph.Value, "tanh", lambda value: value.op("Tanh") * 1.001),
        (False, graph.Value, "tanh", lambda value: value * float("nan")),
        (True, graph, "_LARGEST_INT8", 1),
    ],
)
def test_a_wrong_export_is_refused_and_the_last_one_kept(int8, owner, name, fault, tmp_path, monkeypatch):
    model, out = language_model(layer_norm=True), tmp_path / "out"
    export(model, out)
    before = {path: path.read_bytes() for path in out.iterdir()}
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(UserError, match=r"Nothing was written.*'logits' differs"):
        export(model, out, int8)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_nothing_but_an_export_is_replaced(model, folder, tmp_path, monkeypatch):
    out = tmp_path / "out"
    export(classifier(), out)
    assert export(model, out)["files"] == sorted(path.name for path in out.iterdir())
    (out / "notes.txt").write_text("mine")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for target, message in [
        (out, "notes.txt"),
        (folder, "config.json"),
        (out / "notes.txt", "is a file"),
        (out / "notes.txt" / "below", "Cannot write"),
        (tmp_path / "empty", "current"),
    ]:
        with pytest.raises(UserError, match=message):
            export(model, target)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_the_command_reports_what_it_wrote(tmp_path, capsys):
    model_folder.save(classifier(), tmp_path / "model")
    assert main(["export", str(tmp_path / "model"), str(tmp_path / "new" / "out"), "--int8"]) == 0
    description = json.loads(capsys.readouterr().out)
    assert description == json.loads((tmp_path / "new/out/export.json").read_text())
    assert description["precision"] == "int8"
    assert description["graphs"]["model.onnx"]["inputs"]["tokens"] == "int64[batch, length]"


def test_a_missing_extra_is_named(folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "nlp_lstm.inference.export.folder")
    with pytest.raises(UserError, match=r"nlp-lstm\[export\]"):
        nlp_lstm.load(folder).export(tmp_path / "out")
