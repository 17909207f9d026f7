"""Pretrained embeddings, and starting from a trained model."""

import gzip
import json
import logging
import shutil

import pytest
import safetensors.torch
import tokenizers
import torch
from torch.nn.utils.rnn import pack_sequence

import nlp_lstm
from nlp_lstm import model_folder
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.lm_data import LanguageModelData
from nlp_lstm.tasks.sentiment_data import ClassifierData

SMALL = {"embedding_size": 8, "hidden_size": 8}
PIECES = ["[PAD]", "[UNK]", "[CLS]", "the", "cat", "dog", "##s", "sat", "ran", "[", "]", "pad", "unseen"]
GLOVE = "the 9 1 0\nCat 8 0 1\ncat 7 1 1\n. . . 9 9 9\nDog 9 2 0\nunseen 8 3 3\n"


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "train.csv"
    path.write_text("text,label\n" + "the cat sat,a\nthe dog ran,b\n" * 8)
    return path


@pytest.fixture
def hub_model(tmp_path):
    """A folder laid out like a BERT model on the Hub."""
    folder = tmp_path / "bert"
    folder.mkdir()
    vocabulary = {piece: index for index, piece in enumerate(PIECES)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer = tokenizers.normalizers.BertNormalizer()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    backend.decoder = tokenizers.decoders.WordPiece()
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "[CLS] $A", special_tokens=[("[CLS]", 2)]
    )
    backend.add_special_tokens(PIECES[:3])
    backend.enable_truncation(4)
    backend.enable_padding(length=4)
    backend.save(str(folder / "tokenizer.json"))
    weights = {
        "bert.embeddings.position_embeddings.weight": torch.zeros(4, 6),
        "bert.embeddings.word_embeddings.weight": 5 + torch.randn(len(PIECES), 6),
    }
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    return folder


def classifier(table, settings=None, kind="word", **start):
    data = ClassifierData(tokenizer={"kind": kind}, batch_size=4, train=table, val="none", **start)
    return data.build_model(**{**SMALL, **(settings or {})})


def language_model(corpus, **settings):
    two_way = settings.get("bidirectional", False)
    data = LanguageModelData(
        tokenizer={"kind": "word"}, batch_size=2, bptt=8, train=corpus / "train.txt", bidirectional=two_way
    )
    model = data.build_model(embedding_size=6, hidden_size=10, **settings)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model.eval()


def assert_same_directions(found, original):
    """Those from the centre of `original`, with all rows of one length."""
    expected = torch.nn.functional.normalize(original - original.mean(0))
    torch.testing.assert_close(found / found[0].norm(), expected)


@pytest.mark.parametrize("layout", ["glove", "word2vec", "gzip"])
def test_word_vectors(table, tmp_path, caplog, layout):
    text = "6 3\n" + GLOVE.replace("\n", " \n") if layout == "word2vec" else GLOVE
    path = tmp_path / ("v.txt.gz" if layout == "gzip" else "v.txt")
    path.write_bytes(gzip.compress(text.encode()) if layout == "gzip" else text.encode())
    with caplog.at_level(logging.INFO, "nlp_lstm"):
        model = classifier(table, pretrained_embeddings=path)
    assert "covers 66.7% of the training tokens, and 3 of the 5 different ones" in caplog.text
    # The exact spelling wins, another case serves, and a word that training lacks is kept.
    rows = model.encoder.embedding.weight[model.tokenizer.encode("the Cat cat Dog dog unseen")]
    assert_same_directions(
        rows, torch.tensor([[9.0, 1, 0], [8, 0, 1], [7, 1, 1], [9, 2, 0], [9, 2, 0], [8, 3, 3]])
    )


@pytest.mark.parametrize("sharded", [False, True])
def test_a_hub_models_table_and_tokenizer(table, hub_model, sharded):
    name = "bert.embeddings.word_embeddings.weight"
    original = safetensors.torch.load_file(hub_model / "model.safetensors")[name]
    if sharded:
        (hub_model / "model.safetensors").rename(hub_model / "part-1.safetensors")
        index = {"weight_map": {name: "part-1.safetensors", "other": "absent.safetensors"}}
        (hub_model / "model.safetensors.index.json").write_text(json.dumps(index))
    model = classifier(table, pretrained_embeddings=hub_model)
    assert_same_directions(model.encoder.embedding.weight[: len(PIECES)], original)
    # Nothing is added, padded or cut, and a typed control token is text.
    assert model.tokenizer.encode("The cats sat [PAD]\n") == [3, 4, 6, 7, 9, 11, 10, len(PIECES)]
    assert model.tokenizer.encode("cat") == [4]
    assert model.tokenizer.decode(model.tokenizer.encode("the cats\n\nsat")) == "the cats\n\nsat"


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("task", ["sentiment", "lm"])
def test_training_keeps_frozen_embeddings_and_the_folder_stands_alone(
    train_command, table, hub_model, tmp_path, task, frozen
):
    original = safetensors.torch.load_file(hub_model / "model.safetensors")
    arguments = [f"task={task}", f"data.train={table}", f"data.val={table}", "data.batch_size=2"]
    arguments += [f"model.pretrained_embeddings={hub_model}", f"model.freeze_embeddings={frozen}"]
    arguments += ["model.hidden_size=8", "trainer.max_steps=3", "logger=none", f"run_dir={tmp_path / 'run'}"]
    assert train_command(*arguments) == 0
    shutil.rmtree(hub_model)
    model = nlp_lstm.load(tmp_path / "run" / "model")
    assert len(model.predict(["the unseen cats", ""])) == 2
    trained = (model.task.network if task == "lm" else model.task.encoder).embedding.weight
    pair = trained[: len(PIECES)], original["bert.embeddings.word_embeddings.weight"]
    if frozen:
        assert_same_directions(*pair)
    else:
        with pytest.raises(AssertionError):
            assert_same_directions(*pair)


@pytest.mark.parametrize(
    "settings",
    [{"num_layers": 2}, {"num_layers": 2, "bidirectional": True, "layer_norm": True}, {"cell": "gru"}],
)
def test_a_classifier_starts_by_computing_what_the_language_model_does(
    table, tiny_corpus, tmp_path, settings
):
    source = language_model(tiny_corpus, **settings)
    model_folder.save(source, tmp_path / "lm")
    model = classifier(table, {"embedding_scale": 3.0}, init_from=tmp_path / "lm").eval()
    assert model.tokenizer.digest() == source.tokenizer.digest()
    tokens = torch.tensor(model.tokenizer.encode("the cat sat on the log"))
    ahead, behind = model.encoder(pack_sequence([tokens])).data.chunk(2, 1)
    torch.testing.assert_close(ahead, source.network(tokens[:, None])[1][:, 0])
    last = len(source.network.readers) - 1
    torch.testing.assert_close(behind.flip(0), source.network(tokens.flip(0)[:, None], (), last)[1][:, 0])


def test_a_classifier_goes_on_and_keeps_its_output_layer_unless_the_labels_change(table, tmp_path):
    source = classifier(table, {"pooling": "attention", "hidden_size": 12})
    model_folder.save(source, tmp_path / "first")
    table.write_text("text,label\nnew words,b\n")
    same = classifier(table, {"dropout": 0.25}, init_from=tmp_path / "first")
    assert list(same.predict(["the cat"], 1)) == list(source.predict(["the cat"], 1))
    assert same.settings.dropout == 0.25

    table.write_text("text,label\nnew words,b\nmore,c\n")
    other = classifier(table, init_from=tmp_path / "first")
    assert other.labels.names == ["b", "c"]
    torch.testing.assert_close(other.encoder.state_dict(), source.encoder.state_dict(), rtol=0, atol=0)
    assert not torch.equal(other.output.weight, source.output.weight)


def test_a_language_model_goes_on_with_new_text(train_command, tiny_corpus, tmp_path):
    source = language_model(tiny_corpus, bidirectional=True, num_layers=2)
    model_folder.save(source, tmp_path / "first")
    (tmp_path / "new.txt").write_text("we saw a new cat\n" * 40)
    arguments = ["task=lm", f"data.train={tmp_path / 'new.txt'}", f"model.init_from={tmp_path / 'first'}"]
    arguments += ["trainer.max_steps=1", "optimizer.lr=1e-7", "logger=none", f"run_dir={tmp_path / 'run'}"]
    assert train_command(*arguments) == 0
    model = nlp_lstm.load(tmp_path / "run" / "model").task
    assert model.tokenizer.digest() == source.tokenizer.digest()
    torch.testing.assert_close(model.state_dict(), source.state_dict())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("the 1 2\ncat 1\n", "v.txt, line 2: 1 numbers, not 2"),
        ("the 1 2\ncat 1 x\n", "v.txt, line 2: this is not a word vector"),
        ("the 1 2\ncat 1 nan\n", "v.txt, line 2: this is not a word vector"),
        ("chat 1 2\nchien 2 1\n", "none of the training"),
        ("", "holds no word vectors"),
    ],
)
def test_bad_vectors_are_explained(table, tmp_path, content, message):
    (tmp_path / "v.txt").write_text(content)
    with pytest.raises(UserError, match=message):
        classifier(table, pretrained_embeddings=tmp_path / "v.txt")


def test_impossible_starts_are_explained(table, hub_model, tiny_corpus, tmp_path):
    (tmp_path / "v.txt").write_text(GLOVE)
    model_folder.save(classifier(table), tmp_path / "first")
    (hub_model / "model.safetensors").unlink()
    for start, message in [
        ({"pretrained_embeddings": tmp_path / "absent.txt"}, "there is no file or folder"),
        ({"pretrained_embeddings": hub_model}, "has no model.safetensors"),
        ({"pretrained_embeddings": tmp_path / "first"}, "model.init_from"),
        ({"pretrained_embeddings": hub_model, "init_from": tmp_path / "first"}, "brings its own embeddings"),
        ({"init_from": tmp_path / "absent"}, "There is no model folder"),
    ]:
        with pytest.raises(UserError, match=message):
            classifier(table, **start)
    settings = {"batch_size": 2, "bptt": 8, "train": tiny_corpus / "train.txt"}
    with pytest.raises(UserError, match=r"needs a model of task lm, but .* is sentiment"):
        LanguageModelData(tokenizer={"kind": "word"}, init_from=tmp_path / "first", **settings)
    with pytest.raises(UserError, match="Add tokenizer=word"):
        bpe = {"kind": "bpe", "vocabulary_size": 300}
        LanguageModelData(tokenizer=bpe, pretrained_embeddings=tmp_path / "v.txt", **settings)


def test_class_counts_carry_over_and_no_text_is_counted_twice(table, tmp_path):
    source = classifier(table, {"class_evidence": True})
    model_folder.save(source, tmp_path / "first")
    (cat,) = source.tokenizer.encode("cat")

    def counts(rows):
        table.write_text("text,label\n" + rows)
        model = classifier(table, init_from=tmp_path / "first")
        assert torch.equal(model.embedding_gates, source.embedding_gates)
        return model.evidence.counts[cat].tolist()

    assert counts("the cat sat,a\nthe dog ran,b\n" * 8) == [8, 0]
    assert counts("the cat sat,a\nthe dog ran,b\n" * 8 + "cat,b\n") == [8, 1]
    assert counts("sat cat,a\nran cat,b\n") == [9, 1]
    assert counts("cat,x\ndog,y\nran,z\n") == [1, 0, 0]
