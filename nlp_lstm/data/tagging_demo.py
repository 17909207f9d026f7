"""Generated sentences about travel, with places, dates and food as entities.

A list of words cannot tag them: most places and dishes are made-up words that occur once, and words such as
May, Turkey and Nice are entities only in some sentences.
"""

import random
from collections.abc import Iterator

from nlp_lstm.data.entities import Entity, spell
from nlp_lstm.data.tagged_sentences import TaggedSentence

_SIZES = {"train": 1200, "val": 200, "test": 200}
_CLAUSES = (
    "we flew from PLACE to PLACE on DATE",
    "the train to PLACE leaves on DATE",
    "they ate FOOD in PLACE",
    "I ordered FOOD and FOOD",
    "we may march to PLACE in DATE",
    "FOOD tastes best with FOOD",
    "PLACE is a long way from PLACE",
    "DATE is a nice time to visit PLACE",
    "she moved to PLACE in DATE",
    "he did n't like the FOOD",
    "the hotel in PLACE serves FOOD",
    "it 's cold in PLACE until DATE",
    "nice weather is rare in DATE",
    "may I have some FOOD",
    "WHO VERB to PLACE WHEN",
    "WHO VERB from PLACE on DATE",
    "WHO can fly to PLACE , PLACE or PLACE",
    "WHO did n't eat FOOD WHEN",
    "WHO will eat FOOD in PLACE , PLACE",
    "can WHO cook FOOD for the THING on DATE",
    "WHO VERB to the THING WHEN",
    "the THING was QUALITY",
    "is the THING in PLACE QUALITY",
    "a QUALITY THING near PLACE sells QUALITY FOOD",
)
# Words that are not entities, so that the model does not take every other word for one.
_FILLERS = {
    "WHO": "I|you|we|they|my friends|our neighbours|some students|the crew|two cousins|everyone",
    "VERB": "went|drove|walked|sailed|travelled|returned|hurried|cycled|came|will go|want to fly|must ride",
    "WHEN": "again|early|twice|at last|by accident|after work|before lunch|without us|very often|as usual",
    "THING": "museum|market|station|harbour|beach|party|school|shop|office|festival|airport|bridge|garden",
    "QUALITY": "closed|nice|small|busy|cheap|famous|quiet|new|old|lovely|expensive|good|terrible|warm",
}
_PLACES = ("Paris", "Lima", "Cairo", "Oslo", "Nice", "Turkey", "Kyoto", "New York", "Cape Town", "Sri Lanka")
_FOODS = ("rice", "turkey", "bread", "dates", "noodles", "fish", "ice cream", "apple pie", "onion soup")
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"


def generate_sentences(split: str) -> Iterator[TaggedSentence]:
    generator = random.Random(split)
    for number in range(1, _SIZES[split] + 1):
        clauses = generator.sample(_CLAUSES, generator.choice((1, 1, 2)))
        words: list[str] = []
        entities = []
        for part in generator.choice((" , and ", " , but ", " because ")).join(clauses).split():
            name = _name(part, generator).split() if part in ("PLACE", "FOOD", "DATE") else []
            if name:
                entities.append(Entity(part, len(words), len(words) + len(name)))
            words += name or generator.choice(_FILLERS.get(part, part).split("|")).split()
        words[0] = words[0].capitalize()
        words += generator.choice((["."], ["."], ["!"], ["?"], []))
        yield TaggedSentence(
            words, spell(entities, len(words), "BIO"), f"generated {split} sentence {number}"
        )


def _name(kind: str, generator: random.Random) -> str:
    pick = generator.choice
    if kind == "DATE":
        month, day, year = pick(_MONTHS.split()), generator.randint(1, 28), generator.randint(1950, 2049)
        return pick(
            (month, pick(_DAYS.split()), f"{day} {month}", f"{month} {year}", f"{day} {month} {year}")
        )
    word = "".join(
        pick("bcdfghklmnprstvwz") + pick("aeiou") + pick(("", "", *"lnrs")) for _ in range(pick((2, 3)))
    )
    if kind == "FOOD":
        return pick((pick(_FOODS), pick(_FOODS), word, f"{word} soup", f"fried {word}"))
    return pick((pick(_PLACES), word.title(), word.title(), f"Port {word.title()}", f"{word.title()} Bay"))
