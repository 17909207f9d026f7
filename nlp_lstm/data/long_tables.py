"""A table with a row for each frame."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from nlp_lstm.data.date_spellings import is_date, read_dates
from nlp_lstm.data.frame_format import Clip
from nlp_lstm.data.labels import label_key
from nlp_lstm.data.number_spellings import NumberColumn, is_number, shown_decimal
from nlp_lstm.data.packed_cells import PackedCells, joined
from nlp_lstm.data.rows import Block, Row, place_among
from nlp_lstm.data.tables import Table
from nlp_lstm.errors import UserError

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
        owners, places = [], []
        # A column is read as a whole, as any cell may settle its decimal mark. Arrays keep the text small.
        parts: dict[str, list[PackedCells | np.ndarray]] = {name: [] for name in names}
        for block in self.table.data_blocks():
            owners.append(self._owners(block, firsts, targets))
            places.append(block.places)
            for row in block.odd_rows(parts):
                for name in parts:
                    if not row.text(name):
                        row.required(name)
            for name, own in parts.items():
                cells = block.columns[name]
                own.append(cells if isinstance(cells, PackedCells) else np.array(cells, "T"))
        if not owners:
            return

        def column(name: str) -> Sequence[str]:
            return joined([part.tolist() if isinstance(part, np.ndarray) else part for part in parts[name]])

        owner, place = np.concatenate(owners), place_among(places)
        frames = self._frames(column, place)
        order = (
            np.argsort(owner, kind="stable")
            if self.time is None
            else self._order(column(self.time), owner, place)
        )
        sequences = np.split(frames[order], np.bincount(owner).cumsum()[:-1])
        for (name, (_, first)), values in zip(firsts.items(), sequences, strict=True):
            yield Clip(values, targets.get(name, ""), first, name)

    def _owners(
        self, block: Block, firsts: dict[str, tuple[int, str]], targets: dict[str, str]
    ) -> np.ndarray:
        """The number of each row's sequence. It notes each new one's number and place, and its target."""
        # A row with the id and the target of an earlier one needs no look. JSON may hold lists, or lack a name.
        named = [block.columns[name][:] for name in (self.id, self.target) if name is not None]
        keys: Iterable[Hashable] = zip(*named, strict=True)
        if not all(set(map(type, cells)) == {str} for cells in named):
            keys = range(len(block))
        numbers: dict[Hashable, int] = {}
        owners = []
        for at, key in enumerate(keys):
            if key not in numbers:
                row = block.row(at)
                name = row.required(self.id)
                self._note_target(row, name, targets)
                numbers[key] = firsts.setdefault(name, (len(firsts), row.place))[0]
            owners.append(numbers[key])
        return np.array(owners)

    def _note_target(self, row: Row, name: str, targets: dict[str, str]) -> None:
        if self.target is None or not (target := (row.text(self.target) or "").strip()):
            return
        before = targets.setdefault(name, target)
        if target != before and label_key(target) != label_key(before):
            raise UserError(
                f"{row.place}: the sequence {name!r} has the {self.role} {target!r} here, and "
                f"{before!r} before. Give each sequence an id of its own."
            )

    def _frames(self, column: Callable[[str], Sequence[str]], place: Callable[[int], str]) -> np.ndarray:
        numbers = [NumberColumn(name, column(name), place, advice=_NOT_A_FEATURE) for name in self.features]
        likely = shown_decimal(each.decimal for each in numbers) or ("point" if self.table.is_typed else None)
        frames = np.stack([each.values(likely, _RESPELL) for each in numbers], 1)
        for row, at in np.argwhere(np.isnan(frames))[:1].tolist():
            name = self.features[at]
            raise UserError(
                f"{place(row)}: {name!r} holds {column(name)[row]!r}, which is not a finite number. {_NOT_A_FEATURE}."
            )
        return frames

    def _order(self, times: Sequence[str], owners: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
        """The rows by sequence and time. Day and month may be open, as long as that changes nothing."""
        first, *others = (np.lexsort((each, owners)) for each in self._readings(times, place))
        for other in others:
            for row in first[first != other][:1].tolist():
                raise UserError(
                    f"{place(row)}: {times[row]!r} in {self.time!r} could have the day or the month first, and "
                    "the order of the frames depends on it. Write the dates as 2024-03-31."
                )
        return first

    def _readings(self, times: Sequence[str], place: Callable[[int], str]) -> list[np.ndarray]:
        name = str(self.time)
        if is_number(times[0]):
            numbers = NumberColumn(name, times, place, advice="Mend it").values(None, _RESPELL)
            for row in np.flatnonzero(np.isnan(numbers))[:1].tolist():
                raise UserError(f"{place(row)}: the time {times[row]!r} in {name!r} is missing.")
            return [numbers]
        if not is_date(times[0]):
            raise UserError(f"{place(0)}: the time {times[0]!r} in {name!r} is no number or date.")
        try:  # Many times quicker.
            moments = map(datetime.fromisoformat, times)
            return [np.array([each.replace(tzinfo=each.tzinfo or UTC).timestamp() for each in moments])]
        except ValueError:
            pass
        readings, errors = [], []
        for order in ("dmy",) if re.match(r"\d+\. ?\d+\.", times[0]) else ("dmy", "mdy"):
            try:
                readings.append(read_dates(name, times, place, order, None).dates.ticks)
            except UserError as error:
                errors.append(error)
        if not readings:
            raise errors[0]
        return readings
