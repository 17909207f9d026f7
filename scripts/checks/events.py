"""Making something happen at an exact point of a run of any task."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import count
from typing import Any
from unittest import mock

from nlp_lstm.data.batch import Batch
from nlp_lstm.tasks.evaluation import sum_totals
from nlp_lstm.training.step import TrainingStep


def during_step(number: int, action: Callable[[], object]) -> AbstractContextManager[object]:
    """Call `action` in the `number`-th training step that this process takes."""
    take_step, calls = TrainingStep.__call__, count(1)

    def watched(*arguments: Any) -> Any:
        if next(calls) == number:
            action()
        return take_step(*arguments)

    return mock.patch.object(TrainingStep, "__call__", watched)


def during_evaluation(action: Callable[[], object]) -> AbstractContextManager[object]:
    """Call `action` as this process starts on its first validation or test batch."""
    calls = count(1)

    def watched(batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            if next(calls) == 1:
                action()
            yield batch

    return mock.patch(
        "nlp_lstm.training.evaluation.sum_totals", lambda task, batches: sum_totals(task, watched(batches))
    )


def signal_in_step(step: int, number: int = signal.SIGTERM) -> AbstractContextManager[object]:
    return during_step(step, partial(signal.raise_signal, number))


def signal_in_evaluation(number: int = signal.SIGTERM) -> AbstractContextManager[object]:
    return during_evaluation(partial(signal.raise_signal, number))
