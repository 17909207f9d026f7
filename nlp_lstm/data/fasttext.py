"""Labelled texts as fastText reads them: each line is `__label__NAME` and then its text."""

import re
from collections.abc import Iterator
from pathlib import Path

from nlp_lstm.data.tables import is_table
from nlp_lstm.data.text_files import read_text, split_lines
from nlp_lstm.errors import UserError
from nlp_lstm.limits import placed_lines

_LABELS = re.compile(r"(?:__label__\S+\s*)*")


def is_labelled(path: Path, encoding: str) -> bool:
    """A pipe is not looked into, as that would drain it."""
    return not is_table(path) and path.is_file() and bool(_split(next(read_text(path, encoding), ""))[0])


def read_examples(path: Path, encoding: str) -> Iterator[tuple[str, str, str]]:
    """The text, label and place of each line that is not blank."""
    for number, line in enumerate(split_lines(read_text(path, encoding)), 1):
        if line.strip():
            labels, text = _split(line)
            place = f"{path}, line {number}"
            if len(labels) != 1:
                raise UserError(f"{place}: a line must start with one __label__, and this has {len(labels)}.")
            yield text, labels[0].removeprefix("__label__"), place


def read_texts(path: Path, encoding: str) -> Iterator[str]:
    """For prediction: every line, without its labels."""
    return placed_lines((_split(line)[1] for line in split_lines(read_text(path, encoding))), path)


def _split(line: str) -> tuple[list[str], str]:
    text = _LABELS.sub("", line, count=1)
    return line.removesuffix(text).split(), text
