"""Files with a token on each line and a blank line after each sentence: CoNLL-U and CoNLL columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice, tee
from pathlib import Path

from nlp_lstm.data.text_files import format_suffix, read_text, split_lines
from nlp_lstm.errors import UserError

Column = str | int | None

_CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
# Multi-word ranges (3-4) and empty nodes (3.1) are not words of the sentence.
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
# A spreadsheet saves the token " as """" when it separates by tabs.
_DOUBLED_QUOTES = re.compile(r'"([^"]*+(?:""[^"]*+)++)"')
_HEADER_NAMES = {"token", "tokens", "word", "words"}
DOCUMENT_START = "-DOCSTART-"


@dataclass(frozen=True)
class TaggedSentence:
    words: Sequence[str]
    tags: Sequence[str]
    # For messages: the file or row, and each word's line if it has one of its own.
    source: str
    lines: Sequence[int] = ()
    # In a treebank, tags that differ only in case are different tags, such as the Czech Vs and VS.
    keeps_case: bool = False
    # What `lines` counts: the rows of a worksheet, for example.
    unit: str = "line"

    def place(self, word: int) -> str:
        return f"{self.source}, {self.unit} {self.lines[word]}" if self.lines else self.source


def read_conll(
    path: Path, encoding: str, word_column: Column, tag_column: Column, tagged: bool = True
) -> Iterator[TaggedSentence]:
    """Columns are given by number, from 1, or by name where the file is CoNLL-U or has a header.

    Unless it is to be `tagged`, the file needs no tags, and those in the result mean nothing.
    """
    later = _read_blocks(path, encoding)
    blocks = list(islice(later, 10))  # These show the format.
    if not blocks:
        raise UserError(f"{path} holds no sentences.")
    first_line, first = blocks[0][0]
    width = len(first)
    if tagged and width < 2:
        raise UserError(
            f"{path}, line {first_line}: there is only one column. Each line needs a token and its tag, with "
            "a tab or spaces between them."
        )
    numbered = width > 2 and all(re.fullmatch(r"[01]([-.]\d+)?", block[0][1][0]) for block in blocks)
    conllu = numbered and width == len(_CONLLU_COLUMNS)
    names: Sequence[str] = _CONLLU_COLUMNS if conllu else ()
    # A header is told from a word by its tag, which nothing else has.
    if _HEADER_NAMES & {name.lower() for name in first[:-1]} and _is_unique_tag(first[-1], path, encoding):
        names = [name.lower() for name in blocks[0].pop(0)[1]]
    usual_word = next((index for index, name in enumerate(names) if name in _HEADER_NAMES), int(numbered))
    word = _find_column(path, "data.text_column", word_column, usual_word, names, width)
    tag = _find_column(path, "data.label_column", tag_column, 3 if conllu else width - 1, names, width)
    # In CoNLL-U an underscore means that the column was not annotated, or that a word has no features.
    no_tag = ("", "_") if conllu and _CONLLU_COLUMNS[tag] != "feats" else ("",)

    for block in chain(blocks, later):
        rows = [row for row in block if not (numbered and _NOT_A_WORD.fullmatch(row[1][0]))]
        for line, fields in rows:
            if len(fields) != width:
                raise UserError(
                    f"{path}, line {line}: line {first_line} has {width} columns, but this line has "
                    f"{len(fields)}. Each line needs a token and its tag."
                )
            if not fields[word]:
                raise UserError(f"{path}, line {line}: the token is empty.")
            if tagged and fields[tag] in no_tag:
                raise UserError(
                    f"{path}, line {line}: {fields[word]!r} has no tag in column {tag + 1}. "
                    "Give it one, or choose another column with data.label_column."
                )
        if rows:
            words, tags = ([fields[column] for _, fields in rows] for column in (word, tag))
            yield TaggedSentence(words, tags, str(path), [line for line, _ in rows], conllu)


def _read_blocks(path: Path, encoding: str) -> Iterator[list[tuple[int, list[str]]]]:
    """Each sentence's line numbers and fields, without comments and document marks."""
    lines, ahead = tee(enumerate(split_lines(read_text(path, encoding)), 1))
    usual = next((text for _, text in ahead if not _is_break(text) and not text.startswith("#")), "")
    del ahead  # It would keep every line in memory.
    tabbed = "\t" in usual.strip()

    def split(text: str) -> list[str]:
        # Only ASCII spaces separate, as a token may hold a no-break space.
        if tabbed and "\t" in text:
            fields = [field.strip(" ") for field in text.rstrip("\t ").split("\t")]
            return (
                list(map(_unquoted, fields))
                if '""' in text and format_suffix(path) in (".tsv", ".txt")
                else fields
            )
        return re.split(r"[ \t]+", text.strip("\t "))

    def is_comment(text: str) -> bool:
        """A hash sign or a hashtag may also be a sentence's first token."""
        if not text.startswith("#"):
            return False
        misshapen = len(split(text)) != len(split(usual)) or (tabbed and "\t" not in text)
        return " = " in text or (text[1:2] in ("", " ") and misshapen)

    for is_break, group in groupby(lines, lambda line: _is_break(line[1])):
        block: list[tuple[int, list[str]]] = []
        for number, text in () if is_break else group:
            if block or not is_comment(text):
                block.append((number, split(text)))
        if block:
            yield block


def _unquoted(field: str) -> str:
    return quoted[1].replace('""', '"') if (quoted := _DOUBLED_QUOTES.fullmatch(field)) else field


def _is_break(text: str) -> bool:
    return not text.strip() or text.startswith(DOCUMENT_START)


def _is_unique_tag(tag: str, path: Path, encoding: str) -> bool:
    return sum(fields[-1] == tag for block in _read_blocks(path, encoding) for _, fields in block) == 1


def _find_column(
    path: Path, setting: str, given: Column, usual: int, names: Sequence[str], width: int
) -> int:
    if given is None:
        return usual
    choices = {str(index + 1): index for index in range(width)} | {name: i for i, name in enumerate(names)}
    if (found := choices.get(str(given).lower())) is None:
        named = f", or one of: {', '.join(names)}" if names else ""
        raise UserError(
            f"{path} has no column {given!r}. Set {setting} to a number from 1 to {width}{named}."
        )
    return found
