"""A transcriber's data for one run."""

import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nlp_lstm.data.batch import Batch, EvaluationBatches, Shard, TrainingBatches
from nlp_lstm.data.buckets import TrainingBuckets
from nlp_lstm.data.pairs import as_sentence
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.data.transcripts import Transcripts, plain_transcript
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.frame_data import FrameData, note_unfit
from nlp_lstm.tasks.text_encoder import TextEncoderSettings
from nlp_lstm.tasks.transcribe import Transcriber, cut_for_evaluation

_log = logging.getLogger(__name__)

_TOO_LONG = "have a transcript too long for their steps"
_ADVICE = "A lower data.stack gives more steps."


class TranscriberData(FrameData):
    """The `TaskData` of `task=transcribe`. Its arguments are the `data` settings of that task."""

    model_class, role = Transcriber, "text"

    def __init__(
        self, *, tokenizer: Mapping[str, Any], text_column: str | None = None, **settings: Any
    ) -> None:
        super().__init__(text_column, **settings)
        self._tokenizer_settings = TokenizerSettings(**tokenizer)

    @cached_property
    def _spelling(self) -> tuple[Tokenizer, bool]:
        """The tokenizer, and whether it lowercases. That of `model.init_from` is kept if it can spell the data."""
        train, earlier, settings = self.prepared.splits["train"], self.earlier, self._tokenizer_settings
        if not any(train.targets):
            raise UserError(f"Every transcript is empty, from {train.places[0]} to {train.places[-1]}.")
        if earlier is not None:
            tokens = Transcripts.encode(train, earlier.tokenizer, earlier.lowercase).tokens.values
            if earlier.tokenizer.unknown not in tokens:
                return earlier.tokenizer, earlier.lowercase
        texts = [
            as_sentence(plain_transcript(text, settings.lowercase), settings.kind) for text in train.targets
        ]
        return Tokenizer.fit(settings, texts), settings.lowercase

    @cached_property
    def splits(self) -> dict[str, Transcripts]:
        return {
            name: Transcripts.encode(part, *self._spelling) for name, part in self.prepared.splits.items()
        }

    def prepare(self) -> None:
        super().prepare()
        for name, part in self.splits.items():
            if (silent := part.tokens.lengths == 0).any():
                _log.warning(
                    "%s", note_unfit(name, part.split, silent, "have no transcript", "taken for silence")
                )
            if part.too_long.any():
                fate = "left out" if name == "train" else "counted in the error rates but not in the loss"
                note = f"{note_unfit(name, part.split, part.too_long, _TOO_LONG, fate)} {_ADVICE}"
                if name == "train" and part.too_long.all():
                    raise UserError(f"There is nothing to train on: {note}")
                _log.warning("%s", note)

    def build_model(self, **settings: Any) -> Transcriber:
        checked = TextEncoderSettings(**self._model_settings(settings, TextEncoderSettings.SHAPE))
        tokenizer, lowercase = self._spelling
        model = Transcriber(self.prepared.reader, tokenizer, checked, lowercase)
        self._initialise(model, model.encoder, self.earlier is None or tokenizer is self.earlier.tokenizer)
        return model

    def fingerprint(self) -> dict[str, str]:
        return {**super().fingerprint(), "tokenizer": self._spelling[0].digest()}

    def training_batches(self, shard: Shard, seed: int) -> TrainingBatches:
        train = self.splits["train"]
        kept = np.flatnonzero(~train.too_long)

        def collate(chosen: np.ndarray, shard: Shard) -> Batch:
            return train.collate(kept[chosen], shard)

        return TrainingBuckets(train.split.steps.lengths[kept], collate, self._batch_size, shard, seed)

    def evaluation_batches(self, split: Literal["val", "test"], shard: Shard) -> EvaluationBatches | None:
        part = self.splits.get(split)
        return None if part is None else cut_for_evaluation(part, Transcriber.evaluation_batch_size, shard)
