"""A tagger's tags, and whether they spell entities."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from nlp_lstm.checks import check_choice
from nlp_lstm.data.conll import TaggedSentence
from nlp_lstm.data.entities import OUTSIDE, SCHEMES, all_tags, find_entities, is_entity_tag, scheme_of, spell
from nlp_lstm.data.labels import Labels, label_key, usual_spellings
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
        typed_tags = Counter(tag for sentence in sentences for tag in sentence.tags)
        tags = set(map(_with_capital, usual_spellings(typed_tags).values()))
        if len(tags) < 2:
            raise UserError(
                f"{sentences[0].place(0)}: every token from here on has the tag {sentences[0].tags[0]!r}, and a "
                "tagger needs two or more. If that is the wrong column, set data.label_column."
            )
        marks = {tag for tag in tags if is_entity_tag(tag)}
        if entities is None:
            # A stray tag among entity tags is more likely a slip than a sign of plain tags.
            typed = sum(len(tag) > 1 for tag in marks)
            entities = tags == {*"BIO"} or (typed > 0 and typed >= len(tags - marks))
        if not entities:
            if sentences[0].keeps_case and len(tags) < len(typed_tags):
                return cls(Labels(sorted(typed_tags)), None)
            return cls(fit_labels(typed_tags.elements()), None)
        for sentence in sentences if tags - marks else ():
            for index, tag in enumerate(sentence.tags):
                if not is_entity_tag(_with_capital(tag)):
                    raise UserError(
                        f"{sentence.place(index)}: {tag!r} is not an entity tag, such as O, B-PER or I-PER. "
                        "Mend it, or set data.entities=false to treat all tags as plain names."
                    )
        types = usual_spellings(tag[2:] for tag in typed_tags.elements() if _with_capital(tag) != OUTSIDE)
        labels = fit_labels(all_tags(types.values(), scheme_of(tags)))
        return cls(labels, scheme_of(labels.names))

    @cached_property
    def entity_types(self) -> list[str]:
        return sorted({tag[2:] for tag in self.labels.names if tag != OUTSIDE})

    def valid_tags(self, sentence: TaggedSentence) -> list[str]:
        """The same entities as a valid sequence. The CRF gives IOB1, or an I- after O, probability 0."""
        tags = list(map(_with_capital, sentence.tags))
        if self.scheme is None or not all(map(is_entity_tag, tags)):
            return list(sentence.tags)
        tags = [tag[:2] + self._types_by_key.get(label_key(tag[2:]), tag[2:]) for tag in tags]
        return spell(find_entities(tags), len(tags), self.scheme)

    @cached_property
    def _types_by_key(self) -> dict[str, str]:
        return usual_spellings(self.entity_types)

    def encode(self, sentence: TaggedSentence) -> list[int]:
        return [self.labels.id(tag, sentence.place(i)) for i, tag in enumerate(self.valid_tags(sentence))]


def _with_capital(tag: str) -> str:
    """As an entity tag starts: `b-per` is `B-per`, and `o` is `O`."""
    return tag[:1].upper() + tag[1:]
