"""The named classes or tags of a model."""

import json
import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from nlp_lstm.errors import UserError

_log = logging.getLogger(__name__)

LABELS_FILE = "labels.json"
_MOST_LISTED = 20
# As pandas writes a whole number in a column with gaps. 01 and 1.10 are codes, and 1.000 may be a thousand.
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,]00?")


def label_key(name: str) -> str:
    """The same for all spellings of one label."""
    key = unicodedata.normalize("NFC", name.strip().casefold())
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(key)) else key


def usual_spellings(seen: Iterable[str]) -> dict[str, str]:
    """Each label's commonest spelling, by its key. A whole number is spelt as one if it ever is."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for name, count in sorted(Counter(seen).items()):
        spellings[label_key(name)][unicodedata.normalize("NFC", name.strip())] += count
    return {
        key: key if key in counts and key.lstrip("-").isdecimal() else counts.most_common(1)[0][0]
        for key, counts in spellings.items()
    }


class Labels:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._ids = {name: index for index, name in enumerate(self.names)}
        self._ids_by_key = {label_key(name): index for name, index in self._ids.items()}

    @classmethod
    def fit(cls, seen: Iterable[str]) -> Self:
        """`seen` may be a `Counter`. Sorted, so that the ids do not depend on the order of the rows."""
        counts = Counter(seen)
        usual = usual_spellings(counts)
        merged = [f"{name!r} as {kept!r}" for name in counts if (kept := usual[label_key(name)]) != name]
        if merged:
            _log.info("Labels that are spelt in several ways are one class: %s.", ", ".join(merged[:5]))
        return cls(sorted(usual.values()))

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
        return self.find(name) is not None

    def __str__(self) -> str:
        more = len(self) - _MOST_LISTED
        return ", ".join(map(repr, self.names[:_MOST_LISTED])) + (f" and {more} more" if more > 0 else "")

    def find(self, name: str) -> int | None:
        """The id of the label, however it is spelt."""
        return self._ids[name] if name in self._ids else self._ids_by_key.get(label_key(name))

    def id(self, name: str, place: str) -> int:
        """`place` is the file and line, for the message about an unknown label."""
        if (found := self.find(name)) is None:
            raise self.refusal(name, place)
        return found

    def ids(self, names: Sequence[str], place: Callable[[int], str]) -> np.ndarray:
        """`place` gives that of an index into `names`."""
        found = {name: self.find(name) for name in dict.fromkeys(names)}
        for name, index in found.items():
            if index is None:
                raise self.refusal(name, place(names.index(name)))
        return np.fromiter(map(found.__getitem__, names), np.int64, len(names))

    def refusal(self, name: str, place: str) -> UserError:
        return UserError(f"{place}: the label {name!r} is not in the training data, which has {self}.")
