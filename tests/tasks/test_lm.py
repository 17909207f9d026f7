import math
import random
from itertools import pairwise

import pytest
import torch

from nlp_lstm.data import streams
from nlp_lstm.data.batch import Shard
from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.errors import UserError
from nlp_lstm.nn import CELL_NAMES
from nlp_lstm.tasks.evaluation import sum_totals
from nlp_lstm.tasks.lm_data import LanguageModelData

PROSE = "Hello, world! The cat (a tabby) sat.\nIt rains in the caf\u00e9, doesn't it?\n"


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Makes the data and a model for a text, which is also the test split, and trains for `steps`."""

    def run(text=PROSE * 20, kind="word", steps=0, test=None, **settings):
        folder = tmp_path_factory.mktemp("lm")
        (folder / "train.txt").write_text(text, encoding="utf-8")
        (folder / "test.txt").write_text(test or text, encoding="utf-8")
        data = LanguageModelData(
            train=folder / "train.txt",
            val="none",
            test=folder / "test.txt",
            tokenizer={"kind": kind, "vocabulary_size": 400},
            batch_size=8,
            bptt=12,
            bidirectional=settings.get("bidirectional", False),
        )
        torch.manual_seed(0)
        sizes = {"embedding_size": 24, "hidden_size": 32, "num_layers": 2, "backend": "reference"}
        model = data.build_model(**{**sizes, **settings})
        optimizer = torch.optim.Adam(model.parameters(), 0.02) if steps else None
        batches = data.training_batches(Shard(), 0)
        state = ()
        for number in range(steps):
            batch = next(batches.epoch(*divmod(number, len(batches))))
            step = model.step(batch, state if batch.continues else ())
            optimizer.zero_grad()
            step.objective.backward()
            optimizer.step()
            state = step.state
        return data, model

    return run


def score_test_split(data, model):
    return model.metrics(sum_totals(model, data.evaluation_batches("test", Shard())))


@torch.no_grad()
def token_by_token(model, tokens, direction=0):
    """The log probability of `tokens[1:]`, found the slow and obvious way."""
    model.eval()
    total, state = 0.0, ()
    for token, target in pairwise(tokens):
        features, _, state = model.network(torch.tensor([[token]]), state, direction)
        total += model.network.logits(features).log_softmax(-1)[0, 0, target].item()
    return total


def random_lines(seed, lines):
    generator = random.Random(seed)
    return "".join(" ".join(generator.choices("abcd", k=9)) + "\n" for _ in range(lines))


@pytest.mark.parametrize("cell", CELL_NAMES)
def test_windows_with_carried_state_equal_one_pass(build, cell):
    _, model = build(cell=cell)
    tokens = torch.randint(len(model.tokenizer), (9, 3))
    whole, _, _ = model.network(tokens)
    first, _, state = model.network(tokens[:4])
    second, _, _ = model.network(tokens[4:], state)
    torch.testing.assert_close(torch.cat([first, second]), whole)
    assert all(len(part) == 3 and not part.requires_grad for part in state)


def test_perplexity_scores_every_token_once_at_any_batch_size(build, monkeypatch, tmp_path):
    monkeypatch.setattr(streams, "SEGMENT_TOKENS", 150)
    _, model = build(kind="char", dropout=0.5, activation_penalty=9.0)
    text = PROSE * 6 + "x\n"
    (tmp_path / "test.txt").write_text(text, encoding="utf-8")
    tokens = model.tokenizer.encode("\n" + text)
    bounds = streams.even_bounds(len(text), 3)
    nats = -sum(token_by_token(model, tokens[a : b + 1]) for a, b in pairwise(bounds))
    model.train()
    for batch_size in (1, 2, 64):
        with torch.autocast("cpu", torch.bfloat16):
            totals = sum_totals(
                model, model.read_for_evaluation([tmp_path / "test.txt"], batch_size, "utf-8")
            )
        assert totals["count"] == len(text)
        loss = nats / len(text)
        expected = {"loss": loss, "perplexity": math.exp(loss), "bits_per_character": loss / math.log(2)}
        assert model.metrics(totals) == pytest.approx(expected, rel=1e-5)
    assert model.training


def test_segments_are_within_half_a_percent_of_one_stream(build, monkeypatch):
    data, model = build(steps=40, test=PROSE * 400, num_layers=1, backend="vendor")
    segmented = score_test_split(data, model)
    monkeypatch.setattr(streams, "SEGMENT_TOKENS", 10**9)
    assert segmented["perplexity"] == pytest.approx(score_test_split(data, model)["perplexity"], rel=0.005)
    assert segmented["perplexity"] < 1.1
    tokens_per_character = len(model.tokenizer.encode(PROSE)) / len(PROSE)
    assert segmented["bits_per_character"] == pytest.approx(
        segmented["loss"] * tokens_per_character / math.log(2)
    )


def test_two_way_model_cannot_beat_the_entropy_of_random_text(build):
    data, model = build(random_lines(0, 400), test=random_lines(1, 100), steps=40, bidirectional=True)
    entropy = 0.9 * math.log(4)
    assert entropy - 0.01 < score_test_split(data, model)["loss"] < entropy + 0.3


@pytest.mark.parametrize("direction", [0, 1])
def test_changing_a_token_never_changes_its_own_prediction(build, direction):
    features = []
    for line in ("a b c d a\n", "a b a d a\n"):
        data, model = build(random_lines(0, 9), test=line, bidirectional=True)
        (batch,) = data.evaluation_batches("test", Shard())
        features.append(
            model.network(batch.tensors["inputs"][direction], (), direction, batch.host["batch_sizes"])[0]
        )
    assert torch.equal(
        features[0][:3], features[1][:3]
    )  # Step 2 predicts the middle token in each direction.
    assert not torch.equal(features[0][3], features[1][3])


@pytest.mark.parametrize("bidirectional", [False, True])
def test_predictions_ignore_batch_and_order(build, bidirectional):
    _, model = build(bidirectional=bidirectional, dropout=0.5)
    lines = ["The cat sat.", "", "Hello, world! " * 40, "  ", "unheard of", "cat " * 127, "cat " * 128]
    expected = []
    for line in lines:
        tokens = model.tokenizer.encode(f"\n{line}\n")
        ways = [token_by_token(model, tokens[:: 1 - 2 * way], way) for way in range(1 + bidirectional)]
        score, count = sum(ways) / len(ways), len(tokens) - 1
        record = {"log_probability": score, "perplexity": math.exp(-score / count), "token_count": count}
        expected.append(pytest.approx(record, rel=1e-4))
    model.train()
    assert list(model.predict(lines, 1)) == expected
    assert list(model.predict(lines, 2)) == expected
    assert list(model.predict(lines[::-1], 32)) == expected[::-1]


def test_two_way_perplexity_is_that_of_the_mean_loss(build):
    data, model = build(test=PROSE, bidirectional=True)
    records = list(model.predict(PROSE.splitlines(), 8))
    loss = -sum(record["log_probability"] for record in records) / len(model.tokenizer.encode(PROSE))
    assert score_test_split(data, model)["loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_penalties_join_the_objective_but_not_the_loss(build, bidirectional):
    data, model = build(
        test=PROSE, bidirectional=bidirectional, activation_penalty=20.0, temporal_penalty=30.0
    )
    (batch,) = data.evaluation_batches("test", Shard())
    rows = [
        model.tokenizer.encode(f"\n{line}\n")
        for line in (PROSE.splitlines() if bidirectional else [PROSE[:-1]])
    ]
    penalty = 0
    for way in range(1 + bidirectional):
        for row in rows:
            _, output, _ = model.network(torch.tensor(row[:: 1 - 2 * way][:-1])[:, None], (), way)
            penalty += 20 * output.square().mean(-1).sum() + 30 * output.diff(dim=0).square().mean(-1).sum()
    step = model.step(batch, ())
    torch.testing.assert_close(step.objective, step.totals["loss"] + penalty / (1 + bidirectional))


@pytest.mark.parametrize(
    "dropout",
    [
        None,
        "dropout",
        "input_dropout",
        "output_dropout",
        "recurrent_dropout",
        "weight_dropout",
        "embedding_dropout",
    ],
)
def test_each_dropout_acts_and_every_weight_gets_a_gradient(build, dropout):
    data, model = build(**({dropout: 0.3} if dropout else {"tie_embeddings": False}))
    batch = next(data.training_batches(Shard(), 0).epoch(0))
    first, second = (model.step(batch, ()).objective for _ in range(2))
    assert (first == second) == (dropout is None)
    first.backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


def test_a_step_never_reads_a_value_back_from_the_device(build):
    data, model = build(dropout=0.1, embedding_dropout=0.1, activation_penalty=1.0, temporal_penalty=1.0)
    # Meta tensors have no values, so anything that would wait for a GPU raises.
    batch = next(data.training_batches(Shard(), 0).epoch(0)).to(torch.device("meta"))
    step = model.to("meta").step(batch, model.step(batch, ()).state)
    assert all(tensor.is_meta for tensor in (step.objective, *step.totals.values(), *step.state))


def test_output_starts_tied_and_at_the_unigram_distribution(build):
    _, model = build("a a a b\n" * 100)
    assert model.network.output_weight is model.network.embedding.weight
    shares = model.network.output_bias.softmax(0)[model.tokenizer.encode("a b\n")]
    assert shares.tolist() == pytest.approx([0.6, 0.2, 0.2], abs=0.01)


@pytest.mark.parametrize(
    ("kind", "bidirectional"),
    [("word", False), ("whitespace", False), ("char", False), ("bpe", False), ("bpe", True)],
)
def test_generation_continues_any_prompt(build, kind, bidirectional):
    line = PROSE.splitlines(keepends=True)[1]
    _, model = build(line * 40, kind, steps=120, num_layers=1, bidirectional=bidirectional, backend="vendor")
    prompts = ["It", "It rains ", "It rains in the caf\u00e9,", line, line * 20 + "It rains"]
    if kind in ("char", "bpe"):
        prompts += ["It rains in the c", "It rai"]
    for prompt in prompts:
        text = model.generate(prompt, 12, Sampling(temperature=0))
        assert len(text) >= len(prompt) + 12
        assert (line * 30).startswith(text)
    for prompt in ("", "It  ra", "Zebra \U0001f600", "cafe\u0301 "):
        assert model.generate(prompt, 0, Sampling()) == prompt
        assert model.generate(prompt, 5, Sampling()).startswith(prompt)


def test_generation_counts_tokens_and_never_writes_unknown(build):
    _, model = build("<unk> <unk> <unk> a b\n" * 20, "whitespace")
    text = model.generate("", 50, Sampling(seed=0))
    assert "<unk>" not in text
    assert len(model.tokenizer.encode(text)) == 50


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden_size": 0},
        {"num_layers": 1.5},
        {"dropout": 1},
        {"input_dropout": -0.1},
        {"layer_norm": "yes"},
        {"backend": "fast"},
    ],
)
def test_impossible_settings_are_named(build, settings):
    with pytest.raises(UserError, match=f"model.{next(iter(settings))}"):
        build(**settings)
