"""The named classes or tags of a model."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from nlp_lstm.errors import UserError

LABELS_FILE = "labels.json"
_MOST_LISTED = 20


class Labels:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._ids = {name: index for index, name in enumerate(self.names)}

    @classmethod
    def fit(cls, seen: Iterable[str]) -> Self:
        """Sorted, so that the ids do not depend on the order of the rows."""
        return cls(sorted(set(seen)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / LABELS_FILE
        try:
            names = json.loads(path.read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise UserError(f"{path} is missing or damaged: {error}") from error
        if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
            raise UserError(f"{path} is damaged: it must hold a list of names.")
        return cls(names)

    def save(self, folder: Path) -> None:
        text = json.dumps(self.names, ensure_ascii=False, indent=2)
        (folder / LABELS_FILE).write_text(text + "\n", encoding="utf-8")

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: str) -> bool:
        return name in self._ids

    def __str__(self) -> str:
        more = len(self) - _MOST_LISTED
        return ", ".join(map(repr, self.names[:_MOST_LISTED])) + (f" and {more} more" if more > 0 else "")

    def id(self, name: str, place: str) -> int:
        """`place` is the file and line, for the message about an unknown label."""
        if name not in self._ids:
            raise UserError(f"{place}: the label {name!r} is not in the training data, which has {self}.")
        return self._ids[name]
