"""Count the tunes in ABC files that abc2midi reads. Each block between blank lines is tried alone."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nlp_lstm.cli.train import explaining_errors
from nlp_lstm.data.text_files import DEFAULT_ENCODING
from nlp_lstm.data.text_sources import FileText
from nlp_lstm.errors import UserError

# A MIDI event that starts a note of the melody, which abc2midi puts on the first channel.
_NOTE = re.compile(rb"[\x00-\x7f]\x90[\x00-\x7f][\x01-\x7f]")


class Verdict(NamedTuple):
    # The reader reports no error, and writes a melody.
    parses: bool
    # It also finds no bar of the wrong length.
    keeps_time: bool


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", metavar="FILE", help="files or folders")
    files = parser.parse_args(argv).files
    return explaining_errors(lambda: _report(files))


def _report(files: Sequence[str]) -> int:
    if shutil.which("abc2midi") is None:
        raise UserError("There is no abc2midi. On Debian and Ubuntu it is in the package abcmidi.")
    texts = ("".join(FileText(file, DEFAULT_ENCODING).read()) for file in files)
    verdicts = [judge(tune) for text in texts for tune in split_tunes(text)]
    if not verdicts:
        raise UserError(f"There is no text in {', '.join(files)}.")
    parsed, timed = (sum(column) / len(verdicts) for column in zip(*verdicts, strict=True))
    print(f"Of {len(verdicts):,} tunes, {parsed:.1%} parse, and {timed:.1%} also keep time.")
    return 0


def split_tunes(text: str) -> list[str]:
    return [f"{block.strip()}\n" for block in re.split(r"\n\s*\n", text) if block.strip()]


def judge(tune: str) -> Verdict:
    with tempfile.TemporaryDirectory() as folder:
        source, midi = Path(folder, "tune.abc"), Path(folder, "tune.mid")
        source.write_text(tune, encoding="utf-8")
        result = subprocess.run(["abc2midi", source, "-o", midi], capture_output=True, check=False)
        plays = midi.exists() and _NOTE.search(midi.read_bytes()) is not None
    # It goes on after most errors and exits with 0, so its messages decide.
    parses = plays and result.returncode == 0 and not re.search(rb"^Error", result.stdout, re.MULTILINE)
    return Verdict(parses, parses and b"time units while" not in result.stdout)


if __name__ == "__main__":
    sys.exit(main())
