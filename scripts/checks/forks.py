"""The training command on ranks that are forked from a warm process, which saves each several seconds."""

import multiprocessing
import os
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

from nlp_lstm.cli.train import main

from .runs import Run

ROOT = Path(__file__).resolve().parents[2]
# Only a hang takes this long.
PATIENCE = 300
# Makes a context that is put around one rank's command. It is pickled, so use `functools.partial`.
Context = Callable[[], AbstractContextManager[object]]
# Arguments, and environment variables.
Command = tuple[Sequence[str], Mapping[str, str]]


class Forks:
    """A process for each command."""

    def __init__(self, commands: Sequence[Command], contexts: Mapping[int, Context] | None = None) -> None:
        server = multiprocessing.get_context("forkserver")
        server.set_forkserver_preload([f"{__package__}.warm_up"])
        reader, writer = server.Pipe(duplex=False)
        self.processes = [
            server.Process(
                target=_be_rank,
                args=(arguments, {**os.environ, **variables}, (contexts or {}).get(rank, ExitStack), writer),
                daemon=True,
            )
            for rank, (arguments, variables) in enumerate(commands)
        ]
        # The server does not search this process's path for what it preloads.
        with writer, mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path), OMP_NUM_THREADS="1"):
            for process in self.processes:
                process.start()
        self._messages = ThreadPoolExecutor(1).submit(_read_all, reader)

    def finish(self, exit_codes: Sequence[int] | None = None) -> str:
        """Wait for these codes, by default zeros. Returns what the processes printed."""
        for process in self.processes:
            process.join(PATIENCE)
        codes = [process.exitcode for process in self.processes]
        self.kill()
        expected, messages = list(exit_codes or [0] * len(codes)), self._messages.result()
        assert codes == expected, f"The exit codes are {codes}, not {expected}:\n{messages}"
        assert "Traceback" not in messages, messages
        return messages

    def kill(self) -> None:
        for process in self.processes:
            process.kill()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def meeting_place() -> dict[str, str]:
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}


@contextmanager
def started(
    folder: Path, settings: Sequence[str], ranks: int, contexts: Mapping[int, Context] | None = None
) -> Iterator[Forks]:
    """The ranks of one node."""
    arguments, place = [*settings, f"run_dir={folder}", f"trainer.devices={ranks}"], meeting_place()
    forks = Forks([(arguments, place | {"LOCAL_RANK": str(rank)}) for rank in range(ranks)], contexts)
    try:
        yield forks
    finally:
        forks.kill()


def train(
    folder: Path,
    settings: Sequence[str],
    ranks: int = 1,
    contexts: Mapping[int, Context] | None = None,
    exit_codes: Sequence[int] | None = None,
) -> Run:
    with started(folder, settings, ranks, contexts) as forks:
        return Run(folder, forks.finish(exit_codes))


def _be_rank(
    arguments: Sequence[str], environment: Mapping[str, str], context: Context, output: Connection
) -> None:
    sys.stdout = sys.stderr = os.fdopen(output.fileno(), "w", buffering=1, closefd=False)
    with mock.patch.dict(os.environ, {**environment, "OMP_NUM_THREADS": "1"}, clear=True), context():
        sys.exit(main(arguments, ROOT / "conf"))


def _read_all(reader: Connection) -> str:
    with reader, os.fdopen(reader.fileno(), errors="replace", closefd=False) as text:
        return text.read()
