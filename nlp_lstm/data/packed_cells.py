"""The columns of a large table of numbers, held by Arrow, so that no cell needs a string of its own."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

# Many readers of a column stop after its first cells.
_FIRST_CELLS = 16


class PackedCells(Sequence[str]):
    def __init__(self, chunked_array: Any) -> None:
        self._array = chunked_array

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, at: Any) -> Any:
        return self._array[at].to_pylist() if isinstance(at, slice) else self._array[at].as_py()

    def __iter__(self) -> Iterator[str]:
        parts = slice(_FIRST_CELLS), slice(_FIRST_CELLS, None)
        return chain.from_iterable(map(self.__getitem__, parts))

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """If every cell is a finite number, as a program spells it."""
        try:
            self._array[:_FIRST_CELLS].cast("float64")  # A cast that fails is slow for each cell.
            chunks = self._array.cast("float64").chunks
        except ValueError:
            return None
        values = np.concatenate(list(map(np.from_dlpack, chunks)))  # `to_numpy` would import pandas.
        return values if np.isfinite(values).all() else None

    def has(self, character: str) -> bool:
        return any(character.encode() in chunk.buffers()[2].to_pybytes() for chunk in self._array.chunks)


def packed_columns(text: str, delimiter: str, width: int) -> list[PackedCells] | None:
    """Of lines without quotes or CRs. None if one has another `width`, though a blank one has empty cells."""
    import pyarrow
    from pyarrow import csv

    if text.startswith("\ufeff"):  # Arrow would drop it.
        return None
    names = list(map(str, range(width)))
    try:
        table = csv.read_csv(
            pyarrow.py_buffer(data := text.encode()),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=delimiter, quote_char=False, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string()), check_utf8=False),
        )
    except ValueError:
        return None
    return list(map(PackedCells, table.columns))


def holds_plain_numbers(cells: Sequence[Any]) -> bool:
    """Whether that can be told without looking at each cell."""
    return isinstance(cells, PackedCells) and cells.numbers is not None


def joined(parts: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """One column from its parts."""
    if len(parts) == 1:
        return parts[0]
    arrays = [part._array for part in parts if isinstance(part, PackedCells)]
    if not arrays or len(arrays) < len(parts):
        return list(chain.from_iterable(parts))
    import pyarrow

    return PackedCells(pyarrow.chunked_array([chunk for array in arrays for chunk in array.chunks]))
