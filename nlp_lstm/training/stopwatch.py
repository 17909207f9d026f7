"""Wall time, added to a run's progress so that it survives a resume."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from nlp_lstm.training.plan import Progress


class Stopwatch:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._last = time.perf_counter()
        self._training = False

    def update(self) -> None:
        now = time.perf_counter()
        self._progress.total_seconds += now - self._last
        if self._training:
            self._progress.training_seconds += now - self._last
        self._last = now

    def count_as_training(self, training: bool) -> None:
        self.update()
        self._training = training

    @contextmanager
    def not_training(self) -> Iterator[None]:
        before = self._training
        self.count_as_training(False)
        try:
            yield
        finally:
            self.count_as_training(before)
