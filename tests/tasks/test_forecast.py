"""The forecaster, from a file to forecasts, pictures and ONNX."""

import hashlib
import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from records import approximately

import nlp_lstm
from nlp_lstm import model_folder, pictures
from nlp_lstm.cells.equations import CELLS
from nlp_lstm.cli.main import main
from nlp_lstm.cli.overrides import compose
from nlp_lstm.data.batch import Shard
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.evaluation import sum_totals
from nlp_lstm.tasks.forecast_data import ForecastData

CONF = Path(__file__).resolve().parents[2] / "conf"
QUICK = ["task=forecast", "logger=none", "logger.plots=false", "trainer.accelerator=cpu"]
DAYS = np.datetime64("2024-01-01") + np.arange(100)
VALUES = np.random.default_rng(0).normal(size=(100, 2)).cumsum(0) * [1, 50] + [0, 1e9]


def write(path, values=VALUES, days=DAYS):
    rows = (f"{day},{a},{b},sun" for day, (a, b) in zip(days, values, strict=True))
    path.write_text("\n".join(["date,a,b,sky", *rows]))
    return path


def data_of(path, **settings):
    return ForecastData(train=path, **{"batch_size": 8, "lookback": 10, "horizon": 3} | settings)


def model_of(data, **settings):
    torch.manual_seed(0)
    return data.build_model(embedding_size=4, hidden_size=6, backend="reference", **settings).eval()


@pytest.fixture
def saved(tmp_path):
    """An untrained model, for the file a.csv beside its folder."""

    def build(**settings):
        model = model_of(data_of(write(tmp_path / "a.csv")), **settings)
        if model.network.profile is not None:
            model.network.profile.data.normal_(std=0.1)
        model_folder.save(model, tmp_path / "model")
        return nlp_lstm.load(tmp_path / "model")

    return build


def test_the_series_1_to_8_goes_on_with_9(train_command, tmp_path, capsys, monkeypatch):
    (tmp_path / "a.csv").write_text("".join(f"{value}\n" for value in range(1, 9)))
    settings = [f"data.train={tmp_path / 'a.csv'}", "data.lookback=3", "data.horizon=1"]
    assert train_command(*QUICK, *settings, f"run_dir={tmp_path / 'run'}") == 0
    capsys.readouterr()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"6 7 8\n60,70,80\n")))
    for file in ([str(tmp_path / "a.csv")], []):
        assert main(["predict", str(tmp_path / "run/model"), *file]) == 0
    found = [json.loads(line)["forecast"]["1"][0] for line in capsys.readouterr().out.splitlines()]
    assert found == pytest.approx([9, 9, 90], rel=0.03)


def test_the_demo_beats_both_baselines(train_command, tmp_path):
    assert train_command(*QUICK, "trainer.max_epochs=4", f"run_dir={tmp_path}/run") == 0
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["test/mse"] < 0.9 * metrics["test/seasonal_mse"] < metrics["test/last_value_mse"]


def test_the_metrics_are_those_of_predict_and_of_the_baselines_by_hand(tmp_path):
    values = VALUES.copy()
    values[[88, 89, 95], [0, 0, 1]] = np.nan
    data = data_of(write(tmp_path / "a.csv", values))
    model = model_of(data, season_profile=True)
    model.network.profile.data.normal_(std=0.1)
    metrics = model.metrics(sum_totals(model, data.evaluation_batches("test", Shard())))

    read = values.copy()
    read[[88, 89], 0], read[95, 1] = values[87, 0], values[94, 1]
    origins = range(85, 98)
    tables = [{"date": DAYS[:end], "a": values[:end, 0], "b": values[:end, 1]} for end in origins]
    forecasts = {
        "": [np.transpose(list(record["forecast"].values())) for record in model.predict(tables, 4)],
        "last_value_": [read[end - 1 : end] for end in origins],
        "seasonal_": [read[end - 7 : end - 4] for end in origins],
    }
    for prefix, forecast in forecasts.items():
        errors = np.array(forecast) - [values[end : end + 3] for end in origins]
        assert metrics[f"{prefix}mse"] == pytest.approx(np.nanmean((errors / values[:70].std(0)) ** 2), 1e-4)
        assert metrics[f"{prefix}mae/b"] == pytest.approx(np.nanmean(np.abs(errors[..., 1])), 1e-4)

    files = [write(tmp_path / "test.csv", values[75:], DAYS[75:])]
    alone = model.metrics(sum_totals(model, model.read_for_evaluation(files, 5, "utf-8")))
    assert alone == approximately(metrics, rel=1e-5)


def test_training_sees_nothing_of_the_later_parts(tmp_path):
    changed = np.concatenate([VALUES[:70], -VALUES[70:]])
    batches = [
        list(data_of(write(tmp_path / "a.csv", values)).training_batches(Shard(), 1).epoch(0))
        for values in (VALUES, changed)
    ]
    torch.testing.assert_close(*([batch.tensors for batch in each] for each in batches), rtol=0, atol=0)
    assert sum(batch.global_count for batch in batches[0]) == (70 - 12) * 3 * 2


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ({}, {"train": (0, 70), "val": (70, 85), "test": (85, 100)}),
        ({"split": [50, 20, 10]}, {"train": (0, 50), "val": (50, 70), "test": (70, 80)}),
        ({"test": "none"}, {"train": (0, 85), "val": (85, 100)}),
        ({"val": "none"}, {"train": (0, 100)}),
        ({"lookback": 80}, {"train": (0, 85), "val": (85, 100)}),
    ],
)
def test_the_parts_follow_each_other_in_time(tmp_path, settings, rows):
    parts = data_of(write(tmp_path / "a.csv"), **settings).prepared.parts
    assert {split: (part.start, part.stop) for split, (part,) in parts.items()} == rows


def test_each_series_of_a_long_table_is_split_and_continued_alone(tmp_path):
    rows = [
        f"{shop},{day},{row}" for row, day in enumerate(DAYS[:40]) for shop in "AB" if shop == "A" or row < 30
    ]
    (tmp_path / "a.csv").write_text("\n".join(["shop,date,x", *rows]))
    data = data_of(tmp_path / "a.csv", series_column="shop")
    assert len(data.prepared.windows["train"]) == (28 - 12) + (22 - 12)
    model = model_of(data)
    records = model.predict(model.read_for_prediction(tmp_path / "a.csv", "utf-8"), 8)
    assert [(each["series"], each["dates"][0]) for each in records] == [
        ("A", "2024-02-10"),
        ("B", "2024-01-31"),
    ]


def test_a_forecast_follows_the_level_and_the_scale_of_its_window(saved):
    history = VALUES[-10:]
    plain, moved, flat = saved().predict([history, 3 * history + 5, np.full((10, 2), 2.0) + VALUES[0]])
    assert moved["forecast"]["a"] == pytest.approx(
        [3 * each + 5 for each in plain["forecast"]["a"]], abs=1e-3
    )
    assert flat["forecast"]["b"] == pytest.approx([VALUES[0, 1] + 2] * 3, abs=1e-2)


def test_the_command_reads_another_spelling_of_a_file_alike(saved, tmp_path, capsys):
    model = saved()
    rows = (f"{b};{day.item():%d/%m/%Y};{a}" for day, (a, b) in zip(DAYS[:12], VALUES, strict=False))
    (tmp_path / "b.csv").write_text("\n".join(["B;Datum;A", *rows]).replace(".", ","))
    command = ["predict", str(tmp_path / "model"), str(tmp_path / "b.csv")]
    assert main(command) == 1 and "--date-order" in capsys.readouterr().err
    assert main([*command, "--date-order", "dmy"]) == 0
    (expected,) = model.predict(model.read_inputs(write(tmp_path / "c.csv", VALUES[:12], DAYS[:12])))
    assert json.loads(capsys.readouterr().out) == expected
    assert expected["dates"] == ["2024-01-13", "2024-01-14", "2024-01-15"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([6, 7, 8], r"predict\(\[\[6, 7, 8\]\]\)"),
        ({"a": [1], "b": [2]}, r"predict\(\[table\]\)"),
        (["1 2 3"], "1 unnamed column.*reads 2: a, b"),
        ([VALUES[:9]], "last 10 steps, but input 1 has 9"),
        ([{"a": [1] * 10}], "no column named 'b'"),
        ([{"a": [1] * 10, "b": [2]}], "equally long"),
        ([{"a": [1] * 10, "b": [None] * 10}], "'b' has no value"),
        ([{"a": [1e300] * 10, "b": [1] * 10}], "too far"),
        ([{"date": DAYS[::7], "a": [1] * 15, "b": [1] * 15}], "7 days apart, and those of training 1 day"),
    ],
)
def test_a_wrong_input_is_named(saved, inputs, message):
    with pytest.raises(UserError, match=message):
        saved().predict(inputs)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lookback": 98}, "has 100 steps, and training needs 101"),
        ({"horizon": 0}, r"data\.horizon must be"),
        ({"split": [0.5, 0.2, 0.2]}, "add up to 1"),
        ({"split": [80, 20, 20]}, "asks for 120 rows"),
        ({"target_columns": "sky"}, "line 2: 'sun' in 'sky' is not a number"),
        ({"target_columns": ["c"]}, "Its columns are: 'date', 'a'"),
        ({"date_column": "none"}, "season_profile needs dates"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        model_of(data_of(write(tmp_path / "a.csv"), **settings), season_profile=True)


def test_a_damaged_series_file_is_named(saved, tmp_path):
    saved()
    (tmp_path / "model/series.json").write_text("[]")
    with pytest.raises(UserError, match=r"series\.json is missing or damaged"):
        nlp_lstm.load(tmp_path / "model")


def test_the_etth1_protocol_holds_for_the_download_and_for_a_copy(tmp_path):
    for copy in ([], ["data.train=ETTh1.csv"]):
        data = compose(["experiment=etth1", *copy], CONF).data
        assert (data.split, data.lookback, data.horizon) == ([8640, 2880, 2880], 96, 96)
    path = write(tmp_path / "a.csv")
    source = {"url": path.as_uri(), "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    assert data_of(None, preset={"downloads": {"train": source}}).fingerprint() == data_of(path).fingerprint()


def test_the_pictures_show_the_truth_and_what_predict_gives(saved, tmp_path):
    model = saved()
    with model.task.evaluating():
        batches = data_of(tmp_path / "a.csv").evaluation_batches("val", Shard())
        examples, picture, _ = model.task.exhibits(batches, "val")
    lines = picture.plots[0].lines
    assert lines["truth"] == pytest.approx(VALUES[70:85, 0], abs=1e-4) and examples.rows[0][0] == str(
        DAYS[70]
    )
    assert lines["forecast"][9:12] == pytest.approx(
        model.predict([VALUES[:79]])[0]["forecast"]["a"], abs=1e-4
    )
    assert Image.open(io.BytesIO(pictures.draw(picture))).format == "PNG"
    with model.task.evaluating():
        inspected = model.task.inspect(str(tmp_path / "a.csv"))
    assert inspected.maps[0].columns == ["-9 to -9", "-8 to -6", "-5 to -3", "-2 to 0"]
    model.inspect(json.dumps(VALUES.tolist()), tmp_path / "gates.png")
    assert Image.open(tmp_path / "gates.png").format == "PNG"


@pytest.mark.parametrize(
    "settings",
    [
        *({"cell": cell} for cell in CELLS),
        {"centre": "mean", "bidirectional": True, "num_layers": 2, "layer_norm": True},
        {"centre": "none", "rescale": False, "season_profile": True, "segment_length": 10},
    ],
    ids=str,
)
def test_the_export_forecasts_in_the_original_units(saved, tmp_path, settings):
    model = saved(**settings)
    assert model.export(tmp_path / "small", int8=True)["check"]["int8_relative_error"] < 0.2
    assert model.export(tmp_path / "onnx")["columns"] == ["a", "b"]
    inputs = {"history": VALUES[None, -10:]}
    if "season_profile" in settings:
        inputs["phase"] = (DAYS[-1:] + 1).astype(np.int64) % 7
    (found,) = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx").run(None, inputs)
    (record,) = model.predict(model.read_inputs(tmp_path / "a.csv"))
    np.testing.assert_allclose(found[0].T, list(record["forecast"].values()), rtol=0, atol=1e-2)
