"""Read a text in chunks with a one-directional model, keeping its state in place of the text."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.checks import check_integer
from nlp_lstm.data.streams import EVALUATION_WINDOW
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.errors import UserError
from nlp_lstm.inference.token_feed import TokenFeed
from nlp_lstm.nn import target_log_probabilities
from nlp_lstm.tasks.base import Record, State, Task
from nlp_lstm.tasks.lm import LanguageModel, line_record
from nlp_lstm.tasks.lm_generation import Prompt, continue_prompt
from nlp_lstm.tasks.sentiment import Classifier

Progress = TypeVar("Progress")
# Of a language model's text, so that generated words are spaced to suit an open quotation.
_KEPT_TOKENS = 256


class Stream(ABC):
    """One text, for one thread at a time. `copy.copy` gives a stream that goes on from the same place.

    However the text is cut into chunks, the result is that of `predict` on all of it.
    """

    @abstractmethod
    def feed(self, chunk: str) -> Record:
        """Read on, at a cost that does not depend on how much was read before."""

    @abstractmethod
    def finish(self) -> Record:
        """End the text. The stream then starts a new one."""


def require_one_way(bidirectional: bool) -> None:
    if bidirectional:
        raise UserError(
            "A model that reads both ways needs the end of a text first, so it cannot stream. "
            "Use predict, or train one with model.bidirectional=false."
        )


class _TokenStream(Stream, Generic[Progress]):
    """`feed` returns the record of the whole text so far."""

    def __init__(self, task: Task, tokenizer: Tokenizer, start: Progress) -> None:
        self._evaluating, self._start = task.evaluating, (TokenFeed(tokenizer), start)
        self._feed, self._progress = self._start

    def feed(self, chunk: str) -> Record:
        tokens, feed = self._feed.extend(chunk)
        with self._evaluating():
            progress = self._read(self._progress, tokens)
            # The last word may go on in the next chunk, so it is read on the side.
            record = self._record(progress, feed.rest())
        self._feed, self._progress = feed, progress
        return record

    def finish(self) -> Record:
        record = self.feed("")
        self._feed, self._progress = self._start
        return record

    def _read(self, progress: Progress, tokens: list[int]) -> Progress:
        for begin in range(0, len(tokens), EVALUATION_WINDOW):
            progress = self._advance(progress, tokens[begin : begin + EVALUATION_WINDOW])
        return progress

    @abstractmethod
    def _advance(self, progress: Progress, tokens: list[int]) -> Progress: ...

    @abstractmethod
    def _record(self, progress: Progress, rest: list[int]) -> Record:
        """For a text that ends with the tokens `rest`."""


@dataclass(frozen=True)
class _Scored:
    # All have been scored, but the state is from before the last.
    latest: list[int]
    state: State = ()
    log_probability: float = 0.0
    count: int = 0


class LanguageStream(_TokenStream[_Scored]):
    def __init__(self, task: LanguageModel) -> None:
        require_one_way(task.settings.bidirectional)
        super().__init__(task, task.tokenizer, _Scored([task.tokenizer.line_end]))
        self._task = task

    def generate(
        self,
        *,
        max_tokens: int = 200,
        temperature: float = 0.8,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> str:
        """New text to follow the text so far. The stream does not move on: `feed` it what you keep."""
        task, feed, latest = self._task, self._feed, self._progress.latest
        prompt = Prompt(
            [*latest, *feed.rest()], feed.held[-1:].isspace(), len(latest) - 1, self._progress.state
        )
        sampling = Sampling(temperature, top_k, top_p, seed)
        with self._evaluating():
            return continue_prompt(task.network, task.tokenizer, prompt, max_tokens, sampling)

    def next_tokens(self, count: int = 10) -> list[Record]:
        """The likeliest tokens to follow the text so far, each with its `text`, `id` and `probability`."""
        check_integer("count", count)
        network, tokenizer = self._task.network, self._task.tokenizer
        with self._evaluating():
            progress = self._read(self._progress, self._feed.rest())
            features, _, _ = network(self._column(progress.latest[-1:]), progress.state)
            chances, ids = network.logits(features[0, 0]).softmax(0).topk(min(count, len(tokenizer)))
        return [
            {"text": tokenizer.decode([index]), "id": index, "probability": chance}
            for index, chance in zip(ids.tolist(), chances.tolist(), strict=True)
        ]

    def _column(self, tokens: list[int]) -> Tensor:
        return torch.tensor(tokens, device=self._task.device)[:, None]

    def _advance(self, progress: _Scored, tokens: list[int]) -> _Scored:
        network, column = self._task.network, self._column([progress.latest[-1], *tokens])
        features, _, state = network(column[:-1], progress.state)
        scores = target_log_probabilities(
            features[:, 0], network.output_weight, network.output_bias, column[1:, 0]
        )
        total = progress.log_probability + float(scores.cpu().double().sum())
        return _Scored(
            [*progress.latest, *tokens][-_KEPT_TOKENS:], state, total, progress.count + len(tokens)
        )

    def _record(self, progress: _Scored, rest: list[int]) -> Record:
        ended = self._read(progress, [*rest, self._task.tokenizer.line_end])
        return line_record(ended.log_probability, ended.count)


@dataclass(frozen=True)
class _Pooled:
    # Tokens so far, those past `max_tokens` included.
    count: int = 0
    # The last that was read, which class evidence pairs with the next.
    last_tokens: tuple[int, ...] = ()
    state: Any = None
    # [1, size], and a sum where the pooling is a mean.
    features: Tensor | None = None
    # [1, classes], summed over the tokens.
    votes: Tensor | float = 0.0


class ClassifierStream(_TokenStream[_Pooled]):
    def __init__(self, task: Classifier) -> None:
        require_one_way(task.settings.bidirectional)
        if task.settings.self_attention or task.settings.pooling == "attention":
            raise UserError(
                "Attention looks back at every token for each new one, so this model cannot stream. Use predict, "
                "or train one with model.pooling=last, mean or max and model.self_attention=false."
            )
        super().__init__(task, task.tokenizer, _Pooled())
        self._task = task

    def _advance(self, progress: _Pooled, tokens: list[int]) -> _Pooled:
        task, count = self._task, progress.count + len(tokens)
        if task.max_tokens is not None:
            tokens = tokens[: max(0, task.max_tokens - progress.count)]
        if not tokens:
            return replace(progress, count=count)
        ids = torch.tensor(tokens, device=task.device)
        embedded, votes = task.encoder.embed(ids), progress.votes
        if task.evidence is not None:
            hints, new_votes = self._evidence([*progress.last_tokens, *tokens])
            embedded = hints[-len(tokens) :].addcmul(embedded, task.embedding_gates[ids, None])
            votes = votes + new_votes
            if progress.last_tokens:
                votes = votes - self._evidence([*progress.last_tokens])[1]
        output, state = task.encoder.recurrent(embedded, progress.state)
        kind = task.settings.pooling
        features = task.pooling(_one_sequence(output)).double() * (len(tokens) if kind == "mean" else 1)
        if progress.features is not None and kind != "last":
            features = features + progress.features if kind == "mean" else features.maximum(progress.features)
        return _Pooled(count, (tokens[-1],), state, features, votes)

    def _evidence(self, tokens: list[int]) -> tuple[Tensor, Tensor]:
        assert self._task.evidence is not None
        hints, votes = self._task.evidence(_one_sequence(torch.tensor(tokens, device=self._task.device)))
        return hints, votes.double() * len(tokens) ** 0.5

    def _record(self, progress: _Pooled, rest: list[int]) -> Record:
        task = self._task
        ended = self._read(progress, rest if rest or progress.count else [task.tokenizer.line_end])
        read = min(ended.count, task.max_tokens or ended.count)
        assert ended.features is not None
        features = ended.features / (read if task.settings.pooling == "mean" else 1)
        logits = task.output(features.float()) + ended.votes / read**0.5
        return next(task.records(logits.float(), [ended.count]))


def _one_sequence(rows: Tensor) -> PackedSequence:
    return PackedSequence(rows, torch.ones(len(rows), dtype=torch.int64))
