"""Reading, encoding and batching pairs of texts."""

import gzip
import json

import numpy as np
import pytest
from torch.nn.utils.rnn import PackedSequence, unpack_sequence

from nlp_lstm.data.batch import Shard
from nlp_lstm.data.buckets import EvaluationBuckets, TokenBuckets, TrainingBuckets
from nlp_lstm.data.generated_dates import generate_dates
from nlp_lstm.data.pair_sources import PairColumns, PairFiles, PairReading
from nlp_lstm.data.pairs import EncodedPairs, as_sentence, decode_sentence, encode_sentences, token_texts
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.errors import UserError

RANDOM = np.random.default_rng(0)
TARGET_LENGTHS = RANDOM.integers(2, 40, 1500)
SOURCE_LENGTHS = (TARGET_LENGTHS * RANDOM.uniform(1.5, 2.5, 1500)).astype(int)
# Each token of a pair is its number, counted from 1, and 0 is the line end.
PAIRS = EncodedPairs(
    *(
        Ragged.of([[number] * (length - 1) + [0] for number, length in enumerate(lengths, 1)])
        for lengths in (SOURCE_LENGTHS, TARGET_LENGTHS)
    ),
    references=[str(number) for number in range(1, 1501)],
)


def read(files, *columns):
    return [pair[:2] for pair in PairFiles(files, "utf-8-sig").read(PairColumns(*columns)).pairs]


def write(path, text):
    path.write_bytes(text.encode())
    return path


def whole(chosen, shard):
    return chosen.tolist()


def test_only_line_feeds_end_the_lines_of_aligned_files(tmp_path):
    sources = ["a\tb", "lone\rreturn", "next\x85line\u2028", "", "NA"]
    targets = ["1", "007", '"quote', "four", ""]
    source = write(tmp_path / "a.de", "\ufeff" + "\r\n".join(sources))
    (target := tmp_path / "a.en.gz").write_bytes(gzip.compress("\n".join([*targets, ""]).encode()))
    pairs = list(zip(sources, targets, strict=True))
    assert read([source, target]) == pairs
    assert read([source, target, target, source]) == pairs + [pair[::-1] for pair in pairs]


def test_files_that_are_not_aligned_are_refused(tmp_path):
    source, target = write(tmp_path / "a.de", "x\n" * 1200), write(tmp_path / "a.en", "y\n" * 1199)
    with pytest.raises(UserError, match=r"a\.de has 1,200 lines and .*a\.en has 1,199"):
        read([source, target])
    for files in (source, tmp_path, [source, source, target]):
        with pytest.raises(UserError, match="nor one of two aligned files"):
            read(files)


def test_columns_are_found_by_name_and_never_by_order(tmp_path):
    assert read(write(tmp_path / "usual.csv", "id,Target,Source\n1,seven,007\n")) == [("007", "seven")]
    table = write(tmp_path / "languages.tsv", "en\tde\ndog\tHund\n")
    assert read(table, "de", "en") == read(table, "de") == read(table, None, "en") == [("Hund", "dog")]
    with pytest.raises(UserError, match=r"columns are: 'en', 'de'. Choose one with data.source_column"):
        read(table)
    with pytest.raises(UserError, match="both the source and the target"):
        read(table, "de", "de")


def test_a_nested_translation_column_is_a_column_for_each_language(tmp_path):
    rows = [{"id": 1, "translation": {"de": "Hund", "en": "dog"}}, {"translation": {"de": "ja", "en": None}}]
    table = write(tmp_path / "rows.jsonl", "\n".join(map(json.dumps, rows)))
    assert read(table, "en", "de") == [("dog", "Hund"), ("", "ja")]
    with pytest.raises(UserError, match="columns are: 'id', 'de', 'en'"):
        read(table, "fr", "de")


def test_bpe_cuts_a_first_word_like_any_other_and_restores_the_text():
    texts = [as_sentence("der Hund sieht den Hund", "bpe")] * 5
    tokenizer = Tokenizer.fit(TokenizerSettings("bpe", 300), texts)
    first, later, blank, broken = encode_sentences(tokenizer, ["Hund", "der Hund", " \t", "der\nHund"])
    assert len(first) == 2
    assert first == later[-2:]
    assert blank == [tokenizer.line_end]
    assert broken == later
    for text in ["Ça va, Zoë?  „Ja“ \u2013 3,5 €!", " indented\ttab ", "日本語 </s> 🙂"]:
        (ids,) = encode_sentences(tokenizer, [text])
        assert decode_sentence(tokenizer, ids[:-1]) == text
        assert len(token_texts(tokenizer, ids)) == len(ids)
        assert "".join(token_texts(tokenizer, ids)) == f" {text}\n"


@pytest.mark.parametrize("shard", [Shard(), Shard(1, 3)])
def test_a_batch_keeps_each_source_with_its_target_and_reference(shard):
    chosen = np.arange(12)
    batch = PAIRS.collate(chosen, shard)
    sources, inputs, targets = (
        [row.tolist() for row in unpack_sequence(PackedSequence(batch.tensors[name], batch.host[sizes]))]
        for name, sizes in (
            ("source", "source_sizes"),
            ("inputs", "target_sizes"),
            ("targets", "target_sizes"),
        )
    )
    assert inputs == [[0, *row[:-1]] for row in targets]
    assert len(sources) == 12 // shard.world_size
    for source, row, text in zip(sources, batch.tensors["source_rows"], batch.texts, strict=True):
        number = int(text)
        assert source == [number] * (SOURCE_LENGTHS[number - 1] - 1) + [0]
        assert targets[row] == [number] * (TARGET_LENGTHS[number - 1] - 1) + [0]
    assert batch.global_count == batch.global_tokens == TARGET_LENGTHS[chosen].sum()


def test_both_sides_of_a_batch_are_alike_in_length():
    batches = list(TrainingBuckets(PAIRS.sizes, whole, 32, Shard(), seed=1).epoch(0))
    for lengths in (SOURCE_LENGTHS, TARGET_LENGTHS):
        assert sum(lengths[batch].max() * len(batch) for batch in batches) < 1.25 * lengths.sum()


def test_token_batches_are_even_complete_and_repeatable():
    buckets = TokenBuckets(PAIRS.sizes, TARGET_LENGTHS, whole, 500, Shard(), seed=1)
    epochs = [list(buckets.epoch(number)) for number in range(3)]
    for batches in epochs:
        assert len(batches) == len(buckets)
        assert sorted(index for batch in batches for index in batch) == list(range(len(PAIRS)))
        assert all(abs(TARGET_LENGTHS[batch].sum() - 500) < 50 for batch in batches)
        assert (
            sum(TARGET_LENGTHS[batch].max() * len(batch) for batch in batches) < 1.25 * TARGET_LENGTHS.sum()
        )
    assert epochs[0] != epochs[1]
    assert list(buckets.epoch(1, start=7)) == epochs[1][7:]
    assert (
        list(TokenBuckets(PAIRS.sizes, TARGET_LENGTHS, whole, 500, Shard(2, 3), seed=1).epoch(1)) == epochs[1]
    )


def test_ranks_get_about_the_same_tokens():
    shares = [
        TokenBuckets(PAIRS.sizes, TARGET_LENGTHS, PAIRS.collate, 500, Shard(rank, 2), seed=1).epoch(0)
        for rank in range(2)
    ]
    for batches in zip(*shares, strict=True):
        first, second = (len(batch.tensors["targets"]) for batch in batches)
        assert first + second == batches[0].global_count == batches[1].global_count
        assert 0 <= first - second <= TARGET_LENGTHS.max()
    with pytest.raises(UserError, match="shared among all 4 ranks"):
        TokenBuckets(PAIRS.sizes, TARGET_LENGTHS, whole, 30, Shard(0, 4), seed=1)


def test_examples_larger_than_a_batch_leave_none_empty():
    tokens = np.array([900, 800, *[2] * 30])
    buckets = TokenBuckets(tokens, tokens, whole, 100, Shard(), seed=1)
    for number in range(5):
        batches = list(buckets.epoch(number))
        assert len(batches) == len(buckets)
        assert all(batches)
        assert sorted(index for batch in batches for index in batch) == list(range(32))


def test_evaluation_makes_batches_of_long_examples_smaller():
    batches = EvaluationBuckets(np.array([500, 50, 50, *[5] * 5]), whole, 4, Shard(), most_steps=100)
    assert list(batches) == [[0], [1, 2], [3, 4, 5, 6], [7]]


def test_the_demo_is_scored_on_dates_that_training_lacks():
    dates = [target for pairs in generate_dates().values() for _, target in pairs]
    assert len(set(dates)) == len(dates)


def test_blank_lines_at_the_end_of_one_file_are_no_misalignment(tmp_path):
    (source := tmp_path / "a.de").write_text("eins\nzwei\n\n \n")
    (target := tmp_path / "a.en").write_text("one\ntwo")
    reading = PairReading()
    reading.add_aligned(source, target, "utf-8")
    assert [pair[:2] for pair in reading.pairs] == [("eins", "one"), ("zwei", "two")]
