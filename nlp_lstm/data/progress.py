"""The progress bar of data preparation."""

import sys

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30


class _Lines(tqdm):
    """For a log file, in which a bar cannot be redrawn."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # Otherwise it is being cleared.
            print(self, file=sys.stderr, flush=True)


def progress_bar(description: str, total: int | None, unit: str = "B") -> tqdm:
    """On standard error, if the work takes a while: a bar on a terminal, and otherwise a line now and then."""
    if sys.stderr.isatty():
        return tqdm(desc=description, total=total, unit=unit, unit_scale=True, delay=1, leave=False)
    pause = _SECONDS_BETWEEN_LINES
    return _Lines(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=True,
        leave=False,
        ncols=0,
        miniters=1,
        delay=pause,
        mininterval=pause,
    )
