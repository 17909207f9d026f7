"""A translator's data for one run, and the choice between it and a captioner's."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nlp_lstm.checks import check_choice, check_flag, check_integer
from nlp_lstm.data.batch import EvaluationBatches, Shard, TrainingBatches
from nlp_lstm.data.cache import cached_folder, file_digest, reading_cached
from nlp_lstm.data.frame_sources import DEMOS
from nlp_lstm.data.frame_tables import lists_frames
from nlp_lstm.data.origin import Origin
from nlp_lstm.data.pair_sources import Pair, PairColumns, PairSource, pair_sources
from nlp_lstm.data.pairs import EncodedPairs, as_sentence
from nlp_lstm.data.split import split_off, text_key
from nlp_lstm.data.tables import tables_among
from nlp_lstm.data.text_files import DEFAULT_ENCODING, check_encoding, find_files
from nlp_lstm.data.text_sources import Paths, path_names
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.base import TaskData
from nlp_lstm.tasks.captioning_data import CaptionerData
from nlp_lstm.tasks.seq2seq import Tokenizers, Translator, check_characters, check_lengths
from nlp_lstm.tasks.seq2seq_network import TranslatorSettings
from nlp_lstm.tasks.seq2seq_training import PairBatching, needed_length_ratio, ready_for_training, take_search
from nlp_lstm.tasks.start import Start

_log = logging.getLogger(__name__)

# Raise it whenever the same files and settings would give other examples.
_CACHE_VERSION = 2
_LEAST_LENGTH_RATIO = 2.0
# The `data` settings for only one kind of source, as a user would type them.
_FOR_FRAMES = {
    key: f"data.{key}"
    for key in ("id_column", "time_column", "feature_columns", "stack", "mel_bands", "highest_frequency")
}
_FOR_TEXTS = {
    "hub": "data.hub",
    "hub_config": "data.hub_config",
    "pretrained_embeddings": "model.pretrained_embeddings",
    "joint_vocabulary": "model.share_embeddings or data.joint_vocabulary",
}


def seq2seq_data(*, source_kind: str = "auto", **settings: Any) -> TaskData:
    """The `TaskData` of `task=seq2seq`, from the `data` settings of that task."""
    check_choice("data.source_kind", source_kind, ("auto", "text", "frames"))
    frames = _has_frames(settings) if source_kind == "auto" else source_kind == "frames"
    for key, typed in (_FOR_TEXTS if frames else _FOR_FRAMES).items():
        if (value := settings.pop(key, None)) is not None and value is not False:
            kind = "frames" if frames else "text"
            raise UserError(f"{typed} does not apply to a source of {kind}. See data.source_kind.")
    return CaptionerData(**settings) if frames else TranslatorData(**settings)


def _has_frames(settings: Mapping[str, Any]) -> bool:
    train, source = settings.get("train"), settings.get("source_column")
    if settings.get("hub") is not None or train in ("", "none"):
        return False
    if train is None:
        return (settings.get("preset") or {}).get("demo") in DEMOS
    if settings.get("id_column") is not None:
        return True
    files = find_files(path_names(train))
    table = next(iter(tables_among(files) or files), None)
    encoding = settings.get("encoding", DEFAULT_ENCODING)
    return table is not None and lists_frames(table, encoding, None if source is None else str(source))


@dataclass(frozen=True)
class Prepared:
    tokenizers: Tokenizers
    splits: dict[str, EncodedPairs]
    # Those of the training table.
    columns: PairColumns
    # What every run should say about this data.
    notes: list[str]
    digests: dict[str, str]


class TranslatorData:
    """For a source of text. Its arguments are the `data` settings of `task=seq2seq`."""

    def __init__(
        self,
        *,
        tokenizer: Mapping[str, Any],
        batch_size: int,
        batch_tokens: int | None = None,
        train: Paths | None = None,
        val: Paths | None = None,
        test: Paths | None = None,
        hub: str | None = None,
        hub_config: str | None = None,
        source_column: str | None = None,
        target_column: str | None = None,
        joint_vocabulary: bool = False,
        max_tokens: int | None = None,
        val_beam_size: int | None = None,
        encoding: str = DEFAULT_ENCODING,
        preset: Mapping[str, Any] | None = None,
        pretrained_embeddings: str | None = None,
        init_from: str | None = None,
    ) -> None:
        self._batching = PairBatching(batch_size, batch_tokens, val_beam_size)
        if max_tokens is not None:
            check_integer("data.max_tokens", max_tokens)
        check_flag("data.joint_vocabulary", joint_vocabulary)
        check_encoding(encoding)
        self._origin = Origin(train, val, test, hub, hub_config, preset)
        if source_column is None and target_column is None:
            source_column, target_column = self._origin.preset.languages or (None, None)
        # `str` mends names that the configuration took for numbers.
        source, target = (None if name is None else str(name) for name in (source_column, target_column))
        self._columns = PairColumns(source, target)
        self._tokenizer_settings = TokenizerSettings(**tokenizer)
        self._start = Start(Translator.name, pretrained_embeddings, init_from)
        self._joint, self._max_tokens, self._encoding = joint_vocabulary, max_tokens, encoding

    @cached_property
    def prepared(self) -> Prepared:
        sources, kept = pair_sources(self._origin, self._encoding), self._kept_tokenizers
        key = [
            _CACHE_VERSION,
            {split: source.identity() for split, source in sources.items()},
            *(asdict(self._columns), asdict(self._tokenizer_settings), self._start.identity()),
            self._joint if kept is None else [kept.joint, kept.target.digest()],
            *(self._max_tokens, self._origin.validates),
        ]
        folder = cached_folder("pairs", key, lambda staging: self._build(staging, sources))
        with reading_cached(folder):
            index = json.loads((folder / "index.json").read_text())
            return Prepared(
                Tokenizers.load(folder, index),
                {split: EncodedPairs.load(folder / split) for split in index["splits"]},
                PairColumns(*index["columns"]),
                index["notes"],
                index["digests"],
            )

    def prepare(self) -> None:
        prepared, tokenizers = self.prepared, self.prepared.tokenizers
        sizes = ", ".join(f"{len(pairs):,} {split}" for split, pairs in prepared.splits.items())
        entries = "joint" if tokenizers.joint else f"source, {len(tokenizers.target):,} target"
        _log.info("Pairs: %s. Vocabulary: %s %s.", sizes, f"{len(tokenizers.source):,}", entries)
        for note in prepared.notes:
            _log.warning("%s", note)

    def build_model(self, select_by: str = "bleu", **settings: Any) -> Translator:
        search = take_search(settings)
        checked = TranslatorSettings(**self._start.settings(settings, TranslatorSettings.SHAPE))
        tokenizers, train = self.prepared.tokenizers, self.prepared.splits["train"]
        model = Translator(tokenizers, checked, search, self._length_ratio(), self.prepared.columns)
        ready_for_training(model, select_by, train)
        source_counts = np.bincount(train.sources.values, minlength=len(tokenizers.source))
        self._start.initialise(model, model.network.encoder, tokenizers.source, source_counts)
        return model

    def _length_ratio(self) -> float:
        needed = needed_length_ratio(self.prepared.splits["train"])
        return max(
            needed, self._start.saved["length_ratio"] if self._start.continues else _LEAST_LENGTH_RATIO
        )

    def fingerprint(self) -> dict[str, str]:
        return dict(self.prepared.digests)

    def training_batches(self, shard: Shard, seed: int) -> TrainingBatches:
        return self._batching.for_training(self.prepared.splits["train"], shard, seed)

    def evaluation_batches(self, split: Literal["val", "test"], shard: Shard) -> EvaluationBatches | None:
        return self._batching.for_evaluation(self.prepared.splits.get(split), split, shard)

    @cached_property
    def _kept_tokenizers(self) -> Tokenizers | None:
        """Those of a translator that goes on training."""
        if self._start.folder is None or not self._start.continues:
            return None
        return Tokenizers.load(self._start.folder, self._start.saved)

    def _build(self, folder: Path, sources: Mapping[str, PairSource]) -> None:
        splits, columns, notes = self._read(sources)
        if self._origin.validates and "val" not in splits:
            splits["train"], splits["val"] = _split(splits["train"], sources["train"])
        tokenizers = self._kept_tokenizers or self._fit_tokenizers(splits["train"])
        digests = {"tokenizer": tokenizers.source.digest(), "target tokenizer": tokenizers.target.digest()}
        for split, pairs in splits.items():
            encoded = tokenizers.encode(pairs)
            unfit = {
                "have an empty side": encoded.empty,
                f"are longer than data.max_tokens={self._max_tokens}": encoded.longer_than(self._max_tokens),
            }
            notes += [_note(split, pairs, fault, found) for fault, found in unfit.items() if found.any()]
            fit = ~np.logical_or(*unfit.values())
            check_lengths(pairs, encoded, fit | (split != "train"))
            if split == "train":
                encoded = encoded.for_training(fit)
                if not len(encoded):
                    raise UserError(" ".join([f"No pair in {sources[split]} can be trained on.", *notes]))
            encoded.save(folder / split)
            digests[f"{split} split"] = "".join(map(file_digest, sorted((folder / split).iterdir())))
        index = {
            **tokenizers.save(folder),
            "splits": list(splits),
            "columns": [columns.source, columns.target],
            "notes": notes,
            "digests": digests,
        }
        (folder / "index.json").write_text(json.dumps(index))

    def _read(
        self, sources: Mapping[str, PairSource]
    ) -> tuple[dict[str, list[Pair]], PairColumns, list[str]]:
        splits, columns, notes = {}, {}, []
        for split, source in sources.items():
            if (reading := source.read(self._columns)) is None:
                continue
            notes += reading.notes
            check_characters(reading.pairs)
            if any(pair.target.strip() for pair in reading.pairs):
                splits[split], columns[split] = reading.pairs, reading.columns
            elif split != "train" and self._origin.paths[split] is None:  # The Hub may withhold them all.
                notes.append(f"There are no targets in {source}, so it is not scored.")
            else:
                raise UserError(f"There are no pairs with a target in {source}.")
        return splits, columns["train"], notes

    def _fit_tokenizers(self, pairs: list[Pair]) -> Tokenizers:
        """Whatever the model starts from concerns the source side."""
        settings = self._tokenizer_settings
        sources = [as_sentence(pair.source, settings.kind) for pair in pairs]
        targets = [as_sentence(pair.target, settings.kind) for pair in pairs]
        source = self._start.fit_tokenizer(settings, sources + targets if self._joint else sources)
        return Tokenizers(source, source if self._joint else Tokenizer.fit(settings, targets))


def _note(split: str, pairs: list[Pair], fault: str, found: np.ndarray) -> str:
    fate = "left out" if split == "train" else "scored all the same"
    first = pairs[found.argmax()].place
    return (
        f"{found.sum():,} of the {len(pairs):,} {split} pairs {fault}, and are {fate}. The first is {first}."
    )


def _split(pairs: list[Pair], source: PairSource) -> tuple[list[Pair], list[Pair]]:
    """Sources that differ only in case or spacing count as identical. Words stand in for tokens."""
    keys = [text_key(pair.source) for pair in pairs]
    lengths = [len(pair.source.split()) + len(pair.target.split()) for pair in pairs]
    kept, held = split_off(keys, lengths, f"pairs in {source}")
    return [pairs[index] for index in kept], [pairs[index] for index in held]
