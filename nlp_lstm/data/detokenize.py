"""Put back the spaces that the word and whitespace tokenizers drop."""

import unicodedata
from collections.abc import Iterable

_CLOSING = {*".,;:!?%\u2026", "..."}
_OPENING = {*"#\u00bf\u00a1"}
_JOINING = {*"/\\@\u2014", "--"}
_STRAIGHT_QUOTES = {*"\"'`"}


def join_tokens(tokens: Iterable[str]) -> str:
    """A space between the tokens of each line."""
    return "\n".join(line.strip(" ") for line in " ".join(tokens).split("\n"))


def join_words(tokens: Iterable[str]) -> str:
    """Words and punctuation marks, spaced as in English. Each space depends only on the text before it."""
    parts = []
    open_quotes: set[str] = set()
    previous, space_allowed = "", False
    for token in tokens:
        category = unicodedata.category(token) if len(token) == 1 else ""
        opens = token in _OPENING or category in ("Ps", "Pi", "Sc")  # Brackets, quotes and currency signs.
        closes = token in _CLOSING or category in ("Pe", "Pf")
        if token == "\n":
            open_quotes.clear()
        elif token == "'" and token not in open_quotes and previous.endswith("s"):
            closes = True  # A plural's possessive.
        elif token in _STRAIGHT_QUOTES:
            closes = token in open_quotes
            opens = not closes
            open_quotes ^= {token}
        joins = token == "\n" or token in _JOINING
        parts.append(" " + token if space_allowed and not (closes or joins) else token)
        previous, space_allowed = token, not (opens or joins)
    return "".join(parts)
