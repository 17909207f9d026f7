"""Scoring a split across the ranks."""

from collections.abc import Iterator

from torch import Tensor

from nlp_lstm.data.batch import Batch
from nlp_lstm.tasks.base import Task
from nlp_lstm.tasks.evaluation import sum_totals
from nlp_lstm.training.ranks import Ranks
from nlp_lstm.training.signals import Interrupted, StopSignals


def evaluate(task: Task, batches: Iterator[Batch], ranks: Ranks, signals: StopSignals) -> dict[str, float]:
    """The metrics of all ranks' batches together, computed in fp32."""
    share = sum_totals(task, _until_signalled(batches, ranks, signals))
    totals: dict[str, Tensor] = {}
    for part in ranks.gather(share):
        for name, value in part.items():
            totals[name] = totals.get(name, 0) + value
    return task.metrics(totals)


def _until_signalled(batches: Iterator[Batch], ranks: Ranks, signals: StopSignals) -> Iterator[Batch]:
    """A rank that has finished its share keeps answering, so that a signal to any rank stops them all."""
    unfinished = 1
    while unfinished:
        batch = next(batches, None)
        signal_number, unfinished = ranks.highest(signals.received, batch is not None)
        if signal_number:
            raise Interrupted(signal_number)
        if batch is not None:
            yield batch
