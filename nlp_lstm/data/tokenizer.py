"""Word, whitespace, character and byte-level BPE tokenizers.

The only control token is the line end, and it is spelt as a real line end. So no text that a user can type,
such as `<pad>` or `</s>`, is ever taken for a control token. Padding is a negative target, not an entry.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, trainers

from nlp_lstm.checks import check_choice, check_flag, check_integer
from nlp_lstm.data.chunks import LONGEST_PIECE, TextGroup, in_groups, in_runs
from nlp_lstm.data.detokenize import join_tokens, join_words
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.word_lookup import (
    SHARE_CHARACTERS,
    CharacterLookup,
    PieceLookup,
    WordLookup,
    library_ids,
    library_ragged,
)
from nlp_lstm.errors import UserError

KINDS = ("word", "whitespace", "char", "bpe")
# The kind of a tokenizer that came with a Hub model.
PRETRAINED = "pretrained"
LINE_END = "\n"
# Typed in a corpus, as in PTB and WikiText, it means the same as a word outside the vocabulary.
UNKNOWN = "<unk>"

# Apostrophes and hyphens inside a word, and separators inside a number, do not split it.
_WORD = UNKNOWN + r"|\w+(?:(?:['\x{2019}-]|(?<=\d)[.,:](?=\d))\w+)*|\.\.\.|--+|\S|\n"
_PATTERNS = {"word": _WORD, "whitespace": r"\S+|\n"}
_BYTES = 256
# Files of word vectors hold millions, and each one kept adds to the size of the model.
_MOST_WITH_VECTORS = 100_000


@dataclass(frozen=True)
class TokenizerSettings:
    kind: str = "bpe"
    vocabulary_size: int | None = None
    min_frequency: int = 1
    lowercase: bool = False

    def __post_init__(self) -> None:
        check_choice("tokenizer.kind", self.kind, KINDS)
        check_integer("tokenizer.min_frequency", self.min_frequency)
        check_flag("tokenizer.lowercase", self.lowercase)
        if self.kind == "bpe":
            check_integer("tokenizer.vocabulary_size of bpe", self.vocabulary_size, _BYTES)
        elif self.vocabulary_size is not None:
            check_integer("tokenizer.vocabulary_size", self.vocabulary_size, 3)


class Tokenizer:
    """A fitted tokenizer. Its file is an ordinary `tokenizers` one, which gives the same ids anywhere."""

    def __init__(self, kind: str, backend: tokenizers.Tokenizer) -> None:
        check_choice("The tokenizer", kind, (*KINDS, PRETRAINED))
        self.kind = kind
        self._backend = backend
        self._lookup = None if kind == PRETRAINED else _lookup(kind, backend)
        (self.line_end,) = backend.encode(LINE_END).ids
        unknown = getattr(backend.model, "unk_token", UNKNOWN)
        self.unknown: int | None = None if unknown is None else backend.token_to_id(unknown)

    @classmethod
    def fit(cls, settings: TokenizerSettings, texts: Iterable[str]) -> Self:
        backend = tokenizers.Tokenizer(models.BPE() if settings.kind == "bpe" else models.WordLevel())
        lowercase = [normalizers.Lowercase()] if settings.lowercase else []
        backend.normalizer = normalizers.Sequence([normalizers.NFC(), *lowercase])
        backend.pre_tokenizer = _pre_tokenizer(settings.kind)
        counts = _lookup(settings.kind, backend).count(texts)
        if settings.kind == "bpe":
            backend.model, backend.decoder = _fit_merges(settings, counts), decoders.ByteLevel()
            return cls(settings.kind, backend)
        counts.pop(UNKNOWN, None)
        found = sorted([word for word, count in counts.items() if count >= settings.min_frequency])
        found.sort(key=counts.__getitem__, reverse=True)
        entries = [LINE_END, UNKNOWN, *found][: settings.vocabulary_size]
        vocabulary = dict(zip(entries, range(len(entries)), strict=True))
        backend.model = models.WordLevel(vocabulary, unk_token=UNKNOWN)
        fitted = cls(settings.kind, backend)
        assert fitted._lookup is not None
        fitted._lookup.vocabulary = vocabulary  # The library is slow to hand it back.
        return fitted

    @classmethod
    def adopt(cls, path: Path) -> Self:
        """A Hub model's `tokenizer.json` with the same ids, but our line end as its only control token."""
        try:
            layout = json.loads(path.read_text(encoding="utf-8"))
            layout.update(added_tokens=[], post_processor=None, truncation=None, padding=None)
            backend = tokenizers.Tokenizer.from_str(json.dumps(layout))
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"{path} is damaged: {error}") from error
        backend.add_tokens([tokenizers.AddedToken(LINE_END, normalized=False)])
        return cls(PRETRAINED, backend)

    def with_words(self, words: Iterable[str], texts: Iterable[str], vocabulary_size: int | None) -> Self:
        """A word-level tokenizer that also knows `words`, as far as there is room: first those in `texts`."""
        room = max(0, (vocabulary_size or _MOST_WITH_VECTORS) - len(self))
        normalize, lookup = self._backend.normalizer.normalize_str, _lookup(self.kind, self._backend)
        known, split = set(self.entries), self._backend.pre_tokenizer.pre_tokenize_str
        rare = lookup.count(texts).keys() - known
        seen: list[str] = []
        unseen: list[str] = []
        for word in map(normalize, words):
            if word not in known and (word in rare or (len(unseen) < room and len(split(word)) == 1)):
                known.add(word)
                (seen if word in rare else unseen).append(word)
        entries = self.entries + (seen + unseen)[:room]
        backend = tokenizers.Tokenizer.from_str(self._backend.to_str())
        backend.model = models.WordLevel({entry: index for index, entry in enumerate(entries)}, UNKNOWN)
        return type(self)(self.kind, backend)

    @classmethod
    def load(cls, kind: str, path: Path) -> Self:
        try:
            backend = tokenizers.Tokenizer.from_str(path.read_text(encoding="utf-8"))
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"{path} is missing or damaged: {error}") from error
        return cls(kind, backend)

    def save(self, path: Path) -> None:
        path.write_text(self._backend.to_str(), encoding="utf-8")

    def digest(self) -> str:
        return hashlib.sha256(self._backend.to_str().encode()).hexdigest()

    def __len__(self) -> int:
        # Only a pretrained one has added tokens, and to count with those the library copies every entry.
        return len(self.entries) if self.kind == PRETRAINED else self._backend.get_vocab_size(False)

    def encode(self, text: str) -> list[int]:
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        """Ids for each text. Nothing is added at either end."""
        check_texts(texts)
        if self._repays_chunking(texts):
            return [ids for group in in_groups(texts) for ids in self.encode_group(group).tolist()]
        return self._encode_each(texts)

    def encode_ragged(self, texts: Sequence[str]) -> Ragged:
        """`encode_batch` without a Python number for each token."""
        check_texts(texts)
        if self._repays_chunking(texts):
            return Ragged.join(list(map(self.encode_group, in_groups(texts))))
        return Ragged.of(self._encode_each(texts))

    def encode_group(self, group: TextGroup) -> Ragged:
        """For valid text of any length, which `in_groups` gives a bounded part at a time."""
        if self._lookup is None:  # A pretrained tokenizer's tokens may reach across spaces.
            return library_ragged(self._backend, group.texts)
        return group.chunks.expand(self._lookup.encode_lines(group.chunks), self.line_end)

    def _repays_chunking(self, texts: Sequence[str]) -> bool:
        return self._lookup is not None and self._lookup.repays_chunking(texts)

    def _encode_each(self, texts: Sequence[str]) -> list[list[int]]:
        return library_ids(self._backend, texts) if self._lookup is None else self._lookup.encode_each(texts)

    def decode(self, ids: Sequence[int]) -> str:
        """Readable text. More ids only ever add to it, once they complete a character."""
        if self.kind == "bpe":
            return self._backend.decode(list(ids))
        if self.kind == PRETRAINED:  # Its decoder would put spaces around our line end.
            runs = [list(run) for _, run in groupby(ids, lambda index: index == self.line_end)]
            return "".join(
                LINE_END * len(run) if run[0] == self.line_end else self._backend.decode(run) for run in runs
            )
        join = {"word": join_words, "whitespace": join_tokens, "char": "".join}[self.kind]
        return join([self.entries[index] for index in ids])

    def piece_starts(self, text: str) -> list[int]:
        """Where the pieces begin that a fitted tokenizer first cuts `text` into, and then encodes one by one."""
        pieces, cutter = tokenizers.PreTokenizedString(text), self._backend.pre_tokenizer
        pieces.normalize(self._backend.normalizer.normalize)
        (cutter[0] if self.kind == "bpe" else cutter).pre_tokenize(pieces)
        return [start for _, (start, _), _ in pieces.get_splits("original", "char")]

    def completions(self, ids: Sequence[int]) -> list[int]:
        """The entries whose spelling begins with that of `ids`."""
        start = "".join(self.entries[index] for index in ids)
        return [index for index, entry in enumerate(self.entries) if entry.startswith(start)]

    @cached_property
    def entries(self) -> list[str]:
        vocabulary = self._backend.get_vocab() if self._lookup is None else self._lookup.vocabulary
        return sorted(vocabulary, key=vocabulary.__getitem__)


def check_texts(texts: Iterable[Any]) -> None:
    """The library would take a pair for one text, and its errors are obscure."""
    try:
        if not (whole := "".join(texts)).isascii():
            whole.encode()
    except (TypeError, UnicodeError) as error:
        raise UserError("Every input must be a string of valid Unicode text.") from error


def _lookup(kind: str, backend: tokenizers.Tokenizer) -> WordLookup:
    if kind == "char":
        return CharacterLookup(backend)
    if kind == "bpe":
        return PieceLookup(backend)
    return WordLookup(backend, _PATTERNS[kind].replace(r"\x{2019}", ""))  # `re` has no such escape.


def _fit_merges(settings: TokenizerSettings, counts: Mapping[str, int]) -> models.Model:
    """The trainer takes no counts, but it is quick to count words that are already cut and spelt in bytes."""

    def repeated() -> Iterator[str]:
        for word, count in counts.items():
            most = 1 + SHARE_CHARACTERS // len(word)
            for left in range(count, 0, -most):
                yield f"{word} " * min(left, most)

    learner = tokenizers.Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trainer = trainers.BpeTrainer(
        vocab_size=settings.vocabulary_size or _BYTES,
        min_frequency=settings.min_frequency,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    learner.train_from_iterator(map("".join, in_runs(repeated(), SHARE_CHARACTERS)), trainer)
    return learner.model


def _pre_tokenizer(kind: str) -> Any:
    if kind == "char":
        return pre_tokenizers.FixedLength(1)
    if kind == "bpe":
        # Line ends are set apart, so that none is merged with the spaces around it. Very long words, as in
        # DNA, are cut, because fitting slows down with their length.
        apart = pre_tokenizers.Split(Regex(rf"\n|\S{{{LONGEST_PIECE}}}"), "isolated")
        return pre_tokenizers.Sequence([apart, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    return pre_tokenizers.Split(Regex(_PATTERNS[kind]), "removed", invert=True)
