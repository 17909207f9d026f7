"""Each limit, lowered so that tiny inputs pass it, through training, `evaluate` and `predict`."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import OmegaConf

import nlp_lstm
from nlp_lstm import limits, model_folder
from nlp_lstm.cli.overrides import compose
from nlp_lstm.decoding import beam
from nlp_lstm.decoding.step import carrying_state
from nlp_lstm.errors import UserError

ROOT = Path(__file__).resolve().parent.parent
SHORT, LONG = "a b", "a b a b a b a b a b a b"
TEXTS = ["tokenizer=whitespace"]


@pytest.fixture
def lower(monkeypatch):
    return lambda limit, most: monkeypatch.setitem(vars(limit), "most", most)


@pytest.fixture
def build(tmp_path):
    """Prepares a task's data as training does, and gives its untrained model."""

    def run(task, file, *settings):
        sizes = ["model.embedding_size=4", "model.hidden_size=4", "model.backend=reference"]
        config = compose(
            [f"task={task}", f"data.train={file}", "data.val=none", *sizes, *settings], ROOT / "conf"
        )
        try:
            data = instantiate(config.data, _convert_="all")
        except InstantiationException as error:
            raise error.__cause__ from None
        data.prepare()
        model_folder.save(
            data.build_model(**OmegaConf.to_container(config.model, resolve=True)), tmp_path / "m"
        )
        return nlp_lstm.load(tmp_path / "m")

    return run


def write(path, *lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def assert_refused_everywhere(build, task, good, bad, message, *settings, predicts=True):
    model = build(task, good, *settings)
    calls = [lambda: build(task, bad, *settings), lambda: model.evaluate(bad)]
    for call in [*calls, lambda: model.predict(model.read_inputs(bad))][: 2 + predicts]:
        with pytest.raises(UserError, match=message):
            call()
    return model


@pytest.mark.parametrize(
    ("task", "header", "limit", "most", "size"),
    [
        ("sentiment", "text,label", limits.TEXT_TOKENS, 2, "12 tokens"),
        ("sentiment", "text,label", limits.TEXT_CHARACTERS, 3, "23 characters"),
        ("seq2seq", "source,target", limits.SENTENCE_TOKENS, 2, "12 tokens"),
        ("seq2seq", "source,target", limits.TEXT_CHARACTERS, 3, "23 characters"),
    ],
)
def test_a_long_text_is_refused_with_its_line(build, lower, tmp_path, task, header, limit, most, size):
    lower(limit, most)
    good = write(tmp_path / "good.csv", header, f"{SHORT},a", f"{SHORT},b")
    bad = write(tmp_path / "bad.csv", header, f"{SHORT},a", f"{LONG},b")
    message = rf"bad\.csv, line 3 has {size}, and the limit is {most}\."
    model = assert_refused_everywhere(build, task, good, bad, message, *TEXTS)
    assert len(model.predict([SHORT] * 3)) == 3
    with pytest.raises(UserError, match=f"Input 6 has {size}"):
        model.predict([*[SHORT] * 5, LONG], batch_size=2)
    with pytest.raises(UserError, match=rf"lines\.txt, line 2 has {size}"):
        model.predict(model.read_inputs(write(tmp_path / "lines.txt", SHORT, LONG)))


def test_what_max_tokens_cuts_or_leaves_out_may_be_longer(build, lower, tmp_path):
    lower(limits.TEXT_TOKENS, 2)
    lower(limits.SENTENCE_TOKENS, 2)
    rows = f"{SHORT},a", f"{LONG},b"
    classifier = build("sentiment", write(tmp_path / "a.csv", "text,label", *rows), "data.max_tokens=2")
    assert classifier.predict([LONG])[0]["truncated"]
    translator = build(
        "seq2seq", write(tmp_path / "b.csv", "source,target", *rows), *TEXTS, "data.max_tokens=2"
    )
    translator.task.network.output_bias.data[translator.task.tokenizers.target.line_end] = -99
    assert len(translator.predict([SHORT])[0]["text"].split()) == 2


def test_a_long_sentence_and_too_many_tags(build, lower, tmp_path):
    lower(limits.TAGGED_WORDS, 2)
    good = write(tmp_path / "good.conll", "a X", "b Y", "", "c Z")
    bad = write(tmp_path / "bad.conll", "a X", "", "a X", "b Y", "c Z")
    message = r"bad\.conll, line 3 has 3 words in one sentence"
    model = assert_refused_everywhere(build, "tagging", good, bad, message, predicts=False)
    with pytest.raises(UserError, match="Input 2 has 3 words"):
        model.predict(model.read_inputs(bad))
    lower(limits.CRF_TAGS, 2)
    with pytest.raises(UserError, match=r"has 3 tags.*model\.output=softmax"):
        build("tagging", good, "model.output=crf")
    lower(limits.TAGS, 2)
    with pytest.raises(UserError, match=r"3 different labels in .*good\.conll"):
        build("tagging", good)


@pytest.mark.parametrize(
    ("task", "column", "limit", "most"),
    [
        ("frames", "label", limits.FRAMES, 6),
        ("seq2seq", "target", limits.CAPTIONED_STEPS, 6),
        ("transcribe", "text", limits.ALIGNMENTS, 6),
    ],
)
def test_a_long_sequence_of_frames_is_refused_with_its_line(
    build, lower, tmp_path, task, column, limit, most
):
    lower(limit, most)
    for frames in (6, 7):
        np.save(tmp_path / f"{frames}.npy", np.eye(frames, 2))
    good = write(tmp_path / "good.csv", f"path,{column}", "6.npy,a", "6.npy,b")
    bad = write(tmp_path / "bad.csv", f"path,{column}", "6.npy,a", "7.npy,b")
    message = rf"bad\.csv, line 3.* has 7 {limit.unit}"
    assert_refused_everywhere(build, task, good, bad, message, predicts=task != "transcribe")


def test_a_long_recording_is_refused_before_it_is_decoded(build, lower, tmp_path, monkeypatch):
    soundfile = pytest.importorskip("soundfile")
    soundfile.write(tmp_path / "a.wav", np.sin(np.arange(8000)), 8000)
    model = build("frames", write(tmp_path / "a.csv", "path,label", "a.wav,x", "a.wav,y"))
    lower(limits.FRAMES, 99)
    monkeypatch.delattr(soundfile.SoundFile, "read")
    for given in (tmp_path / "a.wav", (np.zeros(8000), 8000)):
        with pytest.raises(UserError, match="has 100 frames"):
            model.predict([given])


@pytest.mark.parametrize(
    ("task", "lines"),
    [
        ("sentiment", ["text,label", *(f"fine,row {n}" for n in range(30))]),
        ("frames", ["path,label", *(f"a.npy,row {n}" for n in range(30))]),
        ("tagging", [f"cat id{n}\n" for n in range(30)]),
    ],
)
def test_a_column_of_ids_is_no_label(build, tmp_path, task, lines):
    np.save(tmp_path / "a.npy", np.eye(2))
    file = write(tmp_path / ("rows.conll" if task == "tagging" else "rows.csv"), *lines)
    with pytest.raises(
        UserError, match=r"30 different labels in .*rows\..*free text or ids.*data\.label_column"
    ):
        build(task, file)


def test_a_long_tail_of_rare_classes_is_accepted():
    seen = ["common"] * 40 + [f"rare {n}" for n in range(100)]
    limits.check_label_column(seen, limits.CLASSES, "rows.csv")
    with pytest.raises(UserError, match="free text or ids"):
        limits.check_label_column(seen[20:], limits.CLASSES, "rows.csv")


@pytest.mark.parametrize(
    ("task", "setting"),
    [
        *(("forecast", f"data.{name}") for name in ("lookback", "horizon", "season")),
        ("lm", "data.bptt"),
        ("seq2seq", "data.val_beam_size"),
        ("frames", "data.stack"),
        ("transcribe", "data.mel_bands"),
    ],
)
def test_a_huge_setting_is_refused_before_the_data_is_read(build, tmp_path, task, setting):
    with pytest.raises(UserError, match=f"{setting} may be at most"):
        build(task, write(tmp_path / "empty.txt"), f"{setting}=1000000000")


@pytest.mark.parametrize(
    ("option", "name"), [("beam_size", "beam size"), ("n_best", "n-best"), ("max_length", "maximum length")]
)
def test_a_huge_search_is_refused(option, name):
    with pytest.raises(UserError, match=f"{name} may be at most"):
        beam.Search(**{option: 10**9})


def test_a_language_model_limits_a_line_to_score_and_the_text_to_generate(build, lower, tmp_path):
    model = build("lm", write(tmp_path / "a.txt", *[LONG] * 9), *TEXTS)
    lower(limits.TEXT_CHARACTERS, 3)
    with pytest.raises(UserError, match="Input 2 has 23 characters"):
        model.predict([SHORT, LONG])
    with pytest.raises(UserError, match="max-tokens may be at most"):
        model.generate(max_tokens=10**9)


def test_a_wide_beam_finds_the_same_in_any_groups(monkeypatch):
    torch.manual_seed(0)
    table, widths = torch.randn(101, 30), []

    def step(tokens, state):
        widths.append(len(tokens))
        history = (7 * state[0] + tokens + 1) % len(table)
        return table[history], (history,)

    start = carrying_state(step, (torch.arange(5),))
    arguments = start, 0, [3, 5, 4, 6, 2], beam.Search(12, n_best=12, no_repeat_ngram=2)
    expected = beam.beam_search(*arguments)
    monkeypatch.setattr(beam, "_MOST_HYPOTHESES", 24)
    widths.clear()
    assert beam.beam_search(*arguments) == expected
    assert max(widths) <= 24


def test_the_manual_states_every_limit():
    stated = set(re.findall(r"\| ([\d,]+) ", (ROOT / "docs/limits.md").read_text()))
    assert stated == {f"{each.most:,}" for each in vars(limits).values() if isinstance(each, limits.Limit)}
