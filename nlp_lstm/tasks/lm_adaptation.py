"""Evaluation in which a one-way language model adapts to the text that it has already scored."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from nlp_lstm.checks import check_flag, check_number
from nlp_lstm.data.batch import Shard
from nlp_lstm.data.corpus import TokenStream
from nlp_lstm.data.streams import EVALUATION_WINDOW, EvaluationStreams
from nlp_lstm.errors import UserError
from nlp_lstm.limits import DYNAMIC_WINDOW, WINDOW_TOKENS
from nlp_lstm.nn import target_log_probabilities
from nlp_lstm.tasks.base import State, Task
from nlp_lstm.tasks.evaluation import sum_totals
from nlp_lstm.tasks.lm import LanguageModel
from nlp_lstm.tasks.lm_cache import NeuralCache
from nlp_lstm.tasks.lm_dynamic import Learner
from nlp_lstm.tasks.lm_mixture import FittedMixture
from nlp_lstm.tasks.lm_network import LanguageNetwork

# Of the model that learns, against the trained one. Where there is little to learn, its steps are mostly noise.
_DYNAMIC_WEIGHTS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


@dataclass(frozen=True)
class Adaptation:
    """The options of `evaluate`, which docs/language-model.md explains."""

    cache: bool = False
    cache_size: int = 1000
    cache_weight: float | None = None
    cache_sharpness: float | None = None
    dynamic: bool = False
    dynamic_window: int = 20
    dynamic_lr: float = 0.02
    dynamic_decay: float = 0.01

    def __post_init__(self) -> None:
        check_flag("cache", self.cache)
        WINDOW_TOKENS.check_setting("--cache-size", self.cache_size)
        if self.cache_weight is not None:
            check_number("--cache-weight", self.cache_weight, below=1)
        if self.cache_sharpness is not None:
            check_number("--cache-sharpness", self.cache_sharpness, below=1e6)
        check_flag("dynamic", self.dynamic)
        DYNAMIC_WINDOW.check_setting("--dynamic-window", self.dynamic_window)
        check_number("--dynamic-lr", self.dynamic_lr, below=1)
        check_number("--dynamic-decay", self.dynamic_decay, below=1)

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        for name in options:
            method, flag = name.partition("_")[0], "--" + name.replace("_", "-")
            if name not in cls.__dataclass_fields__:
                raise UserError(f"evaluate has no option {name} ({flag}).")
            if name != method and not options.get(method):
                raise UserError(f"{flag} is a setting of --{method}. Add that too.")
        return cls(**options)


def evaluate_adapting(
    model: Task, files: Sequence[Path], batch_size: int, encoding: str, adaptation: Adaptation
) -> dict[str, float]:
    """The static metrics, and those of each method under its name."""
    if not isinstance(model, LanguageModel):
        raise UserError(f"--cache and --dynamic are for language models. This is a {model.name} model.")
    if model.settings.bidirectional:
        raise UserError(
            "--cache and --dynamic learn from the text already scored, which the backward half of a two-way "
            "model has yet to predict. Leave them out, or train with model.bidirectional=false."
        )
    stream = model.read_stream(files, encoding)
    totals = sum_totals(model, EvaluationStreams(stream, batch_size, Shard()))
    losses: dict[str, Tensor] = {}
    # The caller's inference mode would forbid the gradients.
    with torch.inference_mode(False), model.evaluating():
        for method, scores in adapted_scores(model, stream, adaptation):
            losses[method] = losses.get(method, 0) - scores.sum()
    metrics = model.metrics(totals)
    for method, loss in losses.items():
        metrics |= {f"{method}/{name}": each for name, each in model.metrics(totals | {"loss": loss}).items()}
    return metrics


def adapted_scores(
    model: LanguageModel, stream: TokenStream, adaptation: Adaptation
) -> Iterator[tuple[str, Tensor]]:
    """A method's name with the log-probabilities of its next tokens, until each has scored them all."""
    cache, dynamic_cache = (
        NeuralCache(adaptation.cache_size, adaptation.cache_weight, adaptation.cache_sharpness)
        for _ in range(2)
    )
    static, mixture, window = (
        _Scorer(model.network),
        FittedMixture(_DYNAMIC_WEIGHTS),
        adaptation.dynamic_window,
    )
    if adaptation.dynamic:
        learner = Learner(model.network, adaptation.dynamic_lr, adaptation.dynamic_decay)
        learning = _Scorer(learner.network, learner)
    for inputs, targets in _blocks(model, stream, window * math.ceil(EVALUATION_WINDOW / window)):
        features, scores = static.read(inputs, targets)
        if adaptation.cache:
            yield "cache", cache.rescore(features, targets, scores)
        if adaptation.dynamic:
            windows = map(learning.read, inputs.split(window), targets.split(window))
            features, learnt = map(torch.cat, zip(*windows, strict=True))
            if not learnt.isfinite().all():
                raise UserError("Dynamic evaluation has diverged. Lower --dynamic-lr.")
            scores = mixture(scores, learnt[None])
            yield "dynamic", scores
            if adaptation.cache:
                yield "dynamic_cache", dynamic_cache.rescore(features, targets, scores)


def _blocks(model: LanguageModel, stream: TokenStream, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The inputs and targets of the whole text, as one row."""
    last = model.tokenizer.line_end
    for begin in range(0, len(stream), size):
        ids = np.append(last, stream.tokens[begin : begin + size]).astype(np.int64)
        tokens, last = torch.from_numpy(ids).to(model.device), ids[-1]
        yield tokens[:-1], tokens[1:]


@dataclass
class _Scorer:
    network: LanguageNetwork
    learner: Learner | None = None
    state: State = ()

    def read(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The features [T, size] and the targets' log-probabilities [T], from before the learner's step."""
        network = self.network
        with torch.set_grad_enabled(self.learner is not None):
            features, _, self.state = network(inputs[:, None], self.state)
            features = features.squeeze(1)
            scores = target_log_probabilities(features, network.output_weight, network.output_bias, targets)
            if self.learner is not None:
                self.learner.learn(features, targets)
        return features.detach(), scores.cpu().double()
