"""The CRF against a sum and a search over every path."""

from itertools import pairwise, product

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_sequence, unpack_sequence

from nlp_lstm.nn import CRF

TAGS = 3
# O, B and I, then the edge of the sequence: I follows only B and I.
BIO = torch.tensor([[1, 1, 0, 1], [1, 1, 1, 1], [1, 1, 1, 1], [1, 1, 0, 1]], dtype=torch.bool)
# The same, but B must be followed by I.
NO_LONE_B = torch.tensor([[1, 1, 0, 1], [0, 0, 1, 0], [1, 1, 1, 1], [1, 1, 0, 1]], dtype=torch.bool)


def random_case(allowed, lengths, scale):
    torch.manual_seed(0)
    crf = CRF(TAGS, allowed).double()
    torch.nn.init.normal_(crf.transitions)
    return crf, [(scale * torch.randn(n, TAGS, dtype=torch.float64)).requires_grad_() for n in lengths]


def every_path(crf, scores):
    """The allowed paths of one sequence, and the score of each."""
    paths = [
        path
        for path in product(range(TAGS), repeat=len(scores))
        if all(crf.allowed[pair] for pair in pairwise((TAGS, *path, TAGS)))
    ]
    totals = [
        scores[range(len(path)), path].sum()
        + sum(crf.transitions[pair] for pair in pairwise((TAGS, *path, TAGS)))
        for path in paths
    ]
    return torch.tensor(paths), torch.stack(totals)


@pytest.mark.parametrize("scale", [1, 60])
@pytest.mark.parametrize("lengths", [[1], [1, 1], [2, 4, 1, 4, 3]])
@pytest.mark.parametrize("allowed", [None, BIO, NO_LONE_B])
def test_loss_gradients_and_best_paths_equal_brute_force(allowed, lengths, scale):
    crf, rows = random_case(allowed, lengths, scale)
    expected, given, best = 0, [], []
    for scores in rows:
        paths, totals = every_path(crf, scores)
        chosen = torch.randint(len(paths), ())
        expected = expected + totals.logsumexp(0) - totals[chosen]
        given.append(paths[chosen])
        best.append(paths[totals.argmax()].tolist())

    packed = pack_sequence(rows, enforce_sorted=False)
    loss = crf.loss(packed, pack_sequence(given, enforce_sorted=False).data)
    torch.testing.assert_close(loss, expected)
    inputs = [crf.transitions, *rows]
    torch.testing.assert_close(
        torch.autograd.grad(3 * loss, inputs), torch.autograd.grad(3 * expected, inputs)
    )
    decoded = unpack_sequence(PackedSequence(crf.decode(packed), *packed[1:]))
    assert [tags.tolist() for tags in decoded] == best


def test_a_forbidden_path_is_never_chosen_however_well_it_scores():
    scores = torch.tensor([[1.0, 0.0, 1e4], [1e5, 0.0, 0.0], [1.0, 0.0, 1e4]], requires_grad=True)
    crf, packed = CRF(TAGS, BIO), pack_sequence([scores])
    assert crf.decode(packed).tolist() == [0, 0, 0]
    crf.loss(packed, torch.tensor([0, 1, 2])).backward()
    assert scores.grad.isfinite().all() and crf.transitions.grad.isfinite().all()
    assert crf.loss(packed, torch.tensor([2, 0, 0])) == torch.inf


def test_without_transitions_it_is_a_softmax_even_on_a_long_sequence_in_mixed_precision():
    scores, tags = (10 * torch.randn(3000, TAGS)).bfloat16(), torch.randint(TAGS, (3000,))
    with torch.autocast("cpu", torch.bfloat16):
        loss = CRF(TAGS).loss(pack_sequence([scores]), tags)
    torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(scores.float(), tags, reduction="sum"))


def test_nan_reaches_the_loss():
    scores = torch.zeros(3, TAGS)
    scores[1, 2] = torch.nan
    assert CRF(TAGS).loss(pack_sequence([scores]), torch.zeros(3, dtype=torch.int64)).isnan()
