"""Find and read plain text. Only LF and CRLF end a line."""

import codecs
import gzip
import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from nlp_lstm.errors import UserError
from nlp_lstm.limits import placed_lines

DEFAULT_ENCODING = "utf-8-sig"
BLOCK_CHARACTERS = 1 << 16


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, UnicodeError) as error:
        raise UserError(
            f"{encoding!r} is not a text encoding. Common ones are utf-8, cp1252, latin-1 and utf-16."
        ) from error


def typed_path(name: str | Path) -> Path:
    """With the home folder for `~`. `Path.expanduser` would raise for a file named `~draft.csv`."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def format_suffix(path: Path) -> str:
    """In lower case, and without a last `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def find_files(paths: Iterable[str | Path]) -> list[Path]:
    """The named files, and all but the hidden files below the named folders. Names are never patterns."""
    files = []
    for typed in paths:
        path = typed_path(typed)
        if path.is_file():
            files.append(path)
        elif path.is_dir():
            try:
                found = sorted(_files_below(path, ()))
            except OSError as error:
                raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
            if not found:
                raise UserError(f"The folder {path} holds no files.")
            files += found
        else:
            raise UserError(f"There is no file or folder {path}.")
    return files


def _files_below(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """`rglob` would pass over linked and unreadable folders, and links that lead nowhere, without a word."""
    if (real := folder.resolve()) in above:
        return
    for entry in folder.iterdir():
        if not entry.name.startswith((".", "~$")):  # Excel keeps the second kind beside an open workbook.
            mode = entry.stat().st_mode
            if stat.S_ISDIR(mode):
                yield from _files_below(entry, (*above, real))
            elif stat.S_ISREG(mode):
                yield entry


@contextmanager
def open_bytes(path: Path) -> Iterator[BufferedIOBase]:
    """A plain or gzipped file."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield stream
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def read_text(path: Path, encoding: str) -> Iterator[str]:
    """The text of a plain or gzipped file, as `decode_stream` gives it."""
    with open_bytes(path) as stream:
        yield from decode_stream(stream, encoding, str(path))


def decode_stream(stream: BufferedIOBase, encoding: str, name: str) -> Iterator[str]:
    """Pieces of text as they arrive, with no byte-order mark, and with LF after every line, even the last."""
    check_encoding(encoding)
    decoder = codecs.getincrementaldecoder(encoding)()
    line, held, last = 1, "", ""
    while True:
        data = stream.read1(BLOCK_CHARACTERS)
        try:
            text = held + decoder.decode(data, final=not data)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            raise UserError(
                f"{name}, line {line}: this is not {encoding} text. Name its encoding, such as cp1252 or "
                "utf-16, with data.encoding when training or --encoding when using a model."
            ) from error
        if not last:
            text = text.removeprefix("\ufeff")
        held = "\r" if data and text.endswith("\r") else ""  # Its LF may start the next piece.
        if "\r" in text:  # Far quicker to find than two characters.
            text = text.removesuffix(held).replace("\r\n", "\n")
        if text:
            line += text.count("\n")
            last = text[-1]
            yield text
        if not data:
            break
    if last not in ("", "\n"):
        yield "\n"


def split_lines(pieces: Iterable[str]) -> Iterator[str]:
    """The lines of `decode_stream`'s text, without their ends."""
    unfinished: list[str] = []
    for piece in pieces:
        *ended, rest = piece.split("\n")
        if ended:
            ended[0] = "".join([*unfinished, ended[0]])
            unfinished.clear()
            yield from ended
        unfinished.append(rest)


def input_lines(path: Path, encoding: str) -> Iterator[str]:
    """For prediction: a file's lines, each of which knows its place."""
    return placed_lines(split_lines(read_text(path, encoding)), path)


def split_blocks(pieces: Iterable[str]) -> Iterator[str]:
    """The same text in blocks of bounded size, whatever the length of its lines or how it arrived."""
    pending = ""
    for piece in pieces:
        pending += piece
        start = 0
        while len(pending) - start > BLOCK_CHARACTERS:
            end = find_cut(pending, start, start + BLOCK_CHARACTERS)
            yield pending[start:end]
            start = end
        pending = pending[start:]
    if pending:
        yield pending


def find_cut(text: str, after: int, limit: int) -> int:
    """The place in (after, limit] that harms tokens least: after a line end, else before a space."""
    if (line_end := text.rfind("\n", after, limit)) >= 0:
        return line_end + 1
    space = text.rfind(" ", after + 1, limit)
    return space if space >= 0 else limit
