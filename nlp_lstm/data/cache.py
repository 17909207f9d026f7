"""The folder of downloads and prepared data that runs share."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from nlp_lstm.data.staging import staged_folder
from nlp_lstm.errors import UserError

_log = logging.getLogger(__name__)

_SECONDS_OF_SILENT_WAITING = 5
_BYTES_AT_ONCE = 1 << 16


def cache_root() -> Path:
    chosen = os.environ.get("NLP_LSTM_CACHE")
    return Path(chosen).expanduser() if chosen else user_cache_path("nlp-lstm")


def cached_folder(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """The entry for `key` (any JSON value). If it is missing, one process builds it while others wait."""
    name = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:32]
    folder = cache_root() / kind / name
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _acquire(folder):
            if not folder.is_dir():
                with staged_folder(folder) as staging:
                    build(staging)
    except OSError as error:
        raise UserError(
            f"Cannot write to the cache in {cache_root()}: {error}. Set NLP_LSTM_CACHE to another folder."
        ) from error
    return folder


@contextmanager
def reading_cached(folder: Path) -> Iterator[None]:
    """For the block that loads an entry."""
    try:
        yield
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"The cached data in {folder} is damaged. Delete that folder: {error}") from error


def _acquire(folder: Path) -> AbstractContextManager[object]:
    from filelock import FileLock, Timeout  # Slow to import, and using a model never needs it.

    lock = FileLock(folder.with_suffix(".lock"))
    try:
        return lock.acquire(timeout=_SECONDS_OF_SILENT_WAITING)
    except Timeout:
        _log.info("Waiting for another process to prepare %s.", folder)
        return lock.acquire()


def file_digest(path: Path, new_hash: Callable[[], Any] = hashlib.sha256) -> str:
    digest = new_hash()
    try:
        with path.open("rb", buffering=0) as file:
            while part := file.read(_BYTES_AT_ONCE):  # `hashlib.file_digest` is slow for many small files.
                digest.update(part)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    return digest.hexdigest()
