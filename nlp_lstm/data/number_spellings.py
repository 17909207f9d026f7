"""Numbers as people write them: with a decimal point or comma, and with or without thousands separators."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import compress, filterfalse
from typing import Any

import numpy as np

from nlp_lstm.data.packed_cells import PackedCells, holds_plain_numbers
from nlp_lstm.errors import UserError

DECIMALS = ("point", "comma")
_MISSING = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "-", "--", "?", "."))
# Units at either end are dropped, so 5% is 5.
_CURRENCIES = "$£¥฿" + "".join(map(chr, range(0x20A0, 0x20C1)))  # Unicode's block of them has € and ₹.
_UNITS = _CURRENCIES + "% \t\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_GROUPERS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_SHORT_VECTOR = 8192


def _spelling(decimal: str, thousands: str) -> tuple[re.Pattern[str], dict[int, int | None]]:
    group = f"[{thousands}{_GROUPERS}]"
    # India groups all but the last three digits in pairs.
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    pattern = rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return re.compile(pattern), str.maketrans(decimal, ".", thousands + _GROUPERS)


_SPELLINGS = {"point": _spelling(".", ","), "comma": _spelling(",", ".")}
_SIMPLE = re.compile(r"-?[0-9]{1,99}(?:[.,][0-9]*)?")
_PLAIN = {"point": re.compile(r"[-+.0-9eE ]*"), "comma": re.compile(r"[-+,0-9eE ]*")}
# The missing values that programs write.
_PLAIN_GAPS = frozenset(("", "NA", "NaN", "nan", "null", "NULL", "N/A", "#N/A", "?", "-"))
_CHOOSE = (
    "Name the decimal mark, point or comma, with data.decimal when training or --decimal when using a model"
)


def is_missing(text: str) -> bool:
    return text.strip().casefold() in _MISSING


def sum_of_squares(values: np.ndarray) -> float:
    # For a long vector BLAS wakes its threads, which then spin for a while and take the cores from torch's.
    flat = values.ravel("K")
    return np.vdot(flat, flat) if flat.size < _SHORT_VECTOR else np.einsum("i,i", flat, flat)


def is_complete(values: np.ndarray) -> bool:
    """A quick test, which values that are missing, infinite or vast fail."""
    return math.isfinite(sum_of_squares(values))


def read_number(text: str, decimal: str) -> float | None:
    """NaN for a missing value, and None for what is no finite number."""
    if is_missing(text):
        return math.nan
    digits = text.strip(_UNITS)
    if digits.startswith("(") and digits.endswith(")"):  # As in accounts.
        digits = "-" + digits[1:-1].strip(_UNITS)
    negative = digits.startswith(("-", "\N{MINUS SIGN}"))
    digits = digits[negative or digits.startswith("+") :].lstrip(_UNITS)
    pattern, plain = _SPELLINGS[decimal]
    if not pattern.fullmatch(digits) or math.isinf(value := float(digits.translate(plain))):
        return None
    return -value if negative else value


def is_number(text: str) -> bool:
    if _SIMPLE.fullmatch(text):
        return True
    return not is_missing(text) and any(read_number(text, decimal) is not None for decimal in DECIMALS)


def holds_numbers(texts: Sequence[str]) -> bool:
    """Whether most values do, so that a slip in a column of numbers is reported rather than the column dropped."""
    if holds_plain_numbers(texts):
        return True
    present = list(filterfalse(set(filter(is_missing, set(texts))).__contains__, texts))
    sample = present[:: 1 + len(present) // 200]
    return 2 * sum(map(is_number, sample)) > len(sample)


def shown_decimal(shown: Iterable[str | None]) -> str | None:
    """The decimal mark of a table, if all of its columns that show one agree."""
    marks = set(filter(None, shown))
    return marks.pop() if len(marks) == 1 else None


def plain_numbers(texts: Sequence[str], decimal: str) -> np.ndarray | None:
    """The values, if all are spelt as a program would. That is common, and many times quicker to read."""
    if isinstance(texts, PackedCells) and texts.numbers is not None:
        return None if decimal == "comma" and texts.has(".") else texts.numbers
    if not all(each in _PLAIN_GAPS or _PLAIN[decimal].fullmatch(each) for each in texts[:3]):
        return None
    texts = list(texts)
    present: Any = slice(None)
    values = np.full(len(texts), np.nan)
    if not _PLAIN_GAPS.isdisjoint(texts):
        present = [text not in _PLAIN_GAPS for text in texts]
        texts = list(compress(texts, present))
    if not _PLAIN[decimal].fullmatch(whole := "".join(texts)):
        return None
    try:
        values[present] = "\n".join(texts).replace(",", ".").split("\n") if "," in whole else texts
    except ValueError:
        return None
    return None if np.isinf(values).any() else values


class NumberColumn:
    """One column, which keeps to one decimal mark. `place` names a row in messages."""

    def __init__(
        self,
        name: str,
        texts: Sequence[str],
        place: Callable[[int], str],
        decimal: str | None = None,
        advice: str = "Mend it, or leave it empty",
    ) -> None:
        self._readings: dict[str, np.ndarray] = {}
        stops = []
        for mark in DECIMALS if decimal is None else [decimal]:
            if (plain := plain_numbers(texts, mark)) is not None:
                self._readings[mark] = plain
                continue
            values: list[float] = []
            for text in texts:
                if (value := read_number(text, mark)) is None:
                    stops.append((len(values), mark))
                    break
                values.append(value)
            else:
                self._readings[mark] = np.array(values, np.float64)
        if not self._readings:
            row, mark = max(stops)
            cause = f"is not a number. {advice}"
            if is_number(texts[row]):
                cause = f"does not fit the decimal {mark} that this column is read with"
            raise UserError(f"{place(row)}: {texts[row][:60]!r} in {name!r} {cause}.")
        first, *others = self._readings.values()
        # The mark, if the column shows it.
        self.decimal = None if others else next(iter(self._readings))
        # The first value such as 1,234, in a column with nothing to tell the mark by.
        self.doubtful, self.doubt = "", ""
        if others and len(differing := np.flatnonzero(np.abs(first - others[0]) > 0)):
            row = int(differing[0])
            self.doubtful = texts[row]
            self.doubt = f"{place(row)}: {texts[row]!r} in {name!r} could be {first[row]:.15g} or {others[0][row]:.15g}"

    def values(self, likely_decimal: str | None, advice: str = _CHOOSE) -> np.ndarray:
        """With NaN where one is missing. A point that may be either mark is a decimal one."""
        if likely_decimal is None and "," in self.doubtful:
            raise UserError(f"{self.doubt}. {advice}.")
        return self._readings[self.decimal or likely_decimal or "point"]
