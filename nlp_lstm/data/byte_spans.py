"""Many spans of UTF-8 bytes at once, without a Python string for each."""

import numpy as np

from nlp_lstm.data.ragged import Ragged, span_places

LINE_FEED, SPACE = b"\n "
# Spans are compared eight bytes at a time. Longer ones than this seldom come twice.
_MOST_COMPARED = 32
_LONG_SPAN = 32
# By how many of eight bytes belong to a span. The others become 0xFF, which UTF-8 never has.
_FILLING = ~np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio.


def as_lines(codes: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
    """The bytes of each span, with LF after them."""
    if lengths.sum() > _LONG_SPAN * len(
        lengths
    ):  # The place of each byte would take many times their memory.
        spans = (
            codes.data[start:end]
            for start, end in zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        )
        return Ragged(
            np.frombuffer(b"\n".join([*spans, b""]), np.uint8), np.append(0, (lengths + 1).cumsum())
        )
    places, bounds = span_places(starts, lengths + 1)
    lines = codes.take(places, mode="clip")
    lines[bounds[1:] - 1] = LINE_FEED
    return Ragged(lines, bounds)


def as_text(lines: Ragged) -> str:
    return lines.values.tobytes().decode()


def find_twins(data: bytes, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each span, one with the same bytes, which is its own twin. Nearly all equal spans get the same one."""
    eights = np.ndarray(len(data) + 1, "<u8", data + bytes(8), strides=1)
    keys = eights[starts]
    keys |= _FILLING.take(lengths, mode="clip")
    twins, unended = _twins(keys), np.flatnonzero(lengths >= 8)
    for done in range(8, _MOST_COMPARED, 8):
        if not len(unended):
            break
        left = lengths[unended] - done
        keys = eights[starts[unended] + done] | _FILLING.take(left, mode="clip")
        twins[unended] = unended[_twins(keys, twins[unended].view(np.uint64))]
        unended = unended[left >= 8]
    twins[unended] = unended
    return twins


def _twins(*keys: np.ndarray) -> np.ndarray:
    """The same for rows of integers. Each is written into a hash table, and one that collides stays alone."""
    size, hashes = len(keys[0]), keys[0] * _SCATTER
    for column in keys[1:]:
        hashes = (hashes + column) * _SCATTER
    bits = size.bit_length() + 1
    hashes >>= np.uint64(64 - bits)
    table, slots = np.empty(1 << bits, np.int32), hashes.view(np.int64)
    table[slots] = np.arange(size, dtype=np.int32)
    found = table.take(slots).astype(np.int64)
    for column in keys:
        collided = np.flatnonzero(column.take(found) != column)
        found[collided] = collided
    return found
