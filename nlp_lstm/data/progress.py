"""The progress bar of data preparation."""

from tqdm import tqdm


def progress_bar(description: str, total: int | None, unit: str = "B") -> tqdm:
    """A bar on standard error that appears only on a terminal, and only if the work takes a while."""
    return tqdm(desc=description, total=total, unit=unit, unit_scale=True, delay=1, leave=False, disable=None)
