"""The training command as a user starts it: by itself or under torchrun."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .forks import PATIENCE, ROOT, free_port, train
from .runs import Run
from .tasks import TWENTY_PLAIN_STEPS, Case

CHECKOUT = (sys.executable, str(ROOT / "train.py"))
INSTALLED = (str(Path(sys.executable).with_name("nlp-lstm-train")),)


@contextmanager
def launched(command: Sequence[str], folder: Path, **variables: str) -> Iterator[subprocess.Popen[str]]:
    """All its processes hold its output open, so `communicate` returns only once none of them is left."""
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as job:
        try:
            yield job
        finally:
            if job.poll() is None:
                job.terminate()  # torchrun passes this on to its ranks, which are in groups of their own.
                with suppress(subprocess.TimeoutExpired):
                    job.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def wait_until(condition: Callable[[], object], is_running: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert is_running() and time.monotonic() < deadline, "The job ended or hung before that point."
        time.sleep(0.01)


def family(pid: int) -> Iterator[int]:
    """A process and its descendants, on Linux."""
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from family(int(child))


def check_torchrun(folder: Path, case: Case, ranks_per_node: int, program: Sequence[str]) -> float:
    """Two nodes on the loopback, each with its own files and cache, against one rank."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--no-python"]
    launcher += [
        f"--nproc-per-node={ranks_per_node}",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    common = [*TWENTY_PLAIN_STEPS, "data.batch_size=5"]
    with ExitStack() as stack:
        jobs = []
        for node in range(2):
            (home := folder / f"node{node}").mkdir()
            command = [*launcher, f"--node-rank={node}", *program, *case.small_run(home, 0), *common]
            jobs.append(stack.enter_context(launched(command, home, NLP_LSTM_CACHE=str(home / "cache"))))
        for job in jobs:
            messages = job.communicate(timeout=PATIENCE)[0]
            assert job.returncode == 0, messages
    assert not (folder / "node1/runs").exists(), "The second node made a run folder."
    (run,) = (folder / "node0/runs").iterdir()
    return Run(run).assert_agrees(train(folder / "one", [*case.small_run(folder, 0), *common]))
