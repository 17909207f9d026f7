import unicodedata

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers.pre_tokenizers import ByteLevel
from tokenizers.trainers import BpeTrainer, WordLevelTrainer

from nlp_lstm.data import chunks
from nlp_lstm.data.chunks import TextGroup
from nlp_lstm.data.tokenizer import KINDS, Tokenizer, TokenizerSettings
from nlp_lstm.errors import UserError

TEXT = (
    "The caf\u00e9 has <unk> and <pad> and </s>.  \n\n  She said, \"it's the cats' (well-known) $3.50!\"\n"
    * 3
)


def fit(kind, text=TEXT, **settings):
    return Tokenizer.fit(TokenizerSettings(kind, **{"vocabulary_size": 300, **settings}), [text])


@pytest.fixture(params=KINDS)
def tokenizer(request):
    return fit(request.param)


PIECES = [
    *"aAb1.,'- \n\t\r\x1c\x85\xa0\u0301\u2003\u2019\u03a3\u0130\u4e2d\U0001f600",
    "<unk>",
    "<UNK>",
    "e\u0301",
]
PIECES += ["'s", "  ", "longer", "b" * 31]
TEXTS = st.lists(st.lists(st.sampled_from(PIECES) | st.sampled_from("aAb ")).map("".join), max_size=5)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(TEXTS, TEXTS, st.booleans(), st.integers(1, 2))
@pytest.mark.parametrize("kind", KINDS)
def test_working_on_distinct_chunks_gives_what_the_library_gives(kind, seen, unseen, lowercase, least):
    tokenizer = Tokenizer.fit(TokenizerSettings(kind, 300, least, lowercase), seen)
    plain = tokenizers.Tokenizer.from_str(tokenizer._backend.to_str())
    expected = [plain.encode(text).ids for text in seen + unseen]
    assert tokenizer.encode_batch(seen + unseen) == expected
    assert tokenizer.encode_group(TextGroup(seen + unseen)).tolist() == expected
    limits = {"vocab_size": 300, "min_frequency": least, "show_progress": False}
    if kind == "bpe":
        plain.train_from_iterator(seen, BpeTrainer(initial_alphabet=ByteLevel.alphabet(), **limits))
        assert plain.to_str() == tokenizer._backend.to_str()
    else:
        plain.train_from_iterator(seen, WordLevelTrainer(**limits))
        found = sorted(plain.get_vocab(), key=plain.token_to_id)
        assert tokenizer.entries[2:] == [entry for entry in found if entry not in ("\n", "<unk>")]


def test_a_long_text_has_the_tokens_of_its_lines_however_it_is_grouped(tokenizer, monkeypatch):
    monkeypatch.setattr(chunks, "_GROUP_CHARACTERS", 9000)
    lines = [f"The cats{'s' * (number % 40)} and {number % 700} caf\u00e9s" for number in range(1000)]
    assert tokenizer.encode_ragged(lines).tolist() == list(map(tokenizer.encode, lines))


def test_ids_have_no_gap_although_the_text_holds_unk(tokenizer, tmp_path):
    tokenizer.save(tmp_path / "tokenizer.json")
    plain = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert sorted(plain.get_vocab().values()) == list(range(len(tokenizer)))
    assert plain.encode(TEXT).ids == tokenizer.encode(TEXT)


def test_only_a_real_line_end_is_a_control_token_even_after_reloading(tokenizer, tmp_path):
    tokenizer.save(tmp_path / "tokenizer.json")
    for each in (tokenizer, Tokenizer.load(tokenizer.kind, tmp_path / "tokenizer.json")):
        assert each.line_end not in each.encode("<pad> </s> <eos> \\n \u010a a\rb \x85 \u2028")
        assert each.encode(TEXT).count(each.line_end) == TEXT.count("\n")
        assert each.decode(each.encode("and <pad> and")).replace(" ", "") == "and<pad>and"


def test_a_line_has_the_same_tokens_alone_as_in_a_text(tokenizer):
    lines = tokenizer.encode_batch(TEXT.split("\n")[:-1])
    assert [token for line in lines for token in (*line, tokenizer.line_end)] == tokenizer.encode(TEXT)


def test_fitting_is_deterministic(tokenizer, tmp_path):
    tokenizer.save(tmp_path / "a.json")
    fit(tokenizer.kind).save(tmp_path / "b.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()


def test_both_unicode_forms_agree(tokenizer):
    assert tokenizer.encode(unicodedata.normalize("NFD", TEXT)) == tokenizer.encode(TEXT)


def test_unseen_characters_are_never_deleted(tokenizer):
    text = "\u732b\U0001f600"
    ids = tokenizer.encode(text)
    if tokenizer.kind == "bpe":
        assert tokenizer.decode(ids) == text
    else:
        assert set(ids) == {tokenizer.unknown}


@pytest.mark.parametrize("kind", ["char", "bpe"])
def test_lossless_kinds(kind):
    assert fit(kind).decode(fit(kind).encode(TEXT)) == TEXT


@pytest.mark.parametrize(
    "text",
    [
        "She said, \"it's the cats' (well-known) $3.50!\"\nYes: 1,000 [or 5%]... and/or more?",
        "\u201cDon\u2019t,\u201d he wrote\u2014twice. \u00bfQu\u00e9? 'Tis' so.",
        "\u0928\u092e\u0938\u094d\u0924\u0947.",
    ],
)
def test_words_read_naturally_and_decoding_only_appends(text):
    tokenizer = fit("word", text)
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert all(text.startswith(tokenizer.decode(ids[:end])) for end in range(len(ids)))


def test_whitespace_vocabulary_is_the_words_plus_line_end_and_unknown():
    assert len(fit("whitespace", " a b <unk> \n c a \n")) == 5
    assert len(fit("whitespace", " a b \n c a \n")) == 5


def test_limits_keep_the_commonest():
    for limit in ({"vocabulary_size": 3}, {"min_frequency": 3}):
        tokenizer = fit("word", "b A a a c b\n", lowercase=True, **limit)
        assert tokenizer.decode(tokenizer.encode("A b")) == "a <unk>"


@pytest.mark.parametrize(
    "settings",
    [{"kind": "words"}, {"kind": "bpe", "vocabulary_size": 100}, {"kind": "word", "min_frequency": 0}],
)
def test_impossible_settings(settings):
    with pytest.raises(UserError, match=r"tokenizer\."):
        TokenizerSettings(**settings)
