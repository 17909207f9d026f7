"""A tagger's tags, and whether they spell entities."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from nlp_lstm.checks import check_choice
from nlp_lstm.data.entities import (
    OUTSIDE,
    SCHEMES,
    Entity,
    all_tags,
    continuations,
    is_entity_tag,
    scheme_of,
    spell,
)
from nlp_lstm.data.labels import Labels, label_key, usual_spellings
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.tagged_sentences import TaggedSentences
from nlp_lstm.errors import UserError


@dataclass(frozen=True)
class TagSet:
    labels: Labels
    # One of `SCHEMES`, or None for plain tags such as parts of speech.
    scheme: str | None

    def __post_init__(self) -> None:
        if self.scheme is not None:
            check_choice("The scheme of the tags", self.scheme, SCHEMES)

    @classmethod
    def fit(
        cls,
        sentences: TaggedSentences,
        entities: bool | None,
        fit_labels: Callable[[Iterable[str]], Labels] = Labels.fit,
    ) -> Self:
        """If `entities` is None, the tags decide."""
        typed_tags = sentences.tags.counts()
        tags = set(map(_with_capital, usual_spellings(typed_tags).values()))
        if len(tags) < 2:
            raise UserError(
                f"{sentences.place(0)}: every token from here on has the tag {sentences.tags.distinct[0]!r}, "
                "and a tagger needs two or more. If that is the wrong column, set data.label_column."
            )
        marks = {tag for tag in tags if is_entity_tag(tag)}
        if entities is None:
            # A stray tag among entity tags is more likely a slip than a sign of plain tags.
            typed = sum(len(tag) > 1 for tag in marks)
            entities = tags == {*"BIO"} or (typed > 0 and typed >= len(tags - marks))
        if not entities:
            if sentences.keeps_case and len(tags) < len(typed_tags):
                return cls(Labels(sorted(typed_tags)), None)
            return cls(fit_labels(typed_tags), None)
        for tag in typed_tags if tags - marks else ():
            if not is_entity_tag(_with_capital(tag)):
                raise UserError(
                    f"{sentences.place(sentences.tags.first(tag))}: {tag!r} is not an entity tag, such as O, B-PER "
                    "or I-PER. Mend it, or set data.entities=false to treat all tags as plain names."
                )
        types: Counter[str] = Counter()
        for tag, count in typed_tags.items():
            if _with_capital(tag) != OUTSIDE:
                types[tag[2:]] += count
        labels = fit_labels(all_tags(usual_spellings(types).values(), scheme_of(tags)))
        return cls(labels, scheme_of(labels.names))

    @cached_property
    def entity_types(self) -> list[str]:
        return sorted({tag[2:] for tag in self.labels.names if tag != OUTSIDE})

    def encode(self, sentences: TaggedSentences) -> Ragged:
        """Entities become a valid sequence, as the CRF gives IOB1, or an I- after O, probability 0."""
        typed, names = sentences.tags.numbers, sentences.tags.distinct
        numbers = typed.values
        if self.scheme is not None:
            numbers, names = self._valid_tags(typed, names, self.scheme)
        ids = np.array(
            [-1 if (found := self.labels.find(name)) is None else found for name in names], np.int32
        )
        unknown = np.flatnonzero(ids[numbers] < 0)
        if len(unknown):
            raise self.labels.refusal(names[numbers[unknown[0]]], sentences.place(unknown[0]))
        return Ragged(ids[numbers], typed.bounds)

    def _valid_tags(self, typed: Ragged, names: list[str], scheme: str) -> tuple[np.ndarray, list[str]]:
        """Each token's index into a list of five forms for each of `names`, and that list.

        The last form is the name itself, for a sentence with a tag that is no entity tag.
        """
        usual = usual_spellings(self.entity_types)
        tags = [tag[:2] + usual.get(label_key(tag[2:]), tag[2:]) for tag in map(_with_capital, names)]
        forms: list[str] = []
        for name, tag in zip(names, tags, strict=True):
            entities = [] if tag == OUTSIDE else [Entity(tag[2:], 0, 1), Entity(tag[2:], 1, 4)]
            single, first, inner, last = spell(entities, 4, scheme)
            forms += [single, first, last, inner, name]
        continues = np.append(continuations(typed, tags), False)
        form = 2 * continues[:-1] + continues[1:]
        is_foreign = np.array([not is_entity_tag(_with_capital(name)) for name in names])[typed.values]
        if is_foreign.any():
            form[np.logical_or.reduceat(is_foreign, typed.bounds[:-1]).repeat(typed.lengths)] = 4
        return 5 * typed.values + form, forms


def _with_capital(tag: str) -> str:
    """As an entity tag starts: `b-per` is `B-per`, and `o` is `O`."""
    return tag[:1].upper() + tag[1:]
