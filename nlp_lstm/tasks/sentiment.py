"""The text classifier: how it reads texts, and its predictions."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.checks import check_integer
from nlp_lstm.data.batch import Batch, EvaluationBatches, Shard
from nlp_lstm.data.buckets import MOST_STEPS, EvaluationBuckets, map_in_buckets
from nlp_lstm.data.labelled_sources import Columns, Example, LabelledFiles, read_texts
from nlp_lstm.data.labelled_texts import LabelledTexts, encode_texts
from nlp_lstm.data.labels import Labels
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.errors import UserError
from nlp_lstm.limits import TEXT_CHARACTERS, TEXT_TOKENS, limited
from nlp_lstm.tasks import sentiment_exhibits
from nlp_lstm.tasks.base import Record, State, Step
from nlp_lstm.tasks.class_evidence import ClassEvidence
from nlp_lstm.tasks.classifier import PooledClassifier, PoolingSettings
from nlp_lstm.tasks.exhibits import Exhibit, Picture
from nlp_lstm.tasks.saved import TOKENIZER_FILE
from nlp_lstm.tasks.text_encoder import TextEncoder

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassifierSettings(PoolingSettings):
    """The `model` settings, which conf/task/sentiment.yaml explains and gives its defaults for training."""

    SHAPE: ClassVar = (*PoolingSettings.SHAPE, "class_evidence")

    class_evidence: bool = False


class Classifier(PooledClassifier):
    name = "sentiment"
    prediction_batch_size = 256
    settings: ClassifierSettings
    embedding_gates: Tensor

    def __init__(
        self,
        tokenizer: Tokenizer,
        labels: Labels,
        settings: ClassifierSettings,
        columns: Columns = Columns(),  # noqa: B008 (it is frozen)
        max_tokens: int | None = None,
        evidence_rows: tuple[int, int] | None = None,
        orthogonal: bool = True,
    ) -> None:
        super().__init__()
        if max_tokens is not None:
            check_integer("max_tokens", max_tokens)
        self.tokenizer, self.labels, self.settings, self.max_tokens = tokenizer, labels, settings, max_tokens
        self._trained_columns = columns
        self._columns = Columns(trained=columns)
        self.encoder = TextEncoder(len(tokenizer), settings, orthogonal=orthogonal)
        self.evidence = None
        if evidence_rows is not None:
            self.evidence = ClassEvidence(evidence_rows, len(labels), settings.embedding_size)
            self.register_buffer("embedding_gates", torch.ones(len(tokenizer)))
        self._add_head()

    def forward(self, tokens: Tensor, batch_sizes: Tensor, counted_as: Tensor | None = None) -> Tensor:
        """Logits [B, classes] for packed tokens [N]. `counted_as` is that of `ClassEvidence`."""
        if self.evidence is None:
            return self.classify(PackedSequence(self.encoder.embed(tokens), batch_sizes))
        hints, votes = self.evidence(PackedSequence(tokens, batch_sizes), counted_as)
        gates, encoder = self.embedding_gates.index_select(0, tokens).unsqueeze(1), self.encoder
        embedded = hints.addcmul_(encoder.embedding(tokens), gates, value=encoder.embedding_scale)
        return self.classify(PackedSequence(embedded, batch_sizes)) + votes

    def logits(self, batch: Batch) -> Tensor:
        counted_as = batch.tensors["labels"] if self.training else None
        return self(batch.tensors["tokens"], batch.host["batch_sizes"], counted_as)

    def step(self, batch: Batch, state: State) -> Step:
        step = super().step(batch, state)
        if not self.training:
            step.totals["truncated"] = batch.tensors["truncated"].sum()
        return step

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, float]:
        metrics = super().metrics(totals)
        if self.max_tokens is None:
            return metrics
        return {"loss": metrics["loss"], "truncated": float(totals["truncated"]), **metrics}

    def use_columns(self, text: str | None, label: str | None) -> None:
        self._columns = replace(self._columns, text=text, label=label)

    def read_for_evaluation(self, files: Sequence[Path], batch_size: int, encoding: str) -> EvaluationBatches:
        source = LabelledFiles(list(files), encoding)
        reading = source.read(self._columns)
        for note in reading.notes:
            _log.warning("%s", note)
        if not reading.examples:
            raise UserError(f"There are no labelled rows in {source}.")
        check_characters(reading.examples)
        split = encode_examples(reading.examples, self.tokenizer, self.labels, self.max_tokens)
        return EvaluationBuckets(split.texts.lengths, split.collate, batch_size, Shard(), MOST_STEPS)

    def read_for_prediction(self, file: Path, encoding: str) -> Iterator[Any]:
        return read_texts(file, encoding, self._columns)

    def predict(self, inputs: Iterable[str], batch_size: int) -> Iterator[Record]:
        encode = limited(
            lambda texts: list(encode_texts(self.tokenizer, texts)),
            TEXT_TOKENS,
            len if self.max_tokens is None else lambda ids: len(ids[: self.max_tokens]),
        )
        return map_in_buckets(inputs, batch_size, encode, self._predict_batch)

    def _predict_batch(self, texts: list[np.ndarray]) -> Iterator[Record]:
        tokens, batch_sizes = Ragged.of(texts).heads(self.max_tokens).pack(np.arange(len(texts)))
        with self.evaluating(inference=True):
            return self.records(self(tokens.to(self.device), batch_sizes), map(len, texts))

    def records(self, logits: Tensor, token_counts: Iterable[int]) -> Iterator[Record]:
        """For logits [B, classes] of texts that had so many tokens before `max_tokens` cut them."""
        limit = self.max_tokens
        for count, record in zip(token_counts, self.class_records(logits), strict=True):
            yield record if limit is None else {**record, "truncated": count > limit}

    def exhibits(self, batches: Iterable[Batch], split: str) -> list[Exhibit]:
        return sentiment_exhibits.exhibits(self, batches, split)

    def inspect(self, text: str) -> Picture:
        return sentiment_exhibits.inspect(self, text)

    def save_assets(self, folder: Path) -> dict[str, Any]:
        self.tokenizer.save(folder / TOKENIZER_FILE)
        self.labels.save(folder)
        return {
            "tokenizer": self.tokenizer.kind,
            "model": self.settings.portable(),
            "columns": {"text": self._trained_columns.text, "label": self._trained_columns.label},
            "max_tokens": self.max_tokens,
            "evidence_rows": None if self.evidence is None else self.evidence.rows,
        }

    @classmethod
    def from_assets(cls, folder: Path, settings: Mapping[str, Any]) -> Self:
        return cls(
            Tokenizer.load(settings["tokenizer"], folder / TOKENIZER_FILE),
            Labels.load(folder),
            ClassifierSettings(**settings["model"]),
            Columns(**settings["columns"]),
            settings["max_tokens"],
            settings["evidence_rows"],
            orthogonal=False,  # Such weights are slow to draw, and these are about to be replaced.
        )


def check_characters(examples: Sequence[Example]) -> None:
    TEXT_CHARACTERS.check_each([len(each.text) for each in examples], (each.place for each in examples))


def encode_examples(
    examples: Sequence[Example],
    tokenizer: Tokenizer,
    labels: Labels,
    max_tokens: int | None,
    texts: Sequence[str] | None = None,
) -> LabelledTexts:
    """`texts` are those of the examples, if they are at hand."""
    ids = labels.ids([example.label for example in examples], lambda index: examples[index].place)
    encoded = LabelledTexts.encode(texts or [each.text for each in examples], ids, tokenizer, max_tokens)
    TEXT_TOKENS.check_each(encoded.texts.lengths.tolist(), (example.place for example in examples))
    return encoded
