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


@pytest.fixture(params=["kernel", "torch"])
def either_way(request, monkeypatch):
    """The way in torch is a GPU's, and a CPU's for many tags."""
    if request.param == "torch":
        monkeypatch.setattr("nlp_lstm.nn.crf._MOST_KERNEL_TAGS", 0)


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
def test_loss_gradients_and_best_paths_equal_brute_force(allowed, lengths, scale, either_way):
    check_against_every_path(*random_case(allowed, lengths, scale))


@pytest.mark.parametrize("pair_scale", [1, 2000])
@pytest.mark.parametrize("allowed", [None, BIO, NO_LONE_B])
def test_the_kernel_loses_no_path_whose_weight_underflows_on_the_way(allowed, pair_scale):
    crf, rows = random_case(allowed, [4, 3, 4, 2, 1, 4], 2000)
    crf.transitions.data *= pair_scale
    check_against_every_path(crf, rows)


def check_against_every_path(crf, rows):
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


def test_a_forbidden_path_is_never_chosen_however_well_it_scores(either_way):
    scores = torch.tensor([[1.0, 0.0, 1e4], [1e5, 0.0, 0.0], [1.0, 0.0, 1e4]], requires_grad=True)
    crf, packed = CRF(TAGS, BIO), pack_sequence([scores])
    assert crf.decode(packed).tolist() == [0, 0, 0]
    crf.loss(packed, torch.tensor([0, 1, 2])).backward()
    assert scores.grad.isfinite().all() and crf.transitions.grad.isfinite().all()
    assert crf.loss(packed, torch.tensor([2, 0, 0])) == torch.inf


def test_without_transitions_it_is_a_softmax_even_on_a_long_sequence_in_mixed_precision(either_way):
    scores, tags = (10 * torch.randn(3000, TAGS)).bfloat16(), torch.randint(TAGS, (3000,))
    with torch.autocast("cpu", torch.bfloat16):
        loss = CRF(TAGS).loss(pack_sequence([scores]), tags)
    torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(scores.float(), tags, reduction="sum"))


@pytest.mark.parametrize("threads", [1, 3])
def test_the_kernel_equals_torch_on_long_strided_rows(threads, monkeypatch):
    torch.manual_seed(0)
    count, allowed = 21, (torch.rand(22, 22) < 0.6).fill_diagonal_(True)
    allowed[0] = allowed[:, 0] = True
    crf = CRF(count, allowed)
    torch.nn.init.normal_(crf.transitions)
    packed = pack_sequence([3 * torch.randn(length, count) for length in (700, 40, 40, 9, 1)])
    packed = PackedSequence(packed.data.T.contiguous().T.requires_grad_(), packed.batch_sizes)
    tags = crf.decode(packed)
    monkeypatch.setattr("nlp_lstm.kernels.crf.available_workers", lambda *work: threads)
    assert crf.decode(packed).equal(tags)
    results = []
    for most in (count, 0):
        monkeypatch.setattr("nlp_lstm.nn.crf._MOST_KERNEL_TAGS", most)
        loss = crf.loss(packed, tags)
        with torch.no_grad():
            assert crf.loss(packed, tags) == loss
        results.append((loss, torch.autograd.grad(loss, [packed.data, crf.transitions])))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("step", range(3))
def test_nan_reaches_the_loss_and_the_gradients_even_from_a_forbidden_tag(step, either_way):
    scores, crf = torch.zeros(3, TAGS), CRF(TAGS, BIO)
    scores[step, 2] = torch.nan
    packed = pack_sequence([scores.requires_grad_()])
    (loss := crf.loss(packed, torch.zeros(3, dtype=torch.int64))).backward()
    assert loss.isnan() and scores.grad.isnan().any() and crf.transitions.grad.isnan().any()
    assert set(crf.decode(packed).tolist()) <= set(range(TAGS))


def test_what_the_kernels_would_misread_is_refused():
    crf, packed = CRF(TAGS), pack_sequence([torch.zeros(2, TAGS)])
    for tags in ([0], [0, TAGS], [-1, 0], [0.0, 1.0]):
        with pytest.raises(ValueError, match="tags must be"):
            crf.loss(packed, torch.tensor(tags))
    with pytest.raises(ValueError, match="scores must have the shape"):
        crf.decode(pack_sequence([torch.zeros(2, TAGS + 1)]))
    with pytest.raises(ValueError, match="batch_sizes"):
        crf.decode(PackedSequence(packed.data, torch.tensor([2, 1])))
