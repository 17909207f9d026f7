"""A frame classifier's data for one run."""

import logging
from functools import cached_property
from typing import Any, Literal

from nlp_lstm.data.batch import EvaluationBatches, Shard, TrainingBatches
from nlp_lstm.data.buckets import TrainingBuckets
from nlp_lstm.data.labels import Labels
from nlp_lstm.tasks.classifier import PoolingSettings, check_classes
from nlp_lstm.tasks.frame_data import FrameData
from nlp_lstm.tasks.frames import FrameClassifier, LabelledFrames, check_labelled

_log = logging.getLogger(__name__)


class FrameClassifierData(FrameData):
    """The `TaskData` of `task=frames`. Its arguments are the `data` settings of that task."""

    model_class, role = FrameClassifier, "label"

    def __init__(self, *, label_column: str | None = None, **settings: Any) -> None:
        super().__init__(label_column, **settings)

    @cached_property
    def labels(self) -> Labels:
        """A model that goes on training keeps its own, unless the data has others."""
        train = self.prepared.splits["train"]
        check_labelled(train)
        if self.earlier is not None and all(name in self.earlier.labels for name in train.targets):
            return self.earlier.labels
        labels = Labels.fit(train.targets)
        check_classes(labels, train.places[0], train.places[-1])
        return labels

    @cached_property
    def splits(self) -> dict[str, LabelledFrames]:
        return {name: LabelledFrames.encode(part, self.labels) for name, part in self.prepared.splits.items()}

    def prepare(self) -> None:
        super().prepare()
        _ = self.splits
        _log.info("Labels: %s.", self.labels)

    def build_model(self, class_weights: object = None, **settings: Any) -> FrameClassifier:
        checked = PoolingSettings(**self._model_settings(settings, PoolingSettings.SHAPE))
        model = FrameClassifier(self.prepared.reader, self.labels, checked)
        model.weigh_classes(class_weights, self.splits["train"].labels)
        self._initialise(model, model.encoder, self.earlier is None or self.labels is self.earlier.labels)
        return model

    def training_batches(self, shard: Shard, seed: int) -> TrainingBatches:
        train = self.splits["train"]
        return TrainingBuckets(train.split.steps.lengths, train.collate, self._batch_size, shard, seed)

    def evaluation_batches(self, split: Literal["val", "test"], shard: Shard) -> EvaluationBatches | None:
        return self.splits[split].for_evaluation(self._batch_size, shard) if split in self.splits else None
