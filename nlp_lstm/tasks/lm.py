"""The language model: its loss, metrics, predictions and generated text."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.data.batch import Batch, EvaluationBatches, Shard
from nlp_lstm.data.buckets import map_in_buckets
from nlp_lstm.data.corpus import TokenStream, tokenize_source
from nlp_lstm.data.sentences import EvaluationSentences
from nlp_lstm.data.streams import EVALUATION_WINDOW, PADDING, EvaluationStreams
from nlp_lstm.data.text_sources import FileText, TextColumn
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.errors import UserError
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.limits import limited
from nlp_lstm.nn import linear_cross_entropy, target_log_probabilities
from nlp_lstm.tasks import lm_exhibits
from nlp_lstm.tasks.base import Record, State, Step, Task
from nlp_lstm.tasks.exhibits import Exhibit, Picture
from nlp_lstm.tasks.lm_generation import continue_text
from nlp_lstm.tasks.lm_network import LanguageModelSettings, LanguageNetwork
from nlp_lstm.tasks.lm_prepared import PreparedReader, can_prepare
from nlp_lstm.tasks.saved import TOKENIZER_FILE


class LanguageModel(Task):
    name = "lm"

    def __init__(
        self,
        tokenizer: Tokenizer,
        settings: LanguageModelSettings,
        orthogonal: bool = True,
        text_column: str | None = None,
    ) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self._column = TextColumn(setting="--text-column", trained=text_column)
        self.settings = settings
        self.network = LanguageNetwork(len(tokenizer), settings, orthogonal)

    def step(self, batch: Batch, state: State) -> Step:
        inputs, targets = batch.tensors["inputs"], batch.tensors["targets"]
        if self.settings.bidirectional:
            sizes = batch.host["batch_sizes"]
            ahead, behind = (self._losses(inputs[way], targets[way], (), way, sizes) for way in (0, 1))
            loss, objective = (ahead[0] + behind[0]) / 2, (ahead[1] + behind[1]) / 2
            targets = targets[0]
        else:
            loss, objective, state = self._losses(inputs, targets, state, 0, None)
        count = (targets != PADDING).sum()
        characters = count * batch.tensors["characters_per_token"]
        return Step(objective, {"loss": loss.detach(), "count": count, "characters": characters}, state)

    def _losses(
        self, inputs: Tensor, targets: Tensor, state: State, direction: int, batch_sizes: Tensor | None
    ) -> tuple[Tensor, Tensor, State]:
        """One direction's summed loss without and with the penalties of Merity et al. 2017, and its state."""
        network, settings = self.network, self.settings
        features, output, state = network(inputs, state, direction, batch_sizes)
        objective = loss = linear_cross_entropy(
            features.flatten(0, -2), network.output_weight, network.output_bias, targets.flatten()
        )
        if self.training and settings.activation_penalty:
            # The paper's is on the dropped output. After a norm, it would only shrink the gains.
            activations = output if settings.final_norm else features
            objective = objective + settings.activation_penalty * _energy(activations)
        if self.training and settings.temporal_penalty:
            objective = objective + settings.temporal_penalty * _energy(_changes(output, batch_sizes))
        return loss, objective, state

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, float]:
        nats = float(totals["loss"])
        loss = nats / float(totals["count"])
        bits_per_character = nats / math.log(2) / float(totals["characters"])
        return {"loss": loss, "perplexity": _perplexity(loss), "bits_per_character": bits_per_character}

    def read_for_evaluation(self, files: Sequence[Path], batch_size: int, encoding: str) -> EvaluationBatches:
        stream = self.read_stream(files, encoding)
        return cut_for_evaluation(stream, self.tokenizer, self.settings.bidirectional, batch_size, Shard())

    def read_stream(self, files: Sequence[Path], encoding: str) -> TokenStream:
        return tokenize_source(FileText(list(files), encoding, self._column), self.tokenizer)

    def read_for_prediction(self, file: Path, encoding: str) -> Iterator[Any]:
        return self._column.inputs(file, encoding)

    def use_columns(self, text: str | None, label: str | None) -> None:
        if label is not None:
            raise UserError("A language model reads no labels. Leave --label-column out.")
        self._column = replace(self._column, chosen=text)

    def predict(self, inputs: Iterable[str], batch_size: int) -> Iterator[Record]:
        """Score each text as one whole line, its line end included."""
        encode = limited(self._encode_lines, None)
        if batch_size == 1 and not self.settings.bidirectional and can_prepare(self.network):
            return self._score_singly(encode([text])[0] for text in inputs)
        return map_in_buckets(inputs, batch_size, encode, self._score_lines)

    def _score_singly(self, lines: Iterator[list[int]]) -> Iterator[Record]:
        """Packing the weights costs more than scoring a line, so it is done once, if a second line comes."""
        reader = None
        for first in islice(lines, 1):
            yield from self._score_lines([first])
        for line in lines:
            if reader is None:
                with self.evaluating():
                    reader = PreparedReader(self.network, (), EVALUATION_WINDOW)
            yield line_record(reader.log_probability(line), len(line) - 1)

    def _encode_lines(self, texts: list[str]) -> list[list[int]]:
        line_end = self.tokenizer.line_end
        return [[line_end, *ids, line_end] for ids in self.tokenizer.encode_batch(texts)]

    def _score_lines(self, lines: list[list[int]]) -> list[Record]:
        with self.evaluating(inference=True):
            scores = self._log_probabilities(lines, 0)
            if self.settings.bidirectional:
                scores = (scores + self._log_probabilities([line[::-1] for line in lines], 1)) / 2
        return [line_record(score, len(line) - 1) for line, score in zip(lines, scores.tolist(), strict=True)]

    def _log_probabilities(self, lines: list[list[int]], direction: int) -> np.ndarray:
        """[B] for lines that come longest first. They are read in windows, and drop out as they end."""
        network = self.network
        weight, bias, scores = network.output_weight, network.output_bias, np.zeros(len(lines))
        state: State = ()
        for begin in range(0, len(lines[0]) - 1, EVALUATION_WINDOW):
            pieces = [line[begin : begin + EVALUATION_WINDOW + 1] for line in lines if len(line) > begin + 1]
            padded = np.array(list(zip_longest(*pieces, fillvalue=PADDING)), np.int64)  # [T + 1, B]
            # Padding is read, but not scored, as the softmax costs most.
            steps, rows = real = (padded[1:] != PADDING).nonzero()
            inputs, targets = (
                torch.from_numpy(part).to(bias.device)
                for part in (np.maximum(padded[:-1], 0), padded[1:][real])
            )
            features, _, state = network(inputs, tuple(part[: len(pieces)] for part in state), direction)
            features = features[steps, rows] if len(pieces[-1]) < len(padded) else features.flatten(0, 1)
            window = target_log_probabilities(features, weight, bias, targets)
            scores += np.bincount(rows, window.numpy(force=True), len(lines))
        return scores

    def generate(self, prompt: str, max_tokens: int, sampling: Sampling) -> str:
        with self.evaluating():
            return prompt + continue_text(self.network, self.tokenizer, prompt, max_tokens, sampling)

    def showcase(self) -> str:
        max_tokens = 300 if self.tokenizer.kind == "char" else 80
        return self.generate("", max_tokens, Sampling(temperature=0.7, seed=0)).strip()

    def exhibits(self, batches: Iterable[Batch], split: str) -> list[Exhibit]:
        return lm_exhibits.exhibits(self)

    def inspect(self, text: str) -> Picture:
        return lm_exhibits.inspect(self, text)

    def save_assets(self, folder: Path) -> dict[str, Any]:
        self.tokenizer.save(folder / TOKENIZER_FILE)
        column = {} if self._column.trained is None else {"text_column": self._column.trained}
        return {"tokenizer": self.tokenizer.kind, "model": self.settings.portable(), **column}

    @classmethod
    def from_assets(cls, folder: Path, settings: Mapping[str, Any]) -> Self:
        tokenizer = Tokenizer.load(settings["tokenizer"], folder / TOKENIZER_FILE)
        model = LanguageModelSettings(**settings["model"])
        # Orthogonal weights are slow to draw, and these are about to be replaced.
        return cls(tokenizer, model, orthogonal=False, text_column=settings.get("text_column"))


def line_record(log_probability: float, token_count: int) -> Record:
    perplexity = _perplexity(-log_probability / token_count)
    return {"log_probability": log_probability, "perplexity": perplexity, "token_count": token_count}


def cut_for_evaluation(
    stream: TokenStream, tokenizer: Tokenizer, bidirectional: bool, batch_size: int, shard: Shard
) -> EvaluationBatches:
    if bidirectional:
        return EvaluationSentences(stream, tokenizer.line_end, batch_size, shard)
    return EvaluationStreams(stream, batch_size, shard)


def _energy(values: Tensor) -> Tensor:
    """The mean square over units, summed over tokens as the loss is."""
    return values.float().square().sum() / values.shape[-1]


def _changes(output: Tensor, batch_sizes: Tensor | None) -> Tensor:
    """Each step's output less that of the step before it in the same row."""
    if batch_sizes is None:
        return output[1:] - output[:-1]
    layout = Layout.of(PackedSequence(output, batch_sizes))
    return output[layout.rows :] - output.index_select(0, layout.earlier_token)


def _perplexity(loss: float) -> float:
    try:
        return math.exp(loss)
    except OverflowError:  # A diverged model.
        return math.inf
