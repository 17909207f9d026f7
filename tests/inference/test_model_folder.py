import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import classifier, language_model, tagger, tokenizer, translator

from nlp_lstm import model_folder
from nlp_lstm.errors import UserError

FILES = ["config.json", "model.safetensors", "tokenizer.json"]


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("tied", [True, False])
def test_a_moved_folder_gives_the_same_model(data, tmp_path, tied):
    model = data.build_model(
        embedding_size=8, hidden_size=8, cell="gru", layer_norm=True, tie_embeddings=tied
    )
    model_folder.save(model, tmp_path / "model")
    moved = (tmp_path / "model").rename(tmp_path / "mod\u00e8le [1]")
    random_state = torch.get_rng_state()
    loaded = model_folder.load(moved)
    assert torch.equal(random_state, torch.get_rng_state())
    assert sorted(path.name for path in moved.iterdir()) == FILES
    assert_same_weights(loaded, model)
    assert loaded.settings == model.settings and not loaded.training
    assert (loaded.network.output_weight is loaded.network.embedding.weight) == tied
    assert len(load_file(moved / "model.safetensors")) == len(list(model.parameters()))


@pytest.mark.parametrize("failing", ["write_bytes", "rename"])
def test_a_failed_save_keeps_the_previous_model(model, folder, monkeypatch, failing):
    before = model_folder.load(folder)
    model.network.output_bias.data += 1
    working = getattr(Path, failing)

    def fail_in_staging(path, argument):
        if ".partial" in str(path):
            raise OSError("No space left on device")
        return working(path, argument)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, failing, fail_in_staging)
        model_folder.save(model, folder)
    assert_same_weights(model_folder.load(folder), before)
    assert list(folder.parent.iterdir()) == [folder]
    model_folder.save(model, folder)
    assert_same_weights(model_folder.load(folder), model)
    assert list(folder.parent.iterdir()) == [folder]


def test_other_folders_are_never_replaced(model, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(UserError, match="will not be replaced"):
        model_folder.save(model, tmp_path)


@pytest.mark.parametrize(
    "build", [language_model, lambda: classifier(class_evidence=True), tagger, translator]
)
def test_a_cut_missing_or_foreign_file_is_named(build, tmp_path):
    folder = tmp_path / "model"
    model_folder.save(build(), folder)
    tokenizer("whitespace").save(tmp_path / "other.json")
    for path in list(folder.iterdir()):
        whole = path.read_bytes()
        for content in (whole[:-20], b"", b"[]", b'["O"]', (tmp_path / "other.json").read_bytes(), None):
            path.unlink() if content is None else path.write_bytes(content)
            with pytest.raises(UserError) as refusal:
                model_folder.load(folder)
            assert str(refusal.value).startswith(str(path))
        path.write_bytes(whole)


def test_one_changed_bit_of_the_weights_is_noticed(folder):
    content = bytearray((folder / "model.safetensors").read_bytes())
    content[-32] ^= 1
    (folder / "model.safetensors").write_bytes(content)
    with pytest.raises(UserError, match=r"model\.safetensors is damaged"):
        model_folder.load(folder)


def test_labels_can_be_renamed_and_weights_written_by_other_programs(tmp_path):
    model_folder.save(classifier(), tmp_path)
    (tmp_path / "labels.json").write_text('["a", "b", "c"]')
    assert model_folder.load(tmp_path).labels.names == ["a", "b", "c"]
    doubled = {name: 2 * tensor for name, tensor in load_file(tmp_path / "model.safetensors").items()}
    save_file(doubled, tmp_path / "model.safetensors")
    assert torch.equal(model_folder.load(tmp_path).output.bias, doubled["output.bias"])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda config: config.update(format_version=2), r"config\.json.*Upgrade"),
        (lambda config: config.clear(), r"config\.json has no format_version"),
        (lambda config: config.update(task="os.system"), r"config\.json names the task"),
        (lambda config: config.pop("settings"), r"config\.json has a missing"),
        (lambda config: config["settings"]["model"].update(cell="other"), r"config\.json.*cell"),
        (
            lambda config: config["settings"]["model"].update(hidden_size=9),
            r"model\.safetensors does not match",
        ),
    ],
)
def test_an_edited_config_is_explained(folder, edit, message):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        model_folder.load(folder)


def test_a_run_folder_points_to_its_model(folder):
    with pytest.raises(UserError, match="is a run"):
        model_folder.load(folder.parent)
