"""The tagger: its loss, metrics and predictions."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.data.batch import Batch, EvaluationBatches, Shard
from nlp_lstm.data.buckets import MOST_STEPS, EvaluationBuckets, map_in_buckets
from nlp_lstm.data.entities import allowed_pairs, find_entities
from nlp_lstm.data.labels import Labels
from nlp_lstm.data.tag_set import TagSet
from nlp_lstm.data.tagged_sentences import TaggedSentences
from nlp_lstm.data.tagged_sources import TaggedFormat
from nlp_lstm.data.tokenizer import Tokenizer, check_texts
from nlp_lstm.data.word_batches import EncodedSentences
from nlp_lstm.data.word_splitter import Span, WordSplitter
from nlp_lstm.errors import UserError
from nlp_lstm.limits import CRF_TAGS, TAGGED_WORDS, limited
from nlp_lstm.nn import CRF
from nlp_lstm.tasks import tagging_exhibits
from nlp_lstm.tasks.base import Record, State, Step, Task
from nlp_lstm.tasks.exhibits import Exhibit, Picture
from nlp_lstm.tasks.saved import TOKENIZER_FILE
from nlp_lstm.tasks.tagging_metrics import condensed, count_entities, entity_metrics
from nlp_lstm.tasks.tagging_network import TaggerNetwork, TaggerSettings

CHARACTERS_FILE = "characters.json"
_SPLITTER_FILE = "word_splitter.json"
# Words that `predict` spells in one call: about as many as a batch has, so that they stay in the cache.
_SPELT_AT_ONCE = 512


@dataclass(frozen=True)
class Vocabularies:
    """All that a tagger fits on its training data, apart from weights."""

    tokenizer: Tokenizer
    characters: Tokenizer
    splitter: WordSplitter
    tags: TagSet

    def encode(self, sentences: TaggedSentences) -> EncodedSentences:
        TAGGED_WORDS.check_each(
            sentences.words.numbers.lengths.tolist(), map(sentences.place, sentences.bounds[:-1])
        )
        return EncodedSentences(sentences.words, self.tokenizer, self.characters, self.tags.encode(sentences))


@dataclass(frozen=True)
class SplitText:
    text: str
    spans: list[Span]
    words: list[str]

    @classmethod
    def at(cls, text: str, spans: list[Span]) -> Self:
        return cls(text, spans, [text[start:end] for start, end in spans])

    def __len__(self) -> int:
        return len(self.spans)


@dataclass(frozen=True)
class _Pooled:
    """An input to `predict`. Those that are read together share many words, so each gets its vector once."""

    text: SplitText
    pool: EncodedSentences
    vectors: Tensor
    number: int

    def __len__(self) -> int:
        return len(self.text.spans)


class Tagger(Task):
    name = "tagging"

    def __init__(
        self,
        vocabularies: Vocabularies,
        settings: TaggerSettings,
        file_format: TaggedFormat,
        orthogonal: bool = True,
    ) -> None:
        super().__init__()
        self.vocabularies, self.settings, self.file_format = vocabularies, settings, file_format
        self.tags = tags = vocabularies.tags
        sizes = len(vocabularies.tokenizer), len(vocabularies.characters), len(tags.labels)
        self.network = TaggerNetwork(*sizes, settings, orthogonal)
        self.crf = None
        if settings.output == "crf" or (settings.output == "auto" and tags.scheme):
            CRF_TAGS.check(len(tags.labels), "The training data")
            allowed = torch.tensor(allowed_pairs(tags.labels.names, tags.scheme)) if tags.scheme else None
            self.crf = CRF(len(tags.labels), allowed)
        self.selection = ("f1" if tags.scheme else "accuracy", "max")

    def step(self, batch: Batch, state: State) -> Step:
        scores, tags = self.network(batch), batch.tensors["tags"]
        if self.crf is None:
            loss = torch.nn.functional.cross_entropy(scores.data, tags, reduction="sum")
        else:
            loss = self.crf.loss(scores, tags)
        totals = {"loss": loss.detach(), "count": tags.new_full((), len(tags))}
        if not self.training:
            predicted = self.decode(scores)
            totals["right"] = (predicted == tags).sum()
            if self.tags.scheme:
                true, found = condensed(tags, predicted, scores.batch_sizes, self.tags.labels.names)
                totals["entities"] = count_entities(true, found, self.tags.entity_types)
        return Step(loss, totals)

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, float]:
        count = float(totals["count"])
        metrics = {"loss": float(totals["loss"]) / count, "accuracy": float(totals["right"]) / count}
        if self.tags.scheme:
            metrics |= entity_metrics(totals["entities"], self.tags.entity_types)
        return metrics

    def breakdown(self, metrics: Mapping[str, float]) -> str | None:
        scores = [f"{name[3:]} {value:.3f}" for name, value in metrics.items() if name.startswith("f1/")]
        return f"F1 by type: {', '.join(scores)}" if scores else None

    def decode(self, scores: PackedSequence) -> Tensor:
        return scores.data.argmax(1) if self.crf is None else self.crf.decode(scores)

    def read_for_evaluation(self, files: Sequence[Path], batch_size: int, encoding: str) -> EvaluationBatches:
        encoded = self.vocabularies.encode(self.file_format.read_files(files, encoding))
        return EvaluationBuckets(encoded.lengths, encoded.collate, batch_size, Shard(), MOST_STEPS)

    def read_for_prediction(self, file: Path, encoding: str) -> Iterator[str | Sequence[str]]:
        return self.file_format.read_inputs(file, encoding)

    def use_columns(self, text: str | None, label: str | None) -> None:
        saved = self.file_format
        self.file_format = TaggedFormat(
            text or saved.text_column, label or saved.label_column, saved.tag_names
        )

    def predict(self, inputs: Iterable[str | Sequence[str]], batch_size: int) -> Iterator[Record]:
        """Each input is a text, or a list of words, whose offsets are then as if spaces joined them."""
        split = limited(lambda pool: list(map(self._split, pool)), TAGGED_WORDS)
        return map_in_buckets(inputs, batch_size, lambda pool: self._encode(split(pool)), self._tag)

    def _encode(self, texts: Sequence[SplitText]) -> list[_Pooled]:
        fitted = self.vocabularies
        pool = EncodedSentences([text.words for text in texts], fitted.tokenizer, fitted.characters)
        numbers, device = np.arange(pool.distinct_count), self.device
        with self.evaluating(inference=True):
            parts = [
                self.network.word_vectors(pool.describe(numbers[first:][:_SPELT_AT_ONCE]).to(device))
                for first in range(0, len(numbers), _SPELT_AT_ONCE)
            ]
            vectors = torch.cat(parts) if parts else torch.empty(0)
        return [_Pooled(text, pool, vectors, number) for number, text in enumerate(texts)]

    def _split(self, text: str | Sequence[str]) -> SplitText:
        if not isinstance(text, list | tuple):
            check_texts([text])
            return SplitText.at(str(text), self.vocabularies.splitter.split(str(text)))
        check_texts(text)
        spans, end = [], -1
        for word in text:
            start = end + 1
            end = start + len(word)
            spans.append((start, end))
        return SplitText.at(" ".join(text), spans)

    def _tag(self, inputs: list[_Pooled]) -> Iterator[Record]:
        """`inputs` come longest first, so the blank ones are last."""
        worded, tags, starts = [each.number for each in inputs if each], [], []
        if worded:
            vectors, (words, batch_sizes) = inputs[0].vectors, inputs[0].pool.pack(np.array(worded))
            with self.evaluating(inference=True):
                scores = self.network.score(vectors.index_select(0, words.to(vectors.device)), batch_sizes)
                tags = self.decode(scores).tolist()
            starts = list(accumulate(batch_sizes.tolist(), initial=0))  # Of each step's packed rows.
        names = self.tags.labels.names
        for row, each in enumerate(inputs):
            yield self.record(each.text, [names[tags[start + row]] for start in starts[: len(each)]])

    def record(self, text: SplitText, tags: list[str]) -> Record:
        record: Record = {"tokens": text.words, "tags": tags, "offsets": list(map(list, text.spans))}
        if self.tags.scheme:
            record["entities"] = []
            for kind, first, after in find_entities(tags):
                start, end = text.spans[first][0], text.spans[after - 1][1]
                record["entities"].append(
                    {"type": kind, "text": text.text[start:end], "start": start, "end": end}
                )
        return record

    def exhibits(self, batches: Iterable[Batch], split: str) -> list[Exhibit]:
        return tagging_exhibits.exhibits(self, batches, split)

    def inspect(self, text: str) -> Picture:
        return tagging_exhibits.inspect(self, text)

    def save_assets(self, folder: Path) -> dict[str, Any]:
        fitted = self.vocabularies
        fitted.tokenizer.save(folder / TOKENIZER_FILE)
        fitted.characters.save(folder / CHARACTERS_FILE)
        fitted.tags.labels.save(folder)
        (folder / _SPLITTER_FILE).write_text(json.dumps(asdict(fitted.splitter)), encoding="utf-8")
        return {
            "tokenizer": fitted.tokenizer.kind,
            "scheme": fitted.tags.scheme,
            "format": asdict(self.file_format),
            "model": {**self.settings.portable(), "output": "softmax" if self.crf is None else "crf"},
        }

    @classmethod
    def from_assets(cls, folder: Path, settings: Mapping[str, Any]) -> Self:
        path = folder / _SPLITTER_FILE
        try:
            splitter = WordSplitter(**json.loads(path.read_text(encoding="utf-8")))
        except (OSError, TypeError, ValueError) as error:
            raise UserError(f"{path} is missing or damaged: {error}") from error
        vocabularies = Vocabularies(
            Tokenizer.load(settings["tokenizer"], folder / TOKENIZER_FILE),
            Tokenizer.load("char", folder / CHARACTERS_FILE),
            splitter,
            TagSet(Labels.load(folder), settings["scheme"]),
        )
        model, file_format = TaggerSettings(**settings["model"]), TaggedFormat(**settings["format"])
        return cls(vocabularies, model, file_format, orthogonal=False)
