"""The routines that copy a block of an fp32 or bf16 matrix into the words that tiles read.

The source is [lines, length], with contiguous lines. All take (source, line_stride in bytes, lines, length,
target, panel), and pad with zeros to whole vectors.

| Order | A line holds | Target |
|---|---|---|
| "rows" | one row, along the depth | [lines, padded words] |
| "columns" | one column, along the depth | [panels, words, columns of the panel] |
| "depths" | all columns at one depth | the same |
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

from nlp_lstm.kernels.cpu.lanes import INDEX, Lanes
from nlp_lstm.kernels.cpu.processor import LANES
from nlp_lstm.kernels.cpu.routines import routine
from nlp_lstm.kernels.cpu.tiles import WORD

Order = Literal["rows", "columns", "depths"]
_LINES_AHEAD = 16
_CROWDED_STRIDE = 512


def reading(size: int, depth: int, strides: tuple[int, int], paired: bool, is_left: bool) -> tuple[int, ...]:
    """A `jit.products.Factor` without its address, for numbers of `size` bytes.

    `strides` are in bytes, along the depth and across it. `depth` matters only where lines run along it.
    """
    along = strides[0] == size
    order: Order = "depths" if not along else "rows" if is_left else "columns"
    if paired:
        in_place = size == 2 and along and depth % 2 == 0
    else:
        # Lines a large power of two apart evict each other, and a narrow tile has too little work to hide that.
        in_place = size == 4 and (along or LANES == 16 or strides[0] % _CROWDED_STRIDE != 0)
    return *strides, 0 if is_left and in_place else _packing_routine(order, size == 2, paired), along


@cache
def _packing_routine(order: Order, bfloat: bool, paired: bool) -> int:
    def emit(lanes: Lanes, *args: Any) -> None:
        getattr(_Packer(lanes, bfloat, paired, *args), order)()

    return routine(emit, 6, f"packing {order} {bfloat} {paired}")


class _Packer:
    def __init__(self, lanes: Lanes, bfloat: bool, paired: bool, *args: Any) -> None:
        self.lanes, self.builder, self.bfloat, self.paired = lanes, lanes.builder, bfloat, paired
        self.source, self.stride, self.lines, self.length, self.target, self.panel = args
        self.per_word = 1 + paired

    def rows(self) -> None:
        words = self._padded(self._words(self.length))
        with self.lanes.each(self.lines) as line, self.lanes.each(words, LANES) as word:
            self._store(self.lanes.offset(word, line, words), self._along(line, word))

    def columns(self) -> None:
        builder, words = self.builder, self._words(self.length)
        with (
            self._each_vector(self.lines, words) as (column, start, pitch),
            self.lanes.each(words, LANES) as first,
        ):
            lines = [self._along(builder.add(column, INDEX(lane)), first) for lane in range(LANES)]
            for lane, vector in enumerate(self.lanes.transpose(lines)):
                word = builder.add(first, INDEX(lane))
                with builder.if_then(builder.icmp_signed("<", word, words), likely=True):
                    self._store(self.lanes.offset(start, word, pitch), vector)

    def depths(self) -> None:
        lanes, words = self.lanes, self._words(self.lines)
        with self.lanes.each(words) as word, self._each_vector(self.length, words) as (column, start, pitch):
            lines = [lanes.offset(INDEX(half), word, self.per_word) for half in range(self.per_word)]
            for line in lines:
                lanes.prefetch(self._place(self.builder.add(line, INDEX(_LINES_AHEAD)), column))
            halves = [self._load(line, column) for line in lines]
            self._store(
                lanes.offset(start, word, pitch), lanes.pairs_across(*halves) if self.paired else halves[0]
            )

    @contextmanager
    def _each_vector(self, columns: Any, words: Any) -> Iterator[tuple[Any, Any, Any]]:
        """Its first column, the place of its first word in the target, and the width of its panel."""
        builder = self.builder
        with self.lanes.each(columns, self.panel) as first:
            rest = self._padded(builder.sub(columns, first))
            pitch = builder.select(builder.icmp_signed("<", rest, self.panel), rest, self.panel)
            with self.lanes.each(pitch, LANES) as inside:
                yield builder.add(first, inside), self.lanes.offset(inside, first, words), pitch

    def _words(self, depth: Any) -> Any:
        return self.builder.udiv(self.builder.add(depth, INDEX(self.per_word - 1)), INDEX(self.per_word))

    def _padded(self, count: Any) -> Any:
        return self.builder.and_(self.builder.add(count, INDEX(LANES - 1)), INDEX(-LANES))

    def _along(self, line: Any, word: Any) -> Any:
        """A vector of words from one line."""
        starts = [
            self.lanes.offset(INDEX(half * LANES), word, self.per_word) for half in range(self.per_word)
        ]
        halves = [self._load(line, start) for start in starts]
        return self.lanes.pairs_along(*halves) if self.paired else halves[0]

    def _place(self, line: Any, start: Any) -> Any:
        lanes = self.lanes
        return lanes.at(lanes.pointer(lanes.offset(self.source, line, self.stride), self.bfloat), start)

    def _load(self, line: Any, start: Any) -> Any:
        """Zeros outside the source."""
        lanes, builder, place = self.lanes, self.builder, self._place(line, start)
        inside = builder.icmp_signed("<", line, self.lines)
        count = builder.select(inside, builder.sub(self.length, start), INDEX(0))
        result = lanes.variable(lanes.constant(0.0))
        with builder.if_else(builder.icmp_signed(">=", count, INDEX(LANES)), likely=True) as (full, partial):
            with full:
                builder.store(lanes.load(place), result)
            with partial:
                builder.store(lanes.load(place, lanes.first(count)), result)
        return builder.load(result)

    def _store(self, word: Any, vector: Any) -> None:
        self.lanes.store(self.lanes.pointer(self.lanes.offset(self.target, word, WORD)), vector)
