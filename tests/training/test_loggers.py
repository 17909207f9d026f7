import socket
import sys

import pytest


def test_tensorboard_receives_the_scalars_and_the_configuration(train):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train("logger=tensorboard", "trainer.max_epochs=1")
    run = train("logger=tensorboard", "resume=true")
    board = events.EventAccumulator(str(run.path / "tensorboard")).Reload()
    for name in ("train/loss", "train/gradient_norm", "val/perplexity"):
        assert {event.step: event.value for event in board.Scalars(name)} == pytest.approx(run.series(name))
    assert b"hidden_size: 16" in board.Tensors("config/text_summary")[0].tensor_proto.string_val[0]


def test_wandb_records_offline_even_with_a_key(train, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_MODE", "online")
        run = train("logger=wandb")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    (folder,) = (run.path / "wandb").glob("offline-run-*")
    (file,) = folder.glob("*.wandb")
    recorded = file.read_bytes()
    assert b"hidden_size" in recorded
    assert repr(run.metrics["test/loss"]).encode() in recorded


def test_online_without_a_key_is_refused_and_never_prompts(train, monkeypatch, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("NETRC", str(tmp_path / "no-netrc"))
        run = train("logger=wandb", "logger.mode=online", exit_code=1)
    assert "needs a key" in capsys.readouterr().err
    assert not run.path.exists()


@pytest.fixture(autouse=True)
def fresh_wandb():
    """wandb reads the environment once, and keeps its service for the life of the process."""
    yield
    if "wandb" in sys.modules:
        sys.modules["wandb"].teardown()
