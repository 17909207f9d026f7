"""The pictures and examples of `class_exhibits`, over a text classifier's tokens."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch

from nlp_lstm.data.batch import Batch
from nlp_lstm.limits import TEXT_TOKENS
from nlp_lstm.tasks.class_exhibits import Reading, class_exhibits, class_inspection, pooling_map, read_one
from nlp_lstm.tasks.exhibits import (
    Exhibit,
    HeatMap,
    Picture,
    packed_row,
)
from nlp_lstm.tasks.inspection import check_has_tokens, extent, token_labels

if TYPE_CHECKING:
    from nlp_lstm.tasks.sentiment import Classifier

_LONGEST_TEXT = 2000


def exhibits(model: "Classifier", batches: Iterable[Batch], split: str) -> list[Exhibit]:
    def tokens(batch: Batch, row: int) -> list[int]:
        return packed_row(batch.tensors["tokens"], batch.host["batch_sizes"], row)

    def describe(batch: Batch, row: int) -> str:
        return _shortened(model.tokenizer.decode(tokens(batch, row)))

    def attend(batch: Batch, row: int, title: str) -> HeatMap:
        ids = tokens(batch, row)
        labels = token_labels(model.tokenizer, ids)
        return pooling_map(model, _read(model, ids)[2], labels, title + extent(len(ids)))

    return class_exhibits(model, batches, split, "text, as the model read it", describe, attend)


def inspect(model: "Classifier", text: str) -> Picture:
    ids = model.tokenizer.encode(text)[: model.max_tokens]
    check_has_tokens(len(ids))
    TEXT_TOKENS.check(len(ids), "The text")
    labels = token_labels(model.tokenizer, ids)
    verdict, maps = class_inspection(model, _read(model, ids), labels, "token")
    return Picture("inspection", verdict + extent(len(ids)), maps)


def _read(model: "Classifier", ids: list[int]) -> Reading:
    return read_one(model, torch.tensor(ids, device=model.device))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
