"""Files from surveys, loggers, banks and other programs, where a guess could lose or add a row."""

import subprocess
import sys
import zipfile
from datetime import date
from pathlib import Path

import openpyxl
import pytest

import nlp_lstm
from nlp_lstm.cli.train import main as train
from nlp_lstm.data.labelled_sources import Columns, LabelledFiles, read_texts
from nlp_lstm.data.pair_sources import PairColumns, PairFiles
from nlp_lstm.data.series import SeriesFormat, SeriesReader
from nlp_lstm.data.sheets import read_sheet
from nlp_lstm.data.tables import read_table
from nlp_lstm.data.tagged_sources import TaggedFormat
from nlp_lstm.errors import UserError

UTF8 = "utf-8-sig"
TEXTS = [f"The film was worth {'very ' * count}little." for count in range(10)]
CHINESE = [f"这部电影真的{'很' * count}好看" for count in range(10)]
LABELLED = list(zip(TEXTS, ["pos", "neg"] * 5, strict=True))


@pytest.fixture
def file(tmp_path):
    def write(lines, name="a.csv"):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return write


def examples(path, *columns):
    return [each[:2] for each in LabelledFiles(path, UTF8).read(Columns(*columns)).examples]


def inputs(path, column=None):
    return list(read_texts(path, UTF8, Columns(column, trained=Columns())))


def series(path):
    reader = SeriesReader(SeriesFormat())
    (recording,) = reader.read(read_sheet(path, UTF8))
    return dict(zip(reader.format.target_columns, recording.values.T.tolist(), strict=True))


@pytest.mark.parametrize(
    ("top", "skipped"),
    [
        (["when,temp,wind", ",°C,m/s"], 1),
        (["time,temp,wind", "UTC,,m"], 1),
        (["TOA5,mast,1,2,3", "TIMESTAMP,temp,wind", "TS,Deg C,m/s", ",Avg,Smp"], 2),
        (["Station,Kew,London", "date,temp,wind"], 0),
        (["Station,Kew,London", "", "when,temp,wind"], 0),
    ],
)
def test_the_header_of_a_log_lies_between_notes_and_units(file, caplog, top, skipped):
    path = file([*top, *(f"2024-01-1{day},{day},1" for day in range(6))])
    assert series(path) == {"temp": [0, 1, 2, 3, 4, 5], "wind": [1] * 6}
    assert caplog.text.count("a part of the header") == skipped


def test_a_statement_with_its_newest_row_first(file):
    rows = ['3,15/01/2024,"₹1,23,456.50"', '2,14/01/2024,"($1,200.00)"', "1,13/01/2024,7"]
    assert series(file(["ID,Date,Net", *rows])) == {"Net": [7, -1200, 123456.5]}


def test_a_surveys_questions_are_no_example_but_an_odd_id_is(file):
    rows = [f"2024-01-13 10:00,{row},{text},{label}" for row, (text, label) in enumerate(LABELLED)]
    assert examples(file(["Start,No,Q1,Q2", "Start date,Number,Why?,Mood", *rows]), "Q1", "Q2") == LABELLED
    rows = [f"{row or 'first'},{text},{label}" for row, (text, label) in enumerate(LABELLED)]
    assert examples(file(["id,text,label", *rows])) == LABELLED


@pytest.mark.parametrize(
    ("top", "labels", "is_header"),
    [
        (["Tell us more.,How did you feel?"], "good bad", True),
        (["Q1. Your review,Q2. Your mood"], "good bad", True),
        (["Open-Ended Response,Response"], "good bad", True),
        (["Review,Mood", '"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"'], "good bad", True),
        (["Why?,Please rate the film"], "1 5", True),
        (["Was it worth it?,Neither good nor bad"], "good bad", False),
        (["Was it worth it?,unsure"], "1 5", False),
        (["It was fine.,4 out of 5"], "1 5", False),
        (["It was fine.,good?"], "good bad", False),
        (["It was fine.,neutral", "Who knows.,Is this one sarcasm?"], "good bad", False),
        (["Sales fell in Q1 again.,Q2 outlook"], "good bad", False),
        (["Q1: sales fell.,Q2: flat"], "Q2:_up Q2:_down", False),
        (["I lost my card.,Where is my card?"], "Top_up I_want_to_leave", False),
        (["Was it worth it?,neutral"], "good bad", False),
        (["It was fine.,Neither good nor bad"], "good bad", False),
        (["It was fine.,unsure"], "1 5", False),
        (["Was it worth it?,?"], "1 5", False),
        (["I lost my card.,Where is my card?"], "Why? When?", False),
        (["Open-Ended Response,good"], "good bad", False),
    ],
)
def test_a_survey_without_numbers_or_dates_loses_its_questions_and_no_rare_class(
    file, top, labels, is_header
):
    rows = [f"{text},{labels.split()[row % 2].replace('_', ' ')}" for row, text in enumerate(TEXTS)]
    reading = LabelledFiles(file(["Q1,Q2", *top, *rows]), UTF8).read(Columns("Q1", "Q2"))
    assert [",".join(each[:2]) for each in reading.examples] == (rows if is_header else top + rows)
    assert sum("a part of the header" in note for note in reading.notes) == is_header * len(top)


@pytest.mark.parametrize(
    ("header", "texts"),
    [("Customer feedback", TEXTS), ("What did you think of it?", TEXTS), ("评论", CHINESE)],
)
def test_an_unknown_heading_gets_no_prediction(file, header, texts):
    assert inputs(file(texts)) == texts
    path = file([header, *texts])
    with pytest.raises(UserError, match="Choose one with --text-column"):
        inputs(path)
    assert inputs(path, header) == texts


@pytest.mark.parametrize(
    "lines", [[*TEXTS[:3], "Text, message", *TEXTS], [f"{text}\t{text}" for text in TEXTS]]
)
def test_lines_of_text_stay_whole(file, lines):
    assert inputs(file(lines, "a.txt")) == lines


def test_the_column_taken_for_prediction_is_named(file, caplog):
    assert inputs(file(map("\t".join, LABELLED), "a.txt")) == TEXTS
    assert "only column 1 is read" in caplog.text


def test_known_names_among_the_rows_are_data(file):
    assert inputs(file(["Subject,text", "Message,Review", "Hello,Fine"])) == ["Review", "Fine"]
    words = [("house", "Haus"), ("cat", "Katze"), ("source", "Quelle"), ("dog", "Hund")]
    reading = PairFiles(file(map(",".join, words)), UTF8).read(PairColumns("1", "2"))
    assert [pair[:2] for pair in reading.pairs] == words


def test_what_r_and_pandas_write_for_unnamed_things(file):
    rows = [f'"{row}"\t"{text}"\t"{label}"' for row, (text, label) in enumerate(LABELLED, 1)]
    assert examples(file(['"text"\t"label"', *rows], "a.tsv")) == LABELLED
    assert examples(file(["0,1", *map(",".join, LABELLED)]), "0", "1") == LABELLED


def test_texts_that_end_in_a_link_are_not_paths(file):
    rows = [(f"{text} See example.com", label) for text, label in LABELLED]
    assert examples(file(map(",".join, rows))) == rows


def test_an_empty_column_with_a_usual_name_is_not_learnt_from(file):
    with pytest.raises(UserError, match=r"'comment' is empty.*data\.text_column"):
        examples(file(["Phrase,comment,label", *(f"{text},,{label}" for text, label in LABELLED)]))


def test_fasttext_lines(file):
    path = file([f"__label__{label} {text}" for text, label in LABELLED], "reviews.train")
    assert (examples(path), inputs(path)) == (LABELLED, TEXTS)
    with pytest.raises(UserError, match=r"line 3: .* this has 2"):
        examples(file(["__label__a x", "", "__label__a __label__b y"], "a.txt"))


def test_splits_are_not_classes(tmp_path, file):
    for split in ("train", "test"):
        (tmp_path / split / "pos").mkdir(parents=True)
        file(["fine"], f"{split}/pos/1.txt")
    with pytest.raises(UserError, match="splits, not classes"):
        examples(tmp_path)
    assert examples(tmp_path / "train") == [("fine", "pos")]


def test_sentences_are_told_apart_under_any_name_and_in_any_script(file):
    path = file(["id,word,tag", *(f"{row // 3},w{row},O" for row in range(9))])
    assert TaggedFormat().read_files([path], UTF8).words.numbers.lengths.tolist() == [3, 3, 3]
    path = file(f"{row},{text}" for row, text in enumerate(CHINESE))
    assert list(TaggedFormat().read_inputs(path, UTF8)) == CHINESE


def test_the_other_kinds_of_spreadsheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "label", "day"])
    book.active.append(["café", 1, date(2024, 3, 1)])
    book.save(tmp_path / "a.xlsm")

    def cell(kind, value="", text=""):
        return (
            f'<table:table-cell office:value-type="{kind}" {value}><text:p>{text}</text:p></table:table-cell>'
        )

    header = "".join(cell("string", text=name) for name in ("text", "label", "day"))
    row = cell("string", text="café") + cell("float", 'office:value="1"')
    row += cell("date", 'office:date-value="2024-03-01"')
    rows = "".join(f"<table:table-row>{cells}</table:table-row>" for cells in (header, row))
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as ods:
        ods.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        ods.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        ods.writestr("content.xml", f'<table:table table:name="Data">{rows}</table:table>')
    for path in (tmp_path / "a.xlsm", tmp_path / "a.ods", Path(__file__).with_name("one_row.xls.gz")):
        found = [row.values for row in read_table(path, UTF8, ["text"]).rows]
        assert found == [{"text": "café", "label": "1", "day": "2024-03-01"}]


def test_a_language_model_remembers_its_column(file, tmp_path, tiny_lm):
    path = file(["text,story", *(f"x,{text}" for text in TEXTS * 20)])
    settings = [
        f"data.train={path}",
        "data.text_column=story",
        "data.val=none",
        f"data.test={path}",
        "trainer.max_steps=1",
    ]
    assert train([*tiny_lm, *settings, f"run_dir={tmp_path / 'run'}"]) == 0
    model = nlp_lstm.load(tmp_path / "run" / "model")
    assert list(model.read_inputs(path)) == TEXTS * 20
    assert list(model.read_inputs(file(TEXTS, "a.txt"))) == TEXTS


def test_a_run_outlives_the_reader_of_its_output():
    script = """
import sys
from nlp_lstm.cli.train import explaining_errors
def run():
    sys.stdin.read()
    print("progress", file=sys.stderr)
    print("figures", flush=True)
    return 7
sys.exit(explaining_errors(run))
"""
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe, stderr=pipe) as run:
        for stream in (run.stdout, run.stderr, run.stdin):
            stream.close()
        assert run.wait() == 7
