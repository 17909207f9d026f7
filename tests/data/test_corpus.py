import math
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nlp_lstm.data import corpus as corpus_module
from nlp_lstm.data.corpus import prepare_corpus, tokenize_source
from nlp_lstm.data.text_sources import FileText
from nlp_lstm.data.tokenizer import TokenizerSettings
from nlp_lstm.errors import UserError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NLP_LSTM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def prepare(tmp_path):
    def run(kind="whitespace", validate=False, **texts):
        for split, text in texts.items():
            (tmp_path / split).write_text(text, encoding="utf-8")
        sources = {split: FileText(tmp_path / split, "utf-8") for split in texts}
        return prepare_corpus(sources, TokenizerSettings(kind), validate)

    return run


def text_of(corpus, split):
    return corpus.tokenizer.decode(corpus.streams[split].tokens.tolist())


def test_every_word_and_line_end_is_a_token_and_only_training_text_is_learnt(prepare, monkeypatch):
    def refuse(*_):
        pytest.fail("Local files need no network.")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    corpus = prepare(train=" a b \n\n a NA", val="a new\n")
    assert text_of(corpus, "train") == "a b\n\na NA\n"
    assert text_of(corpus, "val") == "a <unk>\n"
    assert corpus.token_counts[corpus.tokenizer.encode("\n a b <unk>")].tolist() == [3, 2, 1, 0]


def test_characters_are_counted_as_the_tokenizer_sees_them(prepare):
    stream = prepare("char", train="cafe\u0301\r\n\U0001f600").streams["train"]
    assert stream.characters == len(stream) == 7


def test_a_test_file_is_cut_as_in_a_run(prepare, tmp_path):
    corpus = prepare(train="a b c\n", test="a c b d " * 20_000)
    stream = tokenize_source(FileText(tmp_path / "test", "utf-8"), corpus.tokenizer)
    assert (stream.tokens == corpus.streams["test"].tokens).all()
    assert len(stream) == 80_001


def test_more_entries_than_sixteen_bits_hold(prepare):
    text = " ".join(f"w{number}" for number in range(66_000)) + "\n"
    assert text_of(prepare(train=text), "train") == text


def test_validation_part_is_disjoint_spread_and_unseen_by_the_tokenizer(prepare):
    words = [f"w{number}" for number in range(40_000)]
    corpus = prepare(validate=True, train="\n".join(words))
    kept = text_of(corpus, "train").split()
    held = text_of(corpus, "val").split()
    assert set(held) == {"<unk>"}
    assert len(kept) + len(held) == len(words)
    assert math.isclose(len(held) / len(words), 0.05, rel_tol=0.1)
    assert set(words[:20_000]) - set(kept) and set(words[20_000:]) - set(kept)


def test_validation_part_is_capped(prepare, monkeypatch):
    monkeypatch.setattr(corpus_module, "_VALIDATION_TOKENS", 7000)
    corpus = prepare("char", validate=True, train="some text\n" * 26_000)
    assert 3000 < len(corpus.streams["val"]) <= 7000


def test_new_content_with_the_same_size_and_time_is_noticed(tmp_path):
    path, found = tmp_path / "train.txt", []
    for text in ("a a\n", "a b\n"):
        path.write_text(text)
        os.utime(path, (1e9, 1e9))
        found.append(prepare_corpus({"train": FileText(path, "utf-8")}, TokenizerSettings("word"), False))
    assert text_of(found[1], "train") == "a b\n"
    assert found[0].digests["train"] != found[1].digests["train"]


def test_second_start_does_not_import_datasets(prepare, tmp_path):
    prepare(train="a b\n")
    script = """
import sys
from nlp_lstm.data.corpus import TokenizerSettings, prepare_corpus
from nlp_lstm.data.text_sources import FileText
prepare_corpus({"train": FileText(sys.argv[1], "utf-8")}, TokenizerSettings("whitespace"), False)
assert "datasets" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "train"], check=True)


def test_simultaneous_starts_build_once(tmp_path):
    reads = []

    class Counted(FileText):
        def read(self):
            reads.append(1)
            return super().read()

    (tmp_path / "a.txt").write_text("a b c\n" * 1000)
    sources = {"train": Counted(tmp_path / "a.txt", "utf-8")}
    with ThreadPoolExecutor(4) as pool:
        corpora = list(pool.map(lambda _: prepare_corpus(sources, TokenizerSettings("word"), True), range(4)))
    assert len(reads) == 1
    assert all(corpus.digests == corpora[0].digests for corpus in corpora)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"train": ""}, "no text in .*train"),
        ({"train": "a b\n", "val": " \n\n"}, "no text in .*val"),
        ({"train": "a\n"}, "data.val=none"),
    ],
)
def test_refusals_leave_nothing_in_the_cache(prepare, cache, texts, message):
    with pytest.raises(UserError, match=message):
        prepare(validate=True, **texts)
    assert not [path for path in (cache / "corpora").iterdir() if path.is_dir()]


def test_damaged_or_unusable_cache(prepare, cache, tmp_path, monkeypatch):
    prepare(train="a b\n")
    next(cache.rglob("train.tokens")).write_bytes(b"\0\0")
    with pytest.raises(UserError, match="damaged"):
        prepare(train="a b\n")
    monkeypatch.setenv("NLP_LSTM_CACHE", str(tmp_path / "train"))
    with pytest.raises(UserError, match="NLP_LSTM_CACHE"):
        prepare(train="a b\n")
