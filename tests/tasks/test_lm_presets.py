"""The `data`, `tokenizer` and `cell` groups, with a local server or folder in place of each address."""

import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from nlp_lstm.errors import UserError
from nlp_lstm.nn import CELL_NAMES
from nlp_lstm.tasks.lm_data import LanguageModelData

CONF = Path(__file__).parents[2] / "conf"


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setenv("NLP_LSTM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")


@pytest.fixture
def server(tiny_corpus):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tiny_corpus)) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def ptb(server, tiny_corpus):
    overrides = ["data=ptb"]
    for split in ("train", "val", "test"):
        digest = hashlib.sha256((tiny_corpus / f"{split}.txt").read_bytes()).hexdigest()
        key = f"data.preset.downloads.{split}"
        overrides += [
            f"{key}.url=http://127.0.0.1:{server.server_port}/{split}.txt",
            f"{key}.sha256='{digest}'",
        ]
    return overrides


@pytest.fixture
def wikitext(tmp_path):
    """A folder laid out like the Hub's data set, where a blank line is an empty row."""
    folder = tmp_path / "wikitext"
    folder.mkdir()
    splits = ("train", "validation", "test")
    for split in splits:
        rows = ["", " = Title = \n", "", f" null <unk> 007 {split} \n"]
        (folder / f"{split}.jsonl").write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))
    files = [{"split": split, "path": f"{split}.jsonl"} for split in splits]
    configs = [{"config_name": f"wikitext-{size}-v1", "data_files": files} for size in (2, 103)]
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    return folder


def configure(*overrides):
    with initialize_config_dir(str(CONF), version_base=None):
        return compose("train", ["task=lm", "data.batch_size=2", *overrides])


def prepared(*overrides):
    settings = OmegaConf.to_container(configure(*overrides).data, resolve=True)
    assert settings.pop("_target_") == f"{LanguageModelData.__module__}.{LanguageModelData.__name__}"
    data = LanguageModelData(**settings)
    data.prepare()
    return data


def texts(data):
    corpus = data.corpus
    return {
        split: corpus.tokenizer.decode(stream.tokens.tolist()) for split, stream in corpus.streams.items()
    }


def test_demo_is_real_text_with_a_validation_part_of_its_own():
    data = prepared()
    found = texts(data)
    assert "assignment statement" in found["train"]
    assert len(found["val"]) > 5000
    assert not set(found["val"].splitlines()[1:]) & set(found["train"].splitlines())
    assert data.build_model(**configure().model).showcase()


def test_groups_reach_the_model_and_presets_choose_a_tokenizer():
    assert {path.stem for path in (CONF / "cell").glob("*.yaml")} == set(CELL_NAMES)
    assert all(configure(f"cell={cell}").model.cell == cell for cell in CELL_NAMES)
    assert configure("data=ptb").data.tokenizer.kind == "whitespace"
    assert configure("data=ptb", "tokenizer=char").data.tokenizer.kind == "char"


def test_a_download_happens_once(ptb, server, tiny_corpus):
    expected = {split: (tiny_corpus / f"{split}.txt").read_text() for split in ("train", "val", "test")}
    assert texts(prepared(*ptb)) == expected
    server.shutdown()
    server.server_close()
    assert texts(prepared(*ptb, "tokenizer=char")) == expected


def test_a_wrong_or_missing_download_is_refused(ptb, server, tmp_path):
    key = "data.preset.downloads.train"
    with pytest.raises(UserError, match="checksum"):
        prepared(*ptb, f"{key}.sha256=abc")
    with pytest.raises(UserError, match=r"Cannot download.*404.*data\.train"):
        prepared(*ptb, f"{key}.url=http://127.0.0.1:{server.server_port}/gone.txt")
    assert not list((tmp_path / "cache").rglob("*.txt"))


def test_own_files_replace_a_preset_wholly(ptb, tmp_path):
    (tmp_path / "mine.txt").write_text("my own words\n" * 50)
    found = texts(prepared(*ptb, f"data.train={tmp_path / 'mine.txt'}"))
    assert found.keys() == {"train", "val"}
    assert found["train"] + found["val"] == "my own words\n" * 50
    assert not (tmp_path / "cache" / "downloads").exists()
    assert texts(prepared(*ptb, "data.val=none")).keys() == {"train", "test"}


@pytest.mark.parametrize("preset", ["wikitext2", "wikitext103"])
def test_wikitext_has_one_line_end_for_every_row(preset, wikitext):
    found = texts(prepared(f"data={preset}", f"data.preset.hub={wikitext}"))
    assert found["train"] == "\n= Title =\n\nnull <unk> 007 train\n"
    assert found["val"] == found["test"] == "\n= Title =\n\nnull <unk> 007 <unk>\n"


def test_hub_data_with_another_column_and_no_validation_split(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "train.jsonl").write_text('{"id": 1, "body": "some words"}\n' * 50)
    with pytest.raises(UserError, match=r"data\.text_column to one of: body"):
        prepared(f"data.hub={tmp_path / 'set'}")
    found = texts(prepared(f"data.hub={tmp_path / 'set'}", "data.text_column=body"))
    assert found["train"] + found["val"] == "some words\n" * 50


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.train=absent.txt"], "no file or folder absent.txt"),
        (["data.train=2020"], "no file or folder 2020"),
        (["data.train=[]"], "empty"),
        (["data.train=''"], "empty"),
        (["data.train=none"], "no training text"),
        (["data.train=a", "data.hub=b"], "not both"),
        (["data.text_column=body"], "plain text"),
        (["data.bptt=0"], "data.bptt"),
        (["data.encoding=klingon"], "not a text encoding"),
    ],
)
def test_mistakes(overrides, message):
    with pytest.raises(UserError, match=message):
        prepared(*overrides)
