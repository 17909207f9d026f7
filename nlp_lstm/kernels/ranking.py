"""The best entries of groups of long rows, as a beam search picks them."""

import numpy as np
from torch import Tensor

_ENTRIES_PER_THREAD = 100_000
# For each entry: its total in float64, its row and its column.
Ranked = tuple[np.ndarray, np.ndarray, np.ndarray]


def best_of_groups(values: Tensor, offsets: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> Ranked:
    """Group by group, the `counts[group]` largest totals of fp32 `values` [R, V] and their row's `offsets` [R].

    `groups` [R] must not fall. The best come first, and a tie goes to the earlier entry. NaN and minus infinity
    are left out.
    """
    return (_rank if values.is_cpu else _rank_shortlisted)(values, offsets, groups, counts)


def _rank_shortlisted(values: Tensor, offsets: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> Ranked:
    """Only the best of each row leave the device."""
    best, columns = values.topk(min(int(counts.max()), values.shape[1]))
    totals, rows, ranks = _rank(best.cpu(), offsets, groups, counts)
    return totals, rows, columns.numpy(force=True)[rows, ranks]


def _rank(values: Tensor, offsets: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> Ranked:
    from nlp_lstm.kernels.cpu.team import available_workers, launch  # Only a search needs llvmlite on a GPU.

    (rows, width), room, values = values.shape, sum(counts.tolist()), values.float().contiguous()
    # Taking an array's address is slow, so there is one. Its lines are the offsets, groups and counts, then
    # the totals, rows and columns found, and last their number.
    table = np.empty((7, max(rows, len(counts), room)), np.int64)
    floats = table.view(np.float64)
    floats[0, :rows], table[1, :rows], table[2, : len(counts)] = offsets, groups, counts
    arguments = [values.data_ptr(), rows, width, table.ctypes.data, table.shape[1]]
    launch("ranking.rank_groups", available_workers(rows * width, _ENTRIES_PER_THREAD), arguments)
    found = table.item(6, 0)
    return floats[3, :found], table[4, :found], table[5, :found]
