"""The dashboards, read back from their own files."""

import html
import json
import os
import re
import select
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest

from nlp_lstm import pictures
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.exhibits import Examples
from nlp_lstm.tasks.lm import LanguageModel
from nlp_lstm.training import gallery, loggers
from nlp_lstm.training.checkpoint import Checkpoint

ROOT = Path(__file__).resolve().parents[2]
CURVES = [
    *(f"train/{name}" for name in ("loss", "lr", "gradient_norm", "clipped_share", "tokens_per_second")),
    *("val/perplexity", "test/loss"),
]


@pytest.fixture(autouse=True)
def fresh_wandb():
    """wandb reads the environment once, and keeps its service for the life of the process."""
    yield
    if "wandb" in sys.modules:
        sys.modules["wandb"].teardown()


@pytest.fixture
def service(monkeypatch):
    """A socket that stands where wandb's service, and any proxy, would be. It never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        for name in ("WANDB_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
            monkeypatch.setenv(name, address)
        server.setblocking(False)
        yield server


def leet(verb, folder, *options):
    """wandb's own reader. It leaves a log in the folder where it runs."""
    command = [sys.executable, "-m", "wandb", "leet", verb, folder, *options]
    return json.loads(subprocess.run(command, cwd=folder.parent, capture_output=True, check=True).stdout)


def board_of(run):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    return events.EventAccumulator(str(run.path / "tensorboard")).Reload()


def test_both_dashboards_hold_one_whole_run_after_crashes(train, capsys):
    pytest.importorskip("tensorboard")
    settings = ["logger=both", "logger.plots=true", "resume=true", "trainer.log_every_n_steps=2"]
    write = Checkpoint.write
    for crash_at in (1, 2):  # Before the first checkpoint, and then with steps logged after it.
        writes = iter([write] * (crash_at - 1) + [mock.Mock(side_effect=UserError("crash"))])
        with mock.patch.object(Checkpoint, "write", lambda *each, writes=writes: next(writes)(*each)):
            train(*settings, exit_code=1)
    run = train(*settings)

    (only,) = leet("runs", run.path / "wandb")["runs"]
    assert {path.name.rpartition("-")[2] for path in run.path.rglob("offline-run-*")} == {only["run_id"]}
    assert f"sync {Path(only['file']).parent}\n" in capsys.readouterr().out
    rows = leet("history", run.path / "wandb", "--keys", "train/*,val/*,test/*,memory/*")["rows"]
    board = board_of(run)
    for name in CURVES:
        expected = run.series(name)
        assert [(row["step"], row[name]) for row in rows if name in row] == list(expected.items())
        assert [event.step for event in board.Scalars(name)] == list(expected)
        assert [event.value for event in board.Scalars(name)] == pytest.approx(list(expected.values()))
    memory = [row["memory/process_mib"] for row in rows if "memory/process_mib" in row]
    assert memory[-1] == pytest.approx(board.Scalars("memory/process_mib")[-1].value) and memory[-1] > 50

    summary = leet("summary", run.path / "wandb")
    assert summary["config"]["model"]["hidden_size"] == 16
    assert {name: summary["summary"][name] for name in run.metrics} == pytest.approx(run.metrics)
    assert b"hidden_size: 16" in board.Tensors("config/text_summary")[-1].tensor_proto.string_val[0]

    curves = (run.path / "plots/learning_curves.png").read_bytes()
    media = Path(only["file"]).parent / "files/media"
    assert [file.read_bytes() for file in media.rglob("*.png")] == [curves]
    assert board.Images("plots/learning_curves")[-1].encoded_image_string == curves
    (sample,) = board.Tensors("examples/samples/text_summary")[-1].tensor_proto.string_val
    assert b"the " in sample and sample in next(media.rglob("*.html")).read_bytes()


def test_a_users_text_stays_text_in_tensorboard():
    plugin = pytest.importorskip("tensorboard.plugin_util")
    texts = ["**a** _b_ `c` [d](e) $x^2$ | \\n", "</td></table><script>x</script> &amp;", "# a\n\n- b\n\nc"]
    shown = plugin.markdown_to_safe_html(loggers.html_table(Examples("name", ["text"], [[t] for t in texts])))
    assert set(re.findall(r"<(\w+)", shown)) == {"table", "thead", "tbody", "tr", "th", "td", "br"}
    cells = re.findall("<td>(.*?)</td>", shown)
    assert [html.unescape(cell.replace("<br>", "\n")) for cell in cells] == texts


def test_examples_along_the_way_leave_training_as_it_was(train, monkeypatch):
    plain = train("logger.plots=false", name="plain")
    assert not (plain.path / "plots").exists()
    monkeypatch.setattr(gallery, "_SHARE_OF_TIME", 1e9)
    run = train("logger=tensorboard", "logger.plots=true")
    run.assert_identical(plain)
    steps = [event.step for event in board_of(run).Tensors("examples/samples/text_summary")]
    assert steps == list(run.series("val/loss"))


def test_nothing_that_only_shows_a_run_can_lose_it(train, monkeypatch, capsys):
    pytest.importorskip("tensorboard")
    for owner, name in (
        (pictures, "draw_curves"),
        (LanguageModel, "exhibits"),
        (loggers._TensorBoard, "log"),
    ):
        monkeypatch.setattr(owner, name, mock.Mock(side_effect=OSError("broken")))
    run = train("logger=tensorboard", "logger.plots=true")
    assert "test/loss" in run.metrics
    warned = re.findall("warning: going on without (.*): broken", capsys.readouterr().err)
    assert warned == ["TensorBoard", "the examples", "the learning curves"]


def test_online_without_a_key_is_refused_and_never_prompts(train, service, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("NETRC", str(tmp_path / "no-netrc"))
    run = train("logger=wandb", "logger.mode=online", exit_code=1)
    assert "needs a key" in capsys.readouterr().err
    assert not run.path.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_default_run_on_a_terminal_is_tidy_and_reaches_nobody(tiny_lm, service, tmp_path):
    """Nobody types, so a prompt would never return. strace, if it is installed, also sees wandb's helper."""
    import termios

    environment = {**os.environ, "WANDB_API_KEY": "0" * 40, "WANDB_MODE": "online"}
    del environment["WANDB_ERROR_REPORTING"]
    arguments = [each for each in tiny_lm if not each.startswith("logger")]
    command = [sys.executable, ROOT / "train.py", *arguments, f"run_dir={tmp_path / 'run'}"]
    trace = tmp_path / "trace"
    if strace := shutil.which("strace"):
        calls = "trace=execve,connect,sendto,sendmsg,sendmmsg"
        command = [strace, "-f", "--seccomp-bpf", "-e", calls, "-o", trace, *command]
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    with os.fdopen(screen, "rb", buffering=0) as reader:
        job = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, env=environment)
        os.close(terminal)
        output = b""
        try:
            with suppress(OSError):  # How Linux reports that the other end has closed.
                while select.select([reader], [], [], 300)[0] and (chunk := reader.read(4096)):
                    output += chunk
            assert job.wait(30) == 0, output
        finally:
            job.kill()

    with pytest.raises(BlockingIOError):
        service.accept()
    if strace:
        seen = trace.read_text()
        assert "wandb-core" in seen
        assert set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(.*?)"', seen)) <= {"127.0.0.1", "::1"}
        assert "htons(53)" not in seen
    assert len(list(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))) == 1

    assert b"%|" in output
    lines = [line.rpartition("\r")[2] for line in output.decode().split("\r\n")]  # As they are left standing.
    progress = lines[: next(index for index, line in enumerate(lines) if line.startswith("val/loss"))]
    kinds = "Training [0-9,]+ parameters|  network[.]|Epoch .*: validation"
    assert [line for line in progress if not re.match(kinds, line)] == []
    assert any("LSTM 16 to 16" in line for line in progress)
    assert any("wandb leet " in line for line in lines) and any("wandb sync " in line for line in lines)
