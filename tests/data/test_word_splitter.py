import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlp_lstm.data.numbered import Numbered
from nlp_lstm.data.word_splitter import WordSplitter


def fit(*sentences):
    return WordSplitter.fit(Numbered.of([sentence.split() for sentence in sentences]))


def words(splitter, text):
    return " ".join(text[start:end] for start, end in splitter.split(text))


TREEBANK = fit("Dr. No does n't like well - known e-mail :-)", "it 's a two - way , one - off deal")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It isn\u2019t O'Hara's.", "It is n\u2019t O'Hara 's ."),
        ("it 's n't", "it 's n't"),
        ("Dr. Who sent a long-lost e-mail:-)", "Dr. Who sent a long - lost e-mail :-)"),
        (
            "(see https://a.example/b?c=1), or a.b@c.example.",
            "( see https://a.example/b?c=1 ) , or a.b@c.example .",
        ),
        ("$3,000.50 at 10:30 in the U.S.!? #1 #tag @me", "$ 3,000.50 at 10:30 in the U.S. !? # 1 #tag @me"),
        ("cafe\u0301,हिन्दी👩\u200d🚀", "cafe\u0301 , हिन्दी 👩\u200d🚀"),
        (" \t\u00a0\r", ""),
    ],
)
def test_rules(text, expected):
    assert words(TREEBANK, text) == expected


def test_the_training_words_decide():
    text = "Dr. No isn't well-known"
    assert words(fit("it isn't well-known , Dr ."), text) == "Dr . No isn't well-known"
    assert words(fit("l' eau d' ici"), "L'homme d'aujourd'hui") == "L' homme d' aujourd'hui"
    assert words(fit("北京 大学"), "在北京大学") == "在 北京 大学"
    assert words(fit("say no .", "oh no .", "no. 5"), "I said no.") == "I said no ."


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.text() | st.text("an't -.:)\u2019\u0301\u200d\n😀"))
def test_only_white_space_is_left_out(text):
    position = 0
    for start, end in TREEBANK.split(text):
        assert position <= start < end
        assert not text[position:start].strip()
        position = end
    assert position <= len(text) and not text[position:].strip()
