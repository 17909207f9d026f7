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
    # They import Numba, which a program that never searches may do without.
    from nlp_lstm.kernels.cpu.team import available_workers, launch
    from nlp_lstm.kernels.ranking_loops import rank_groups

    (rows, width), size, values = values.shape, int(counts.sum()), values.float().contiguous()
    totals, places = np.full(size, -np.inf), np.zeros(size, np.int64)
    arrays = [
        np.ascontiguousarray(offsets, np.float64),
        *(np.ascontiguousarray(each, np.int64) for each in (groups, counts)),
        totals,
        places,
    ]
    arguments = [values.data_ptr(), rows, width, size, *(array.ctypes.data for array in arrays)]
    launch(rank_groups, available_workers(rows * width, _ENTRIES_PER_THREAD), arguments)
    found = totals > -np.inf
    return totals[found], *np.divmod(places[found], width)
