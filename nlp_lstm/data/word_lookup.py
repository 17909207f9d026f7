"""Tokenizing into words or characters at the speed of a dictionary, with the library's own results.

No word reaches across a space or a line end, so a text can be cut there and its **chunks** treated one by one.
Most chunks are a known word as they stand. The library sees only the others, and each of those once.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import tokenizers

# Text without spaces has hardly two chunks alike, so they are turned into words before they fill the memory.
_MOST_WAITING_CHUNKS = 100_000


class WordLookup:
    def __init__(self, backend: tokenizers.Tokenizer, by_character: bool = False) -> None:
        self._backend, self._by_character = backend, by_character
        self._lowercase = backend.normalizer.normalize_str("A") == "a"
        # Only an ASCII word is sure to come out of the normalizer as it went in.
        self._known = {word: (index,) for word, index in backend.get_vocab().items() if word.isascii()}

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        known, chunked = self._known, list(map(self._chunks, texts))
        others = list({chunk for chunks in chunked for chunk in chunks if chunk not in known})
        encodings = self._backend.encode_batch_fast(others) if others else []
        found = {chunk: encoding.ids for chunk, encoding in zip(others, encodings, strict=True)}
        return [
            [index for chunk in chunks for index in known.get(chunk) or found[chunk]] for chunks in chunked
        ]

    def count_words(self, texts: Iterable[str]) -> Counter[str]:
        words: Counter[str] = Counter()
        waiting: Counter[str] = Counter()
        for text in texts:
            waiting.update(self._chunks(text))
            if len(waiting) > _MOST_WAITING_CHUNKS:
                self._empty_into(words, waiting)
        self._empty_into(words, waiting)
        return words

    def _chunks(self, text: str) -> Sequence[str]:
        # Outside ASCII, Python and the library differ over lower case.
        text = text.lower() if self._lowercase and text.isascii() else text
        if self._by_character:
            return text if text.isascii() else [text]
        return list(filter(None, text.replace("\n", " \n ").split(" ")))

    def _empty_into(self, words: Counter[str], chunks: Counter[str]) -> None:
        normalize, split = (
            self._backend.normalizer.normalize_str,
            self._backend.pre_tokenizer.pre_tokenize_str,
        )
        for chunk, count in chunks.items():
            if chunk.isascii() and chunk.isalnum():
                words[chunk.lower() if self._lowercase else chunk] += count
            else:
                for word, _ in split(normalize(chunk)):
                    words[word] += count
        chunks.clear()
