import math

import numpy as np
import pytest
import torch

from nlp_lstm.kernels.ranking import _rank_shortlisted, best_of_groups

GROUPS, COUNTS = np.repeat([0, 2, 3, 4, 5], [1, 30, 2, 9, 8]), np.array([5, 3, 100, 0, 1, 6])


def example(width):
    values = torch.randn(len(GROUPS), width, generator=torch.Generator().manual_seed(0))
    values[0, -3:] += 10
    values[5], values[-8:, 2:] = math.nan, -math.inf
    return values, np.random.default_rng(0).normal(size=len(GROUPS))


def by_sorting(values, offsets):
    totals, kept = values.numpy() + offsets[:, None], []
    for group, count in enumerate(COUNTS):
        rows, columns = np.nonzero((group == GROUPS)[:, None] & (totals > -math.inf))
        best = np.argsort(-totals[rows, columns], kind="stable")[:count]
        kept.append((totals[rows, columns][best], rows[best], columns[best]))
    return tuple(map(np.concatenate, zip(*kept, strict=True)))


@pytest.mark.parametrize(("width", "threads"), [(3, 1), (640, 1), (1003, 1), (7001, 3)])
@pytest.mark.parametrize("rank", [best_of_groups, _rank_shortlisted])
def test_the_best_entries_are_those_that_sorting_finds(set_threads, rank, width, threads):
    set_threads(threads)
    values, offsets = example(width)
    np.testing.assert_equal(rank(values, offsets, GROUPS, COUNTS), by_sorting(values, offsets))


def test_a_tie_goes_to_the_earlier_entry():
    values, offsets = (part.round() for part in example(200))
    np.testing.assert_equal(best_of_groups(values, offsets, GROUPS, COUNTS), by_sorting(values, offsets))


@pytest.mark.gpu
def test_a_gpu_finds_the_same():
    values, offsets = example(1003)
    np.testing.assert_equal(
        best_of_groups(values.cuda(), offsets, GROUPS, COUNTS), by_sorting(values, offsets)
    )
