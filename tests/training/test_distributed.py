"""Several CPU ranks, on this machine's loopback."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest import mock

import pytest
import torch
from signalling import signal_during

from nlp_lstm.cli.train import main
from nlp_lstm.tasks.lm import LanguageModel

ROOT = Path(__file__).resolve().parents[2]
# SGD, as AdamW would hide a wrongly scaled gradient.
DETERMINISTIC = [
    *("model.dropout=0", "optimizer=sgd", "optimizer.lr=0.3", "trainer.gradient_clip_val=null"),
    *("trainer.max_epochs=3", "trainer.max_steps=20"),
]

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX signals")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def be_rank(rank, port, arguments, context):
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.set_num_threads(1)
    function, *options = context or (nullcontext,)
    with function(*options):
        sys.exit(main(arguments, ROOT / "conf"))


@pytest.fixture
def train_on(tiny_lm, tmp_path, read_run):
    """Ranks forked from a server that has done the imports. `contexts` wraps the run of some of them."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["nlp_lstm.cli.training_run", "nlp_lstm.tasks.lm_data", "torch._dynamo"])

    def run(count, *arguments, name="run", contexts=None, exit_codes=None):
        port = free_port()
        arguments = [*tiny_lm, f"run_dir={tmp_path / name}", f"trainer.devices={count}", *arguments]
        ranks = [
            processes.Process(target=be_rank, args=(rank, port, arguments, (contexts or {}).get(rank)))
            for rank in range(count)
        ]
        try:
            for rank in ranks:
                rank.start()
            for rank in ranks:
                rank.join(120)
            assert [rank.exitcode for rank in ranks] == (exit_codes or [0] * count)
        finally:
            for rank in ranks:
                rank.kill()
        return read_run(tmp_path / name)

    return run


def assert_agree(run, reference):
    torch.testing.assert_close(
        run.checkpoint["weights"], reference.checkpoint["weights"], rtol=1e-3, atol=1e-4
    )
    for name in ("train/loss", "train/gradient_norm", "val/loss", "test/loss"):
        assert run.series(name) == pytest.approx(reference.series(name), rel=1e-4)


@pytest.mark.parametrize(
    ("count", "settings"),
    [
        (2, []),
        (4, ["trainer.accumulate_grad_batches=2"]),
        (3, ["model.bidirectional=true", "data.batch_size=7"]),
    ],
)
def test_any_number_of_ranks_takes_the_same_steps(train, train_on, count, settings):
    """The batch does not divide evenly, and the validation text is too short to give every rank a share."""
    assert_agree(train_on(count, *DETERMINISTIC, *settings), train(*DETERMINISTIC, *settings, name="one"))


def test_a_run_resumes_mid_epoch_on_another_number_of_ranks(train, train_on):
    with signal_during(2):
        train(*DETERMINISTIC, exit_code=143)
    train_on(3, *DETERMINISTIC, "resume=true", contexts={2: (signal_during, 2)}, exit_codes=[143] * 3)
    assert_agree(train_on(2, *DETERMINISTIC, "resume=true"), train(*DETERMINISTIC, name="one"))


def signal_in_evaluation():
    return signal_during(1, training=False)


def test_two_ranks_stopped_at_every_step_equal_an_unbroken_run(train_on):
    recipe = ["model.dropout=0.3", "averaging.kind=ema", "trainer.limit_train_batches=2", "resume=true"]
    for step in range(1, 5):
        run = train_on(2, *recipe, contexts={step % 2: (signal_during, 1)}, exit_codes=[143, 143])
        assert run.checkpoint["progress"]["step"] == step
    train_on(2, *recipe, contexts={0: (signal_in_evaluation,)}, exit_codes=[143, 143])
    train_on(2, *recipe).assert_identical(train_on(2, *recipe, name="unbroken"))


def noting_random_draws(path):
    step = LanguageModel.step

    def noting(model, *arguments):
        if model.training:
            with path.open("a") as file:
                print(torch.rand(()).item(), file=file)
        return step(model, *arguments)

    return mock.patch.object(LanguageModel, "step", noting)


def test_random_draws_differ_by_rank_and_step(train_on, tmp_path):
    contexts = {rank: (noting_random_draws, tmp_path / f"{rank}.txt") for rank in range(2)}
    train_on(2, "trainer.max_steps=3", contexts=contexts)
    assert len({draw for rank in range(2) for draw in (tmp_path / f"{rank}.txt").read_text().split()}) == 6


def test_ranks_diverge_together(train_on):
    train_on(2, "optimizer=sgd", "optimizer.lr=1e6", exit_codes=[1, 1])


def dying():
    return signal_during(3, number=signal.SIGKILL)


def test_a_dead_rank_ends_the_job(train_on):
    train_on(2, contexts={1: (dying,)}, exit_codes=[1, -signal.SIGKILL])


def test_devices_starts_its_own_ranks_and_sigterm_ends_them_all(tiny_lm, tmp_path, read_run):
    command = [sys.executable, ROOT / "train.py", *tiny_lm, "trainer.devices=2", "trainer.max_epochs=100000"]
    job = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        assert any("validation" in line for line in job.stderr)
        job.terminate()
        messages = job.communicate(timeout=10)[1]
        assert job.returncode == 143
        with pytest.raises(ProcessLookupError):
            os.killpg(job.pid, 0)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
    assert messages.count("resume=true") == 1 and "Traceback" not in messages
    (folder,) = (tmp_path / "runs").iterdir()
    assert read_run(folder).checkpoint["progress"]["step"] >= 7
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_two_torchrun_nodes_match_one_device(train, tiny_lm, tmp_path, read_run):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    script = [ROOT / "train.py", *tiny_lm, *DETERMINISTIC, "run_dir=run"]
    nodes = []
    try:
        for node in range(2):
            (tmp_path / f"node{node}").mkdir()
            command = [*launcher, f"--node-rank={node}", *script]
            nodes.append(subprocess.Popen(command, cwd=tmp_path / f"node{node}"))
        assert [node.wait(120) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert not any((tmp_path / "node1").iterdir())
    assert_agree(read_run(tmp_path / "node0/run"), train(*DETERMINISTIC, name="one"))
