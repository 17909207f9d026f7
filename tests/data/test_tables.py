"""Tables give back what was typed, and name the line of what is wrong."""

import csv
import gzip
import json
import os

import pyarrow
import pyarrow.parquet
import pytest

from nlp_lstm.data.hub import HubDataset
from nlp_lstm.data.tables import HIDDEN, hub_table, read_table
from nlp_lstm.errors import UserError

AWKWARD = [
    "NA",
    "null",
    "007",
    "1.10",
    "true",
    'a "b", c',
    '"open',
    "two\nlines",
    "a\tb",
    "a\rb",
    "é\x85",
    "",
]


def values(path):
    return [dict(row.values) for row in read_table(path, "utf-8-sig", ["text"]).rows]


def write(path, rows):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter="," if path.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(rows)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_every_value_stays_as_typed(tmp_path, suffix, zipped):
    rows = [{"text": text, "label": text[::-1] or "x"} for text in [*AWKWARD, "long " * 40_000]]
    path = tmp_path / f"d[1].{suffix}"
    write(path, rows)
    if zipped:
        content, path = path.read_bytes(), tmp_path / f"d.{suffix}.gz"
        path.write_bytes(gzip.compress(content))
    assert values(path) == rows


def test_json_numbers_keep_their_spelling_and_lists_stay_lists(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1.10, "b": [1, "x"], "c": true, "d": null}\n\n')
    assert values(tmp_path / "a.jsonl") == [{"a": "1.10", "b": ["1", "x"], "c": "true", "d": None}]


@pytest.mark.parametrize(
    "texts", [['"open', "plain", "more"], ['"open', "plain", 'shut"'], ['"a" b', '"c"', "d"]]
)
def test_stray_quotes_in_a_tsv_swallow_nothing(tmp_path, texts):
    (tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
    assert [row["text"] for row in values(tmp_path / "a.tsv")] == texts


def test_a_blank_line_is_a_row_unless_it_trails_several_columns(tmp_path):
    (tmp_path / "one.csv").write_text("text\na\n\nb\n")
    (tmp_path / "two.csv").write_text("text,label\na,x\n\nb,y\n\n")
    assert [row["text"] for row in values(tmp_path / "one.csv")] == ["a", "", "b"]
    assert [row["text"] for row in values(tmp_path / "two.csv")] == ["a", "", "b"]


def test_parquet_from_the_datasets_library_has_named_classes(tmp_path):
    import datasets

    classes = datasets.ClassLabel(names=["bad", "good"])
    features = datasets.Features({"label": classes, "tags": datasets.List(classes)})
    rows = datasets.Dataset.from_dict({"label": [1, -1], "tags": [[0, 1], []]}, features)
    rows.to_parquet(tmp_path / "a.parquet")
    assert values(tmp_path / "a.parquet") == [
        {"label": "good", "tags": ["bad", "good"]},
        {"label": HIDDEN, "tags": []},
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'text,label\n"two\nlines",x\na,b,c\n', r"a.csv, line 4: 3 fields, where the header has 2"),
        ("a.csv", "text,label,note\na,x,\nb,y,\nc, d,x,\ne,y,\n", "line 4: 4 fields, where the header has 3"),
        ("a.csv", "text,label,,\na,x,,\nb,y,,\nc, d,x,,\ne,y,,\n", "line 4: 5 fields"),
        ("a.csv", "a,x\nb,y\nc, d,x\ne,x\nf,y\ng,x\n", "line 3: 3 fields, where the first rows have 2"),
        ("a.csv", 'text,label\na,x\n"open,x\nb,y\n', "a.csv, line 3: a field that starts with a quote"),
        ("a.jsonl", '{"a": 1}\n{"a": \n', "a.jsonl, line 2: this is not JSON"),
        ("a.jsonl", "[1]\n", "a.jsonl, line 1: each line must be a JSON object"),
        ("a.csv", "", "a.csv is empty"),
        ("a.parquet", "text", "Cannot read .*a.parquet"),
        ("a.xlsx", "text", "Cannot read .*a.xlsx as a spreadsheet"),
        ("a.json", '[{"a": 1},\n{"a": }]', "a.json, line 2: this is not JSON"),
        ("a.json", '{"train": [{"a": 1}], "test": [{"a": 2}]}', "several tables: train, test"),
    ],
)
def test_mistakes_are_placed(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        values(tmp_path / name)


def test_columns_are_found_in_any_case_or_listed(tmp_path):
    (tmp_path / "a.csv").write_text("id, Review,x,x\n")
    table = read_table(tmp_path / "a.csv", "utf-8", ["review"])
    assert table.column(None, ["text", "review"], "data.text_column") == "Review"
    with pytest.raises(UserError, match=r"no column named 'body'.*'id', 'Review'.*data.text_column"):
        table.column("body", ["review"], "data.text_column")
    with pytest.raises(UserError, match="2 columns named 'x'"):
        table.column("x", [], "data.text_column")


def test_half_of_a_character_is_refused_with_its_line(tmp_path):
    path = tmp_path / "tweets.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in ["\U0001f600", "cut \ud83d"]))
    whole, cut = read_table(path, "utf-8").rows
    assert whole.text("text") == "\U0001f600"
    with pytest.raises(UserError, match=r"line 2: .* half of a character"):
        cut.text("text")


@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_a_data_set_folder_of_delimited_files_stays_as_typed(tmp_path, monkeypatch, suffix, delimiter):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    path = tmp_path / f"train.{suffix}"
    for text in ("NA", "na"):  # The second time, only the content shows that the file has changed.
        rows = [["text", "label"], [text, "007"], ["null", "1.10"]]
        path.write_text("".join(delimiter.join(row) + "\n" for row in rows))
        os.utime(path, (0, 0))
        table = hub_table(HubDataset(str(tmp_path)), "train")
        assert [list(row.values.values()) for row in table.rows] == rows[1:]


def test_a_space_before_only_some_quoted_fields_leaves_no_quotes_in_the_text(tmp_path):
    path = tmp_path / "typed.csv"
    path.write_text('label,text\npos,fine\nneg, "dull"\npos,good\nneg,  "slow, long"\npos,"so, ""so"""\n')
    rows = read_table(path, "utf-8", ("label", "text")).data_rows()
    assert [row.text("text") for row in rows] == ["fine", "dull", "good", "slow, long", 'so, "so"']
