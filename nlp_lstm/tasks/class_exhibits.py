"""What any classifier shows: its worst mistakes, its confusion matrix, and where it looks."""

import heapq
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.data.batch import Batch
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.tasks.class_metrics import confusion_picture
from nlp_lstm.tasks.classifier import PooledClassifier
from nlp_lstm.tasks.exhibits import MOST_EXAMPLES, Examples, Exhibit, HeatMap, Picture
from nlp_lstm.tasks.inspection import gate_maps, watching

# Attention is drawn for this many of the worst mistakes, and as many of the surest right answers.
_ATTENDED = 2

# One sequence's probabilities, and the inputs of the recurrent layers and of the pooling.
Reading = tuple[Tensor, PackedSequence, PackedSequence]


def class_exhibits(
    model: PooledClassifier,
    batches: Iterable[Batch],
    split: str,
    heading: str,
    describe: Callable[[Batch, int], str],
    attend: Callable[[Batch, int, str], HeatMap],
) -> list[Exhibit]:
    """`describe` fills the column `heading` for a row of a batch, and `attend` draws one under a title."""
    names = model.labels.names
    places: list[tuple[Batch, int]] = []
    true, predicted, losses, confidences = [], [], [], []
    for batch in batches:
        classes, scores = batch.tensors["labels"], model.logits(batch).log_softmax(1)
        places += [(batch, row) for row in range(len(classes))]
        true += classes.tolist()
        predicted += scores.argmax(1).tolist()
        losses += (-scores.gather(1, classes[:, None])[:, 0]).tolist()
        confidences += scores.amax(1).exp().tolist()
    if not places:
        return []
    wrong = [index for index in range(len(places)) if true[index] != predicted[index]]
    worst = heapq.nlargest(MOST_EXAMPLES, wrong, losses.__getitem__)
    rows = [
        (describe(*places[at]), names[true[at]], names[predicted[at]], f"{confidences[at]:.3f}")
        for at in worst
    ]
    shown: list[Exhibit] = [
        Examples("worst_classified", (heading, "true", "predicted", "probability"), rows),
        confusion_picture(torch.tensor(true), torch.tensor(predicted), names, split),
    ]
    if model.settings.pooling == "attention":
        right = sorted(set(range(len(places))) - set(wrong), key=losses.__getitem__)
        maps = [
            attend(*places[at], f"true: {names[true[at]]}, predicted: {names[predicted[at]]}")
            for at in [*right[:_ATTENDED], *worst[:_ATTENDED]]
        ]
        shown.append(Picture("attention", f"Attention on the {split} split", maps))
    return shown


def read_one(model: PooledClassifier, inputs: Tensor) -> Reading:
    with watching(model.encoder.recurrent) as embedded, watching(model.pooling) as features:
        logits = model(inputs, torch.ones(len(inputs), dtype=torch.long))
    return logits[0].softmax(0), embedded[0], features[0]


def class_inspection(
    model: PooledClassifier, reading: Reading, labels: list[str], unit: str
) -> tuple[str, list[HeatMap]]:
    """A title, and maps over the first steps, which `labels` name. `unit` is what a step is called."""
    probabilities, embedded, features = reading
    maps = gate_maps(model.encoder.recurrent, embedded, labels)
    titles = {
        "attention": "attention",
        "max": f"share of the features that max pooling takes from each {unit}",
    }
    if title := titles.get(model.settings.pooling):
        maps.insert(0, pooling_map(model, features, labels, title))
    return (
        f"Predicted: {model.labels.names[int(probabilities.argmax())]}, {float(probabilities.max()):.0%}",
        maps,
    )


def pooling_map(model: PooledClassifier, features: PackedSequence, labels: list[str], title: str) -> HeatMap:
    rows = features.data
    if model.settings.pooling == "attention":
        weights = model.pooling.weights(rows, Layout.of(features))
    else:
        weights = rows.argmax(0).bincount(minlength=len(rows)) / rows.shape[1]
    return HeatMap(title, weights[None, : len(labels)].cpu(), "weight", labels)
