"""When a task's examples and pictures are made."""

import time

from nlp_lstm.tasks.base import Task
from nlp_lstm.tasks.exhibits import Exhibit
from nlp_lstm.training.datamodule import Split, TaskDataModule
from nlp_lstm.training.recorder import Recorder

# Examples along the way may take this share of the training time. The first are assumed to take this long.
_SHARE_OF_TIME = 0.005
_FIRST_SECONDS = 0.1


class Gallery:
    """It belongs to the first rank, and `data` holds the rows of all ranks."""

    def __init__(self, task: Task, data: TaskDataModule, recorder: Recorder) -> None:
        self._task, self._data, self._recorder = task, data, recorder
        self._spent, self._last_cost = 0.0, _FIRST_SECONDS

    def show_progress(self, training_seconds: float) -> None:
        """Log examples from the weights as they are, if that can be afforded."""
        if self._recorder.loggers and self._spent + self._last_cost <= _SHARE_OF_TIME * training_seconds:
            start = time.perf_counter()
            self._record_examples()
            self._last_cost = time.perf_counter() - start
            self._spent += self._last_cost

    def show_result(self) -> None:
        exhibits = self._record_examples()
        with self._recorder.optional("the pictures"):
            self._recorder.record_pictures(exhibits, self._task.selection[0])

    def _record_examples(self) -> list[Exhibit]:
        exhibits: list[Exhibit] = []
        split: Split = "val" if self._data.has("val") else "test"
        with self._recorder.optional("the examples"), self._task.evaluating():
            batches = self._data.evaluation_batches(split) if self._data.has(split) else ()
            exhibits = self._task.exhibits((batch.to(self._task.device) for batch in batches), split)
            self._recorder.record_examples(exhibits)
        return exhibits
