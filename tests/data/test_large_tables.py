"""Tables that are read in many pieces, with and without Arrow, give what the csv module's reading of them gives."""

import random
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pytest

from nlp_lstm.data import delimited, text_files
from nlp_lstm.data.date_spellings import read_dates
from nlp_lstm.data.number_spellings import DECIMALS, NumberColumn, read_number
from nlp_lstm.data.packed_cells import PackedCells, packed_columns
from nlp_lstm.data.sheets import read_sheet
from nlp_lstm.data.tables import read_table
from nlp_lstm.errors import UserError

ROWS = [[str(row), f"{row / 8}"] for row in range(400)]


@pytest.fixture(params=["split", "arrow"])
def in_pieces(request, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", 200)
    if request.param == "arrow":
        monkeypatch.setattr(delimited, "_CHARACTERS_FOR_ARROW", 300)
    return request.param


def saved(path, rows, quote=""):
    path.write_text("".join(",".join(quote + cell + quote for cell in row) + "\n" for row in rows), "utf-8")
    return path


def outcome(path):
    found = []
    try:
        for row in read_table(path, "utf-8", tell=found.append).data_rows():
            found.append(row)
    except UserError as error:
        found.append(str(error))
    return found


@pytest.mark.parametrize("odd", [[], ["", ""], ["x", "y"], ["1"], ["1", "2", "3"], ["\ufeff1", " "]])
@pytest.mark.parametrize("at", [0, 333, 400])
def test_an_odd_row_fares_as_in_a_quoted_file(tmp_path, in_pieces, odd, at):
    rows = [["x", "y"], *ROWS[:at], odd, *ROWS[at:], [], []]
    plain = outcome(saved(tmp_path / "a.csv", rows))
    assert plain == outcome(saved(tmp_path / "a.csv", rows, '"'))


def test_a_sheet_is_joined_from_its_pieces(tmp_path, in_pieces):
    sheet = read_sheet(saved(tmp_path / "a.csv", [["x", "y"], *ROWS, []]), "utf-8")
    assert isinstance(sheet.columns["y"], PackedCells) == (in_pieces == "arrow")
    assert list(zip(*sheet.columns.values(), strict=True)) == list(map(tuple, ROWS))
    assert sheet.place(399).endswith("a.csv, line 401")


def test_the_earliest_fault_is_reported(tmp_path, in_pieces):
    path = saved(tmp_path / "a.csv", [["x", "y"], *ROWS[:350], ["1", "2", "3"], *ROWS[350:]])
    path.write_bytes(path.read_bytes() + b"\xff\n")
    *rows, message = outcome(path)
    assert len(rows) == 350 and "line 352: 3 fields" in message


@pytest.mark.parametrize("decimal", DECIMALS)
def test_a_column_is_read_as_each_of_its_cells_is(decimal):
    generator = random.Random(0)
    spelt = ["".join(generator.choices("-+.,019eE ", k=generator.randrange(6))) for _ in range(500)]
    for text in [*spelt, "NA", "nan", "inf", "1e999", "0x10", "1_0", "0.1000000000000000055"]:
        expected = read_number(text, decimal)
        for cells in (["1", text], *packed_columns(f"1\n{text}\n", ";", 1)):
            if expected is None:
                with pytest.raises(UserError, match=r"^1: "):
                    NumberColumn("x", cells, str, decimal)
            else:
                np.testing.assert_equal(NumberColumn("x", cells, str, decimal).values(decimal), [1, expected])


@pytest.mark.parametrize("clock", ["", " %H:%M", "T%H:%M:%S", " %H:%M:%S.%f"])
def test_iso_dates_are_those_of_any_other_spelling(clock):
    moments = [datetime(1969, 12, 25) + row * timedelta(days=1, seconds=61.25) for row in range(80)]
    iso, dotted = ([each.strftime(day + clock) for each in moments] for day in ("%Y-%m-%d", "%d.%m.%Y"))
    ticks = [read_dates("date", texts, str, None, None).dates.ticks for texts in (iso, dotted)]
    np.testing.assert_array_equal(*ticks)
    for day in ("1970-02-30", "0000-01-01"):
        with pytest.raises(UserError, match=r"^80: .* is not a date"):
            read_dates("date", [*iso, day + iso[0][10:]], str, None, None)


def test_only_a_large_table_of_numbers_imports_arrow_and_none_pandas(tmp_path):
    small, large = (saved(tmp_path / f"{times}.csv", [["x", "y"], *ROWS * times]) for times in (1, 200))
    script = """
import sys
from pathlib import Path
from nlp_lstm.data.series import SeriesFormat, SeriesReader
from nlp_lstm.data.sheets import read_sheet
for name in sys.argv[1:]:
    SeriesReader(SeriesFormat()).read(read_sheet(Path(name), "utf-8"))
    print("pyarrow" in sys.modules, "pandas" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, small, large], text=True)
    assert printed.splitlines() == ["False False", "True False"]
