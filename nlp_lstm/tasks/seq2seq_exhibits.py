"""What a translator shows: example translations, and its attention."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch

from nlp_lstm.data.batch import Batch
from nlp_lstm.data.pairs import decode_sentence
from nlp_lstm.tasks.base import Record
from nlp_lstm.tasks.exhibits import (
    MOST_EXAMPLES,
    MOST_TOKENS,
    Examples,
    Exhibit,
    HeatMap,
    Picture,
    packed_row,
)
from nlp_lstm.tasks.inspection import check_has_tokens, extent, trimmed

if TYPE_CHECKING:
    from nlp_lstm.tasks.seq2seq import Translator

_ATTENDED = 2


def exhibits(model: "Translator", batches: Iterable[Batch], split: str) -> list[Exhibit]:
    """The same sentences at every step, evenly spread from the longest to the shortest."""
    places = [(batch, row) for batch in batches for row in range(len(batch.texts))]
    if not places:
        return []
    sources, references = [], []
    for index in spread(len(places), MOST_EXAMPLES):
        batch, row = places[index]
        ids = packed_row(batch.tensors["source"], batch.host["source_sizes"], row)
        sources.append(decode_sentence(model.tokenizers.source, ids[:-1]))
        references.append(batch.texts[row])
    records = list(model.with_options(attention=True).predict(sources, len(sources)))
    rows = list(zip(sources, references, [record["text"] for record in records], strict=True))
    maps = [_attention_map(records[index]) for index in spread(len(records), _ATTENDED)]
    return [
        Examples("translations", ("source, as the model read it", "reference", "translation"), rows),
        Picture("attention", f"Attention on the {split} split", maps),
    ]


def inspect(model: "Translator", text: str) -> Picture:
    (record,) = model.with_options(attention=True).predict([text], 1)
    count = len(record["source_tokens"]) - 1
    check_has_tokens(count)
    return Picture("inspection", f"Attention{extent(count)}", [_attention_map(record)])


def _attention_map(record: Record) -> HeatMap:
    source, target = (trimmed(record[side][:MOST_TOKENS]) for side in ("source_tokens", "target_tokens"))
    weights = torch.tensor(record["attention"])[:MOST_TOKENS, :MOST_TOKENS]
    return HeatMap(record["text"], weights, "share", source, target, "source", "translation")


def spread(length: int, most: int) -> list[int]:
    count = min(length, most)
    return [(2 * index + 1) * length // (2 * count) for index in range(count)]
