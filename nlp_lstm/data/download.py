"""Checksummed files, fetched once."""

from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from nlp_lstm.data.cache import cached_folder, file_digest
from nlp_lstm.data.progress import progress_bar
from nlp_lstm.errors import UserError

_TIMEOUT_SECONDS = 30
_ADVICE = "To use a copy of your own, set data.train, data.val and data.test."


def download(url: str, sha256: str) -> Path:
    """The cached copy of the file at `url`."""
    name = url.rsplit("/", 1)[-1]

    def fetch(folder: Path) -> None:
        try:
            with (
                urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
                (folder / name).open("wb") as file,
                progress_bar(f"Downloading {name}", int(response.headers.get("Content-Length", 0))) as bar,
            ):
                while chunk := response.read(1 << 16):
                    bar.update(file.write(chunk))
        except (OSError, HTTPException) as error:
            raise UserError(f"Cannot download {url}: {error}. {_ADVICE}") from error
        if (found := file_digest(folder / name)) != sha256:
            raise UserError(f"{url} has the SHA-256 checksum {found}, not {sha256}. {_ADVICE}")

    return cached_folder("downloads", [name, sha256], fetch) / name
