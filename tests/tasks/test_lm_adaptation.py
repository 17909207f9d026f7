import copy
import json
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import nlp_lstm
from nlp_lstm import model_folder
from nlp_lstm.cli.main import main
from nlp_lstm.data.corpus import TokenStream
from nlp_lstm.data.labels import Labels
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.errors import UserError
from nlp_lstm.tasks import lm_adaptation
from nlp_lstm.tasks.lm import LanguageModel
from nlp_lstm.tasks.lm_adaptation import Adaptation, adapted_scores
from nlp_lstm.tasks.lm_cache import NeuralCache
from nlp_lstm.tasks.lm_network import LanguageModelSettings
from nlp_lstm.tasks.sentiment import Classifier, ClassifierSettings

METHODS = ("cache", "dynamic", "dynamic_cache")
STRONG = {"cache": True, "cache_size": 5, "dynamic": True, "dynamic_window": 4, "dynamic_lr": 0.2}
SIZES = {"embedding_size": 8, "hidden_size": 12}


def untrained(**settings):
    torch.manual_seed(0)
    tokenizer = Tokenizer.fit(TokenizerSettings("char", 10), ["abc\n"])
    return LanguageModel(tokenizer, LanguageModelSettings(**SIZES, dropout=0.5, **settings)).eval()


def scores(model, tokens, **options):
    found = {}
    with model.evaluating():
        stream = TokenStream(np.array(tokens, np.uint16), len(tokens))
        for method, window in adapted_scores(model, stream, Adaptation(**options)):
            found.setdefault(method, []).append(window.cpu())
    return {method: torch.cat(windows) for method, windows in found.items()}


@pytest.fixture
def saved(tmp_path):
    """The folder of a model, and a text that repeats itself."""
    model_folder.save(untrained(), tmp_path / "model")
    (tmp_path / "text.txt").write_text("abcab\n" * 30)
    return tmp_path / "model", tmp_path / "text.txt"


@pytest.mark.parametrize("place", [0, 4, 6, 9])
def test_a_token_is_scored_by_a_distribution_that_only_earlier_tokens_shape(place, monkeypatch):
    monkeypatch.setattr(lm_adaptation, "EVALUATION_WINDOW", 4)
    model, generator = untrained(), random.Random(place)
    vocabulary = range(len(model.tokenizer))
    before = generator.choices(vocabulary, k=place)
    texts = [[*before, token, *generator.choices(vocabulary, k=10 - place)] for token in vocabulary]
    found = [scores(model, text, **STRONG) for text in texts]
    for method in METHODS:
        table = torch.stack([each[method] for each in found])
        assert table.shape == (len(vocabulary), 11)
        assert (table[:, :place] == table[0, :place]).all()
        assert table[:, place].exp().sum() == pytest.approx(1, abs=1e-5)


def test_the_cache_follows_its_definition_however_the_text_is_cut():
    torch.manual_seed(0)
    features, targets, own = torch.randn(30, 6), torch.randint(3, (30,)), -torch.rand(30).double()
    expected = own.clone()
    for now in range(1, 30):
        past = slice(max(0, now - 7), now)
        attention = (5 * torch.cosine_similarity(features[past], features[now, None])).softmax(0)
        expected[now] = (0.7 * own[now].exp() + 0.3 * attention[targets[past] == targets[now]].sum()).log()
    for window in (1, 4, 30):
        cache = NeuralCache(7, 0.3, 5)
        parts = zip(features.split(window), targets.split(window), own.split(window), strict=True)
        torch.testing.assert_close(
            torch.cat([cache.rescore(*part) for part in parts]).float(), expected.float()
        )
        assert len(cache._kept[0]) == 7


def test_a_useless_cache_costs_a_few_nats_over_a_whole_text():
    torch.manual_seed(0)
    own = torch.full((500,), -math.log(500), dtype=torch.float64)
    found = NeuralCache(100, None, None).rescore(torch.randn(500, 4), torch.arange(500), own)
    assert 0 < own.sum() - found.sum() < math.log(10)


def test_without_steps_or_weight_each_method_is_one_static_pass():
    model = untrained(num_layers=2, last_hidden_size=8, tie_embeddings=False, backend="reference")
    tokens = random.Random(0).choices(range(len(model.tokenizer)), k=150)
    features, _, _ = model.network(torch.tensor([model.tokenizer.line_end, *tokens[:-1]])[:, None])
    expected = model.network.logits(features[:, 0]).log_softmax(1)[range(150), tokens].detach()
    for found in scores(model, tokens, cache=True, cache_weight=0, dynamic=True, dynamic_lr=0).values():
        torch.testing.assert_close(found.float(), expected)


def test_decay_draws_the_weights_back():
    model, tokens = untrained(), [1, 2, 3] * 20
    free, held, still = (
        scores(model, tokens, **STRONG | options)["dynamic"].sum().item()
        for options in ({"dynamic_decay": 0}, {"dynamic_decay": 0.9999}, {"dynamic_lr": 0})
    )
    assert free > still + 20 and held == pytest.approx(still, abs=0.05)


def test_steps_that_do_harm_cost_a_few_nats_over_a_whole_text():
    model = untrained()
    model.network.readers[0].norm.weight.data.mul_(0.1)  # Near to uniform, which is right for random text.
    tokens = random.Random(0).choices(range(len(model.tokenizer)), k=400)
    found = scores(model, tokens, **STRONG | {"cache_weight": 0, "dynamic_lr": 0.9})
    assert 1 < found["cache"].sum() - found["dynamic"].sum() < math.log(6)


def test_the_command_reports_each_method_apart_from_the_static_figures(saved, capsys):
    static = nlp_lstm.load(saved[0]).evaluate(saved[1], cache=False, dynamic=None)
    assert main(["evaluate", *map(str, saved), "--cache", "--dynamic", "--dynamic-window", "10"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found.keys() == static.keys() | {f"{method}/{name}" for method in METHODS for name in static}
    assert {name: found[name] for name in static} == static
    assert all(found[f"{method}/perplexity"] < static["perplexity"] for method in METHODS)
    alone = nlp_lstm.load(saved[0]).evaluate(saved[1], cache=True, batch_size=1)
    assert alone == pytest.approx({name: found[name] for name in found if not name.startswith("dynamic")})


def test_threads_share_a_model_that_never_changes(saved):
    model = nlp_lstm.load(saved[0])
    before = copy.deepcopy(model.task.state_dict())

    def evaluate(batch_size):
        with torch.inference_mode():
            return model.evaluate(saved[1], batch_size=batch_size, **STRONG)

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(evaluate, [1, 2, 64])
    assert others == [first] * 2
    torch.testing.assert_close(model.task.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.task.parameters())


@pytest.mark.gpu
def test_a_gpu_gives_the_scores_of_the_cpu():
    model, tokens = untrained(num_layers=2), [1, 2, 3, 2] * 50
    expected = scores(model, tokens, cache=True, dynamic=True)
    found = scores(model.cuda(), tokens, cache=True, dynamic=True)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache_size": 9}, "--cache-size is a setting of --cache"),
        ({"cache": True, "cache_weight": 1}, "--cache-weight must be"),
        ({"cache": True, "cache_sise": 1}, "no option cache_sise"),
        ({"dynamic": True, "dynamic_window": 0}, "--dynamic-window must be"),
        ({"cache": True, "cache_size": 10**9}, "--cache-size may be at most"),
        ({"dynamic": "yes"}, "true or false"),
    ],
)
def test_bad_options_are_named(saved, options, message):
    with pytest.raises(UserError, match=message):
        nlp_lstm.load(saved[0]).evaluate(saved[1], **options)


def test_other_models_are_refused(saved):
    classifier = Classifier(untrained().tokenizer, Labels(["no", "yes"]), ClassifierSettings(**SIZES))
    for model, message in ((untrained(bidirectional=True), "two-way"), (classifier, "for language models")):
        model_folder.save(model, saved[0])
        for option in ("cache", "dynamic"):
            with pytest.raises(UserError, match=message):
                nlp_lstm.load(saved[0]).evaluate(saved[1], **{option: True})
