"""The CPU's prepared steps, against the plain PyTorch ones that the other devices and backends take."""

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

from nlp_lstm.decoding.beam import Search
from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.tasks.seq2seq_network import TranslatorNetwork, TranslatorSettings
from nlp_lstm.tasks.seq2seq_search import Searcher

END, BANNED, WORDS = 1, 2, 45


def searchers(**options):
    """On the Numba and the reference backend, with equal weights."""
    for backend in ("numba", "reference"):
        torch.manual_seed(0)
        settings = {"embedding_size": 40, "hidden_size": 40, "embedding_spread": 0.4, "backend": backend}
        network = TranslatorNetwork(WORDS, WORDS, TranslatorSettings(**settings | options)).eval()
        network.output_bias.data.normal_()[[END, BANNED]] = 3
        yield network, Searcher(network, END, [BANNED], 0.1)


def source(*lengths):
    return pack_sequence([torch.randint(WORDS, (length,)) for length in lengths])


def assert_same(found, expected):
    assert [each.tokens for each in found] == [each.tokens for each in expected]
    assert [each.score for each in found] == pytest.approx([each.score for each in expected], abs=1e-4)
    assert not any(BANNED in each.tokens for each in found)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cell": "gru", "num_layers": 2, "attention": "additive", "embedding_size": 9, "embedding_scale": 3},
        {"input_feeding": False, "tie_embeddings": False, "layer_norm": True, "attention": "dot"},
    ],
)
def test_one_searcher_serves_batches_that_grow_and_shrink(set_threads, options):
    set_threads(2)
    (network, ours), (_, reference) = searchers(**options)
    search = Search(beam_size=4, n_best=4, no_repeat_ngram=2)
    for batch in (source(3), source(*range(12, 0, -1)), source(150, 2), source(4, 1)):
        reading = network.read(batch)
        for both in zip(ours.search(reading, search), reference.search(reading, search), strict=True):
            assert_same(*both)
    assert_same(*(each.sample(reading, Sampling(seed=0), None) for each in (ours, reference)))
