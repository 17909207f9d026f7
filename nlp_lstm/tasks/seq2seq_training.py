"""What a run of `task=seq2seq` does alike, whether its sources are texts or frames."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from nlp_lstm.checks import check_choice, check_integer
from nlp_lstm.data.batch import Batch, EvaluationBatches, Shard, TrainingBatches
from nlp_lstm.data.buckets import TokenBuckets, TrainingBuckets
from nlp_lstm.data.pairs import EncodedPairs
from nlp_lstm.decoding.beam import Search
from nlp_lstm.limits import BEAM
from nlp_lstm.tasks.seq2seq import SAVED_SEARCH, Translator, cut_for_evaluation
from nlp_lstm.tasks.seq2seq_network import SPARE_TOKENS

_SELECTIONS = ("loss", "bleu", "chrf", "exact_match")


@dataclass(frozen=True)
class PairBatching:
    """The `data` settings of these names."""

    batch_size: int
    batch_tokens: int | None = None
    val_beam_size: int | None = None

    def __post_init__(self) -> None:
        for key, value in asdict(self).items():
            if value is not None or key == "batch_size":
                check_integer(f"data.{key}", value)
        if self.val_beam_size is not None:
            BEAM.check_setting("data.val_beam_size", self.val_beam_size)

    def for_training(self, train: EncodedPairs, shard: Shard, seed: int) -> TrainingBatches:
        if self.batch_tokens is None:
            return TrainingBuckets(train.sizes, train.collate, self.batch_size, shard, seed)
        return TokenBuckets(train.sizes, train.targets.lengths, train.collate, self.batch_tokens, shard, seed)

    def for_evaluation(
        self, pairs: EncodedPairs | None, split: str, shard: Shard
    ) -> EvaluationBatches | None:
        if pairs is None:
            return None
        beam_size = self.val_beam_size if split == "val" else None

        def collate(chosen: np.ndarray, shard: Shard) -> Batch:
            batch = pairs.collate(chosen, shard)
            if beam_size is None:
                return batch
            return replace(batch, host={**batch.host, "beam_size": torch.tensor(beam_size)})

        # The batches of `nlp-lstm evaluate`, so that not even rounding makes it choose other words.
        return cut_for_evaluation(pairs, collate, Translator.evaluation_batch_size, shard)


def take_search(settings: dict[str, Any]) -> Search:
    """It removes those of the search from the `model` settings."""
    return Search(**{key: settings.pop(key) for key in SAVED_SEARCH if key in settings})


def needed_length_ratio(train: EncodedPairs) -> float:
    """The least at which no training target would be cut."""
    return float(((train.targets.lengths - SPARE_TOKENS) / train.sources.lengths).max())


@torch.no_grad()
def ready_for_training(model: Translator, select_by: str, train: EncodedPairs) -> None:
    """Choose what picks the best model, and start from the frequencies of the target tokens."""
    check_choice("model.select_by", select_by, _SELECTIONS)
    model.selection = (select_by, "min" if select_by == "loss" else "max")
    counts = np.bincount(train.targets.values, minlength=len(model.tokenizers.target)) + 1
    model.network.output_bias.copy_(torch.from_numpy(np.log(counts / counts.sum())))
