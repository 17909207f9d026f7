import gzip
import json

import pytest

from nlp_lstm.data import text_files
from nlp_lstm.data.conll import read_conll
from nlp_lstm.data.tagged_sentences import TaggedSentence, TaggedSentences
from nlp_lstm.errors import UserError

CONLLU = """# newdoc
# text = It's 10 000
1-2	It's	_	_	_	_	_	_	_	_
1	It	it	PRON	PRP	Case=Nom	_	_	_	_
2	's	be	AUX	VBZ	_	_	_	_	_
2.1	is	be	AUX	VBZ	_	_	_	_	_
3	10 000	10 000	NUM	CD	_	_	_	_	_

1	#	#	SYM	NN	_	_	_	_	_
2	_	_	SYM	NFP	_	_	_	_	_
"""


@pytest.fixture
def read(tmp_path):
    def read(text, word=None, tag=None, name="a.txt"):
        path = tmp_path / name
        path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        sentences = TaggedSentences.join(read_conll(path, "utf-8-sig", word, tag))
        return list(zip(sentences.words.tolist(), sentences.tags.tolist(), strict=True))

    return read


def test_conllu_keeps_only_words(read):
    expected = [(["It", "'s", "10 000"], ["PRON", "AUX", "NUM"]), (["#", "_"], ["SYM", "SYM"])]
    assert read(CONLLU) == expected
    assert read("\ufeff" + CONLLU.replace("\n", "\r\n"), name="a.conllu.gz") == expected
    assert read(CONLLU, tag="XPOS")[0][1] == read(CONLLU, tag=5)[0][1] == ["PRP", "VBZ", "CD"]
    assert read(CONLLU, word="lemma", tag="feats")[0] == (["it", "be", "10 000"], ["Case=Nom", "_", "_"])


@pytest.mark.parametrize(
    "text",
    [
        '#\tO\n007\tB-X\n\t\n#tag\tO\n"\tO',
        '-DOCSTART- -X- O\n\n# SYM O\n007  CD  B-X \n \n\n#tag NN O\n" SYM O\n',
        '# id 7\n#\tO\t\n007\tB-X\n\n# text = a b\n#tag\tO\n"\tO\n',
        '1\t#\tO\n2\t007\tB-X\n\n1\t#tag\tO\n2\t"\tO\n',
        'Token\tLabel\n#\tO\n007\tB-X\n\n#tag\tO\n"\tO\n',
    ],
)
def test_column_files_as_people_write_them(read, text):
    assert read(text) == [(["#", "007"], ["O", "B-X"]), (["#tag", '"'], ["O", "O"])]


def test_a_long_file_is_read_in_parts_that_end_with_a_sentence(read, monkeypatch):
    expected = read(CONLLU) * 9
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", 50)
    monkeypatch.setattr("nlp_lstm.data.conll._PART_CHARACTERS", 100)
    assert read(f"{CONLLU}\n" * 9) == expected
    with pytest.raises(UserError, match="line 100: line 3 has 10 columns, but this line has 2"):
        read(f"{CONLLU}\n" * 9 + "1\tlast")


def test_chosen_sentences_keep_their_places_and_the_json_of_their_fingerprint():
    rows = [(["a", '"], ['], ["X", "Y"]), (["b"], ["Z"]), (["\u00e9\n", "a", ""], ["Y", "Y", ", "])]
    sentences = TaggedSentences.of(
        TaggedSentence(*row, f"file {number}", [7, 8, 9] if number == 2 else [])
        for number, row in enumerate(rows)
    )
    chosen = sentences.take([2, 0])
    assert chosen.as_json() == json.dumps([rows[2], rows[0]])
    assert chosen.tags.distinct == ["Y", ", ", "X"]
    assert [chosen.place(2), chosen.place(3)] == ["file 2, line 9", "file 0"]


def test_a_first_token_called_word_is_not_a_header(read):
    assert read("Word NOUN\ngames NOUN\n") == [(["Word", "games"], ["NOUN", "NOUN"])]


@pytest.mark.parametrize(
    ("text", "tag", "message"),
    [
        ("a\tO\n\nb\n", None, "a.txt, line 3: line 1 has 2 columns, but this line has 1"),
        ("a O\nNew York B-X\n", None, "a.txt, line 2: line 1 has 2 columns, but this line has 3"),
        ("a\tO\n\tO\n", None, "a.txt, line 2: the token is empty"),
        ("a\nb\n", None, "a.txt, line 1: there is only one column"),
        (CONLLU, "deprel", "a.txt, line 4: 'It' has no tag in column 8"),
        (
            CONLLU,
            "ner",
            "no column 'ner'. Set data.label_column to a number from 1 to 10, or one of: id, form",
        ),
        ("\n \n", None, "a.txt holds no sentences"),
    ],
)
def test_faults_are_named_with_their_line(read, text, tag, message):
    with pytest.raises(UserError, match=message):
        read(text, tag=tag)
