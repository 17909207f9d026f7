"""Length buckets, packing and the validation split."""

from collections import Counter
from itertools import count, islice

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.buckets import EvaluationBuckets, TrainingBuckets, map_in_buckets
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.split import hold_out
from nlp_lstm.errors import UserError

LENGTHS = np.random.default_rng(0).integers(1, 200, 403)


def own_rows(chosen, shard):
    return chosen[shard.rows].tolist()


def test_an_epoch_has_every_example_once_in_batches_of_similar_length():
    buckets = TrainingBuckets(LENGTHS, own_rows, 8, Shard(), seed=1)
    batches = list(buckets.epoch(0))
    assert sorted(index for batch in batches for index in batch) == list(range(len(LENGTHS)))
    assert sum(LENGTHS[batch[0]] * len(batch) for batch in batches) < 1.15 * LENGTHS.sum()
    assert list(buckets.epoch(0, start=5)) == batches[5:]
    assert list(buckets.epoch(1)) != batches


def test_no_examples_are_refused():
    with pytest.raises(UserError, match="no examples"):
        TrainingBuckets(LENGTHS[:0], own_rows, 8, Shard(), seed=1)


def test_ranks_share_the_batches_of_one_rank():
    whole = TrainingBuckets(LENGTHS, own_rows, 8, Shard(), seed=1).epoch(2)
    shares = [TrainingBuckets(LENGTHS, own_rows, 8, Shard(rank, 3), seed=1).epoch(2) for rank in range(3)]
    for batch, *parts in zip(whole, *shares, strict=True):
        assert all(parts)
        assert sorted(index for part in parts for index in part) == sorted(batch)


def test_a_batch_too_small_for_every_rank_stays_as_it_is():
    def collate(chosen, shard):
        return Batch({"rows": torch.from_numpy(chosen[shard.rows])}, len(chosen), len(chosen))

    def epoch(shard):
        return TrainingBuckets(LENGTHS[:7], collate, 2, shard, seed=1).epoch(0)

    idle = 0
    for whole, *parts in zip(epoch(Shard()), epoch(Shard(0, 2)), epoch(Shard(1, 2)), strict=True):
        assert [part.global_count for part in parts] == [whole.global_count] * 2
        assert torch.equal(torch.cat([p.tensors["rows"] for p in parts if p.tensors]), whole.tensors["rows"])
        idle += not parts[1].tensors
    assert idle == 1


@pytest.mark.parametrize("size", [1, 3, 7])
def test_evaluation_scores_each_example_once_on_any_ranks(size):
    shares = [EvaluationBuckets(LENGTHS[:size], own_rows, 5, Shard(rank, 4)) for rank in range(4)]
    assert sorted(index for share in shares for batch in share for index in batch) == list(range(size))


def test_mapping_keeps_the_order_and_reads_only_a_little_ahead():
    def process(batch):
        assert [len(text) for text in batch] == sorted(map(len, batch), reverse=True)
        return map(len, batch)

    endless = ("x" * (index * 7 % 11) for index in count())
    assert list(islice(map_in_buckets(endless, 3, list, process), 50)) == [i * 7 % 11 for i in range(50)]


def test_long_inputs_are_mapped_in_smaller_batches():
    texts = ["x" * 40_000] + ["x" * 10_000] * 3 + [""] * 5
    assert (
        list(map_in_buckets(texts, 5, list, lambda batch: [len(batch)] * len(batch)))
        == [1] + [3] * 3 + [5] * 5
    )


def test_packing_equals_torchs():
    sequences = [[1], [2, 3, 4], [5, 6], [7, 8, 9]]
    ragged = Ragged.join([Ragged.of(sequences[:1]), Ragged.of(sequences[1:])])
    data, batch_sizes = ragged.pack(np.array([3, 1, 2, 0]))
    expected = pack_sequence([torch.tensor(sequences[index]) for index in (3, 1, 2, 0)])
    assert torch.equal(data, expected.data)
    assert torch.equal(batch_sizes, expected.batch_sizes)


def test_the_split_is_stratified_seeded_and_keeps_copies_together():
    keys = [index // 2 for index in range(1001)]
    strata = ["a"] * 900 + ["b"] * 100 + ["alone"]
    kept, held = hold_out(keys, [1] * len(keys), strata)
    assert sorted(kept + held) == list(range(len(keys)))
    assert Counter(strata[index] for index in held) == {"a": 90, "b": 10}
    assert not {keys[index] for index in kept} & {keys[index] for index in held}
    assert hold_out(keys, [1] * len(keys), strata) == (kept, held)
    assert hold_out(keys, [1] * len(keys), strata, seed=1) != (kept, held)


def test_the_validation_part_is_bounded():
    assert len(hold_out(range(1000), [10_000] * 1000)[1]) == 20
