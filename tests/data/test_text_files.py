import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlp_lstm.data.text_files import (
    BLOCK_CHARACTERS,
    check_encoding,
    decode_stream,
    find_files,
    read_text,
    split_blocks,
    split_lines,
)
from nlp_lstm.errors import UserError


class Trickle(io.BytesIO):
    """A stream that gives one byte at a time, as a slow pipe may."""

    def read1(self, size=-1):
        return self.read(1)


def lines_of(path, encoding="utf-8-sig"):
    return list(split_lines(read_text(path, encoding)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_text_stays_as_typed(tmp_path, encoding):
    lines = ["NA", "null", "007", "true", '"unbalanced', "", "a\rb", "c\x85d\u2028e\x0cf", "last"]
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode())
    assert lines_of(tmp_path / "a.txt", encoding) == lines


@given(st.text("ab \r\n\u00e9\U0001f600"), st.sampled_from(["utf-8-sig", "utf-16"]))
def test_result_does_not_depend_on_how_bytes_arrive(text, encoding):
    expected = text.replace("\r\n", "\n")
    expected += "\n" if expected and not expected.endswith("\n") else ""
    for stream in (io.BytesIO, Trickle):
        assert "".join(decode_stream(stream(text.encode(encoding)), encoding, "input")) == expected


def test_wrong_encoding_names_file_line_and_setting(tmp_path):
    path = tmp_path / "old.txt"
    path.write_bytes(b"plain text\n" * 20_000 + "caf\u00e9 au lait\n".encode("latin-1"))
    with pytest.raises(UserError, match=r"old\.txt, line 20001.*data\.encoding"):
        lines_of(path)
    assert lines_of(path, "latin-1")[-1] == "caf\u00e9 au lait"


@pytest.mark.parametrize("name", ["utf-9", "base64", 8, None])
def test_unknown_encoding(name):
    with pytest.raises(UserError, match="not a text encoding"):
        check_encoding(name)


def test_gzip_whole_and_cut_short(tmp_path):
    path = tmp_path / "a.txt.gz"
    path.write_bytes(gzip.compress(b"one\ntwo\n"))
    assert lines_of(path) == ["one", "two"]
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(UserError, match=r"Cannot read .*a\.txt\.gz"):
        lines_of(path)


def test_names_are_not_patterns_and_folders_skip_hidden_files(tmp_path):
    for name in ("d[1].txt", "d1.txt", "sub/e.md", ".DS_Store", ".git/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert find_files([tmp_path / "d[1].txt"]) == [tmp_path / "d[1].txt"]
    assert [path.name for path in find_files([tmp_path])] == ["d1.txt", "d[1].txt", "e.md"]
    with pytest.raises(UserError, match="no file or folder"):
        find_files([tmp_path / "d*.txt"])


@pytest.mark.parametrize("unit", ["a short line\n", "endless words ", "x"])
def test_blocks_are_bounded_and_keep_words_whole(unit):
    text = unit * (3 * BLOCK_CHARACTERS // len(unit))
    blocks = list(split_blocks([text]))
    assert "".join(blocks) == text
    assert max(map(len, blocks)) <= BLOCK_CHARACTERS
    assert blocks == list(split_blocks(text[start : start + 999] for start in range(0, len(text), 999)))
    if unit != "x":
        assert [word for block in blocks for word in block.split()] == text.split()


def test_linked_folders_are_read_and_a_broken_link_is_named(tmp_path):
    for name in ("data/pos", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "1.txt").touch()
    data = tmp_path / "data"
    (data / "neg").symlink_to(tmp_path / "elsewhere")
    (data / "pos/loop").symlink_to(data)
    assert find_files([data]) == [data / "neg/1.txt", data / "pos/1.txt"]
    (data / "neutral").symlink_to(tmp_path / "moved")
    with pytest.raises(UserError, match="neutral: No such file"):
        find_files([data])
