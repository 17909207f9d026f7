"""Numbers, dates and gaps, as they come in people's files."""

import random
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from nlp_lstm.data.number_spellings import DECIMALS, NumberColumn, read_number
from nlp_lstm.data.series import Recording, SeriesFormat, SeriesReader
from nlp_lstm.data.sheets import as_sheet, read_sheet
from nlp_lstm.data.windows import find_season
from nlp_lstm.errors import UserError

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    """Returns the only recording and the reader."""

    def run(text, name="a.csv", **settings):
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        reader = SeriesReader(SeriesFormat(**settings))
        (recording,) = reader.read(read_sheet(tmp_path / name, "utf-8-sig"))
        return recording, reader

    return run


def dated(*dates):
    return "date;x\n" + "".join(f"{each};{row}\n" for row, each in enumerate(dates))


def next_dates(recording):
    return recording.dates_of(len(recording.values) + np.arange(2))


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "'.", "\u202f,"])
@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%b %d, %Y", "%A %d %B %Y", "%d-%b-%y", "%Y%m%d"],
)
def test_random_rows_come_back_in_every_spelling(read, marks, spelling):
    generator = random.Random(marks + spelling)
    first = date(1990, 1, 1) + timedelta(generator.randrange(12000))
    values = [round(generator.uniform(-2e6, 2e6), 2) for _ in range(40)]
    delimiter, suffix = generator.choice([(",", "csv"), (";", "csv"), ("\t", "tsv")])
    rows = [
        (f"{first + timedelta(row):{spelling}}", f"{value:,}".translate(str.maketrans(",.", marks)), "rain")
        for row, value in enumerate(values)
    ]
    generator.shuffle(rows)
    lines = (delimiter.join(f'"{cell}"' for cell in row) for row in [(" Date", "x", "sky"), *rows])
    recording, reader = read("\ufeff" + "\r\n".join(lines), f"a.{suffix}")
    assert recording.values[:, 0].tolist() == values
    assert next_dates(recording)[0] == str(first + timedelta(40))
    assert "hold no numbers: 'sky'" in reader.notes[0] and "rows are sorted" in reader.notes[-1]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("6\n7\n8\n", [6, 7, 8]),
        ("6,7,8\n", [6, 7, 8]),
        ("Wert\n1,5\n\n1.002,5\n\n\n", [1.5, NAN, 1002.5]),
        (
            'x\n"$1,234"\n"-$1,234,567"\nN/A\n\u22125%\n1e3\n"12,34,567"\n',
            [1234, -1234567, NAN, -5, 1000, 1234567],
        ),
        ("x\n1.234\n2.345\n", [1.234, 2.345]),
        ("x;y\n1.234;0,5\n2.345;1\n", [1234, 2345]),
        (",x\n0,5\n1,6\n", [5, 6]),
        ("2024-01-01,5\n2024-01-02,5\n", [5, 5]),
        ("t,x\n1,5\n2,6\n3,7\n5,8\n", [5, 6, 7, NAN, 8]),
        ("T,x\n3,5\n1,6\n4,7\n2,8\n", [3, 1, 4, 2]),
    ],
)
def test_the_first_series_of_a_file(read, text, values):
    np.testing.assert_array_equal(read(text)[0].values[:, 0], values)


@pytest.mark.parametrize(
    ("dates", "following", "season"),
    [
        (["2023-11-30", "2023-12-31", "2024-01-31"], ["2024-02-29", "2024-03-31"], 12),
        (["Nov-23", "Dec-23"], ["2024-01-01", "2024-02-01"], 12),
        (["1. März 2024", "1er avril 2024"], ["2024-05-01", "2024-06-01"], 12),
        (["2023 Q3", "2023 Q4"], ["2024-01-01", "2024-04-01"], 4),
        (["2024-W01", "2024-W02"], ["2024-01-15", "2024-01-22"], 52),
        (["2024-01-05", *(f"2024-01-{day:02}" for day in range(8, 13))], ["2024-01-15", "2024-01-16"], 5),
        (["1/13/2024 11:00 PM", "1/14/2024 12:00 AM"], ["2024-01-14T01:00:00", "2024-01-14T02:00:00"], 24),
        (
            ["2024-10-27T01:00+02:00", "2024-10-27T02:00+02:00", "2024-10-27T02:00+01:00"],
            [f"2024-10-27T0{h}:00:00+01:00" for h in "34"],
            24,
        ),
        (["2024-10-27T00:00+02:00", "2024-10-28T00:00+01:00"], ["2024-10-29", "2024-10-30"], 7),
        ([1700000040, 1700000100], ["2023-11-14T22:16:00Z", "2023-11-14T22:17:00Z"], 60),
        ([2021, 2022], [2023, 2024], None),
    ],
)
def test_dates_go_on_by_the_calendar(read, dates, following, season):
    recording, _ = read(dated(*dates))
    assert len(recording.values) == len(dates)
    assert (next_dates(recording), recording.spacing.season) == (following, season)


def test_a_day_and_a_time_may_be_two_columns(read):
    recording, _ = read("Date;Time;x\n16/12/2006;17:24:00;1\n16/12/2006;17:25:00;2\n")
    assert next_dates(recording)[0] == "2006-12-16T17:26:00"


def test_day_and_month_are_never_a_silent_guess(read):
    open_ended = dated("01/02/2024", "02/02/2024", "03/02/2024")
    with pytest.raises(
        UserError, match=r"line 2: '01/02/2024' could be 2024-02-01 or 2024-01-02.*date_order"
    ):
        read(open_ended)
    assert next_dates(read(open_ended, date_order="mdy")[0])[0] == "2024-04-02"
    for text, settings, following, reason in (
        (open_ended, {"likely_date_order": "dmy"}, "2024-02-04", "as in training"),
        (open_ended.replace("/", "."), {}, "2024-02-04", "usual with dots"),
        (dated("01/11/2023", "01/12/2023", "01/01/2024"), {}, "2024-02-01", "spaces them evenly"),
    ):
        recording, reader = read(text, **settings)
        assert next_dates(recording)[0] == following and reason in reader.notes[0]


@pytest.mark.parametrize(("how", "merged"), [("mean", 2), ("sum", 4), ("last", 3)])
def test_repeated_dates_are_merged_on_request_and_gaps_are_named(read, how, merged):
    text = "date,x\n2024-01-01,1\n2024-01-02,5\n,\n2024-01-01,3\n2024-01-01,\n2024-01-04,6\n2024-01-05,\n"
    with pytest.raises(UserError, match=r"line 5 has the same date as .*line 2.*data\.duplicates"):
        read(text)
    recording, reader = read(text, duplicates=how)
    np.testing.assert_array_equal(recording.values[:, 0], [merged, 5, NAN, 6])
    assert next_dates(recording)[0] == "2024-01-05"
    assert any("lack 1 step(s) of 1 day" in note and "line 7" in note for note in reader.notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1,234;1\n2,345;2\n", r"line 2: '1,234' in 'x' could be 1234 or 1.234.*data\.decimal"),
        ("x;y\n1.5;1\n2,5;2\n", "line 3: '2,5' in 'x' does not fit the decimal point"),
        ("x\n1\n2\n3o\n", "line 4: '3o' in 'x' is not a number"),
        ("x\n1\n2\n1e999\n", "line 4: '1e999' in 'x' is not a number"),
        ("a,b\nred,green\n", "no column of numbers"),
        ("x,x\n1,2\n", "2 columns named 'x'"),
        (dated("2024-02-28", "2024-02-30"), "line 3: '2024-02-30' in 'date' is not a date"),
        (dated("13/01/2024", "01/14/2024"), "line 3: '01/14/2024' in 'date' does not fit"),
        (dated("Jan 20", "Jan 21", "Jan 22"), "need a year"),
        (dated("2024-01-01T10:00Z", "2024-01-01T11:00"), "line 3: some dates name a time zone"),
        (dated(*(f"2024-01-01 {each}" for each in ("1:00", "2:00", "3:00", "4:30"))), "line 5: .* between"),
        (dated("2024-01-01", "2024-01-02", "2204-01-03"), "line 4. Is a date there mistyped"),
    ],
)
def test_what_cannot_be_read_is_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_python_values_and_lines_are_read_like_files():
    days = [datetime(2024, 1, day) for day in (1, 2, 3)]
    undated = [
        "1.5 NA 3",
        "1,5;;3",
        "1.5,,3",
        "[1.5, null, 3]",
        (1.5, None, 3),
        np.array([[1.5], [NAN], [3]]),
    ]
    with_dates = [
        {"date": np.array(days, "M8[ns]"), "x": [1.5, NAN, 3]},
        [{"date": days[0], "x": 1.5}, {"date": days[1], "x": None}, {"date": days[2], "x": 3}],
    ]
    undated.append(pd.Series([1.5, NAN, 3]))
    with_dates += [pd.Series([1.5, NAN, 3], days), pd.DataFrame({"x": [1.5, NAN, 3]}, days)]
    for given in undated + with_dates:
        (recording,) = SeriesReader(SeriesFormat()).read(as_sheet(given, "input"))
        np.testing.assert_array_equal(recording.values[:, 0], [1.5, NAN, 3])
        assert (recording.dates is not None) == any(given is each for each in with_dates)


def test_a_season_is_found_only_where_there_is_one():
    noise, steps = np.random.default_rng(0).normal(size=(300, 1)), np.arange(300.0)[:, None]
    assert find_season(np.sin(2 * np.pi * steps / 17) + 0.1 * noise + 0.02 * steps) == 17
    assert find_season(noise) == find_season(steps) == 1


@pytest.mark.parametrize("decimal", DECIMALS)
def test_a_plain_column_is_read_as_each_of_its_cells_is(decimal):
    generator = random.Random(0)
    for _ in range(2000):
        text = "".join(generator.choices("-+.019eE", k=generator.randrange(7)))
        if (expected := read_number(text, decimal)) is None:
            with pytest.raises(UserError):
                NumberColumn("x", ["1", text], str, decimal)
        else:
            np.testing.assert_equal(
                NumberColumn("x", ["1", text], str, decimal).values(decimal), [1, expected]
            )


@pytest.mark.parametrize(
    ("names", "given", "is_direct"),
    [
        (["a", "b"], np.float32([[0.1, 1234], [-1e-9, 1.234]]), True),
        (["1", "2"], np.arange(6).reshape(3, 2), True),
        (["a"], np.array([1.5, 2.5]), True),
        (["2", "1"], np.arange(6).reshape(3, 2), False),
        (["a", "b"], np.array([[NAN, NAN], [1, 2]]), False),
        (["a"], np.arange(6).reshape(3, 2), False),
        (["a"], np.array([True, False]), False),
    ],
)
def test_an_array_is_taken_directly_only_where_its_text_would_say_the_same(names, given, is_direct):
    reader = SeriesReader(SeriesFormat(names), is_settled=True)
    direct = reader.read_array(given)
    assert (direct is not None) == is_direct
    if is_direct:
        (spelt,) = reader.read(as_sheet(given, "the input"))
        np.testing.assert_equal(vars(Recording("the input", direct)), vars(spelt))
