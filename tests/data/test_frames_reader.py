"""Manifests, long tables, arrays and audio, as the tasks on frames read them."""

import sys

import numpy as np
import pytest
import soundfile
import torch

from nlp_lstm.data.audio import Sound, log_mel
from nlp_lstm.data.frame_format import FrameFormat
from nlp_lstm.data.frame_sources import FrameFiles, read_frame_inputs
from nlp_lstm.data.frame_tables import FrameColumns
from nlp_lstm.errors import UserError

LABELS = FrameColumns("label")
AUDIO = FrameFormat(40, 1, 4000)


def read(path, text=None, columns=LABELS):
    if text is not None:
        path.write_text(text)
    return FrameFiles(path, "utf-8").read(columns)


def sweep(rate, seconds=0.5):
    time = np.arange(round(seconds * rate)) / rate
    return 0.5 * np.sin(2 * np.pi * (300 * time + 2500 * time**2)) * np.hanning(len(time))


def test_a_manifests_paths_are_relative_to_it(tmp_path):
    (tmp_path / "é [1]").mkdir()
    np.save(tmp_path / "é [1]/a.npy", np.arange(6).reshape(3, 2))
    (clip,), found = read(tmp_path / "rows.csv", "id,anything,label\n,,\n7,é [1]/a.npy,007\n")
    assert (clip.target, clip.name, found.path) == ("007", "é [1]/a.npy", "anything")
    assert FrameFormat(2, 2).steps(clip).tolist() == [[[0, 1], [2, 3]], [[4, 5], [4, 5]]]
    (tmp_path / "list.txt").write_text("é [1]/a.npy\n")
    for file in ("list.txt", "é [1]/a.npy", "rows.csv"):
        *empty, listed = read_frame_inputs(tmp_path / file, "utf-8", found.for_use())
        assert empty == [""] * (file == "rows.csv")
        assert FrameFormat(2).frames(listed).shape == (3, 2)


def test_a_folder_for_each_class(tmp_path):
    for name in ("run/a.npy", "walk/deep/b.npy"):
        (tmp_path / name).parent.mkdir(parents=True)
        np.save(tmp_path / name, np.ones(3))
    assert [clip.target for clip in read(tmp_path)[0]] == ["run", "walk"]
    with pytest.raises(UserError, match="no table of the files and their texts"):
        read(tmp_path, columns=FrameColumns("text"))


@pytest.mark.parametrize("times", [("10", "1", "9"), ("2020-01-03", "2020-01-01", "2020-01-02T08:00")])
def test_a_long_table_is_grouped_by_id_and_ordered_by_time(tmp_path, times):
    text = ",id,time,x,y,label\n0,01,{},1,2,up\n1,1,{},3,4,down\n2,01,{},5,6,\n".format(*times)
    clips, found = read(tmp_path / "rows.csv", text)
    assert found.features == ["x", "y"]
    assert [(clip.name, clip.target, clip.source.tolist()) for clip in clips] == [
        ("01", "up", [[5, 6], [1, 2]]),
        ("1", "down", [[3, 4]]),
    ]
    (tmp_path / "new.csv").write_text("y,note,x,id\n2,hello,1,a\n")
    (clip,) = read_frame_inputs(tmp_path / "new.csv", "utf-8", found.for_use())
    assert clip.source.tolist() == [[1, 2]]


def test_a_feature_that_is_named_like_a_time_orders_nothing(tmp_path):
    columns = FrameColumns("label", features=["t"])
    (clip,), _ = read(tmp_path / "rows.csv", "id,t,label\na,9,hot\na,3,hot\n", columns)
    assert clip.source.tolist() == [[9], [3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x,label\na,1,up\na,2,down\n", "line 3: the sequence 'a' has the label 'down'"),
        ("id,x,label\na,1,up\na,,up\n", "line 3: this row has nothing in 'x'"),
        ("id,x,label\na,nan,up\n", "line 2: 'x' holds 'nan'.*data.feature_columns"),
        ("id,time,x,label\na,noon,1,up\n", "line 2: the time 'noon'"),
        ("id,label\na,up\n", "needs columns of features"),
        ("x,label\n1,up\n", "data.path_column.*data.id_column"),
        ("path,kind\na.npy,up\n", "data.label_column"),
        ("one,two,label\na.npy,b.npy,up\n", "data.path_column"),
        ("path,label\n", "no sequences"),
        ("path,label\nlost.npy,up\n", "line 2: Cannot read .*lost.npy"),
        ("path,label\nlost.wav,up\n", "line 2: Cannot read .*lost.wav"),
        ("path,label\nrows.csv,up\n", "line 2: Cannot read .*rows.csv as audio"),
        ("path,label\na.wav,up\nb.npy,up\n", "line 3: a model reads audio or arrays"),
    ],
)
def test_a_bad_table_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        FrameFormat.fit(read(tmp_path / "rows.csv", text)[0], None, None, None)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.ones((2, 5)), "2 frames of 5 features, and the model reads 2"),
        (np.ones((0, 2)), "no frames"),
        (np.ones((1, 2, 2)), "must be real numbers of shape"),
        (np.ones((1, 2), complex), "must be real numbers"),
        ([[1, 2], [3]], "different sizes"),
        ([[1, 2], [3, np.nan]], "in frame 1"),
        ([[1e300, 2]], "in frame 0"),
        (None, "must be real numbers"),
        ("", "is not the path"),
        ("a fine film", "does not read audio"),
        ((np.ones(900), 8000), "does not read audio"),
    ],
)
def test_a_bad_input_is_named(source, message):
    with pytest.raises(UserError, match=message):
        FrameFormat(2).frames(source)


def test_a_file_of_objects_or_one_cut_short_is_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    np.save(tmp_path / "short.npy", np.ones((9, 2)))
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-8])
    (tmp_path / "empty.npy").touch()
    for name in ("objects.npy", "short.npy", "empty.npy"):
        with pytest.raises(UserError, match=f"{name} is not a .npy file of numbers"):
            FrameFormat(2).frames(tmp_path / name)


def test_lists_tuples_and_tensors_are_frames():
    for source in ([[1, 2], [3, 4]], ((1, 2), (3, 4)), torch.tensor([[1.0, 2], [3, 4]], requires_grad=True)):
        assert FrameFormat(2).frames(source).tolist() == [[1, 2], [3, 4]]


def test_a_tone_lands_in_its_mel_band():
    centres = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 4000 / 700), 42)[1:-1] / 2595) - 1)
    for band in (3, 20, 38):
        frames = log_mel(Sound(np.sin(2 * np.pi * centres[band] * np.arange(8000) / 8000), 8000), 40, 4000)
        assert frames.shape == (100, 40) and set(frames[2:-2].argmax(1)) == {band}


@pytest.mark.parametrize(
    ("rate", "channels", "suffix"), [(11025, 1, "wav"), (44100, 2, "flac"), (48000, 3, "wav")]
)
def test_features_ignore_the_rate_the_channels_and_the_volume(tmp_path, rate, channels, suffix):
    path = tmp_path / f"sound.{suffix}"
    soundfile.write(path, 0.3 * np.tile(sweep(rate)[:, None], channels), rate)
    expected, found = AUDIO.frames((sweep(8000), 8000)), AUDIO.frames(path)
    assert np.abs(found[: len(expected)] - expected).max() < 0.3 and np.ptp(expected) > 15


def test_the_bands_end_where_the_lowest_rate_does(tmp_path):
    for name, rate in (("a.wav", 44100), ("b.wav", 11025)):
        soundfile.write(tmp_path / name, sweep(rate), rate)
    clips, _ = read(tmp_path / "rows.csv", "audio,label\na.wav,x\nb.wav,y\n")
    assert FrameFormat.fit(clips, None, None, None) == FrameFormat(40, 2, 5512)
    assert FrameFormat.fit(clips[:1], 3, 20, None) == FrameFormat(20, 3, 8000)


def test_silent_short_and_wrong_sounds():
    for samples in (np.zeros(800), np.ones(1)):
        assert np.isfinite(AUDIO.frames((samples, np.int64(8000)))).all()
    wrong = {
        "no samples": (np.ones(0), 8000),
        "sample rate": (np.ones(9), 16),
        "channels": (np.ones((2, 90)), 8000),
    }
    for message, sound in {**wrong, r"\(samples, rate\)": np.ones(900)}.items():
        with pytest.raises(UserError, match=message):
            AUDIO.frames(sound)


def test_without_soundfile_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(UserError, match=r"nlp-lstm\[audio\]"):
        AUDIO.frames("a.wav")
    assert AUDIO.frames((sweep(8000), 8000)).shape == (50, 40)


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "f2", "f8", "u1", ">i2", "?"])
def test_any_saved_array_gives_its_numbers(tmp_path, dtype):
    values = np.arange(12).reshape(4, 3).astype(dtype)
    for saved in (values, np.asfortranarray(values), values[:, 1]):
        np.save(tmp_path / "a.npy", saved)
        expected = saved.reshape(4, -1)
        np.testing.assert_array_equal(FrameFormat(expected.shape[1]).frames(tmp_path / "a.npy"), expected)
