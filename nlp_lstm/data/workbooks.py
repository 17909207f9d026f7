"""The worksheet of a spreadsheet file that holds its table."""

from collections.abc import Callable, Collection, Iterator
from datetime import datetime, time
from io import BytesIO
from itertools import chain, islice
from pathlib import Path
from typing import Any

from nlp_lstm.data.grids import Grid
from nlp_lstm.data.table_layout import ROWS_LOOKED_AT, Layout, Record, name_key
from nlp_lstm.data.text_files import open_bytes
from nlp_lstm.errors import UserError

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_workbook(path: Path, names: Collection[str], tell: Callable[[str], None]) -> Grid:
    """The visible sheet that has most of `names`, or else the largest. A formula gives its saved value."""
    sheets = _visible_sheets(path)
    if not sheets:
        raise UserError(f"{path} is empty.")
    grids = {sheet.name: _grid(path, sheet, names) for sheet in sheets}
    best = max(sheets, key=lambda sheet: (grids[sheet.name].layout.known, sheet.height * sheet.width))
    grid = grids.pop(best.name)
    for name, other in grids.items():
        if _columns(other) == _columns(grid):
            raise UserError(
                f"{path}: the sheets {best.name!r} and {name!r} have the same columns. Hide the one that is not "
                "meant, or save each as a file of its own."
            )
    if grids:
        tell(f"{path}: the sheet {best.name!r} is read, and not {', '.join(map(repr, grids))}.")
    return grid


def _visible_sheets(path: Path) -> list[Any]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with open_bytes(path) as stream:
        content = BytesIO(stream.read())
    try:
        book = CalamineWorkbook.from_filelike(content)
        sheets = [
            book.get_sheet_by_name(each.name, load_merged_cells=False)
            for each in book.sheets_metadata
            if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
        ]
    except CalamineError as error:
        raise UserError(
            f"Cannot read {path} as a spreadsheet ({error}). Save it again, with no password."
        ) from error
    return [sheet for sheet in sheets if sheet.height]


def _grid(path: Path, sheet: Any, names: Collection[str]) -> Grid:
    rows = enumerate(sheet.iter_rows(preserve_errors=True), 1)  # It starts at row 1, even if that is empty.
    records: Iterator[Record] = ((number, list(map(_text, row))) for number, row in rows)
    head = list(islice(records, sheet.start[0], sheet.start[0] + ROWS_LOOKED_AT))
    layout = Layout(head, names)
    return Grid(f"{path}, sheet {sheet.name!r}", layout, [chain(head[layout.start :], records)])


def _columns(grid: Grid) -> set[str]:
    return set(map(name_key, grid.layout.columns.values()))


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    if isinstance(cell, float):
        return f"{cell:.15g}"  # As many digits as a spreadsheet shows, and 1 rather than 1.0.
    if isinstance(cell, datetime | time):
        return cell.isoformat()
    return str(getattr(cell, "value", cell))  # An error, such as #N/A, has a value.
