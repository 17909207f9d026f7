"""From a sheet of text to numbers on even steps, in the order of time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nlp_lstm.checks import check_choice
from nlp_lstm.data.date_spellings import CLOCK, DATE_NAMES, ORDERS, is_date, read_dates
from nlp_lstm.data.number_spellings import (
    DECIMALS,
    NumberColumn,
    holds_numbers,
    is_complete,
    is_missing,
    is_number,
    shown_decimal,
)
from nlp_lstm.data.ragged import numbered
from nlp_lstm.data.sheets import Sheet
from nlp_lstm.data.table_layout import is_unnamed, name_key
from nlp_lstm.data.timeline import Dates, Spacing
from nlp_lstm.errors import UserError

NO_DATES = "none"
_DUPLICATES = ("error", "mean", "sum", "last")
# Gaps that make a series this many times longer come from a wrong date.
_MOST_STEPS_A_ROW = 10
_MOST_NOTES = 10


@dataclass(frozen=True)
class SeriesFormat:
    """How tables are read. What is None is found in the first one, and then holds for the rest."""

    target_columns: Sequence[str] | None = None
    date_column: str | None = None
    series_column: str | None = None
    duplicates: str = "error"
    decimal: str | None = None
    date_order: str | None = None
    # What the training data showed. These settle only what another table leaves open.
    likely_decimal: str | None = None
    likely_date_order: str | None = None
    spacing: Spacing | None = None

    def __post_init__(self) -> None:
        check_choice("data.duplicates", self.duplicates, _DUPLICATES)
        if self.decimal is not None:
            check_choice("The decimal mark", self.decimal, DECIMALS)
        if self.date_order is not None:
            check_choice("The date order", self.date_order, ORDERS)


@dataclass(frozen=True)
class Recording:
    """The target columns over one stretch of time."""

    # Names it in messages.
    name: str
    # [T, C], with NaN where a value is missing.
    values: np.ndarray
    dates: Dates | None = None
    spacing: Spacing | None = None
    # Its value in the series column.
    key: str | None = None

    def dates_of(self, rows: np.ndarray) -> list[str] | list[float] | None:
        """Rows may lie beyond the end."""
        if self.dates is None or self.spacing is None:
            return None
        return self.spacing.spell(self.dates, rows + 1 - len(self.values))

    def phases_of(self, rows: np.ndarray, season: int) -> np.ndarray:
        """Each row's place in the season, such as its hour of the day. Without dates it is 0."""
        if self.dates is None or self.spacing is None:
            return np.zeros_like(rows)
        return (self.spacing.number_of_last(self.dates) + rows + 1 - len(self.values)) % season


class SeriesReader:
    """`format` grows more definite with the first sheet. `notes` collects what the user should know."""

    def __init__(self, format: SeriesFormat, is_settled: bool = False) -> None:
        self.format, self._is_settled = format, is_settled
        self.notes: list[str] = []

    def read(self, sheet: Sheet) -> list[Recording]:
        """One recording, or one for each value of the series column."""
        key_column = self.format.series_column
        if key_column is not None and (not self._is_settled or sheet.has(key_column)):
            key_column = sheet.column(key_column, "data.series_column")
        else:
            key_column = None
        date_columns = self._date_columns(sheet, key_column)
        targets = self._targets(sheet, [*date_columns, key_column])
        values = self._numbers(sheet, targets)
        filled = _have_values(values)
        if not filled.any():
            raise UserError(f"{sheet.name} holds no values.")
        # A row without values is a gap, unless it also lacks its date or its series.
        for row in np.flatnonzero(~filled).tolist():
            cells = [sheet.columns[name][row] for name in date_columns[:1]]
            has_key = key_column is None or bool(sheet.columns[key_column][row].strip())
            filled[row] = has_key and all(is_number(cell) or is_date(cell) for cell in cells)
        rows = np.flatnonzero(filled)
        dates = self._dates(sheet, date_columns, rows) if date_columns else None
        groups: dict[str | None, np.ndarray] = {None: np.arange(len(rows))}
        if key_column is not None:
            groups = _groups(_cells(sheet.columns[key_column], rows))
        if "" in groups:
            raise UserError(f"{sheet.place(rows[groups[''][0]])}: {key_column!r} is empty.")

        recordings = {}
        for key in sorted(groups, key=lambda key: -len(groups[key])):  # The longest shows the spacing best.
            members = groups[key]
            name = sheet.name if key is None else f"series {key!r} of {sheet.name}"
            recording = Recording(name, _taken(values, rows[members]), key=key)
            if dates is not None:
                recording = self._on_steps(recording, dates[members], rows[members], sheet.place)
            recordings[key] = self._trimmed(recording)
        if not self._is_settled:
            if not sheet.has_header and len(sheet.columns) > 1:
                self.notes.append(f"The columns of {sheet.name} are named 1 to {len(sheet.columns)}.")
            date_column = date_columns[0] if date_columns else NO_DATES
            self.format = replace(self.format, target_columns=targets, date_column=date_column)
            self._is_settled = True
        return [recordings[key] for key in groups]

    def read_array(self, given: object) -> np.ndarray | None:
        """The values that `read` would find in a full array of just the target columns, with none spelt out."""
        if type(given) is not np.ndarray or given.dtype.kind not in "iuf" or given.ndim not in (1, 2):
            return None
        if not given.size or given.size != len(given) * self._array_columns:
            return None
        values = given.reshape(len(given), -1).astype(np.float64)
        return values if is_complete(values) else None

    @cached_property
    def _array_columns(self) -> int:
        """How many an array needs for that, or 0 if none will do."""
        format, names = self.format, self.format.target_columns or ()
        # Columns of an array are named 1, 2, 3, ..., and these names would choose among them.
        is_reordered = any(name.isdecimal() and name != str(number) for number, name in enumerate(names, 1))
        return 0 if is_reordered or format.decimal or format.series_column else len(names)

    def told(self) -> list[str]:
        """The notes, cut short where many series each have their own."""
        rest = len(self.notes) - _MOST_NOTES
        return self.notes[:_MOST_NOTES] + [f"There are {rest:,} more such notes."] * (rest > 0)

    def _date_columns(self, sheet: Sheet, key_column: str | None) -> list[str]:
        """None, one, or a day and a time of day."""
        chosen = self.format.date_column
        if chosen == NO_DATES:
            return []
        firsts = {
            name: next((cell.strip() for cell in cells if not is_missing(cell)), "")
            for name, cells in sheet.columns.items()
        }
        if chosen is not None and (not self._is_settled or (sheet.has_header and sheet.has(chosen))):
            found = [sheet.column(chosen, "data.date_column")]
        else:
            free = [name for name in firsts if name not in (key_column, *(self.format.target_columns or ()))]
            found = [name for name in firsts if name != key_column and is_date(firsts[name])]
            if not found and len(sheet.columns) > 1 and not self._is_settled:
                found = [name for name in free if _may_be_dates(name, sheet.columns[name], key_column)]
        if not found or CLOCK.search(firsts[found[0]]):
            return found[:1]
        return [found[0], *(name for name in firsts if CLOCK.match(firsts[name]))][:2]

    def _targets(self, sheet: Sheet, taken: Sequence[str | None]) -> list[str]:
        wanted = self.format.target_columns
        free = [name for name in sheet.columns if name not in taken]
        numeric = [name for name in free if holds_numbers(sheet.columns[name])]
        if wanted is None:
            targets = [name for name in numeric if not is_unnamed(name) and name_key(name) != "id"]
            if not targets:
                listed = ", ".join(repr(name[:60]) for name in sheet.columns)
                raise UserError(
                    f"{sheet.name} has no column of numbers to forecast. Its columns are: {listed}."
                )
            if others := [name for name in free if name not in numeric and not is_unnamed(name)]:
                self.notes.append(f"Left out, as they hold no numbers: {', '.join(map(repr, others))}.")
            return targets
        by_position = self._is_settled and not sheet.has_header and not set(wanted) <= set(free)
        unnamed = self._is_settled and all(map(str.isdecimal, wanted))
        if by_position and len(wanted) in (len(free), len(numeric)):
            return free if len(free) == len(wanted) else numeric
        if unnamed and sheet.has_header and len(wanted) == len(numeric) and not set(wanted) <= set(free):
            return numeric  # The training data had no names to go by.
        if by_position:
            example = ", ".join(f'"{name}": [...]' for name in wanted[:2])
            raise UserError(
                f"{sheet.name} has {len(free)} unnamed column(s), and the model reads {len(wanted)}: "
                f"{', '.join(wanted)}. Give a file with a header, or JSON such as {{{example}}}."
            )
        targets = [sheet.column(name, "data.target_columns, when training") for name in wanted]
        for name in targets:
            if name in taken or targets.count(name) > 1:
                raise UserError(f"The column {name!r} of {sheet.name} is chosen twice.")
        return targets

    def _numbers(self, sheet: Sheet, targets: Sequence[str]) -> np.ndarray:
        chosen = self.format.decimal
        columns = [NumberColumn(name, sheet.columns[name], sheet.place, chosen) for name in targets]
        shown = {column.decimal for column in columns}
        if any(column.doubt for column in columns):  # The other columns may settle it.
            shown |= {_decimal_of(cells) for cells in sheet.columns.values()}
        likely = shown_decimal(shown) or ("point" if sheet.is_typed else None)
        if not self._is_settled:
            self.format = replace(self.format, likely_decimal=likely)
        elif likely is None and (likely := self.format.likely_decimal):
            self.notes += [
                f"{column.doubt}. It is read with a decimal {likely}, as in training."
                for column in columns
                if column.doubt and (likely == "comma" or "," in column.doubtful)
            ]
        return np.stack([column.values(likely) for column in columns], 1)

    def _dates(self, sheet: Sheet, names: Sequence[str], rows: np.ndarray) -> Dates:
        days, *times = (_cells(sheet.columns[name], rows) for name in names)
        texts = list(map(" ".join, zip(days, *times, strict=True))) if times else days
        orders = self.format.date_order, self.format.likely_date_order
        found = read_dates(names[0], texts, lambda index: sheet.place(rows[index]), *orders)
        self.notes += [found.note] if found.note else []
        if not self._is_settled:
            self.format = replace(self.format, likely_date_order=found.order)
        return found.dates

    def _on_steps(
        self, recording: Recording, dates: Dates, rows: np.ndarray, place: Callable[[int], str]
    ) -> Recording:
        """Sorted, with a row for every step. `rows` are those of the sheet."""
        if (back := np.diff(dates.ticks) < 0).any():
            self.notes.append(f"{place(rows[back.argmax() + 1])}: the dates go back, so the rows are sorted.")
        order = np.argsort(dates.ticks, kind="stable")
        dates, rows, values = dates[order], rows[order], _taken(recording.values, order)
        is_new = np.r_[True, np.diff(dates.ticks) > 0]
        if not is_new.all():
            second = int(is_new.argmin())
            repeat = f"{place(rows[second])} has the same date as {place(rows[second - 1])}"
            values = self._merged(values, np.flatnonzero(is_new), repeat)
            dates, rows = dates[is_new], rows[is_new]
        if len(rows) == 1 and self.format.spacing is None:
            raise UserError(f"There is only one date in {recording.name}.")
        spacing = self.format.spacing or Spacing.fit(dates)
        self.format = replace(self.format, spacing=spacing)
        steps = spacing.steps_between(dates)
        if dates.are_numbers != (spacing.unit == "number") or (len(steps) > 1 and 1 not in steps):
            found = f"{Spacing.fit(dates)} apart" if len(steps) else "of another kind"
            raise UserError(f"The dates of {recording.name} are {found}, and those of training {spacing}.")
        if not steps.all():
            raise UserError(
                f"{place(rows[steps.argmin() + 1])}: the dates are {spacing} apart, and this one falls between "
                "two steps. Resample the series, or train with data.date_column=none to take the rows as they come."
            )
        if absent := int(steps.sum()) - len(steps):
            gap = f"{int(steps.max()) - 1:,} step(s) before {place(rows[steps.argmax() + 1])}"
            if steps.sum() > _MOST_STEPS_A_ROW * len(rows):
                raise UserError(f"The dates are {spacing} apart, but lack {gap}. Is a date there mistyped?")
            self.notes.append(f"The dates lack {absent:,} step(s) of {spacing}. The longest gap is {gap}.")
            spread = np.full((steps.sum() + 1, values.shape[1]), np.nan)
            spread[np.r_[0, steps.cumsum()]] = values
            values = spread
        return replace(recording, values=values, dates=dates, spacing=spacing)

    def _merged(self, values: np.ndarray, starts: np.ndarray, repeat: str) -> np.ndarray:
        how, count = self.format.duplicates, len(values) - len(starts)
        known = ~np.isnan(values)
        latest = np.maximum.reduceat(np.where(known, np.arange(len(values))[:, None], -1), starts)
        last = np.where(latest < 0, np.nan, np.take_along_axis(values, latest, 0))
        if how == "error":
            if (np.fmax.reduceat(values, starts) > np.fmin.reduceat(values, starts)).any():
                raise UserError(
                    f"{repeat}, and {count:,} row(s) in all repeat a date. To merge them, train with "
                    "data.duplicates=mean, sum or last. If a column names the series of each row, give it as "
                    "data.series_column."
                )
            how = "same"
        self.notes.append(f"{repeat}. {count:,} such row(s) are merged, into the {how} value.")
        if how in ("last", "same"):
            return last
        sums = np.where(latest < 0, np.nan, np.add.reduceat(np.nan_to_num(values), starts))
        return sums if how == "sum" else sums / np.add.reduceat(known.astype(int), starts).clip(min=1)

    def _trimmed(self, recording: Recording) -> Recording:
        """Without empty rows at either end."""
        if is_complete(recording.values):
            return recording
        filled = np.flatnonzero(_have_values(recording.values))
        if not len(filled):
            raise UserError(f"There are no values in {recording.name}.")
        values = recording.values[filled[0] : filled[-1] + 1]
        if missing := int(np.isnan(values).sum()):
            self.notes.append(
                f"{missing:,} of the {values.size:,} values in {recording.name} are missing. The model reads the "
                "value before in their place, and they are never scored."
            )
        dates = recording.dates
        if dates is not None and recording.spacing is not None:
            dates = dates[np.r_[0, recording.spacing.steps_between(dates).cumsum()] <= filled[-1]]
        return replace(recording, values=values, dates=dates)


def _have_values(values: np.ndarray) -> np.ndarray:
    """[T]: the rows of [T, C] that have any."""
    return np.ones(len(values), bool) if is_complete(values) else ~np.isnan(values).all(1)


def _taken(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`rows` are all different."""
    return values if len(rows) == len(values) and (np.diff(rows) > 0).all() else values.take(rows, 0)


def _cells(column: Sequence[str], rows: np.ndarray) -> list[str]:
    """Stripped. `rows` are in order."""
    cells = list(map(str.strip, column))
    return cells if len(rows) == len(cells) else list(map(cells.__getitem__, rows.tolist()))


def _groups(keys: Sequence[str]) -> dict[str | None, np.ndarray]:
    """Where each key stands, in the order in which they first come."""
    numbers, distinct = numbered(keys)
    members = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
    return dict(zip(distinct, members, strict=True))


def _may_be_dates(name: str, cells: Sequence[str], key_column: str | None) -> bool:
    """By its name. Years that repeat beside months are no dates, but a repeated date is reported later."""
    name = name.strip().casefold()
    if name in DATE_NAMES[:3]:
        return True
    if name not in DATE_NAMES or not holds_numbers(cells):
        return False
    if key_column is None and 2 * len(set(cells)) <= len(cells):
        return False
    # T is as often a temperature, and time a duration.
    numbers = NumberColumn(name, cells, str).values("point")
    changes = np.diff(numbers[~np.isnan(numbers)])
    return bool(len(changes) and max((changes > 0).mean(), (changes < 0).mean()) >= 0.8)


def _decimal_of(cells: Sequence[str]) -> str | None:
    try:
        return NumberColumn("", cells, str).decimal
    except UserError:
        return None
