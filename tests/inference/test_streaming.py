import copy
import json
import random
from itertools import pairwise

import pytest
import tokenizers
import torch
from tiny_models import TEXT, classifier, language_model, tagger, tokenizer
from tokenizers import normalizers, pre_tokenizers

import nlp_lstm
from nlp_lstm import model_folder
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.errors import UserError
from nlp_lstm.inference.token_feed import TokenFeed
from nlp_lstm.nn.stack import RecurrentStack

# Pieces that join, or change, when they meet.
PARTS = [
    *"ae3.,-'<> \n\t\x1c\u00a0\u0301\u0323\u0130\u1100\u1161\u11a8\u4e2d\U0001f600",
    *("unk", "<unk>", "well", "known", "It", "rains", "caf", "'s", "..", "  "),
]


def chunks(text, generator, longest=9):
    cuts = [0]
    while cuts[-1] < len(text):
        cuts.append(cuts[-1] + generator.randrange(longest))
    return [text[start:stop] for start, stop in pairwise(cuts)]


def hub_tokenizer(folder):
    """It marks the start of a text, as Llama's does."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="?"))
    backend.normalizer = normalizers.Prepend("\u2581")
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.train_from_iterator(
        [TEXT], tokenizers.trainers.BpeTrainer(special_tokens=["?"], show_progress=False)
    )
    backend.save(str(folder / "hub.json"))
    return Tokenizer.adopt(folder / "hub.json")


@pytest.fixture
def load(tmp_path):
    def saved_and_loaded(task):
        model_folder.save(task, tmp_path / "model")
        return nlp_lstm.load(tmp_path / "model")

    return saved_and_loaded


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        assert found[key] == value or found[key] == pytest.approx(value, rel=1e-4)


@pytest.mark.parametrize("kind", ["word", "whitespace", "char", "bpe", "hub"])
def test_any_chunks_give_the_tokens_of_one_pass(kind, tmp_path):
    fitted, generator = hub_tokenizer(tmp_path) if kind == "hub" else tokenizer(kind), random.Random(0)
    for parts in [PARTS, [part for part in PARTS if not part.isspace()]] * 10:
        text, feed, found = "".join(generator.choices(parts, k=500)), TokenFeed(fitted), []
        for chunk in chunks(text, generator):
            tokens, feed = feed.extend(chunk)
            found += tokens
            assert len(feed.held) < 300 or kind in ("whitespace", "hub")
        assert found + feed.rest() == fitted.encode(text)


@pytest.mark.parametrize(
    "task",
    [
        lambda: language_model("bpe", num_layers=2),
        lambda: language_model("word", cell="gru", num_layers=2, last_hidden_size=8),
        lambda: classifier("bpe", bidirectional=False, pooling="last", class_evidence=True),
        lambda: classifier("word", bidirectional=False, pooling="max"),
        lambda: classifier("char", 30, bidirectional=False, pooling="mean", class_evidence=True, cell="gru"),
    ],
)
def test_every_chunk_is_answered_as_the_text_so_far(task, load):
    model = load(task())
    stream, pieces = model.stream(), ["", *chunks(TEXT, random.Random(0)), TEXT * 8, "ca"]
    expected = model.predict(["".join(pieces[: count + 1]) for count in range(len(pieces))])
    for piece, record in zip(pieces, expected, strict=True):
        assert_same(stream.feed(piece), record)
    assert_same(stream.finish(), expected[-1])
    assert_same(stream.feed("a dog"), model.predict(["a dog"])[0])


@pytest.mark.parametrize(
    "settings",
    [{}, {"output": "softmax"}, {"entities": False}, {"entities": False, "output": "crf"}],
    ids=str,
)
def test_a_taggers_records_add_up_to_that_of_one_pass(settings, load):
    task = tagger(bidirectional=False, **settings)
    model, text = load(task), TEXT * 6 + "the caf"
    (expected,), stream = model.predict([text]), model.stream()
    assert len(set(expected["tags"])) > 1
    for pieces in ([text], chunks(text, random.Random(0))):
        records = [*map(stream.feed, pieces), stream.finish()]
        assert {key: [each for record in records for each in record[key]] for key in expected} == expected
        assert len(records[-1]["tokens"]) < 20
    assert stream.finish() == model.predict([""])[0]


@pytest.mark.parametrize("build", [language_model, classifier, tagger])
def test_the_work_for_a_chunk_does_not_grow(build, load):
    model, steps = load(build(bidirectional=False)), []
    for layer in model.task.modules():
        if isinstance(layer, RecurrentStack):
            layer.register_forward_hook(lambda _, inputs, __: steps.append(len(inputs[0].data)))
    stream, totals = model.stream(), []
    for _ in range(20):
        steps.clear()
        stream.feed(TEXT + "a ca")
        totals.append(sum(steps))
    assert totals[-1] == totals[1] > 0


@pytest.mark.parametrize("kind", ["word", "char", "bpe"])
def test_a_stream_generates_what_its_text_as_a_prompt_does(kind, load):
    model = load(language_model(kind))
    stream, text = model.stream(), ""
    for chunk in ["", "It rai", "ns ", 'in "the caf', "\u00e9\n", TEXT * 20 + "We saw a d"]:
        stream.feed(chunk)
        text += chunk
        options = {"max_tokens": 12, "temperature": 0} if kind == "bpe" else {"max_tokens": 12, "seed": 1}
        assert text + stream.generate(**options) == model.generate(text, **options)


def test_next_tokens_are_the_models_distribution(load):
    model = load(language_model())
    stream, task = model.stream(), model.task
    stream.feed("It rains in th"), stream.feed("e")
    features, _, _ = task.network(torch.tensor(task.tokenizer.encode("\nIt rains in the"))[:, None])
    expected = task.network.logits(features[-1, 0]).softmax(0).sort(descending=True)
    found = json.loads(json.dumps(stream.next_tokens(1000)))
    assert [each["id"] for each in found] == expected.indices.tolist()
    assert [each["probability"] for each in found] == pytest.approx(expected.values.tolist(), rel=1e-4)
    assert found[0]["text"] == task.tokenizer.entries[found[0]["id"]]


@pytest.mark.parametrize("build", [language_model, classifier, tagger])
def test_a_copy_and_a_refused_chunk_leave_a_stream_as_it_was(build, load):
    model = load(build(bidirectional=False))
    stream, untouched = model.stream(), model.stream()
    stream.feed("We saw a d"), untouched.feed("We saw a d")
    copy.copy(stream).feed("og and the cat ")
    with pytest.raises(UserError, match="string"):
        stream.feed(b"og")
    assert (stream.feed("og sat"), stream.finish()) == (untouched.feed("og sat"), untouched.finish())


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (lambda: language_model(bidirectional=True), "bidirectional=false"),
        (classifier, "bidirectional=false"),
        (tagger, "bidirectional=false"),
        (lambda: classifier(bidirectional=False, pooling="attention"), "model.pooling"),
        (lambda: classifier(bidirectional=False, self_attention=True), "model.self_attention"),
    ],
)
def test_a_model_that_cannot_stream_says_why(task, message, load):
    with pytest.raises(UserError, match=message):
        load(task()).stream()
