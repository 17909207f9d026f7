"""What the classifiers of texts and of frames share: the layers above the encoder, the loss and the metrics."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.checks import check_choice, check_number
from nlp_lstm.data.batch import Batch
from nlp_lstm.data.labels import Labels
from nlp_lstm.errors import UserError
from nlp_lstm.nn.dropout import Dropout
from nlp_lstm.nn.linear import Linear
from nlp_lstm.nn.pooling import ATTENTIONS, POOLINGS, Pooling
from nlp_lstm.nn.self_attention import SelfAttention
from nlp_lstm.tasks.base import Record, State, Step, Task
from nlp_lstm.tasks.class_metrics import class_metrics, class_table, sparse_confusion
from nlp_lstm.tasks.text_encoder import TextEncoder, TextEncoderSettings


@dataclass(frozen=True)
class PoolingSettings(TextEncoderSettings):
    SHAPE: ClassVar = (*TextEncoderSettings.SHAPE, "pooling", "attention", "self_attention", "heads")

    pooling: str = "max"
    attention: str = "additive"
    self_attention: bool = False
    heads: int = 4
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("model.pooling", self.pooling, POOLINGS)
        check_choice("model.attention", self.attention, ATTENTIONS)
        width = self.hidden_size * (1 + self.bidirectional)
        if self.self_attention and width % self.heads:
            raise UserError(f"model.heads must divide the width of the recurrent output, which is {width}.")


class PooledClassifier(Task):
    """A subclass sets `labels`, `settings` and `encoder`, and then calls `_add_head`."""

    selection = ("f1", "max")
    labels: Labels
    settings: PoolingSettings
    encoder: TextEncoder
    class_weights: Tensor

    def _add_head(self) -> None:
        labels, settings = self.labels, self.settings
        width = self.encoder.output_size
        self.self_attention = (
            SelfAttention(width, settings.heads, settings.dropout)
            if settings.self_attention
            else nn.Identity()
        )
        self.pooling = Pooling(settings.pooling, width, settings.bidirectional, settings.attention)
        self.dropout = Dropout(settings.dropout)
        self.output = Linear(width, len(labels))
        self.register_buffer("class_weights", torch.ones(len(labels)), persistent=False)

    def classify(self, embedded: PackedSequence) -> Tensor:
        """Logits [B, classes] for the vectors [N, E] of `encoder.embed`."""
        features = self.self_attention(self.encoder.read(embedded))
        return self.output(self.dropout(self.pooling(features)))

    @abstractmethod
    def logits(self, batch: Batch) -> Tensor:
        """[B, classes], for a batch that also has `labels` [B]."""

    def step(self, batch: Batch, state: State) -> Step:
        labels, logits = batch.tensors["labels"], self.logits(batch)
        loss = functional.cross_entropy(logits.detach(), labels, reduction="sum")
        totals = {"loss": loss, "count": labels.new_full((), len(labels))}
        if self.training:
            return Step(self._objective(logits, labels), totals)
        totals["confusion"] = sparse_confusion(labels, logits.argmax(1), len(self.labels))
        return Step(loss, totals)

    def _objective(self, logits: Tensor, labels: Tensor) -> Tensor:
        smoothing = self.settings.label_smoothing
        losses = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        return (losses * self.class_weights[labels]).sum()

    def weigh_classes(self, setting: object, training_labels: np.ndarray) -> None:
        """By `model.class_weights`."""
        sizes = np.bincount(training_labels, minlength=len(self.labels))
        self.class_weights.copy_(torch.from_numpy(_class_weights(setting, self.labels, sizes)))

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, float]:
        loss = float(totals["loss"] / totals["count"])
        return {"loss": loss, **class_metrics(totals["confusion"], self.labels.names)}

    def breakdown(self, metrics: Mapping[str, float]) -> str:
        return class_table(metrics, self.labels.names)

    def class_records(self, logits: Tensor) -> Iterator[Record]:
        names, probabilities = self.labels.names, logits.cpu().softmax(1)
        by_name = map(dict, map(zip, repeat(names), probabilities.tolist()))
        for best, each in zip(probabilities.argmax(1).tolist(), by_name, strict=True):
            yield {"label": names[best], "probabilities": each}


def check_classes(labels: Labels, first: str, last: str) -> None:
    """`first` and `last` are the places of those training examples."""
    if len(labels) == 1:
        raise UserError(
            f"Every example, from {first} to {last}, has the label {labels}. "
            "A classifier needs at least two classes."
        )


def _class_weights(setting: object, labels: Labels, sizes: np.ndarray) -> np.ndarray:
    """Scaled so that the mean example weighs 1, which leaves the learning rate its meaning."""
    weights = np.ones(len(labels))
    if setting == "balanced":
        weights /= np.maximum(sizes, 1)
    elif isinstance(setting, Mapping):
        for name, weight in setting.items():
            check_number(f"The weight of {name!r} in model.class_weights", weight)
            # The configuration reads the key `true` as a flag.
            typed = str(name).lower() if isinstance(name, bool) and str(name) not in labels else str(name)
            weights[labels.id(typed, "model.class_weights")] = weight
    elif setting is not None:
        raise UserError(
            f"model.class_weights must be null, balanced or a mapping such as {{spam:3}}, not {setting!r}."
        )
    if not weights @ sizes:
        raise UserError("model.class_weights gives every example a weight of 0.")
    return weights * sizes.sum() / (weights @ sizes)
