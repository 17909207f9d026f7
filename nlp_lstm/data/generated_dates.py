"""The translator's demo: generated dates in many spellings, each with its ISO form."""

import random
from datetime import date, timedelta
from functools import cache

_SIZES = {"train": 2400, "val": 300, "test": 300}
_FIRST, _LAST = date(1970, 1, 1), date(2039, 12, 31)
# Written out, as those of `calendar` follow the locale.
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_GERMAN = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember".split()  # noqa: SIM905
_FRENCH = "janvier février mars avril mai juin juillet août septembre octobre novembre décembre".split()  # noqa: SIM905
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# Numbers between slashes start with the month, and those between dots with the day.
_SPELLINGS = (
    "{day} {name} {year}",
    "{day} {name:.3} {year}",
    "{name} {day}, {year}",
    "{name:.3} {ordinal} {year}",
    "the {ordinal} of {name}, {year}",
    "{weekday}, {name} {ordinal}, {year}",
    "{weekday:.3} {day} {name:.3} {year}",
    "{month}/{day}/{year}",
    "{day:02}.{month:02}.{year}",
    "{day}. {german} {year}",
    "le {day} {french} {year}",
)


@cache
def generate_dates() -> dict[str, list[tuple[str, str]]]:
    """Spellings with their ISO forms, for each split. No date occurs twice."""
    generator = random.Random(0)
    offsets = generator.sample(range((_LAST - _FIRST).days + 1), sum(_SIZES.values()))
    days = [_FIRST + timedelta(offset) for offset in offsets]
    pairs = [(_spell(day, generator.choice(_SPELLINGS)), day.isoformat()) for day in days]
    return {split: [pairs.pop() for _ in range(size)] for split, size in _SIZES.items()}


def _spell(day: date, spelling: str) -> str:
    ending = "th" if 11 <= day.day <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(day.day % 10, "th")
    return spelling.format(
        day=day.day,
        month=day.month,
        year=day.year,
        ordinal=f"{day.day}{ending}",
        weekday=_WEEKDAYS[day.weekday()],
        name=_MONTHS[day.month - 1],
        german=_GERMAN[day.month - 1],
        french=_FRENCH[day.month - 1],
    )
