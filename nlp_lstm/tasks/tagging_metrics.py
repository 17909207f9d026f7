"""Entity-level precision, recall and F1. An entity is right only if its type and both its ends are."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from nlp_lstm.data.entities import find_entities


def count_entities(
    true: Iterable[Sequence[str]], predicted: Iterable[Sequence[str]], types: Sequence[str]
) -> Tensor:
    """[types, 3]: the true, the predicted and the rightly predicted entities in sentences of tags."""
    counts = {kind: [0, 0, 0] for kind in types}
    for true_tags, predicted_tags in zip(true, predicted, strict=True):
        wanted, found = set(find_entities(true_tags)), set(find_entities(predicted_tags))
        for column, entities in enumerate((wanted, found, wanted & found)):
            for entity in entities:
                counts[entity.type][column] += 1
    return torch.tensor(list(counts.values()))


def entity_metrics(counts: Tensor, types: Sequence[str]) -> dict[str, float]:
    """Micro averages, and the F1 of each type that occurs or was predicted. As in seqeval, 0 / 0 is 0."""
    true, predicted, right = counts.sum(0).tolist()
    metrics = {
        "f1": 2 * right / max(1, true + predicted),
        "precision": right / max(1, predicted),
        "recall": right / max(1, true),
    }
    for kind, (true, predicted, right) in zip(types, counts.tolist(), strict=True):
        if kind and true + predicted:
            metrics[f"f1/{kind}"] = 2 * right / (true + predicted)
    return metrics
