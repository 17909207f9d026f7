"""A text classifier's data for one run."""

import json
import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nlp_lstm.checks import check_integer
from nlp_lstm.data.batch import EvaluationBatches, Shard, TrainingBatches
from nlp_lstm.data.buckets import MOST_STEPS, EvaluationBuckets, TrainingBuckets
from nlp_lstm.data.cache import cached_folder, file_digest, reading_cached
from nlp_lstm.data.chunks import KeptTexts
from nlp_lstm.data.labelled_sources import Columns, Example, LabelledSource, labelled_sources
from nlp_lstm.data.labelled_texts import LabelledTexts
from nlp_lstm.data.labels import LABELS_FILE, Labels, label_key
from nlp_lstm.data.origin import Origin
from nlp_lstm.data.split import split_off, text_key
from nlp_lstm.data.text_files import DEFAULT_ENCODING, check_encoding
from nlp_lstm.data.text_sources import Paths
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.errors import UserError
from nlp_lstm.limits import CLASSES, check_label_column
from nlp_lstm.tasks.class_evidence import embedding_gates, evidence_rows
from nlp_lstm.tasks.classifier import check_classes
from nlp_lstm.tasks.saved import TOKENIZER_FILE
from nlp_lstm.tasks.sentiment import Classifier, ClassifierSettings, check_characters, encode_examples
from nlp_lstm.tasks.start import Start

_log = logging.getLogger(__name__)

# Raise it whenever the same files and settings would give other examples.
_CACHE_VERSION = 3


@dataclass(frozen=True)
class Prepared:
    tokenizer: Tokenizer
    labels: Labels
    splits: dict[str, LabelledTexts]
    # What every run should say about this data.
    notes: list[str]
    digests: dict[str, str]


class ClassifierData:
    """The `TaskData` of `task=sentiment`. Its arguments are the `data` settings of that task."""

    def __init__(
        self,
        *,
        tokenizer: Mapping[str, Any],
        batch_size: int,
        train: Paths | None = None,
        val: Paths | None = None,
        test: Paths | None = None,
        hub: str | None = None,
        hub_config: str | None = None,
        text_column: str | None = None,
        label_column: str | None = None,
        max_tokens: int | None = None,
        encoding: str = DEFAULT_ENCODING,
        preset: Mapping[str, Any] | None = None,
        pretrained_embeddings: str | None = None,
        init_from: str | None = None,
    ) -> None:
        check_integer("data.batch_size", batch_size)
        if max_tokens is not None:
            check_integer("data.max_tokens", max_tokens)
        check_encoding(encoding)
        self._origin = Origin(train, val, test, hub, hub_config, preset)
        # `str` mends names that the configuration took for numbers.
        text, label = (None if name is None else str(name) for name in (text_column, label_column))
        self._columns = Columns(text, label)
        self._tokenizer_settings = TokenizerSettings(**tokenizer)
        self._start = Start(Classifier.name, pretrained_embeddings, init_from)
        self._batch_size, self._max_tokens, self._encoding = batch_size, max_tokens, encoding

    @cached_property
    def prepared(self) -> Prepared:
        sources = labelled_sources(self._origin, self._encoding)
        key = [
            _CACHE_VERSION,
            {split: source.identity() for split, source in sources.items()},
            *(asdict(self._columns), asdict(self._tokenizer_settings), self._start.identity()),
            *(self._max_tokens, self._origin.validates),
        ]
        fitted: list[Tokenizer] = []  # If this process builds the entry, it need not load the tokenizer back.
        folder = cached_folder("labelled", key, lambda staging: fitted.append(self._build(staging, sources)))
        with reading_cached(folder):
            index = json.loads((folder / "index.json").read_text())
            return Prepared(
                fitted[0] if fitted else Tokenizer.load(index["tokenizer"], folder / TOKENIZER_FILE),
                Labels.load(folder),
                {split: LabelledTexts.load(folder / split) for split in index["splits"]},
                index["notes"],
                index["digests"],
            )

    def prepare(self) -> None:
        prepared = self.prepared
        sizes = ", ".join(f"{len(texts.labels):,} {split}" for split, texts in prepared.splits.items())
        _log.info("Examples: %s. Labels: %s.", sizes, prepared.labels)
        for note in prepared.notes:
            _log.warning("%s", note)

    def build_model(self, class_weights: object = None, **settings: Any) -> Classifier:
        tokenizer, labels, train = (
            self.prepared.tokenizer,
            self.prepared.labels,
            self.prepared.splits["train"],
        )
        if settings.get("embedding_scale") is None:
            # Embeddings that were learnt on more text would lose it at the pace that new ones need.
            settings["embedding_scale"] = 2.0 if self._start.from_nothing else 0.1
        checked = ClassifierSettings(**self._start.settings(settings, ClassifierSettings.SHAPE))
        rows = self._evidence_rows() if checked.class_evidence else None
        model = Classifier(tokenizer, labels, checked, self._columns, self._max_tokens, rows)
        model.weigh_classes(class_weights, train.labels)
        token_counts = np.bincount(train.texts.values, minlength=len(tokenizer))
        self._start.initialise(
            model, model.encoder, tokenizer, token_counts, labels, ["output.", "evidence."]
        )
        if model.evidence is not None:
            model.evidence.add_counts(train)
            if self._start.from_nothing:
                model.embedding_gates.copy_(embedding_gates(token_counts))
        return model

    def _evidence_rows(self) -> tuple[int, int]:
        prepared = self.prepared
        if self._start.keeps(prepared.labels):
            return self._start.saved["evidence_rows"]
        tokens = len(prepared.splits["train"].texts.values)
        return evidence_rows(len(prepared.tokenizer), len(prepared.labels), tokens)

    def fingerprint(self) -> dict[str, str]:
        return dict(self.prepared.digests)

    def training_batches(self, shard: Shard, seed: int) -> TrainingBatches:
        train = self.prepared.splits["train"]
        return TrainingBuckets(train.texts.lengths, train.collate, self._batch_size, shard, seed)

    def evaluation_batches(self, split: Literal["val", "test"], shard: Shard) -> EvaluationBatches | None:
        part = self.prepared.splits.get(split)
        if part is None:
            return None
        return EvaluationBuckets(part.texts.lengths, part.collate, self._batch_size, shard, MOST_STEPS)

    def _build(self, folder: Path, sources: Mapping[str, LabelledSource]) -> Tokenizer:
        splits, notes = self._read(sources)
        seen = Counter([example.label for example in splits["train"]])
        labels = self._start.fit_labels(seen)
        check_classes(labels, splits["train"][0].place, splits["train"][-1].place)
        if not self._start.keeps(labels):
            check_label_column(seen, CLASSES, str(sources["train"]))
        if self._origin.validates and "val" not in splits:
            splits["train"], splits["val"] = _split(splits["train"], sources["train"])
        texts = KeptTexts([example.text for example in splits["train"]])
        tokenizer = self._start.fit_tokenizer(self._tokenizer_settings, texts)
        tokenizer.save(folder / TOKENIZER_FILE)
        labels.save(folder)
        digests = {"tokenizer": tokenizer.digest(), "set of labels": file_digest(folder / LABELS_FILE)}
        for split, examples in splits.items():
            kept = texts if split == "train" else None
            encoded = encode_examples(examples, tokenizer, labels, self._max_tokens, kept)
            encoded.save(folder / split)
            digests[f"{split} split"] = "".join(map(file_digest, sorted((folder / split).iterdir())))
            if cut := encoded.truncated.sum():
                notes.append(f"data.max_tokens cuts {cut:,} of the {len(examples):,} {split} texts.")
        index = {"tokenizer": tokenizer.kind, "splits": list(splits), "notes": notes, "digests": digests}
        (folder / "index.json").write_text(json.dumps(index))
        return tokenizer

    def _read(self, sources: Mapping[str, LabelledSource]) -> tuple[dict[str, list[Example]], list[str]]:
        splits, notes = {}, []
        for split, source in sources.items():
            if (reading := source.read(self._columns)) is None:
                continue
            notes += reading.notes
            check_characters(reading.examples)
            if reading.examples:
                splits[split] = reading.examples
            elif split == "train" or self._origin.paths[split] is not None:  # The Hub may hide a whole split.
                raise UserError(" ".join([f"There are no labelled rows in {source}.", *reading.notes]))
            if blank := [example.place for example in reading.examples if not example.text.strip()]:
                notes.append(f"Blank texts kept in {source}: {len(blank):,}. The first is {blank[0]}.")
        return splits, notes


def _split(examples: list[Example], source: LabelledSource) -> tuple[list[Example], list[Example]]:
    """Texts that differ only in case or spacing count as identical. Words stand in for tokens."""
    keys = [text_key(example.text) for example in examples]
    labels = list(map(cache(label_key), [example.label for example in examples]))
    lengths = [key.count(" ") + 1 for key in keys]
    kept, held = split_off(keys, lengths, f"texts of each label in {source}", labels)
    return [examples[index] for index in kept], [examples[index] for index in held]
