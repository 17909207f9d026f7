from itertools import pairwise, product

import pytest

from nlp_lstm.data.entities import SCHEMES, all_tags, allowed_pairs, find_entities, scheme_of, spell
from nlp_lstm.data.labels import Labels
from nlp_lstm.data.tag_set import TagSet
from nlp_lstm.data.tagged_sentences import TaggedSentence, TaggedSentences


@pytest.mark.parametrize(
    ("tags", "entities"),
    [
        ("B-A I-A O B-B", [("A", 0, 2), ("B", 3, 4)]),
        ("B-A B-A I-A", [("A", 0, 1), ("A", 1, 3)]),
        ("I-A I-A B-A O I-A", [("A", 0, 2), ("A", 2, 3), ("A", 4, 5)]),  # IOB1
        ("B-A I-B I-B", [("A", 0, 1), ("B", 1, 3)]),
        ("S-A I-A E-A E-A B-A", [("A", 0, 1), ("A", 1, 3), ("A", 3, 4), ("A", 4, 5)]),
        ("U-A B-A L-A", [("A", 0, 1), ("A", 1, 3)]),
        ("B-creative-work I-creative-work", [("creative-work", 0, 2)]),
        ("B I O I", [("", 0, 2), ("", 3, 4)]),
        ("O O", []),
    ],
)
def test_entities_are_read_as_conlleval_reads_them(tags, entities):
    assert find_entities(tags.split()) == entities


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_allowed_sequences_are_exactly_those_that_spell_writes(scheme):
    tags = all_tags(["A", "B"], scheme)
    assert scheme_of(tags) == scheme
    allowed = allowed_pairs(tags, scheme)
    for ids in product(range(len(tags)), repeat=4):
        sequence = [tags[index] for index in ids]
        entities = find_entities(sequence)
        rewritten = spell(entities, 4, scheme)
        assert find_entities(rewritten) == entities
        assert all(allowed[a][b] for a, b in pairwise((-1, *ids, -1))) == (rewritten == sequence)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_encoding_many_sentences_at_once_rewrites_each_as_it_would_alone(scheme):
    labels = Labels(all_tags(["X", "Y"], scheme))
    rows = [list(row) for length in (1, 3) for row in product(labels.names, repeat=length)]
    sentences = TaggedSentences.of(TaggedSentence(row, row, "") for row in rows)
    found = [[labels.names[index] for index in ids] for ids in TagSet(labels, scheme).encode(sentences)]
    assert found == [spell(find_entities(row), len(row), scheme) for row in rows]
