"""What a classifier shows: its worst mistakes, its confusion matrix, and where it looks."""

import heapq
from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.data.batch import Batch
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.tasks.class_metrics import confusion_picture
from nlp_lstm.tasks.exhibits import (
    MOST_EXAMPLES,
    Examples,
    Exhibit,
    HeatMap,
    Picture,
    packed_row,
)
from nlp_lstm.tasks.inspection import check_has_tokens, extent, gate_maps, token_labels, watching

if TYPE_CHECKING:
    from nlp_lstm.tasks.sentiment import Classifier

_LONGEST_TEXT = 2000
# Attention is drawn for this many of the worst mistakes, and as many of the surest right answers.
_ATTENDED = 2


def exhibits(model: "Classifier", batches: Iterable[Batch], split: str) -> list[Exhibit]:
    names = model.labels.names
    texts: list[tuple[Batch, int]] = []
    true, predicted, losses, confidences = [], [], [], []
    for batch in batches:
        classes = batch.tensors["labels"]
        scores = model(batch.tensors["tokens"], batch.host["batch_sizes"]).log_softmax(1)
        texts += [(batch, row) for row in range(len(classes))]
        true += classes.tolist()
        predicted += scores.argmax(1).tolist()
        losses += (-scores.gather(1, classes[:, None])[:, 0]).tolist()
        confidences += scores.amax(1).exp().tolist()
    if not texts:
        return []

    def tokens(index: int) -> list[int]:
        batch, row = texts[index]
        return packed_row(batch.tensors["tokens"], batch.host["batch_sizes"], row)

    wrong = [index for index in range(len(texts)) if true[index] != predicted[index]]
    worst = heapq.nlargest(MOST_EXAMPLES, wrong, losses.__getitem__)
    rows = [
        (
            _shortened(model.tokenizer.decode(tokens(at))),
            names[true[at]],
            names[predicted[at]],
            f"{confidences[at]:.3f}",
        )
        for at in worst
    ]
    shown: list[Exhibit] = [
        Examples(
            "worst_classified", ("text, as the model read it", "true", "predicted", "probability"), rows
        ),
        confusion_picture(torch.tensor(true), torch.tensor(predicted), names, split),
    ]
    if model.settings.pooling == "attention":
        right = sorted(set(range(len(texts))) - set(wrong), key=losses.__getitem__)
        maps = []
        for at in [*right[:_ATTENDED], *worst[:_ATTENDED]]:
            labels = token_labels(model.tokenizer, tokens(at))
            title = f"true: {names[true[at]]}, predicted: {names[predicted[at]]}{extent(len(labels), len(tokens(at)))}"
            maps.append(_pooling_map(model, _read(model, tokens(at))[2], labels, title))
        shown.append(Picture("attention", f"Attention on the {split} split", maps))
    return shown


def inspect(model: "Classifier", text: str) -> Picture:
    ids = model.tokenizer.encode(text)[: model.max_tokens]
    check_has_tokens(len(ids))
    labels = token_labels(model.tokenizer, ids)
    probabilities, embedded, features = _read(model, ids)
    maps = gate_maps(model.encoder.recurrent, embedded, labels)
    titles = {"attention": "attention", "max": "share of the features that max pooling takes from each token"}
    if title := titles.get(model.settings.pooling):
        maps.insert(0, _pooling_map(model, features, labels, title))
    verdict = f"{model.labels.names[int(probabilities.argmax())]}, {float(probabilities.max()):.0%}"
    return Picture("inspection", f"Predicted: {verdict}{extent(len(labels), len(ids))}", maps)


def _read(model: "Classifier", ids: list[int]) -> tuple[Tensor, PackedSequence, PackedSequence]:
    """One text's probabilities, and the inputs of the recurrent layers and of the pooling."""
    with watching(model.encoder.recurrent) as embedded, watching(model.pooling) as features:
        logits = model(torch.tensor(ids, device=model.device), torch.ones(len(ids), dtype=torch.long))
    return logits[0].softmax(0), embedded[0], features[0]


def _pooling_map(model: "Classifier", features: PackedSequence, labels: list[str], title: str) -> HeatMap:
    rows = features.data
    if model.settings.pooling == "attention":
        weights = model.pooling._weights(rows, Layout.of(features))
    else:
        weights = rows.argmax(0).bincount(minlength=len(rows)) / rows.shape[1]
    return HeatMap(title, weights[None, : len(labels)].cpu(), "weight", labels)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
