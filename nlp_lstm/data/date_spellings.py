"""Dates as people write them. A whole column is read in one order of day and month, which is never a silent guess."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import filterfalse, pairwise
from typing import Any

import numpy as np

from nlp_lstm.data.number_spellings import NumberColumn, is_number
from nlp_lstm.data.ragged import numbered
from nlp_lstm.data.timeline import SECOND, Dates, Spacing
from nlp_lstm.errors import UserError

# A column of plain numbers holds the dates only under one of these names.
DATE_NAMES = (
    *("date", "datetime", "timestamp", "time", "ds", "t", "step", "index", "period"),
    *("year", "quarter", "month", "week", "day", "hour"),
)
ORDERS = ("dmy", "mdy", "ymd")
_MEANINGS = {"dmy": "the day first", "mdy": "the month first", "ymd": "the year first"}
# In English, German, French and Spanish, without accents. Any start of three letters or more stands for a name.
_MONTHS = (
    *("january januar janvier enero", "february februar fevrier febrero", "march marz mrz mars marzo"),
    *("april avril abril", "may mai mayo", "june juni juin junio", "july juli juillet julio"),
    *("august aout agosto", "september septembre septiembre", "october oktober octobre octubre"),
    *("november novembre noviembre", "december dezember decembre diciembre"),
)
_FILLERS = re.compile(
    r"\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|the|of|de|at)\b|(?<=\d)(?:st|nd|rd|th|er)\b"
)
CLOCK = re.compile(
    r"(?:t|(?<![\d:]))(\d\d?):(\d\d)(?::(\d\d)([.,]\d+)?)? ?([ap])?(?:\.?m\.?)? ?(z|utc|gmt)?([-+]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
_QUARTER = re.compile(r"(\d{4})[-/ ]?q([1-4])|q([1-4])[-/ ]?(\d{4})")
_PACKED = re.compile(r"((?:1[89]|2[01])\d\d)(0[1-9]|1[0-2])(\d\d)?")
_MONTH_AND_TWO_DIGITS = re.compile(r"(\D+)\d\d|\d\d(\D+)")
_UNIX = re.compile(r"(\d{10})(\d{3})?")
_EPOCH, _TICK = datetime(1970, 1, 1), timedelta(microseconds=1)
_END = (datetime.max - _EPOCH) // _TICK + 1
# No date or offset has so many ticks.
_UNREAD = _NO_ZONE = 2**61
_DIGIT = re.compile(r"\d")
_ISO = re.compile(r"\d{4}[-/]\d\d[-/]\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?")
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


@dataclass(frozen=True)
class DateColumn:
    dates: Dates
    # The order of day and month, where it mattered.
    order: str | None = None
    # What to tell the user, if the dates alone did not settle that.
    note: str | None = None


def is_date(text: str) -> bool:
    """A plain number is none, though a column of them may be chosen as dates."""
    if is_number(text) or (text.isascii() and not _DIGIT.search(text)):
        return False
    return any(_is_moment(text.strip(), order) for order in ORDERS)


def read_dates(
    name: str, texts: Sequence[str], place: Callable[[int], str], order: str | None, likely_order: str | None
) -> DateColumn:
    """`order` is the user's choice, and `likely_order` is used where the dates allow several."""
    texts = list(map(str.strip, texts))
    if (ticks := _iso_ticks(texts)) is not None:
        return DateColumn(Dates(ticks), order)
    distinct = list(dict.fromkeys(texts))
    if all(map(is_number, distinct)) and not all(
        _is_moment(text, "ymd") if _PACKED.fullmatch(text) else _UNIX.fullmatch(text) for text in distinct
    ):
        numbers = NumberColumn(name, texts, place).values(None)
        if np.abs(numbers).max() * SECOND >= 2**62:
            raise UserError(f"{place(int(np.abs(numbers).argmax()))}: the number in {name!r} is no date.")
        return DateColumn(Dates(np.rint(numbers * SECOND).astype(np.int64), are_numbers=True))

    # Jan-20 is a month of 2020, unless Jan-21 comes next.
    names = [match[1] or match[2] for match in map(_MONTH_AND_TWO_DIGITS.fullmatch, distinct) if match]
    if 2 * sum(left == right for left, right in pairwise(names)) > len(names):
        raise UserError(
            f"{place(0)}: the dates in {name!r}, such as {texts[0]!r}, need a year of four digits."
        )
    days, clocks = zip(*map(_day_and_clock, texts), strict=True)
    times, offsets = _read_each(clocks, _read_clock, (_UNREAD, _UNREAD)).T
    readings: dict[str, np.ndarray] = {}
    stops = []
    for each in ORDERS if order is None else [order]:
        midnights = _read_each(days, partial(_read_midnight, order=each), _UNREAD)
        if (unread := (midnights == _UNREAD) | (times == _UNREAD) | (midnights + times >= _END)).any():
            stops.append((int(unread.argmax()), each))
        else:
            readings[each] = midnights + times
    if not readings:
        row, each = max(stops)
        cause = f"does not fit the other dates, which are read with {_MEANINGS[each]}"
        if not is_date(texts[row]):
            cause = "is not a date. Write it as 2024-03-31 or 2024-03-31 14:30"
        raise UserError(f"{place(row)}: {texts[row][:60]!r} in {name!r} {cause}.")

    found = {each: _as_dates(local, offsets, place) for each, local in readings.items()}
    first, *others = found
    differs = np.any([found[each].ticks != found[first].ticks for each in found], axis=0)
    if not differs.any():
        return DateColumn(found[first], None if len(others) == len(ORDERS) - 1 else first)
    row = int(differs.argmax())
    meanings = " or ".join(dict.fromkeys(str(Dates(local).days[row]) for local in readings.values()))
    doubt = f"{place(row)}: {texts[row]!r} could be {meanings}"
    choose = f"data.date_order when training or --date-order when using a model: {' or '.join(found)}"
    even = [each for each in found if _is_even(found[each])]
    if likely_order in found and (likely_order in even or not even):
        chosen, reason = likely_order, "as in training"
    elif len(even) == 1:
        chosen, reason = even[0], "as only that spaces them evenly"
    elif "dmy" in found and re.match(r"\d+\. ?\d+\.", texts[row]):
        chosen, reason = "dmy", "as is usual with dots"
    else:
        raise UserError(f"{doubt}. Name the order with {choose}.")
    note = f"{doubt}. The dates are read with {_MEANINGS[chosen]}, {reason}. To choose, use {choose}."
    return DateColumn(found[chosen], chosen, note)


def _is_even(dates: Dates) -> bool:
    """Whether there is next to no gap. Swapping day and month leaves one after every 12 dates."""
    distinct = Dates(np.unique(dates.ticks))
    if len(distinct.ticks) < 2:
        return True
    steps = Spacing.fit(distinct).steps_between(distinct)
    return bool(steps.all() and steps.sum() <= 1.2 * len(steps))


def _iso_ticks(texts: Sequence[str]) -> np.ndarray | None:
    """If all have the same one of the commonest forms, which NumPy reads many times quicker."""
    if not _ISO.fullmatch(texts[0]) or not (whole := "\n".join(texts)).isascii():
        return None
    forms = f"{whole}\n".encode().translate(_ZEROS)
    if forms != forms[: len(texts[0]) + 1] * len(texts):
        return None
    try:
        ticks = np.array(whole.replace("/", "-").split("\n") if "/" in texts[0] else texts, "M8[us]").astype(
            np.int64
        )
    except ValueError:
        return None
    return ticks if ticks.min() >= (datetime.min - _EPOCH) // _TICK else None


def _as_dates(ticks: np.ndarray, offsets: np.ndarray, place: Callable[[int], str]) -> Dates:
    local, zoned = Dates(ticks), offsets != _NO_ZONE
    if (differs := zoned != zoned[0]).any():
        raise UserError(f"{place(int(differs.argmax()))}: some dates name a time zone, and some do not.")
    if not zoned[0]:
        return local
    latest = offsets[(ticks - offsets).argmax()]
    # Days keep their local time when the clocks change, and hours do not.
    return Dates(ticks if local.keep_time_of_day else ticks - offsets + latest, offset=int(latest) // SECOND)


def _read_each(texts: Sequence[str], read: Callable[[str], Any], unread: Any) -> np.ndarray:
    """Each distinct text is read once, and none after the first that cannot be, which gives `unread`."""
    numbers, distinct = numbered(texts)
    values = [unread] * len(distinct)
    with suppress(ValueError, OverflowError):
        for number, text in enumerate(distinct):
            values[number] = read(text)
    return np.array(values, np.int64)[numbers]


def _is_moment(text: str, order: str) -> bool:
    day, clock = _day_and_clock(text)
    try:
        return _read_clock(clock)[0] + _read_midnight(day, order) < _END
    except (ValueError, OverflowError):
        return False


def _day_and_clock(text: str) -> tuple[str, str]:
    if ":" in text and (clock := CLOCK.search(text)):
        return text[: clock.start()], clock[0]
    return ("1970-01-01", text) if _UNIX.fullmatch(text) else (text, "")


def _read_clock(text: str) -> tuple[int, int]:
    """The ticks since midnight, and those of the offset from UTC. Raises ValueError."""
    if unix := _UNIX.fullmatch(text):
        return int(unix[1]) * SECOND + int(unix[2] or 0) * 1000, 0
    if (clock := CLOCK.match(text)) is None:
        return 0, _NO_ZONE
    hour, minute, second, fraction, half, utc, offset = clock.groups("")
    since_midnight = timedelta(
        hours=int(hour) % 12 + 12 * (half in "pP") if half else int(hour),
        minutes=int(minute),
        seconds=float(f"{second or 0}.{fraction[1:]}"),
    )
    if (half and not 0 < int(hour) <= 12) or since_midnight > timedelta(days=1) or int(minute) > 59:
        raise ValueError(text)
    zone = time.fromisoformat(f"00:00{offset or 'Z' * bool(utc)}").utcoffset()
    return since_midnight // _TICK, _NO_ZONE if zone is None else zone // _TICK


def _read_midnight(text: str, order: str) -> int:
    return (_read_day(text, order) - _EPOCH.date()) // _TICK


def _read_day(text: str, order: str) -> date:
    """Raises ValueError. A month or a quarter stands for its first day."""
    if not text.isascii():
        text = "".join(filterfalse(unicodedata.combining, unicodedata.normalize("NFKD", text)))
    text = _FILLERS.sub(" ", text.casefold()).strip(" ,")
    if packed := _PACKED.fullmatch(text):
        return date(int(packed[1]), int(packed[2]), int(packed[3] or 1))
    if quarter := _QUARTER.fullmatch(text):
        return date(int(quarter[1] or quarter[4]), 3 * int(quarter[2] or quarter[3]) - 2, 1)
    if re.fullmatch(r"\d{4}-?w\d\d(-?\d)?", text):
        return date.fromisoformat(text.upper())
    parts = re.findall(r"\d+|[^\d\s,./-]+", text)
    numbers = [part for part in parts if part.isdecimal()]
    if len(parts) == len(numbers) + 1:
        month = _month(next(part for part in parts if not part.isdecimal()))
        if len(numbers) == 1:
            return date(_year(numbers[0]), month, 1)
        year_first = bool(numbers) and len(numbers[0]) == 4
        day, year = numbers[::-1] if year_first else numbers
        return date(_year(year), month, int(day))
    if len(parts) == len(numbers) == 2 and max(map(len, numbers)) == 4:
        number, year = sorted(numbers, key=len)
        return date(int(year), int(number), 1)
    fields = dict(zip("ymd" if parts and len(parts[0]) == 4 else order, parts, strict=True))
    return date(_year(fields["y"]), int(fields["m"]), int(fields["d"]))


def _month(word: str) -> int:
    (month,) = (
        number for number, names in enumerate(_MONTHS, 1) if len(word) >= 3 and f" {word}" in f" {names}"
    )
    return month


def _year(digits: str) -> int:
    """Two digits are a year from 1969 to 2068, as in POSIX."""
    if len(digits) not in (2, 4):
        raise ValueError(digits)
    return int(digits) if len(digits) == 4 else 1969 + (int(digits) - 69) % 100
