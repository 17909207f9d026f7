"""A tagger's tags, and whether they spell entities."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from nlp_lstm.checks import check_choice
from nlp_lstm.data.conll import TaggedSentence
from nlp_lstm.data.entities import OUTSIDE, SCHEMES, all_tags, find_entities, is_entity_tag, scheme_of, spell
from nlp_lstm.data.labels import Labels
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
        sentences: Sequence[TaggedSentence],
        entities: bool | None,
        fit_labels: Callable[[Iterable[str]], Labels] = Labels.fit,
    ) -> Self:
        """If `entities` is None, the tags decide."""
        tags = {tag for sentence in sentences for tag in sentence.tags}
        if len(tags) < 2:
            raise UserError(
                f"{sentences[0].place(0)}: every token from here on has the tag {tags.pop()!r}, and a tagger "
                "needs two or more. If that is the wrong column, set data.label_column."
            )
        marks = {tag for tag in tags if is_entity_tag(tag)}
        if entities is None:
            # A stray tag among entity tags is more likely a slip than a sign of plain tags.
            typed = sum(len(tag) > 1 for tag in marks)
            entities = tags == {*"BIO"} or (typed > 0 and typed >= len(tags - marks))
        if not entities:
            return cls(fit_labels(tags), None)
        for sentence in sentences if tags - marks else ():
            for index, tag in enumerate(sentence.tags):
                if tag not in marks:
                    raise UserError(
                        f"{sentence.place(index)}: {tag!r} is not an entity tag, such as O, B-PER or I-PER. "
                        "Mend it, or set data.entities=false to treat all tags as plain names."
                    )
        labels = fit_labels(all_tags({tag[2:] for tag in tags - {OUTSIDE}}, scheme_of(tags)))
        return cls(labels, scheme_of(labels.names))

    @cached_property
    def entity_types(self) -> list[str]:
        return sorted({tag[2:] for tag in self.labels.names if tag != OUTSIDE})

    def valid_tags(self, sentence: TaggedSentence) -> list[str]:
        """The same entities as a valid sequence. The CRF gives IOB1, or an I- after O, probability 0."""
        if self.scheme is None or not all(map(is_entity_tag, sentence.tags)):
            return list(sentence.tags)
        return spell(find_entities(sentence.tags), len(sentence.tags), self.scheme)

    def encode(self, sentence: TaggedSentence) -> list[int]:
        return [self.labels.id(tag, sentence.place(i)) for i, tag in enumerate(self.valid_tags(sentence))]
