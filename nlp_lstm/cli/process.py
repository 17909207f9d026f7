"""Starting and ending a command's process, whose libraries make about a million objects."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

# glibc's numbers for two settings of `mallopt`, and the most that it would raise the second to by itself.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _LARGEST_KEPT_BYTES = -1, -3, 32 << 20


@contextmanager
def importing() -> Iterator[None]:
    """What imports make lasts as long as the process, so the garbage collector need never go through it."""
    modules, was_enabled = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
            atexit.register(gc.unfreeze)  # Or Triton reports its objects as leaks.
        if was_enabled:
            gc.enable()


def run_as_process(main: Callable[[], int]) -> NoReturn:
    """Run a command and end the process, without taking its objects apart.

    Threads are still waited for, and the exit handlers that the command registers still run, but a file that it
    left open is not flushed.
    """
    _keep_freed_memory()
    code: int | None = None

    @atexit.register  # Before the libraries register theirs, so that it runs after them.
    def leave() -> None:
        if code is not None and _flush_output():
            os._exit(code)

    code = main()
    sys.exit(code)


def _keep_freed_memory() -> None:
    """Or glibc returns a step's tensors to the system, and the next step faults their pages in again."""
    is_tuned = any(name.startswith(("MALLOC_TRIM", "MALLOC_MMAP", "GLIBC_TUNABLES")) for name in os.environ)
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc" and not is_tuned:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BYTES)
        mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_KEPT_BYTES)


def _flush_output() -> bool:
    """A failure is left for Python's own exit to report."""
    logging.shutdown()
    try:
        for stream in filter(None, (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
            stream.flush()
    except (OSError, ValueError):
        return False
    return True
