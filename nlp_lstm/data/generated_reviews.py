"""The classifier's demo: generated one-line reviews, whose words alone do not give their label.

"Not" reverses an opinion, and of two opinions the one after "but", or outside "although", decides.
"""

import random
from functools import cache

_SIZES = {"train": 6000, "val": 500, "test": 500}
_THINGS = "film movie plot story acting cast music ending script book show food service room".split()  # noqa: SIM905
_OPINIONS = {
    "positive": "good great fine lovely wonderful excellent brilliant enjoyable funny amazing nice superb",
    "negative": "bad awful dull boring terrible poor weak dreadful horrible tedious silly disappointing",
    "neutral": "average ordinary okay middling passable",
}
_VERBS = {"positive": ("like", "love", "enjoy"), "negative": ("hate", "dislike", "regret")}
_OPPOSITE = {"positive": "negative", "negative": "positive"}
_CONTRASTS = (
    "{other}, but {main}",
    "{other} but {main}",
    "{other}, yet {main}",
    "although {other}, {main}",
    "{main}, although {other}",
    "{main}, even though {other}",
)


@cache
def generate_reviews() -> dict[str, list[tuple[str, str]]]:
    """Texts with their labels, for each split. No text occurs twice."""
    generator = random.Random(0)
    reviews: dict[str, str] = {}
    while len(reviews) < sum(_SIZES.values()):
        label, other = generator.sample(list(_OPINIONS), 2)
        text = _clause(generator, label)
        if generator.random() < 0.75:
            text = generator.choice(_CONTRASTS).format(main=text, other=_clause(generator, other))
        reviews[text + generator.choice(["", ".", "!"])] = label
    shuffled = generator.sample(list(reviews.items()), len(reviews))
    return {split: [shuffled.pop() for _ in range(size)] for split, size in _SIZES.items()}


def _clause(generator: random.Random, label: str) -> str:
    choose = generator.choice
    negated = label in _OPPOSITE and generator.random() < 0.4
    said, thing = _OPPOSITE[label] if negated else label, choose(_THINGS)
    if said in _VERBS and generator.random() < 0.25:
        verb = choose(_VERBS[said])
        past = verb + {"e": "d", "t": "ted"}.get(verb[-1], "ed")
        denials = [f"{denial} {verb}" for denial in ("did not", "didn't", "do not", "don't")]
        action = choose(denials if negated else [verb, past, f"really {past}"])
        return f"I {action} {choose(['it', f'the {thing}', f'this {thing}'])}"
    quality = choose(["", "", "", "very ", "really ", "so "]) + choose(_OPINIONS[said].split())
    phrase = f"{'an' if quality[0] in 'aeiou' else 'a'} {quality} {thing}"
    if generator.random() < 0.3:
        return ("not " if negated else "") + choose([quality, phrase])
    link = choose(["is not", "was not", "isn't", "wasn't", "was never"] if negated else ["is", "was"])
    return choose([f"the {thing} {link} {quality}", f"it {link} {quality}", f"this {link} {phrase}"])
