"""A table with a row for each frame."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

import numpy as np

from nlp_lstm.data.date_spellings import is_date, read_dates
from nlp_lstm.data.frame_format import Clip
from nlp_lstm.data.labels import label_key
from nlp_lstm.data.number_spellings import NumberColumn, is_number, shown_decimal
from nlp_lstm.data.tables import Row, Table
from nlp_lstm.errors import UserError

_ROWS_AT_ONCE = 128
_NOT_A_FEATURE = "If that column is no feature, train with data.feature_columns to list those that are"
_RESPELL = "Write the numbers with decimal points, and with nothing between the thousands"


@dataclass(frozen=True)
class LongTable:
    table: Table
    # These name columns.
    id: str
    time: str | None
    features: Sequence[str]
    target: str | None
    # What the task calls its target.
    role: str

    def clips(self) -> Iterator[Clip]:
        """In the order of their first rows. Frames go by their time, and otherwise stay as in the file."""
        names = [*self.features, *filter(None, [self.time])]
        firsts: dict[str, tuple[int, str]] = {}
        targets: dict[str, str] = {}
        owners: list[int] = []
        # A column is read as a whole, as any cell may settle its decimal mark. Arrays keep the text small.
        parts, rows = [], self.table.data_rows()
        while batch := list(islice(rows, _ROWS_AT_ONCE)):
            for row in batch:
                name = row.required(self.id)
                owners.append(firsts.setdefault(name, (len(firsts), row.place))[0])
                self._note_target(row, name, targets)
            parts.append(_packed(batch, names))
        if not parts:
            return
        *columns, places = (_Cells(parts, at) for at in range(len(names) + 1))
        frames = self._frames(columns, places)
        order = np.argsort(owners, kind="stable")
        if self.time is not None:
            order = self._order(columns[-1].whole(), np.array(owners), places)
        sequences = np.split(frames[order], np.bincount(owners).cumsum()[:-1])
        for (name, (_, place)), values in zip(firsts.items(), sequences, strict=True):
            yield Clip(values, targets.get(name, ""), place, name)

    def _note_target(self, row: Row, name: str, targets: dict[str, str]) -> None:
        if self.target is None or not (target := (row.text(self.target) or "").strip()):
            return
        before = targets.setdefault(name, target)
        if target != before and label_key(target) != label_key(before):
            raise UserError(
                f"{row.place}: the sequence {name!r} has the {self.role} {target!r} here, and "
                f"{before!r} before. Give each sequence an id of its own."
            )

    def _frames(self, columns: Sequence["_Cells"], places: "_Cells") -> np.ndarray:
        numbers = [
            NumberColumn(name, cells.whole(), places.at, advice=_NOT_A_FEATURE)
            for name, cells in zip(self.features, columns, strict=False)
        ]
        likely = shown_decimal(each.decimal for each in numbers) or ("point" if self.table.is_typed else None)
        frames = np.stack([each.values(likely, _RESPELL) for each in numbers], 1)
        for row, at in np.argwhere(np.isnan(frames))[:1].tolist():
            raise UserError(
                f"{places.at(row)}: {self.features[at]!r} holds {columns[at].at(row)!r}, which is not a finite "
                f"number. {_NOT_A_FEATURE}."
            )
        return frames

    def _order(self, times: list[str], owners: np.ndarray, places: "_Cells") -> np.ndarray:
        """The rows by sequence and time. Day and month may be open, as long as that changes nothing."""
        first, *others = (np.lexsort((each, owners)) for each in self._readings(times, places))
        for other in others:
            for row in first[first != other][:1].tolist():
                raise UserError(
                    f"{places.at(row)}: {times[row]!r} in {self.time!r} could have the day or the month first, and "
                    "the order of the frames depends on it. Write the dates as 2024-03-31."
                )
        return first

    def _readings(self, times: list[str], places: "_Cells") -> list[np.ndarray]:
        name = str(self.time)
        if is_number(times[0]):
            numbers = NumberColumn(name, times, places.at, advice="Mend it").values(None, _RESPELL)
            for row in np.flatnonzero(np.isnan(numbers))[:1].tolist():
                raise UserError(f"{places.at(row)}: the time {times[row]!r} in {name!r} is missing.")
            return [numbers]
        if not is_date(times[0]):
            raise UserError(f"{places.at(0)}: the time {times[0]!r} in {name!r} is no number or date.")
        try:  # Many times quicker.
            moments = map(datetime.fromisoformat, times)
            return [np.array([each.replace(tzinfo=each.tzinfo or UTC).timestamp() for each in moments])]
        except ValueError:
            pass
        readings, errors = [], []
        for order in ("dmy",) if re.match(r"\d+\. ?\d+\.", times[0]) else ("dmy", "mdy"):
            try:
                readings.append(read_dates(name, times, places.at, order, None).dates.ticks)
            except UserError as error:
                errors.append(error)
        if not readings:
            raise errors[0]
        return readings


def _packed(rows: Sequence[Row], names: Sequence[str]) -> np.ndarray:
    """Each row's cells and then its place. Only where one is amiss are they checked one by one, which is slow."""
    with suppress(KeyError, ValueError):
        cells = [[*map(row.values.__getitem__, names), row.place] for row in rows]
        packed = np.array(cells, np.dtypes.StringDType(coerce=False))
        if packed.ndim == 2 and (packed != "").all():
            return packed
    return np.array([[*map(row.required, names), row.place] for row in rows], "T")


@dataclass(frozen=True)
class _Cells:
    """One column of text that is kept in parts of `_ROWS_AT_ONCE` rows."""

    parts: Sequence[np.ndarray]
    column: int

    def whole(self) -> list[str]:
        return [cell for part in self.parts for cell in part[:, self.column].tolist()]

    def at(self, row: int) -> str:
        return self.parts[row // _ROWS_AT_ONCE][row % _ROWS_AT_ONCE, self.column]
