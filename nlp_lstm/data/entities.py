"""Entities, and the tags that spell them."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nlp_lstm.data.ragged import Ragged, numbered

OUTSIDE = "O"
# The prefixes of an entity's first, inner and last token, and of an entity of one token.
SCHEMES = {"BIO": ("B", "I", "I", "B"), "BIOES": ("B", "I", "E", "S"), "BILOU": ("B", "I", "L", "U")}
_TAG = re.compile(r"O|[BIESLU](-.+)?")


class Entity(NamedTuple):
    type: str
    start: int
    end: int  # One past its last token.


def is_entity_tag(tag: str) -> bool:
    return _TAG.fullmatch(tag) is not None


def scheme_of(tags: Collection[str]) -> str:
    """IOB1 and IO count as BIO, into which `spell` rewrites them."""
    prefixes = {tag[0] for tag in tags}
    return "BILOU" if prefixes & {*"LU"} else "BIOES" if prefixes & {*"ES"} else "BIO"


def find_entities(tags: Iterable[str]) -> list[Entity]:
    """By the rules of conlleval and seqeval: a tag that cannot continue an entity starts one."""
    entities: list[Entity] = []
    open_type = None
    for index, tag in enumerate(tags):
        prefix, kind = tag[0], tag[2:]
        if prefix in "IEL" and kind == open_type:
            entities[-1] = Entity(kind, entities[-1].start, index + 1)
        elif tag != OUTSIDE:
            entities.append(Entity(kind, index, index + 1))
        open_type = kind if prefix in "BI" else None
    return entities


def continuations(sentences: Ragged, tags: Sequence[str]) -> np.ndarray:
    """Whether `find_entities` joins each token to the one before it. `sentences` holds indices into `tags`."""
    types, _ = numbered(tag[2:] for tag in tags)
    opens = np.where([tag.startswith(("B", "I")) for tag in tags], types, -1)
    joins = np.where([tag.startswith(("I", "E", "L")) for tag in tags], types, -2)
    joined = np.roll(opens[sentences.values], 1) == joins[sentences.values]
    joined[sentences.bounds[:-1]] = False
    return joined


def spell(entities: Iterable[Entity], length: int, scheme: str) -> list[str]:
    """The one valid sequence of `length` tags that marks the entities."""
    first, inner, last, single = SCHEMES[scheme]
    tags = [OUTSIDE] * length
    for kind, start, end in entities:
        prefixes = single if end - start == 1 else first + inner * (end - start - 2) + last
        tags[start:end] = [_tag(prefix, kind) for prefix in prefixes]
    return tags


def all_tags(types: Iterable[str], scheme: str) -> list[str]:
    """Every tag that `spell` can write for these types."""
    return [OUTSIDE, *(_tag(prefix, kind) for kind in types for prefix in dict.fromkeys(SCHEMES[scheme]))]


def allowed_pairs(tags: Sequence[str], scheme: str) -> list[list[bool]]:
    """Whether the column's tag may follow the row's. A last row and column are the sentence's edges."""
    _, _, last, single = SCHEMES[scheme]

    def allowed(before: str, after: str) -> bool:
        if after[0] in "IEL":
            return before[0] in "BI" and before[2:] == after[2:]
        return before[0] in (OUTSIDE, last, single)

    edged = [*tags, OUTSIDE]
    return [[allowed(before, after) for after in edged] for before in edged]


def _tag(prefix: str, kind: str) -> str:
    return f"{prefix}-{kind}" if kind else prefix
