"""What a tagger shows: its worst sentences, its confusion matrix, and its gates over a sentence."""

import heapq
from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nlp_lstm.data.batch import Batch
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.nn.pooling import sum_rows
from nlp_lstm.tasks.class_metrics import confusion_picture
from nlp_lstm.tasks.exhibits import MOST_EXAMPLES, MOST_TOKENS, Examples, Exhibit, Picture, packed_row
from nlp_lstm.tasks.inspection import check_has_tokens, extent, gate_maps, watching

if TYPE_CHECKING:
    from nlp_lstm.tasks.tagging import Tagger


def exhibits(model: "Tagger", batches: Iterable[Batch], split: str) -> list[Exhibit]:
    true, predicted = [], []
    sentences: list[tuple[int, Batch, Tensor, int]] = []
    for batch in batches:
        scores, tags = model.network(batch), batch.tensors["tags"]
        found = model.decode(scores)
        mistakes = sum_rows((found != tags).long(), Layout.of(scores)).tolist()
        sentences += [(count, batch, found, row) for row, count in enumerate(mistakes) if count]
        true.append(tags.cpu())
        predicted.append(found.cpu())
    if not true:
        return []
    worst = heapq.nlargest(MOST_EXAMPLES, sentences, lambda sentence: sentence[0])
    rows = [(_marked(model, batch, found, row), str(count)) for count, batch, found, row in worst]
    return [
        Examples("worst_tagged", ("sentence, with [word: true → predicted]", "mistakes"), rows),
        confusion_picture(torch.cat(true), torch.cat(predicted), model.tags.labels.names, split),
    ]


def _marked(model: "Tagger", batch: Batch, predicted: Tensor, row: int) -> str:
    names, tensors, parts = model.tags.labels.names, batch.tensors, []
    columns = (
        packed_row(each, batch.host["batch_sizes"], row)
        for each in (tensors["words"], tensors["tags"], predicted)
    )
    for word, true, found in zip(*columns, strict=True):
        characters = packed_row(tensors["characters"], batch.host["character_batch_sizes"], word)
        spelt = model.vocabularies.characters.decode(characters)
        parts.append(spelt if true == found else f"[{spelt}: {names[true]} → {names[found]}]")
    return " ".join(parts)


def inspect(model: "Tagger", text: str) -> Picture:
    stack = model.network.encoder.recurrent
    with watching(stack) as embedded:
        (record,) = model.predict([text], 1)
    words = record["tokens"]
    check_has_tokens(len(words))
    labels = [f"{word[:16]} [{tag}]" for word, tag in zip(words[:MOST_TOKENS], record["tags"], strict=False)]
    title = f"Each word with its predicted tag{extent(len(words))}"
    return Picture("inspection", title, gate_maps(stack, embedded[0], labels))
