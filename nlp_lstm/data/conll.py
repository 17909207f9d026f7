"""Files with a token on each line and a blank line after each sentence: CoNLL-U and CoNLL columns."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from nlp_lstm.data.tagged_sentences import TaggedSentences
from nlp_lstm.data.text_files import BLOCK_CHARACTERS
from nlp_lstm.data.token_lines import TokenLines, read_token_lines
from nlp_lstm.errors import UserError

Column = str | int | None

_CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
# Multi-word ranges (3-4) and empty nodes (3.1) are not words of the sentence.
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
_HEADER_NAMES = {"token", "tokens", "word", "words"}
# So many sentences show the format.
_SAMPLE = 10
# Cut at once where the whole file is kept anyway: enough for words to recur.
_PART_CHARACTERS = 1 << 20


def read_conll(
    path: Path, encoding: str, word_column: Column, tag_column: Column, tagged: bool = True
) -> Iterator[TaggedSentences]:
    """A part of the file at a time.

    Columns are given by number, from 1, or by name where the file is CoNLL-U or has a header.
    Unless it is to be `tagged`, the file needs no tags, and those in the result mean nothing.
    """
    read = partial(read_token_lines, path, encoding, _PART_CHARACTERS if tagged else BLOCK_CHARACTERS // 2)
    later = read()
    parts: list[TokenLines] = []
    heads: list[list[str]] = []  # The fields of the first line of each sentence.
    for part in later:
        parts.append(part)
        heads += map(part.fields, part.rows[part.bounds(part.rows)[:-1]][:_SAMPLE])
        if len(heads) >= _SAMPLE:
            break
    if not parts:
        raise UserError(f"{path} holds no sentences.")
    first_line, first = parts[0].first_line + parts[0].rows[0], heads[0]
    width = len(first)
    if tagged and width < 2:
        raise UserError(
            f"{path}, line {first_line}: there is only one column. Each line needs a token and its tag, with "
            "a tab or spaces between them."
        )
    has_ids = width > 2 and all(re.fullmatch(r"[01]([-.]\d+)?", head[0]) for head in heads[:_SAMPLE])
    conllu = has_ids and width == len(_CONLLU_COLUMNS)
    names: Sequence[str] = _CONLLU_COLUMNS if conllu else ()
    # A header is told from a word by its tag, which nothing else has.
    if _HEADER_NAMES & {name.lower() for name in first[:-1]} and _is_unique_tag(first[-1], read()):
        names, parts[0].rows = [name.lower() for name in first], parts[0].rows[1:]
    usual_word = next((index for index, name in enumerate(names) if name in _HEADER_NAMES), int(has_ids))
    word = _find_column(path, "data.text_column", word_column, usual_word, names, width)
    tag = _find_column(path, "data.label_column", tag_column, 3 if conllu else width - 1, names, width)
    # In CoNLL-U an underscore means that the column was not annotated, or that a word has no features.
    no_tag = ("", "_") if conllu and _CONLLU_COLUMNS[tag] != "feats" else ("",)

    def fault(fields: list[str]) -> str:
        if len(fields) != width:
            return (
                f"line {first_line} has {width} columns, but this line has {len(fields)}. "
                "Each line needs a token and its tag."
            )
        if not fields[word]:
            return "the token is empty."
        return (
            f"{fields[word]!r} has no tag in column {tag + 1}. "
            "Give it one, or choose another column with data.label_column."
        )

    for part in chain(parts, later):
        rows = _word_rows(part) if has_ids else part.rows
        words, tags, lines = part.column(rows, word), part.column(rows, tag), rows + part.first_line
        sentences = TaggedSentences(words, tags, [(str(path), "line")] * len(words.numbers), lines, conllu)
        misshapen = np.flatnonzero(part.widths[rows] != width)[:1]
        faulty = min([*misshapen, words.first(""), *map(tags.first, no_tag if tagged else ())])
        if faulty < len(rows):
            yield sentences.take(range(sentences.bounds.searchsorted(faulty, "right") - 1))
            raise UserError(f"{path}, line {lines[faulty]}: {fault(part.fields(rows[faulty]))}")
        yield sentences


def _word_rows(part: TokenLines) -> np.ndarray:
    ids = part.column(part.rows, 0)
    is_word = np.array([not _NOT_A_WORD.fullmatch(name) for name in ids.distinct], bool)
    return part.rows[is_word[ids.numbers.values]]


def _is_unique_tag(tag: str, parts: Iterator[TokenLines]) -> bool:
    return sum(part.column(part.rows, part.widths.max()).counts()[tag] for part in parts) == 1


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
