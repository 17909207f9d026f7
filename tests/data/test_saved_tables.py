"""Tables as people and their programs save them give what a clean one gives."""

import csv
import io
import json
import tempfile
import unicodedata
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlp_lstm.data.conll import read_conll
from nlp_lstm.data.frame_sources import FrameFiles
from nlp_lstm.data.frame_tables import FrameColumns
from nlp_lstm.data.labelled_sources import Columns, LabelledFiles, read_texts
from nlp_lstm.data.labels import Labels
from nlp_lstm.data.pair_sources import PairColumns, PairFiles, read_sources
from nlp_lstm.data.sheets import read_sheet
from nlp_lstm.data.tables import read_table
from nlp_lstm.data.tag_set import TagSet
from nlp_lstm.data.tagged_sentences import TaggedSentence, TaggedSentences
from nlp_lstm.data.tagged_sources import TaggedFormat
from nlp_lstm.data.text_sources import FileText, TextColumn
from nlp_lstm.errors import UserError

UTF8 = "utf-8-sig"
DELIMITERS = {"commas": ",", "semicolons": ";", "tabs": "\t"}
GRIDS = [*DELIMITERS, "xlsx"]
TEXTS = ["Fine, really; a café 😀", 'He said "no" to it', "NA", "on two\nlines of text", "not so good"]
REVIEWS = [[f"{text} {'!' * row}".strip(), "ab"[row % 2]] for row, text in enumerate(TEXTS * 2)]
SERIES = [[f"2024-01-{day:02}", f"{day},5"] for day in range(1, 9)]


def save(folder, rows, form, suffix="csv"):
    """The suffix says nothing of the delimiter."""
    path = Path(folder) / f"é [1].{suffix if form in DELIMITERS else form}"
    if form in DELIMITERS:
        text = io.StringIO()
        csv.writer(text, delimiter=DELIMITERS[form]).writerows(rows)
        path.write_bytes(text.getvalue().encode(UTF8))
    elif form == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    elif form == "parquet":
        pd.DataFrame(rows[1:], columns=rows[0]).to_parquet(path)
    else:
        records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
        path.write_text(json.dumps(records) if form == "json" else "\n".join(map(json.dumps, records)))
    return path


def typed(folder, text, name="a.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def examples(path, **columns):
    reading = LabelledFiles(path, UTF8).read(Columns(**columns))
    return [[each.text, each.label] for each in reading.examples], " ".join(reading.notes)


def inputs(path):
    return list(read_texts(path, UTF8, Columns(trained=Columns())))


def layouts(header, rows):
    return {
        "shouting": [[f" {name.upper()} " for name in header], *rows],
        "no header": rows,
        "title": [["Export"], header, *rows],
        "padded titles": [
            ["Survey; wave 2, final", ""],
            ["Made:", "2024-01-05"],
            ["", ""],
            [],
            header,
            *rows,
        ],
        "empty columns": [["", *row, "", ""] for row in [header, *rows]],
        "trailing delimiters": [header, *([*row, ""] for row in rows)],
        "empty rows": [header, ["", ""], *rows[:3], [], *rows[3:], ["", ""], []],
        "joined files": [header, *rows[:3], header, *rows[3:]],
        "omitted fields": [[*header, "note"], [*rows[0], "see me"], *rows[1:]],
        "index": [["", *header], *([str(number), *row] for number, row in enumerate(rows))],
    }


LETTERS = st.sampled_from([*"ab ,;\t\n\"'\\é好😀\x85\u2028", "e\u0301", "NA", "007", "1.10", "<pad>"])
CELLS = st.lists(LETTERS, max_size=6).map(lambda parts: "".join(parts))


@pytest.mark.parametrize("form", [*GRIDS, "jsonl", "json", "parquet"])
@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(rows=st.lists(st.tuples(CELLS.map("x{}".format), CELLS.map("{}y".format)), min_size=1, max_size=8))
def test_random_records_come_back(form, rows):
    if form == "tabs":  # Lines that are each a whole row are read as such, with their quotes as text.
        rows = [[cell.replace("\t", " ") if "\n" in "".join(row) else cell for cell in row] for row in rows]
    rows = [[text, label.lstrip(" ")] for text, label in rows]
    with tempfile.TemporaryDirectory() as folder:
        table = read_table(save(folder, [["text", "label"], *rows], form), UTF8, ["text", "label"])
        assert [list(row.values.values()) for row in table.rows] == rows


WORDS = st.text("ab,;.é好😀'\\\u00a0", min_size=1, max_size=4).filter(lambda word: word == word.strip())
SENTENCES = st.lists(
    st.lists(st.tuples(WORDS, st.sampled_from(["O", "B-X"])), min_size=1), min_size=1, max_size=5
)


@settings(max_examples=30, derandomize=True, database=None, deadline=None)
@given(sentences=SENTENCES, gap=st.sampled_from(["\t", " "]), form=st.sampled_from(GRIDS))
def test_random_sentences_come_back(sentences, gap, form):
    expected = [tuple(map(list, zip(*sentence, strict=True))) for sentence in sentences]
    with tempfile.TemporaryDirectory() as folder:
        text = "\r\n".join("".join(f"{word}{gap}{tag}\r\n" for word, tag in each) for each in sentences)
        conll = typed(Path(folder), text, "a.conll")
        assert TaggedSentences.join(read_conll(conll, UTF8, None, None)).as_json() == json.dumps(expected)
        for rows in (
            [["Token", "Tag"], *(row for each in sentences for row in [*each, ["", ""]])],
            [
                ["Sentence #", "Word", "Tag"],
                *([f"s{n}", *row] for n, each in enumerate(sentences) for row in each),
            ],
            [["tokens", "tags"], *(list(map(str, each)) for each in expected)],
            [["tokens", "tags"], *([str(np.array(part)) for part in each] for each in expected)],
        ):
            path = save(folder, rows, form)
            assert TaggedFormat().read_files([path], UTF8).as_json() == json.dumps(expected)
            assert list(TaggedFormat().read_inputs(path, UTF8)) == [words for words, _ in expected]


@pytest.mark.parametrize("form", GRIDS)
@pytest.mark.parametrize("layout", layouts(["", ""], SERIES))
def test_every_layout_gives_the_same_rows_to_every_task(tmp_path, layout, form):
    def saved(header, rows):
        return save(tmp_path, layouts(header, rows)[layout], form)

    path = saved(["text", "label"], REVIEWS)
    found, notes = examples(path)
    assert found == REVIEWS
    assert ("skipped as a title" in notes) == ("title" in layout)
    assert ("empty rows skipped" in notes) == (layout == "empty rows")
    assert [text for text in inputs(path) if text not in ("", "text")] == [text for text, _ in REVIEWS]
    assert "".join(FileText(path, UTF8).read()) == "".join(f"{text}\n" for text, _ in REVIEWS)

    pairs = [[text, f"{text} again."] for text, _ in REVIEWS]
    reading = PairFiles(saved(["source", "target"], pairs), UTF8).read(PairColumns())
    assert [list(pair[:2]) for pair in reading.pairs] == pairs

    columns = list(read_sheet(saved(["date", "x"], SERIES), UTF8).columns.values())
    assert all(list(column) in columns for column in zip(*SERIES, strict=True))

    clips = [[f"{row}.npy", label] for row, (_, label) in enumerate(REVIEWS)]
    found, _ = FrameFiles(saved(["path", "label"], clips), UTF8).read(FrameColumns("label"))
    assert [[clip.name, clip.target] for clip in found] == clips


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\ntext;label\na, b;x\nc, d;y\n",
        'Reviews, 2024\n"Best" of; all\ntext;label\na, b;x\nc, d;y\n',
        'text, label\n"a, b", x\n"c, d", y\n',
        'text,label\r"a, b",x\r"c, d",y\r',
        'text,label\r\r\n"a, b",x\r\r\n"c, d","y"\r\r\n',
    ],
)
@pytest.mark.parametrize("name", ["A.CSV", "a.tsv"])
def test_dialects(tmp_path, text, name):
    assert examples(typed(tmp_path, text, name))[0] == [["a, b", "x"], ["c, d", "y"]]


@pytest.mark.parametrize(
    ("name", "text", "texts"),
    [
        ("a.csv", "id,text\n1,a\n\n,\n2,b\n\n", ["a", "", "", "b"]),
        ("a.csv", "text,label\na;b,x\nc;d,y\n", ["a;b", "c;d"]),
        ("a.csv", "text\nyes, sir\nno, sir\n", ["yes, sir", "no, sir"]),
        ("a.csv", "great film\n\nwell, so so\n", ["great film", "", "well, so so"]),
        ("a.csv", "fine\ncontent\nsad\n", ["fine", "content", "sad"]),
        (
            "a.csv",
            "buy it,review\nso true,comment\nsell,review\nhi,comment\n",
            ["buy it", "so true", "sell", "hi"],
        ),
        ("a.txt", "id\ttext\n1\ta\n", ["a"]),
        ("a.txt", "text, they say, is hard\nso, it, is\n", ["text, they say, is hard", "so, it, is"]),
        ("a.txt", "one\ttab\nand none\n", ["one\ttab", "and none"]),
        ("a.json", '["a", "b"]', ["a", "b"]),
        ("a.json", '{"text": {"0": "a", "1": "b"}}', ["a", "b"]),
        ("a.json", '{"text": "a"}\n{}\n', ["a", ""]),
    ],
)
def test_predict_gets_every_row_whole(tmp_path, name, text, texts):
    assert inputs(typed(tmp_path, text, name)) == texts


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["Satz", "Stimmung"], *REVIEWS], "columns are: 'Satz', 'Stimmung'.*choose by number"),
        ([["a lone class", "c"], *REVIEWS], "columns are: 'a lone class'.*choose by number"),
        ([["no label here"], *REVIEWS], "line 1: this row has no label"),
        ([[*row, row[1]] for row in REVIEWS], "line 1: this is data.*data.label_column the number"),
        ([["label", "text"], ["a", "a fine"], ["film"]], "line 3: this row has no text"),
    ],
)
def test_what_is_unclear_is_refused_and_no_row_is_lost(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        examples(save(tmp_path, rows, "commas"))


def test_numbers_choose_columns_and_so_say_that_there_is_no_header(tmp_path):
    rows = [["a lone class", "c"], *REVIEWS]
    assert examples(save(tmp_path, rows, "commas"), text="1", label="2")[0] == rows


def test_a_bad_value_never_makes_titles_of_the_rows_above_it(tmp_path):
    for text in ("x,y\n1,2\nerr,4\n5,6\n7,8\n", "x,y\nerr,2\n3,4\n5,6\n7,8\n", "x\n1\nerr\n3\n4\n"):
        assert len(read_sheet(typed(tmp_path, text), UTF8).columns["x"]) == 4


def test_lines_with_tabs_stay_whole_for_a_model_that_learnt_from_lines(tmp_path):
    path = typed(tmp_path, "to go\tthe past.\nto see\tthe present.\n", "a.txt")
    assert next(read_sources(path, UTF8, PairColumns(trained=PairColumns()))) == "to go\tthe past."
    assert next(read_sources(path, UTF8, PairColumns(trained=PairColumns("de", "en")))) == "to go"


def test_a_language_model_reads_a_chosen_column_but_no_table_among_other_text(tmp_path):
    path = typed(tmp_path, "a,b\nx y,z\n")
    assert list(FileText(path, UTF8, TextColumn("b")).read()) == ["z\n"]
    typed(tmp_path, "prose\n", "b.txt")
    assert "".join(FileText(tmp_path, UTF8).read()) == "a,b\nx y,z\nprose\n"


def test_a_workbooks_cells_and_sheets(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this workbook"])
    sheet = book.create_sheet("Data")
    cells = [1.0, 0.1 + 0.2, "01", True, date(2024, 3, 1), datetime(2024, 3, 1, 14, 30), "#N/A"]
    for row, cell in enumerate(["text", *cells], 3):
        sheet.cell(row, 2, cell)
    book.save(path := tmp_path / "A.XLSX")
    notes = []
    rows = list(read_table(path, UTF8, ["text"], notes.append).rows)
    expected = ["1", "0.3", "01", "TRUE", "2024-03-01", "2024-03-01T14:30:00", "#N/A"]
    assert [row.text("text") for row in rows] == expected
    assert rows[0].place.endswith("sheet 'Data', row 4") and "'Data' is read, and not 'Sheet'" in notes[0]
    twin = book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(UserError, match="'Data' and 'Data Copy' have the same columns"):
        inputs(path)
    twin.sheet_state = "hidden"
    book.save(path)
    assert inputs(path) == expected


def test_another_encoding_is_named_with_its_line(tmp_path):
    for encoding, line in (("cp1252", 3), ("utf-16", 1)):
        (path := tmp_path / "a.csv").write_text("text\tlabel\na\tx\ncafé\ty\n", encoding=encoding)
        with pytest.raises(UserError, match=rf"a.csv, line {line}: .*data\.encoding.*--encoding"):
            examples(path)
        assert list(read_texts(path, encoding, Columns())) == ["a", "café"]


def test_spellings_of_a_label_are_one_class():
    labels = Labels.fit(["Café", "café", "café", "CAFE\u0301", "1.0", "1.0", "1", "01", "1.10", "1.1"])
    assert labels.names == ["01", "1", "1.1", "1.10", "café"]
    assert [labels.id(name, "") for name in (" CAFÉ ", "1.0", "01")] == [4, 1, 0]


def test_spellings_of_a_tag_are_one_except_in_a_treebank():
    mixed = TaggedSentences.of([TaggedSentence([*"abcde"], ["B-PER", "i-per", "o", "O", "B-PER"], "")])
    tags = TagSet.fit(mixed, None)
    assert [tags.labels.names[x] for x in tags.encode(mixed).values] == ["B-PER", "I-PER", "O", "O", "B-PER"]
    for keeps_case, names in ((False, ["NN", "Vs"]), (True, ["NN", "VS", "Vs"])):
        sentence = TaggedSentence([*"abcd"], ["Vs", "Vs", "VS", "NN"], "")
        assert (
            TagSet.fit(replace(TaggedSentences.of([sentence]), keeps_case=keeps_case), None).labels.names
            == names
        )


def test_a_long_tables_numbers_and_dates_in_other_spellings(tmp_path):
    def frames(first, second, value="1.234,5"):
        text = f"Sequence ID;time;x;label\na;{first};{value};Up\na;{second};2;up \n"
        (clip,), _ = FrameFiles(typed(tmp_path, text), UTF8).read(FrameColumns("label"))
        return clip.source[:, 0].tolist()

    for times in (("10,5", "9"), ("01/02/2024", "31/01/2024"), ("01/03/2024", "01/02/2024")):
        assert frames(*times) == [2, 1234.5]
    with pytest.raises(UserError, match=r"line \d: .* the day or the month first"):
        frames("01/02/2024", "02/01/2024")
    with pytest.raises(UserError, match=r"line 2: '1,234' in 'x' could be 1234 or 1\.234"):
        frames("1", "2", "1,234")


def test_paths_from_home_and_from_other_systems(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my clips").mkdir()
    np.save(file := tmp_path / "my clips" / "é.npy", np.ones(2))
    names = ["~/my clips/é.npy", "my clips\\é.npy", unicodedata.normalize("NFD", "my clips/é.npy")]
    typed(tmp_path, "path,label\n" + "".join(f"{name},x\n" for name in names), "~draft.csv")
    for manifest in ("~/~draft.csv", "~draft.csv"):
        clips, _ = FrameFiles(manifest, UTF8).read(FrameColumns("label"))
        assert [clip.source.samefile(file) for clip in clips] == [True] * 3
