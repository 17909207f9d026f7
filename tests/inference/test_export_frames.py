"""The exports of the models on frames, used as the docs say."""

from itertools import groupby

import numpy as np
import pytest
from test_export import assert_exports, session
from tiny_models import captioner, frame_classifier, transcriber

from nlp_lstm.inference.export.folder import export

LENGTHS = [4, 1, 11, 6]
FRAMES = np.random.default_rng(0).normal(size=(len(LENGTHS), 13, 5)).astype(np.float32)
INPUTS = {"frames": FRAMES, "lengths": np.array(LENGTHS)}
SEQUENCES = [row[:length] for row, length in zip(FRAMES, LENGTHS, strict=True)]


@pytest.mark.parametrize(
    "settings", [{"stack": 1}, {"cell": "gru", "layer_norm": True, "num_layers": 2}], ids=str
)
@pytest.mark.parametrize("build", [frame_classifier, transcriber, captioner])
def test_every_model_on_frames(build, settings, tmp_path):
    assert_exports(build(**settings), tmp_path / "out")


def test_a_classifier_gives_the_probabilities_of_predict(tmp_path):
    model = frame_classifier(pooling="attention", self_attention=True)
    export(model, tmp_path / "out")
    expected = [list(record["probabilities"].values()) for record in model.predict(SEQUENCES, 2)]
    np.testing.assert_allclose(session(tmp_path / "out")(**INPUTS)["probabilities"], expected, atol=1e-5)


def test_greedy_decoding_gives_the_transcripts_of_predict(tmp_path):
    model = transcriber()
    description, found = export(model, tmp_path / "out"), session(tmp_path / "out")(**INPUTS)
    found["log_probabilities"][..., description["unknown_id"]] = -np.inf
    for scores, count, record in zip(*found.values(), model.predict(SEQUENCES, 2), strict=True):
        ids = [token for token, _ in groupby(scores[:count].argmax(1)) if token != description["blank_id"]]
        assert record["text"] == model.tokenizer.decode(ids).strip()
        assert record["score"] == pytest.approx(scores[:count].max(1).sum(), rel=1e-5)
