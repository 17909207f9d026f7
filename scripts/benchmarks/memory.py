"""Resident memory, which also sees what NumPy and Numba allocate. It needs Linux and glibc."""

import ctypes
import platform
import re
from collections.abc import Callable
from pathlib import Path

from nlp_lstm.kernels.cpu import workspace

CAN_MEASURE = platform.libc_ver()[0] == "glibc"


def megabytes(field: str) -> float:
    """`VmRSS` is what the process holds now, and `VmHWM` the most that it has held."""
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def start_afresh() -> float:
    """Hand back all that is kept for reuse, forget the peak, and return what the process still holds."""
    workspace._idle.clear()
    vars(workspace._per_thread).clear()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")


def peak_of(work: Callable[[], object]) -> float:
    """The megabytes that one call needs beyond what stays between calls, such as weights and optimizer state."""
    before = start_afresh()
    work()
    return max(0.0, megabytes("VmHWM") - before)
