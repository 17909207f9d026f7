"""A captioner's data for one run."""

import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nlp_lstm.checks import check_integer
from nlp_lstm.data.batch import EvaluationBatches, Shard, TrainingBatches
from nlp_lstm.data.pairs import EncodedPairs, as_sentence
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.captioning import Captioner, captioned
from nlp_lstm.tasks.frame_data import FrameData, note_unfit
from nlp_lstm.tasks.seq2seq_network import TranslatorSettings
from nlp_lstm.tasks.seq2seq_training import PairBatching, needed_length_ratio, ready_for_training, take_search

_log = logging.getLogger(__name__)

# A caption may have this many times the tokens for each step that the training pairs need, or else the least.
_LENGTH_MARGIN, _LEAST_LENGTH_RATIO = 1.5, 0.5


class CaptionerData(FrameData):
    model_class, role = Captioner, "target"

    def __init__(
        self,
        *,
        tokenizer: Mapping[str, Any],
        batch_size: int,
        batch_tokens: int | None = None,
        source_column: str | None = None,
        target_column: str | None = None,
        max_tokens: int | None = None,
        val_beam_size: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(target_column, path_column=source_column, batch_size=batch_size, **settings)
        if max_tokens is not None:
            check_integer("data.max_tokens", max_tokens)
        self._batching = PairBatching(batch_size, batch_tokens, val_beam_size)
        self._tokenizer_settings, self._max_tokens = TokenizerSettings(**tokenizer), max_tokens

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if self.earlier is not None:
            return self.earlier.tokenizers.target
        settings, texts = self._tokenizer_settings, self.prepared.splits["train"].targets
        return Tokenizer.fit(settings, [as_sentence(text, settings.kind) for text in texts])

    @cached_property
    def splits(self) -> dict[str, EncodedPairs]:
        splits = {}
        for name, part in self.prepared.splits.items():
            splits[name] = pairs = captioned(
                part, self.tokenizer, self._max_tokens if name == "train" else None
            )
            tokens = pairs.targets.lengths - 1
            unfit = {
                "have no caption": tokens == 0,
                f"have a caption longer than data.max_tokens={self._max_tokens}": tokens
                > (self._max_tokens or np.inf),
            }
            fate = "left out" if name == "train" else "scored all the same"
            notes = [
                note_unfit(name, part, found, fault, fate) for fault, found in unfit.items() if found.any()
            ]
            if name == "train":
                if not (kept := ~np.logical_or(*unfit.values())).any():
                    raise UserError(" ".join(["There is nothing to train on:", *notes]))
                splits[name] = pairs.for_training(kept)
            for note in notes:
                _log.warning("%s", note)
        return splits

    def prepare(self) -> None:
        super().prepare()
        _log.info(
            "Training pairs: %s. Vocabulary: %s.",
            f"{len(self.splits['train']):,}",
            f"{len(self.tokenizer):,}",
        )

    def build_model(self, select_by: str = "bleu", **settings: Any) -> Captioner:
        search, train = take_search(settings), self.splits["train"]
        settings.pop("pretrained_embeddings", None)
        settings["freeze_embeddings"] = settings.get("freeze_embeddings") or False
        checked = TranslatorSettings(**self._model_settings(settings, TranslatorSettings.SHAPE))
        if checked.share_embeddings:
            raise UserError("model.share_embeddings does not apply to a source of frames.")
        least = _LEAST_LENGTH_RATIO if self.earlier is None else self.earlier.length_ratio
        ratio = max(_LENGTH_MARGIN * needed_length_ratio(train), least)
        model = Captioner(self.prepared.reader, self.tokenizer, checked, search, ratio)
        ready_for_training(model, select_by, train)
        self._initialise(model, model.network.encoder)
        return model

    def fingerprint(self) -> dict[str, str]:
        kept = {"number of training pairs": str(len(self.splits["train"]))}
        return {**super().fingerprint(), "target tokenizer": self.tokenizer.digest(), **kept}

    def training_batches(self, shard: Shard, seed: int) -> TrainingBatches:
        return self._batching.for_training(self.splits["train"], shard, seed)

    def evaluation_batches(self, split: Literal["val", "test"], shard: Shard) -> EvaluationBatches | None:
        return self._batching.for_evaluation(self.splits.get(split), split, shard)
