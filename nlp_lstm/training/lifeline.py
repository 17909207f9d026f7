"""Ending a rank whose job is gone, even while it is blocked where no error can reach it."""

import os
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta

import torch
import torch.distributed as dist

_SECONDS_BETWEEN_BEATS = 1
# A machine that loses power or its network closes no connection. It only falls silent.
_LONGEST_SILENCE = timedelta(minutes=5)
# For the main thread to meet the failure itself, and end in good order.
_SECONDS_OF_GRACE = 5


class Lifeline:
    """Every rank must create one. Once any of them is cut or lost, the others have a few seconds to be cut."""

    def __init__(self) -> None:
        self._rank, self._world_size = dist.get_rank(), dist.get_world_size()
        self._group = dist.new_group(backend="gloo", timeout=_LONGEST_SILENCE)
        self._is_cut = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="lifeline", daemon=True)
        self._thread.start()

    def cut(self) -> None:
        self._is_cut.set()
        self._thread.join(_SECONDS_OF_GRACE)

    def _watch(self) -> None:
        cut = torch.zeros(self._world_size, dtype=torch.bool)
        with suppress(RuntimeError):
            while not cut.any():
                mine = torch.full_like(cut, self._is_cut.wait(_SECONDS_BETWEEN_BEATS))
                # From each to each: in a ring, only its neighbours would notice a lost rank.
                dist.all_to_all_single(cut, mine, group=self._group)
        if not self._is_cut.wait(_SECONDS_OF_GRACE):
            message = "Another rank has ended or fallen silent, so this one stops too."
            try:
                print(f"error on rank {self._rank}: {message}", file=sys.stderr, flush=True)
            finally:
                os._exit(1)


def end_with_parent(parent: int) -> None:
    """For a rank that another one started. It could otherwise wait half an hour to connect to a dead one."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_BEATS)
        os._exit(1)

    if os.name == "posix":  # Windows neither gives an orphan a new parent nor starts Python directly.
        threading.Thread(target=watch, name="parent", daemon=True).start()
