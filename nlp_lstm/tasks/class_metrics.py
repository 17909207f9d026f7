"""A classifier's figures, from its confusion matrix."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from nlp_lstm.tasks.exhibits import HeatMap, Picture

# With more classes the matrix would not fit a terminal.
_MOST_COLUMNS = 10
_MOST_DRAWN = 40


def sparse_confusion(true: Tensor, predicted: Tensor, classes: int) -> Tensor:
    """Counts [true, predicted], at a cost that does not grow with the square of the classes."""
    cells, shape = torch.stack([true, predicted]), (classes, classes)
    with torch.sparse.check_sparse_tensor_invariants(False):  # torch 2.11 warns despite the keyword for it.
        return torch.sparse_coo_tensor(cells, torch.ones_like(true), shape)


def confusion_matrix(true: Tensor, predicted: Tensor, classes: int) -> Tensor:
    return sparse_confusion(true, predicted, classes).to_dense()


def confusion_picture(true: Tensor, predicted: Tensor, names: Sequence[str], split: str) -> Picture:
    """Of the classes that occur or, if those are too many, of the ones that are confused most."""
    confusion = confusion_matrix(true, predicted, len(names))
    involved = confusion.sum(0) + confusion.sum(1)
    kept = involved.nonzero()[:, 0]
    note = "shaded by share of the row"
    if len(kept) > _MOST_DRAWN:
        mistakes = (involved - 2 * confusion.diagonal())[kept]
        kept = kept[mistakes.argsort(descending=True, stable=True)[:_MOST_DRAWN]].sort().values
        note = f"the {_MOST_DRAWN} most confused classes, shaded by share of the row"
    labels = [names[index] for index in kept.tolist()]
    counts = HeatMap(note, confusion[kept][:, kept], "count", labels, labels, "predicted", "true")
    return Picture("confusion_matrix", f"Confusion matrix on the {split} split", [counts])


def class_metrics(confusion: Tensor, names: Sequence[str]) -> dict[str, float]:
    """`f1` is the mean over the classes that occur or are predicted. The matrix's empty cells are omitted."""
    correct, support, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    per_class = {
        "precision": correct / predicted.clamp(min=1),
        "recall": correct / support.clamp(min=1),
        "f1": 2 * correct / (support + predicted).clamp(min=1),
        "support": support,
    }
    metrics = {
        "accuracy": float(correct.sum() / support.sum()),
        "f1": float(per_class["f1"][support + predicted > 0].mean()),
    }
    for figure, values in per_class.items():
        metrics.update(zip((f"{figure}/{name}" for name in names), values.tolist(), strict=True))
    for row, column in torch.nonzero(confusion).tolist():
        metrics[f"confusion/{names[row]}/{names[column]}"] = float(confusion[row, column])
    return metrics


def class_table(metrics: Mapping[str, float], names: Sequence[str]) -> str:
    """`class_metrics` for a person: a row for each true class, with what its examples were taken for."""
    columns = names if len(names) <= _MOST_COLUMNS else []
    rows = [["", "precision", "recall", "f1", "support", *(f"as {name}" for name in columns)]]
    for name in names:
        shares = [f"{metrics[f'{figure}/{name}']:.3f}" for figure in ("precision", "recall", "f1")]
        counts = [metrics[f"support/{name}"], *(metrics.get(f"confusion/{name}/{c}", 0) for c in columns)]
        rows.append([name, *shares, *(f"{count:,.0f}" for count in counts)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
