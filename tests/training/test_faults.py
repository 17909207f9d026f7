"""Kills, failed writes and lost ranks. scripts/check_training.py runs the long forms."""

import signal
import sys
import threading
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from unittest import mock

import pytest

from nlp_lstm.training import lifeline
from scripts.checks.events import during_step, signal_in_step
from scripts.checks.faults import check_failed_writes, check_kills
from scripts.checks.forks import PATIENCE, started
from scripts.checks.forks import train as train_on
from scripts.checks.tasks import CASES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and signals")


def test_kills_at_random_moments_lose_nothing(tmp_path):
    check_kills(tmp_path, CASES["lm"], ranks=1, kills=3, seed=0)


def test_a_full_disk_and_an_unwritable_folder_lose_nothing(tmp_path):
    check_failed_writes(tmp_path, CASES["lm"], ranks=1)


def test_a_dead_rank_ends_the_job(tiny_lm, tmp_path):
    dying = {1: partial(signal_in_step, 3, signal.SIGKILL)}
    assert "Another rank has ended" in train_on(tmp_path, tiny_lm, 2, dying, [1, -signal.SIGKILL]).messages


@contextmanager
def blocked_for_ever():
    """As a rank is whose GPU waits for another's gradients."""
    with (
        mock.patch.multiple(lifeline, _SECONDS_OF_GRACE=0, _SECONDS_BETWEEN_BEATS=0.05),
        during_step(2, threading.Event().wait),
    ):
        yield


def test_a_rank_that_no_error_can_reach_still_ends(tiny_lm, tmp_path):
    contexts = {0: blocked_for_ever, 1: partial(signal_in_step, 2, signal.SIGKILL)}
    assert "Another rank has ended" in train_on(tmp_path, tiny_lm, 2, contexts, [1, -signal.SIGKILL]).messages


@contextmanager
def impatient():
    create = lifeline.Lifeline.__init__

    def create_and_hurry(self):
        create(self)
        self._group.set_timeout(timedelta(seconds=0.5))

    with (
        mock.patch.object(lifeline.Lifeline, "__init__", create_and_hurry),
        mock.patch.object(lifeline, "_SECONDS_OF_GRACE", 0),
    ):
        yield


def test_a_rank_that_falls_silent_ends_the_job(tiny_lm, tmp_path):
    with started(
        tmp_path, tiny_lm, 2, {0: impatient, 1: partial(signal_in_step, 2, signal.SIGSTOP)}
    ) as forks:
        forks.processes[0].join(PATIENCE)
        forks.processes[1].kill()
        assert "fallen silent" in forks.finish([1, -signal.SIGKILL])
