"""A tagger's data for one run."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nlp_lstm.checks import check_choice, check_flag, check_integer
from nlp_lstm.data.batch import EvaluationBatches, Shard, TrainingBatches
from nlp_lstm.data.buckets import MOST_STEPS, EvaluationBuckets, TrainingBuckets
from nlp_lstm.data.chunks import KeptTexts
from nlp_lstm.data.conll import Column
from nlp_lstm.data.download import download
from nlp_lstm.data.hub import HubDataset
from nlp_lstm.data.origin import Origin
from nlp_lstm.data.split import split_off
from nlp_lstm.data.tables import hub_table
from nlp_lstm.data.tag_set import TagSet
from nlp_lstm.data.tagged_sentences import TaggedSentences
from nlp_lstm.data.tagged_sources import TaggedFormat
from nlp_lstm.data.tagging_demo import generate_sentences
from nlp_lstm.data.text_files import DEFAULT_ENCODING, check_encoding
from nlp_lstm.data.text_sources import Paths, path_names
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.data.word_batches import EncodedSentences
from nlp_lstm.data.word_splitter import WordSplitter
from nlp_lstm.errors import UserError
from nlp_lstm.limits import TAGS, check_label_column
from nlp_lstm.tasks.start import Start
from nlp_lstm.tasks.tagging import CHARACTERS_FILE, Tagger, Vocabularies
from nlp_lstm.tasks.tagging_network import TaggerSettings

_log = logging.getLogger(__name__)

# Characters seen once become the unknown one, which is how the model learns to expect it.
_CHARACTERS = TokenizerSettings("char", min_frequency=2)
# A small data set gets smaller batches, or the run would end after too few steps.
_FEWEST_ROWS, _MOST_ROWS, _WANTED_BATCHES = 8, 32, 48


@dataclass(frozen=True)
class _Prepared:
    vocabularies: Vocabularies
    splits: dict[str, EncodedSentences]
    digests: dict[str, str]


class TaggingData:
    """The `TaskData` of `task=tagging`. Its arguments are the `data` settings of conf/task/tagging.yaml."""

    def __init__(
        self,
        *,
        tokenizer: Mapping[str, Any],
        batch_size: int | None = None,
        train: Paths | None = None,
        val: Paths | None = None,
        test: Paths | None = None,
        hub: str | None = None,
        hub_config: str | None = None,
        text_column: Column = None,
        label_column: Column = None,
        tag_names: Sequence[str] | None = None,
        entities: bool | None = None,
        allow_unseen_tags: bool = False,
        encoding: str = DEFAULT_ENCODING,
        preset: Mapping[str, Any] | None = None,
        pretrained_embeddings: str | None = None,
        init_from: str | None = None,
    ) -> None:
        if batch_size is not None:
            check_integer("data.batch_size", batch_size)
        check_encoding(encoding)
        check_flag("data.allow_unseen_tags", allow_unseen_tags)
        if entities is not None:
            check_flag("data.entities", entities)
        sources = dict(preset or {})
        preset_names = sources.pop("tag_names", None)
        if tag_names is None and train is None and hub is None:
            tag_names = preset_names
        self._origin = Origin(train, val, test, hub, hub_config, sources)
        self._format = TaggedFormat(text_column, label_column, tag_names)
        self._start = Start(Tagger.name, pretrained_embeddings, init_from)
        self._tokenizer_settings = TokenizerSettings(**tokenizer)
        self._given_batch_size, self._encoding = batch_size, encoding
        self._entities, self._allow_unseen_tags = entities, allow_unseen_tags

    def prepare(self) -> None:
        splits, tags = self._prepared.splits, self._prepared.vocabularies.tags
        sizes = ", ".join(f"{len(sentences.lengths):,} {split}" for split, sentences in splits.items())
        _log.info("Sentences: %s. Tags: %s.", sizes, tags.labels)

    def build_model(self, **settings: Any) -> Tagger:
        start, fitted = self._start, self._prepared.vocabularies
        checked = TaggerSettings(**start.settings(settings, TaggerSettings.SHAPE))
        if start.keeps(fitted.tags.labels):
            checked = replace(checked, output=start.saved_setting("output"))
        model = Tagger(fitted, checked, self._format)
        counts = self._prepared.splits["train"].token_counts(len(fitted.tokenizer))
        of_tags = ("network.output.", "crf.")
        start.initialise(model, model.network.encoder, fitted.tokenizer, counts, fitted.tags.labels, of_tags)
        return model

    def fingerprint(self) -> dict[str, str]:
        return dict(self._prepared.digests)

    def training_batches(self, shard: Shard, seed: int) -> TrainingBatches:
        sentences = self._prepared.splits["train"]
        return TrainingBuckets(sentences.lengths, sentences.collate, self._batch_size, shard, seed)

    def evaluation_batches(self, split: Literal["val", "test"], shard: Shard) -> EvaluationBatches | None:
        sentences = self._prepared.splits.get(split)
        if sentences is None:
            return None
        return EvaluationBuckets(sentences.lengths, sentences.collate, self._batch_size, shard, MOST_STEPS)

    @property
    def _batch_size(self) -> int:
        rows = len(self._prepared.splits["train"].lengths) // _WANTED_BATCHES
        return self._given_batch_size or min(max(rows, _FEWEST_ROWS), _MOST_ROWS)

    @cached_property
    def _prepared(self) -> _Prepared:
        splits = {split: sentences for split in self._origin.paths if (sentences := self._read(split))}
        if "train" not in splits:
            raise UserError("The training data holds no tagged sentences.")
        tags = self._fit_tags(splits)  # Before a part is split off, which may take a rare tag with it.
        if self._origin.validates and "val" not in splits:
            splits["train"], splits["val"] = _split_off_validation(splits["train"])
        texts = KeptTexts(map(" ".join, splits["train"].words.tolist()))
        start = self._start
        if start.folder and start.continues:
            characters = Tokenizer.load("char", start.folder / CHARACTERS_FILE)
        else:
            characters = Tokenizer.fit(_CHARACTERS, texts)
        tokenizer = start.fit_tokenizer(self._tokenizer_settings, texts)
        fitted = Vocabularies(tokenizer, characters, WordSplitter.fit(splits["train"].words), tags)
        digests = {
            "tokenizer": tokenizer.digest(),
            "alphabet": characters.digest(),
            "set of tags": _digest(json.dumps([tags.labels.names, tags.scheme])),
            **{f"{split} split": _digest(sentences.as_json()) for split, sentences in splits.items()},
        }
        return _Prepared(fitted, {split: fitted.encode(splits[split]) for split in splits}, digests)

    def _read(self, split: str) -> TaggedSentences | None:
        paths, preset = self._origin.paths[split], self._origin.preset
        if paths is not None:
            return self._format.read_files(path_names(paths), self._encoding)
        if preset.hub is not None:
            table = hub_table(HubDataset(preset.hub, preset.hub_config), split)
            return None if table is None else self._format.read_rows(table)
        if split in preset.downloads:
            return self._format.read_files([download(**preset.downloads[split])], "utf-8")
        if preset.demo is None:
            return None
        check_choice("The demo of a tagger", preset.demo, ["travel"])
        return TaggedSentences.of(generate_sentences(split))

    def _fit_tags(self, splits: Mapping[str, TaggedSentences]) -> TagSet:
        seen = TaggedSentences.join(splits.values()) if self._allow_unseen_tags else splits["train"]
        check_label_column(seen.tags.counts(), TAGS, seen.sources[0][0])
        tags = TagSet.fit(seen, self._entities, self._start.fit_labels)
        exact_ids = {name: index for index, name in enumerate(tags.labels.names)}
        count, first = 0, ""
        for sentences in splits.values():
            try:
                ids = tags.encode(sentences).values
            except UserError as error:
                raise UserError(f"{error} To count it as a miss, set data.allow_unseen_tags=true.") from error
            typed = np.array([exact_ids.get(tag, -1) for tag in sentences.tags.distinct])
            if len(rewritten := np.flatnonzero(typed[sentences.tags.numbers.values] != ids)):
                count, first = count + len(rewritten), first or sentences.place(rewritten[0])
        if count:
            _log.info(
                "Tags rewritten %s: %d, the first at %s.",
                f"as valid {tags.scheme} for the same entities" if tags.scheme else "in their usual spelling",
                *(count, first),
            )
        if all(name.isdecimal() for name in tags.labels.names):
            _log.info("The tags are numbers. If they stand for entity tags, name them with data.tag_names.")
        return tags


def _split_off_validation(sentences: TaggedSentences) -> tuple[TaggedSentences, TaggedSentences]:
    words = list(map(tuple, sentences.words.numbers.tolist()))
    advice = "A blank line ends a sentence. Give more"
    kept, held = split_off(words, list(map(len, words)), "sentences", advice=advice)
    return sentences.take(kept), sentences.take(held)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
