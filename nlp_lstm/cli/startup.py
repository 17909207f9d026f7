"""A faster start for both commands."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected(owns_process: bool) -> Iterator[None]:
    """What the block makes lasts as long as the process, so the garbage collector need never go through it."""
    if not owns_process:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
