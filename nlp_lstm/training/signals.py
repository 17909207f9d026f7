"""SIGTERM and Ctrl-C as requests, which the ranks act on together at a point where the run can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, Self


class Interrupted(Exception):
    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}.")
        self.exit_code = 128 + signal_number
        # The run folder, on the rank that wrote a checkpoint into it.
        self.saved_in: Path | None = None


class StopSignals:
    def __init__(self) -> None:
        # The number of the signal, or 0.
        self.received = 0
        self._handlers = ExitStack()

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM):
            self._handlers.enter_context(handling(number, self._note))
        return self

    def __exit__(self, *exception: object) -> None:
        self._handlers.close()

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        self.received = number


def ctrl_c_kills() -> AbstractContextManager[None]:
    """For a long wait inside torch, during which no handler in Python would run."""
    return handling(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def handling(number: signal.Signals, handler: Any) -> Iterator[None]:
    """Use `handler` within the block. Only the main thread can set one."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
