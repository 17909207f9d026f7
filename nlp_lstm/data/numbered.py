"""Strings as indices among the distinct ones, so that the work on each of those is done once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from nlp_lstm.data.ragged import Ragged, bounds_of, numbered


@dataclass(frozen=True)
class Numbered:
    """Sequences of strings. `distinct` has those that occur, in the order in which they first do."""

    numbers: Ragged
    distinct: list[str]

    @classmethod
    def of(cls, sequences: Sequence[Sequence[str]]) -> Self:
        numbers, distinct = numbered(chain.from_iterable(sequences))
        return cls(Ragged(numbers, bounds_of(sequences)), distinct)

    @classmethod
    def named(cls, numbers: Ragged, names: Sequence[str]) -> Self:
        """Of indices into `names`, which may be in any order, repeated or unused."""
        size = len(numbers.values)
        firsts = np.full(len(names), size)
        np.minimum.at(firsts, numbers.values, np.arange(size))
        used = numbers.values[np.sort(firsts[firsts < size])]
        renumbered = np.empty(len(names), np.int32)
        renumbered[used], distinct = numbered(map(names.__getitem__, used.tolist()))
        return cls(Ragged(renumbered.take(numbers.values), numbers.bounds), distinct)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        whole = cls.of([part.distinct for part in parts])
        pairs = zip(parts, whole.numbers, strict=True)
        renumbered = [Ragged(new.take(part.numbers.values), part.numbers.bounds) for part, new in pairs]
        return cls(Ragged.join(renumbered), whole.distinct)

    def take(self, chosen: np.ndarray) -> Self:
        return self.named(self.numbers.take(chosen), self.distinct)

    def tolist(self) -> list[list[str]]:
        return Ragged(np.array(self.distinct, object).take(self.numbers.values), self.numbers.bounds).tolist()

    def counts(self) -> Counter[str]:
        return Counter(dict(zip(self.distinct, np.bincount(self.numbers.values).tolist(), strict=True)))

    def first(self, name: str) -> int:
        """Where it first comes, counted through all the sequences; or their whole length, if it never does."""
        if name not in self.distinct:
            return len(self.numbers.values)
        return int((self.numbers.values == self.distinct.index(name)).argmax())
