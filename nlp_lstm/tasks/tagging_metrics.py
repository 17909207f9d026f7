"""Entity-level precision, recall and F1. An entity is right only if its type and both its ends are."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from nlp_lstm.data.entities import OUTSIDE, find_entities


def condensed(
    true: Tensor, predicted: Tensor, batch_sizes: Tensor, names: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Packed tags [N] as one short sentence with the same entities: where both are O, a run shrinks to one."""
    outside = names.index(OUTSIDE)
    # One more step, so that an O follows every sentence.
    real = np.append(batch_sizes.numpy(), 0)[:, None] > np.arange(int(batch_sizes[0]))
    padded = np.full((*real.shape, 2), outside)  # [T + 1, B, 2]
    padded[real] = torch.stack([true, predicted], 1).numpy(force=True)
    both = padded.T.reshape(2, -1)
    marked = (both != outside).any(0)
    wanted, found = ([names[tag] for tag in tags] for tags in both[:, marked | np.roll(marked, 1)].tolist())
    return wanted, found


def count_entities(true: Iterable[str], predicted: Iterable[str], types: Sequence[str]) -> Tensor:
    """[types, 3]: the true, the predicted and the rightly predicted entities in a sentence's tags."""
    counts = {kind: [0, 0, 0] for kind in types}
    wanted, found = set(find_entities(true)), set(find_entities(predicted))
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
