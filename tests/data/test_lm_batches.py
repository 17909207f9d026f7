import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import PackedSequence, unpack_sequence

from nlp_lstm.data.batch import Shard
from nlp_lstm.data.corpus import TokenStream
from nlp_lstm.data.sentences import MAX_LINE_TOKENS, EvaluationSentences, TrainingSentences
from nlp_lstm.data.streams import EvaluationStreams, TrainingStreams
from nlp_lstm.errors import UserError


def numbered(length):
    """A stream whose tokens are their own positions."""
    return TokenStream(np.arange(length), length)


def lines_of_lengths(lengths):
    """Distinct tokens, with 0 after each line."""
    tokens = np.arange(1, sum(lengths) + len(lengths) + 1)
    tokens[np.cumsum(np.array(lengths) + 1) - 1] = 0
    return TokenStream(tokens, len(tokens))


def real_targets(batches, direction=slice(None)):
    return sorted(
        t for batch in batches for t in batch.tensors["targets"][direction].flatten().tolist() if t >= 0
    )


@settings(deadline=None, max_examples=50)
@given(st.integers(14, 300), st.integers(3, 7), st.integers(1, 20), st.integers(0, 3))
def test_training_windows_cover_the_text_and_continue_each_other(length, batch_size, bptt, epoch):
    streams = TrainingStreams(numbered(length), batch_size, bptt, Shard(), seed=1)
    batches = list(streams.epoch(epoch))
    assert len(batches) == len(streams)
    assert real_targets(batches) == list(range(length))
    assert [batch.continues for batch in batches] == [False] + [True] * (len(batches) - 1)
    assert len({batch.tensors["inputs"].shape for batch in batches}) <= 2
    assert all(len(batch.tensors["inputs"]) <= bptt for batch in batches)
    inputs, targets = (
        torch.cat([batch.tensors[name] for batch in batches]) for name in ("inputs", "targets")
    )
    assert torch.equal(inputs[1:], targets[:-1])
    assert (((inputs + 1) % length == targets) | (targets < 0)).all()

    for rank in range(3):
        share = TrainingStreams(numbered(length), batch_size, bptt, Shard(rank, 3), seed=1).epoch(
            epoch, start=1
        )
        for part, whole in zip(share, batches[1:], strict=True):
            assert torch.equal(part.tensors["targets"], whole.tensors["targets"][:, rank::3])
            assert part.global_count == len(real_targets([whole]))


def test_epochs_and_seeds_start_elsewhere():
    firsts = {
        int(next(TrainingStreams(numbered(9999), 2, 5, Shard(), seed).epoch(epoch)).tensors["inputs"][0, 0])
        for seed in (0, 1)
        for epoch in (0, 1)
    }
    assert len(firsts) == 4


@pytest.mark.parametrize("length", [1, 129, 20_001])
def test_evaluation_segments_ignore_batch_size_and_ranks(length):
    restarts = set()
    for batch_size, world_size in [(1, 1), (3, 1), (64, 1), (3, 2), (64, 7)]:
        shares = [
            EvaluationStreams(numbered(length), batch_size, Shard(r, world_size)) for r in range(world_size)
        ]
        batches = [batch for share in shares for batch in share]
        assert len(batches) == sum(map(len, shares))
        assert real_targets(batches) == list(range(length))
        starts = [batch.tensors["targets"][0] for batch in batches if not batch.continues]
        restarts.add(frozenset(torch.cat(starts).tolist()))
    assert len(restarts) == 1


def test_refusals_give_advice():
    with pytest.raises(UserError, match="Raise it to 4"):
        TrainingStreams(numbered(100), 3, 5, Shard(0, 4), 0)
    with pytest.raises(UserError, match="only 9 tokens"):
        TrainingStreams(numbered(9), 32, 5, Shard(), 0)


def test_each_direction_reads_a_line_from_its_own_end():
    (batch,) = EvaluationSentences(lines_of_lengths([1, 0, 3]), 0, 8, Shard())

    def rows(name, direction):
        packed = PackedSequence(batch.tensors[name][direction], batch.host["batch_sizes"])
        return [row.tolist() for row in unpack_sequence(packed)]

    assert rows("inputs", 0) == [[0, 4, 5, 6], [0, 1], [0]]
    assert rows("targets", 0) == [[4, 5, 6, 0], [1, 0], [0]]
    assert rows("inputs", 1) == [[0, 6, 5, 4], [0, 1], [0]]
    assert rows("targets", 1) == [[6, 5, 4, 0], [1, 0], [0]]


@settings(deadline=None, max_examples=30)
@given(st.lists(st.sampled_from([0, 1, 2, 9, 1100]), min_size=3, max_size=70), st.integers(3, 6))
def test_ranks_share_every_token_of_the_lines_once(lengths, batch_size):
    stream = lines_of_lengths(lengths)
    shards = [Shard(rank, 3) for rank in range(3)]
    training = [list(TrainingSentences(stream, 0, batch_size, shard, 1).epoch(2)) for shard in shards]
    evaluation = [list(EvaluationSentences(stream, 0, batch_size, shard)) for shard in shards]
    for shares in (training, evaluation):
        batches = [batch for share in shares for batch in share if batch.tensors]
        assert real_targets(batches, 0) == real_targets(batches, 1) == sorted(stream.tokens.tolist())
        assert max(len(batch.host["batch_sizes"]) for batch in batches) <= MAX_LINE_TOKENS
    for parts in zip(*training, strict=True):
        assert {part.global_count for part in parts} == {
            len(real_targets([p for p in parts if p.tensors], 0))
        }
    resumed = TrainingSentences(stream, 0, batch_size, shards[0], 1).epoch(2, start=1)
    assert [real_targets([batch]) for batch in resumed] == [
        real_targets([batch]) for batch in training[0][1:]
    ]
