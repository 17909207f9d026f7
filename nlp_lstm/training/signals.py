"""SIGTERM and Ctrl-C as requests, which the ranks act on together at a point where the run can be saved."""

import signal
import threading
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
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        self.received = number
