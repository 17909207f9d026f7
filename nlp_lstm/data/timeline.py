"""The even steps on which a series' dates lie."""

from dataclasses import dataclass, replace
from datetime import timedelta, timezone
from typing import Self

import numpy as np

SECOND = 10**6
_HOUR, _DAY = 3600 * SECOND, 86400 * SECOND
# Clocks drift: a date may miss its step by this share of a step.
_SLACK = 0.25
# A longer one has to be asked for.
LONGEST_SEASON = 400


@dataclass(frozen=True)
class Dates:
    # Microseconds since 1970, or millionths where the "dates" are plain numbers, such as years or steps.
    ticks: np.ndarray
    are_numbers: bool = False
    # The offset from UTC in which they are given, in seconds, if they name one.
    offset: int | None = None

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, ticks=self.ticks[rows])

    @property
    def keep_time_of_day(self) -> bool:
        return not self.are_numbers and not np.ptp(self.ticks % _DAY)

    @property
    def days(self) -> np.ndarray:
        return (self.ticks // _DAY).astype("M8[D]")

    @property
    def end_months(self) -> bool:
        return bool(((self.days + 1).astype("M8[M]") != self.days.astype("M8[M]")).all())


@dataclass(frozen=True)
class Spacing:
    """`step` counts the ticks of a "time" or "number", or each "month" or "weekday"."""

    unit: str
    step: int

    @classmethod
    def fit(cls, dates: Dates) -> Self:
        """The usual distance between two or more different dates, which are in order."""
        unit = "number" if dates.are_numbers else "time"
        if dates.keep_time_of_day:
            days = dates.days
            apart = np.diff(days).astype(np.int64)
            if apart.min() >= 28 and (dates.end_months or not np.ptp(days - days.astype("M8[M]"))):
                unit = "month"
            elif _usual(apart) == 1 and np.is_busday(days).all() and (apart > 2).any():
                unit = "weekday"
        return cls(unit, _usual(np.diff(cls(unit, 1)._counts(dates))))

    def steps_between(self, dates: Dates) -> np.ndarray:
        """From each date to the next, and 0 where that is no whole number of steps."""
        exact = np.diff(self._counts(dates)) / self.step
        steps = np.rint(exact).astype(np.int64)
        fits = np.abs(exact - steps) <= _SLACK
        if self.unit == "weekday":
            fits &= np.is_busday(dates.days[1:])
        return steps * fits

    def number_of_last(self, dates: Dates) -> int:
        """The steps from the start of 1970 to the last date."""
        return int(self._counts(dates[-1:])[0] + int(self.step * _SLACK)) // self.step

    def spell(self, dates: Dates, steps: np.ndarray) -> list[str] | list[float]:
        """The dates that lie so many `steps` after the last of `dates`, in ISO 8601."""
        ticks = dates.ticks[-1] + steps * self.step
        if self.unit == "number":
            return (ticks / SECOND if (ticks % SECOND).any() else ticks // SECOND).tolist()
        if self.unit != "time":
            last = dates.days[-1]
            if self.unit == "weekday":
                days = np.busday_offset(last, steps * self.step, roll="backward")
            else:
                months = last.astype("M8[M]") + steps * self.step
                days = (months + 1).astype("M8[D]") - 1
                if not dates.end_months:
                    days = np.minimum(days, months.astype("M8[D]") + (last - last.astype("M8[M]")))
            ticks = days.astype(np.int64) * _DAY + dates.ticks[-1] % _DAY
        moments = ticks.astype("M8[us]")
        if not (ticks % _DAY).any() and (self.unit != "time" or not self.step % _DAY):
            return moments.astype("M8[D]").astype(str).tolist()
        zone = "" if dates.offset is None else str(timezone(timedelta(seconds=dates.offset)))[3:] or "Z"
        shown = moments if (ticks % SECOND).any() else moments.astype("M8[s]")
        return [moment + zone for moment in shown.astype(str).tolist()]

    @property
    def season(self) -> int | None:
        """The steps in the larger unit of the calendar in which such series usually repeat."""
        if self.unit != "time":
            return {"weekday": 5, "month": 12}.get(self.unit, 0) // self.step or None
        if self.step == 7 * _DAY:
            return 52
        cycles = (cycle for cycle in (7 * _DAY, _DAY, _HOUR, 60 * SECOND) if not cycle % self.step)
        seasons = [cycle // self.step for cycle in cycles if cycle < 7 * _DAY or self.step == _DAY]
        return next((season for season in seasons if 1 < season <= LONGEST_SEASON), None)

    def __str__(self) -> str:
        count, unit = self.step, self.unit
        if unit == "number":
            return f"{count / SECOND:g}"
        if unit == "time":
            sizes = {"day": _DAY, "hour": _HOUR, "minute": 60 * SECOND}
            unit = next((name for name, size in sizes.items() if not count % size), "second")
        size = 1 if self.unit != "time" else sizes.get(unit, SECOND)
        return f"{count / size:g} {unit}{'s' * (count != size)}"

    def _counts(self, dates: Dates) -> np.ndarray:
        if self.unit == "month":
            return dates.days.astype("M8[M]").astype(np.int64)
        return np.busday_count("1970-01-01", dates.days) if self.unit == "weekday" else dates.ticks


def _usual(distances: np.ndarray) -> int:
    return int(np.quantile(distances, 0.5, method="lower"))
