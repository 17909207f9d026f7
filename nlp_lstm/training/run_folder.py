"""The folder that holds a run. Only the first rank touches it."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import IO, Any

import filelock
import yaml

from nlp_lstm import model_folder
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.base import Task


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model"
        self.metrics = path / "metrics.json"
        self.history = path / "history.jsonl"
        self.config = path / "config.yaml"
        self.checkpoint = path / "checkpoints" / "last.pt"

    def check_usable(self, resume: bool) -> None:
        """Refuse a folder in which this run would overwrite another."""
        results = [self.model, self.metrics]
        if not resume and any(map(os.path.lexists, [*results, self.history, self.config, self.checkpoint])):
            raise UserError(
                f"{self.path} already holds a run. Choose another run_dir, or add resume=true to continue it."
            )
        if resume and any(map(os.path.lexists, results)) and not self.checkpoint.exists():
            raise UserError(f"The run in {self.path} has no checkpoint to resume. Choose another run_dir.")

    def save_config(self, config: Mapping[str, Any]) -> None:
        text = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
        write_atomically(self.config, lambda file: file.write(text.encode()))

    def save_model(self, task: Task) -> None:
        with _writing(self.model):
            model_folder.save(task, self.model)
            self.metrics.unlink(missing_ok=True)  # They described the model that was just replaced.

    def save_metrics(self, metrics: Mapping[str, float]) -> None:
        write_atomically(self.metrics, lambda file: file.write(f"{json.dumps(metrics, indent=2)}\n".encode()))

    def append_history(self, record: Mapping[str, float]) -> int:
        """Returns the new size of the file."""
        with _writing(self.history), self.history.open("ab", buffering=0) as file:
            size, line = file.tell(), f"{json.dumps(record)}\n".encode()
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                file.truncate(size)  # A full disk must not leave half a line.
                raise
            return file.tell()

    def rewind_history(self, size: int) -> None:
        """Drop what was logged after the checkpoint, as those steps are about to be taken again."""
        with _writing(self.history), self.history.open("ab") as file:
            file.truncate(min(size, file.tell()))


@contextmanager
def claim(run_dir: Path | None, resume: bool) -> Iterator[RunFolder]:
    """Create and lock the folder. A new one is removed again if the run fails before its first step."""
    with _writing(run_dir or Path("runs")):
        is_new = run_dir is None or not run_dir.exists()
        folder = RunFolder(run_dir or _new_dated_folder())
        folder.path.mkdir(parents=True, exist_ok=True)
        # The system releases this lock however the process ends, so it is never stale.
        lock = filelock.FileLock(folder.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise UserError(f"Another job is training in {folder.path}. Choose another run_dir.") from None
    try:
        folder.check_usable(resume)
        yield folder
    except BaseException:
        has_stepped = folder.history.exists() and folder.history.stat().st_size > 0
        if is_new and not has_stepped and not folder.checkpoint.exists():
            shutil.rmtree(folder.path, ignore_errors=True)
        raise
    finally:
        lock.release()


def _new_dated_folder() -> Path:
    stem = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}_{attempt}")
        if not path.exists():
            try:
                path.mkdir(parents=True)
            except FileExistsError:  # Another job took the name just now.
                continue
            break
    return path


def write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Whatever happens, `path` holds either all of its old content or all of the new."""
    partial = path.with_name(f"{path.name}.partial")
    with _writing(path):
        path.parent.mkdir(exist_ok=True)
        try:
            with partial.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        # torch.save meets a full disk as an OSError, and then fails again with a RuntimeError as it closes.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise UserError(f"Cannot write {path}: {cause.strerror or cause}.") from error
