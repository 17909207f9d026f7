"""Data sets from the Hugging Face Hub, or from a local folder laid out like one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nlp_lstm.data.cache import cached_folder, file_digest
from nlp_lstm.data.text_files import find_files, typed_path
from nlp_lstm.errors import UserError

_SPLIT_NAMES = {"train": ("train",), "val": ("validation", "valid", "val", "dev"), "test": ("test",)}
# The library would read NA in a CSV file as missing, and 007 as 7. It has no option for all columns at once.
_AS_TYPED: dict[str, Any] = {"na_filter": False, "converters": dict.fromkeys(range(1024), str)}


@dataclass
class HubDataset:
    name: str
    config: str | None = None

    def identity(self) -> object:
        """What a cache is keyed by, found without the network: the id, or a local folder's content."""
        folder = typed_path(self.name)
        content = [file_digest(file) for file in find_files([folder])] if folder.is_dir() else None
        return [self.name, self.config, content]

    def split(self, split: str) -> Any | None:
        """The `datasets.Dataset` for train, val or test, if there is one."""
        found = next((self._splits[name] for name in _SPLIT_NAMES[split] if name in self._splits), None)
        if found is None and split == "train":
            raise UserError(f"{self.name} has no train split. It has: {', '.join(self._splits)}.")
        return found

    @cached_property
    def _splits(self) -> Any:
        import datasets  # Slow to import, and not needed once the data is cached.

        name = str(typed_path(self.name)) if self.name.startswith("~") else self.name
        try:
            options: dict[str, Any] = {}
            if Path(name).is_dir():
                # The library's own cache goes by modification times, and remembers the types it once guessed.
                options["cache_dir"] = str(cached_folder("datasets", self.identity(), lambda _: None))
                builder = datasets.load_dataset_builder(name, self.config, **options)
                if builder.name == "csv" and builder.info.features is None:
                    options |= _AS_TYPED
            return datasets.load_dataset(name, self.config, **options)
        except Exception as error:  # The library and its HTTP clients share no narrower base class.
            raise UserError(f"Cannot load the data set {self.name}: {error}") from error


@dataclass(frozen=True)
class HubText:
    """One column of one split, as running text with a line for each row."""

    dataset: HubDataset
    split: str
    column: str

    def __str__(self) -> str:
        return f"the {self.split} split of {self.dataset.name}"

    def identity(self) -> object:
        return [self.dataset.identity(), self.split, self.column]

    def read(self) -> Iterator[str] | None:
        rows = self.dataset.split(self.split)
        if rows is None:
            return None
        texts = [name for name, kind in rows.features.items() if "string" in getattr(kind, "dtype", "")]
        if self.column not in texts:
            raise UserError(
                f"{self.dataset.name} has no text column {self.column!r}. "
                f"Set data.text_column to one of: {', '.join(texts) or '(it has none)'}."
            )
        return (
            "".join((text or "").removesuffix("\n") + "\n" for text in batch[self.column]).replace(
                "\r\n", "\n"
            )
            for batch in rows.select_columns(self.column).iter(batch_size=256)
        )
