"""Sending a signal at an exact point of a run."""

import signal
from contextlib import contextmanager
from unittest import mock

from nlp_lstm.tasks.lm import LanguageModel


@contextmanager
def signal_during(batch, *, training=True, number=signal.SIGTERM):
    """This process signals itself while it scores its `batch`-th training or evaluation batch."""
    step, modes = LanguageModel.step, []

    def watched_step(model, *arguments):
        modes.append(model.training)
        if model.training == training and modes.count(training) == batch:
            signal.raise_signal(number)
        return step(model, *arguments)

    with mock.patch.object(LanguageModel, "step", watched_step):
        yield
