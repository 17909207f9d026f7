"""Tokenize a text that arrives in chunks, with the result of tokenizing it whole."""

import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Self

from nlp_lstm.data.tokenizer import PRETRAINED, Tokenizer, check_texts

# Up to the last line end, or to the last space after a word. No token reaches across either.
_UP_TO_BREAK = re.compile(r".*(?:\n|\S(?= ))", re.DOTALL)
# Text without spaces is cut by the tokenizer's own pieces, once there is this much of it.
_LONG_RUN = 256
# More text can join the last pieces into one, as in "well" "-" or "<" "unk". This many are left open.
_OPEN_PIECES = 3


@dataclass(frozen=True)
class TokenFeed:
    tokenizer: Tokenizer
    # The end of the text, whose tokens may still change.
    held: str = ""
    # The character before it, for a Hub tokenizer, which may treat the start of a text specially.
    context: str = ""

    def extend(self, chunk: str) -> tuple[list[int], Self]:
        """The tokens that no further text can change, and the feed that holds the rest."""
        check_texts([chunk])
        text = self.held + chunk
        cut = self._cut(text)
        if not cut:
            return [], replace(self, held=text)
        context = text[cut - 1] if self.tokenizer.kind == PRETRAINED else ""
        return self._encode(text[:cut]), replace(self, held=text[cut:], context=context)

    def rest(self) -> list[int]:
        """The held text's tokens, if the text ends here."""
        return self._encode(self.held)

    def _encode(self, text: str) -> list[int]:
        skipped = len(self.tokenizer.encode(self.context)) if self.context else 0
        return self.tokenizer.encode(self.context + text)[skipped:]

    def _cut(self, text: str) -> int:
        cut = match.end() if (match := _UP_TO_BREAK.match(text)) else 0
        if len(text) - cut < _LONG_RUN or self.tokenizer.kind == PRETRAINED:
            return cut
        starts = [cut + start for start in self.tokenizer.piece_starts(text[cut:])[: 1 - _OPEN_PIECES]]
        # Never before an accent, which normalisation may move or join to its letter.
        return next(
            (at for at in reversed(starts) if not unicodedata.category(text[at]).startswith("M")), cut
        )
