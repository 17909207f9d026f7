"""The CTC kernel against torch's loss in float64, by way of the path that GPUs take."""

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_sequence

from nlp_lstm.kernels.ctc import ctc_loss, library_ctc_loss

BLANK = 2


def transcripts(*rows):
    return torch.tensor([token for row in rows for token in row]).long(), torch.tensor(list(map(len, rows)))


def check_against_torch(packed, targets, lengths):
    logits = packed.data.requires_grad_()
    scores = PackedSequence(logits.log_softmax(1), packed.batch_sizes)
    found = ctc_loss(scores, targets, lengths, BLANK)
    with torch.no_grad():
        assert ctc_loss(scores, targets, lengths, BLANK) == found
    exact = PackedSequence(logits.double().log_softmax(1), packed.batch_sizes)
    expected = library_ctc_loss(exact, targets, lengths, BLANK)
    torch.testing.assert_close(found, expected.float())
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, logits) for loss in (found, expected)))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("scale", [1, 3000])
def test_repeats_silences_and_transcripts_that_just_fit_or_do_not(scale, threads, monkeypatch):
    monkeypatch.setattr("nlp_lstm.kernels.cpu.team.available_workers", lambda *work: threads)
    torch.manual_seed(0)
    steps = [9, 7, 5, 4, 4, 3, 1, 1, 1]
    rows = [0, 1, 1, 3], [], [3, 3, 3], [3, 3, 3], [0, 1, 0, 1], [0, 1, 0, 1], [1], [], [0, 1]
    check_against_torch(pack_sequence([scale * torch.randn(n, 4) for n in steps]), *transcripts(*rows))


def test_a_long_transcript_that_the_model_takes_for_silence():
    """The states that matter are thousands of nats less likely than the first."""
    torch.manual_seed(0)
    logits = torch.randn(1500, 9)
    logits[:, BLANK] += 12
    check_against_torch(pack_sequence([logits]), torch.randint(3, 9, (400,)), torch.tensor([400]))


@pytest.mark.parametrize("fault", [torch.nan, -torch.inf])
def test_a_broken_model_is_never_taken_for_a_perfect_one(fault):
    rows = torch.zeros(5, 4).log_softmax(1)
    rows[:, 1] = fault
    (loss := ctc_loss(pack_sequence([rows.requires_grad_()]), *transcripts([0, 1]), BLANK)).backward()
    assert not loss.isfinite() and rows.grad.isnan().any()


@pytest.mark.parametrize("targets,lengths", [([4], [1]), ([-1], [1]), ([0], [2]), ([0, 1], [1, 1])])
def test_what_the_kernel_would_misread_is_refused(targets, lengths):
    with pytest.raises(ValueError, match="targets"):
        ctc_loss(pack_sequence([torch.zeros(5, 4)]), torch.tensor(targets), torch.tensor(lengths), BLANK)
