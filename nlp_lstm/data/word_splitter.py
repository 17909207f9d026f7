"""Split plain text into words as a tagger's training data was split, and find where each word stands."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from tokenizers import Regex, pre_tokenizers

from nlp_lstm.data.numbered import Numbered

Span = tuple[int, int]

# Scripts that are written without spaces. Each character stands alone unless it is part of a compound.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[\w&&[^{_UNSPACED}]]+"
_PIECES = (
    r"(?:https?://|www\.)[^\s<>\"]*[\w/]",
    r"\w[\w.+-]{0,63}@\w[\w-]*(?:\.\w[\w-]*)+",
    r"(?:\p{L}\.){2,}(?!\w)",  # U.S.A.
    rf"(?:[@#](?=\p{{L}}))?{_LETTERS}(?:(?:['\x{{2019}}HYPHEN]|(?<=\d)[.,:/](?=\d)){_LETTERS})*",
    r"[.!?]+|-+|\*+|=+",
    r"(?=\S)\X",
)
# Words that are written onto the word before them, as 's and n't are, or the one after, as l' is.
_SUFFIX = re.compile(r"n?'[^\W\d_]{1,2}")
_PREFIX = re.compile(r"[^\W\d_]+'")
_HYPHENATED = re.compile(r"[^\W\d_]-[^\W\d_]")
# Longer words are not looked for, which keeps splitting linear in the length of the text.
_LONGEST_COMPOUND = 24


@dataclass(frozen=True)
class WordSplitter:
    """Rules for words, numbers, addresses and punctuation, and what they learned from the training words."""

    joins_hyphens: bool = True
    # Split off the words that they are written onto.
    clitics: Sequence[str] = ()
    # Kept whole, though the rules would split them: Mr. and :-), for example.
    compounds: Sequence[str] = ()

    @classmethod
    def fit(cls, sentences: Numbered) -> Self:
        # ASCII letters and digits alone are one piece, and teach nothing.
        uses = zip(sentences.distinct, np.bincount(sentences.numbers.values).tolist(), strict=True)
        counts = Counter({word: count for word, count in uses if not (word.isalnum() and word.isascii())})
        hyphenated = sum(count for word, count in counts.items() if _HYPHENATED.search(word))
        joins_hyphens = hyphenated >= counts["-"] / 2  # Some lone hyphens are dashes.
        clitics = _find_clitics(counts)
        rules = cls(joins_hyphens, clitics)

        # A word is a compound if it is written whole more often than as the pieces that the rules give.
        whole: Counter[str] = Counter()
        for word, count in counts.items():
            if len(word) <= _LONGEST_COMPOUND and len(word.split()) == 1 and len(rules._pieces(word)) > 1:
                whole[_plain(word)] += count
        return cls(joins_hyphens, clitics, sorted(whole - _count_in_pieces(whole.keys(), sentences)))

    def split(self, text: str) -> list[Span]:
        """Each word's start and end in `text`. Only white space lies between them."""
        if not text.isascii():  # Outside it, a space can be part of a character.
            return self._words(text)
        words, start = [], 0
        for chunk in text.split(" "):
            if chunk.isalnum():
                words.append((start, start + len(chunk)))
            elif chunk:
                words += [(start + first, start + last) for first, last in self._words(chunk)]
            start += len(chunk) + 1
        return words

    def _words(self, text: str) -> list[Span]:
        pieces, words, first = self._pieces(text), [], 0
        while first < len(pieces):
            start, last = pieces[first][0], first
            for later in range(first + 1, len(pieces)):
                begin, end = pieces[later]
                if begin != pieces[later - 1][1] or end - start > _LONGEST_COMPOUND:
                    break
                if _plain(text[start:end]) in self._compounds:
                    last = later
            words.append((start, pieces[last][1]))
            first = last + 1
        return words

    def _pieces(self, text: str) -> list[Span]:
        pieces = []
        for piece, (start, end) in self._rules.pre_tokenize_str(text):
            cuts = self._clitic_cuts(piece) if "'" in piece or "\u2019" in piece else ()
            for cut in [start + cut for cut in cuts] + [end]:
                pieces.append((start, cut))
                start = cut
        return pieces

    def _clitic_cuts(self, word: str) -> list[int]:
        """Where a prefix ends and where a suffix starts, if the word has them."""
        cuts = set()
        for cut in {*range(1, min(len(word), _LONGEST_COMPOUND)), *range(max(1, len(word) - 4), len(word))}:
            head, tail = _plain(word[:cut]).lower(), _plain(word[cut:]).lower()
            if (head in self.clitics and head[-1] == "'") or (tail in self.clitics and tail[-1] != "'"):
                cuts.add(cut)
        return sorted(cuts)

    @cached_property
    def _rules(self) -> pre_tokenizers.Split:
        # This library's expressions know scripts, combining marks and whole emoji, which `re` does not.
        pattern = "|".join(_PIECES).replace("HYPHEN", "-" if self.joins_hyphens else "")
        return pre_tokenizers.Split(Regex(pattern), "removed", invert=True)

    @cached_property
    def _compounds(self) -> frozenset[str]:
        return frozenset(self.compounds)


def _count_in_pieces(compounds: Collection[str], sentences: Numbered) -> Counter[str]:
    """How often each is spelt by two or more words in a row."""
    found: Counter[str] = Counter()
    if not compounds:
        return found
    starts = {word[:end] for word in compounds for end in range(1, len(word))}
    words, numbers = list(map(_plain, sentences.distinct)), sentences.numbers
    firsts = np.flatnonzero(np.array([word in starts for word in words])[numbers.values])
    ends, tokens = numbers.bounds[numbers.bounds.searchsorted(firsts, "right")], numbers.values.tolist()
    for place, end in zip(firsts.tolist(), ends.tolist(), strict=True):
        text = words[tokens[place]]
        while text in starts and (place := place + 1) < end:
            text += words[tokens[place]]
            if text in compounds:
                found[text] += 1
    return found


def _find_clitics(counts: Counter[str]) -> list[str]:
    """The words that look like clitics, and that stand alone more often than they are part of a word."""
    with_apostrophe: Counter[str] = Counter()
    for word, count in counts.items():
        if "'" in (plain := _plain(word).lower()):
            with_apostrophe[plain] += count

    def uses(words: Iterable[str]) -> int:
        return sum(with_apostrophe[word] for word in words)

    return sorted(
        clitic
        for clitic, count in with_apostrophe.items()
        for shape, holds in ((_SUFFIX, str.endswith), (_PREFIX, str.startswith))
        if shape.fullmatch(clitic)
        and count > uses(word for word in with_apostrophe if word != clitic and holds(word, clitic))
    )


def _plain(word: str) -> str:
    return unicodedata.normalize("NFC", word).replace("\u2019", "'")
