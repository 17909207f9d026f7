"""Many spans of UTF-8 bytes at once, without a Python string for each."""

import numpy as np

from nlp_lstm.data.ragged import Ragged, span_places

LINE_FEED, SPACE = b"\n "
# Spans are compared eight bytes at a time. Longer ones than this seldom come twice.
_MOST_COMPARED = 32
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio.


def as_lines(codes: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
    """The bytes of each span, with LF after them."""
    places, bounds = span_places(starts, lengths + 1)
    lines = codes.take(places, mode="clip")
    lines[bounds[1:] - 1] = LINE_FEED
    return Ragged(lines, bounds)


def as_text(lines: Ragged) -> str:
    return lines.values.tobytes().decode()


def find_twins(data: bytes, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each span, one with the same bytes, which is its own twin. Nearly all equal spans get the same one."""
    eights = np.ndarray(len(data), "<u8", data + bytes(8), strides=1)
    keys = eights[starts]
    keys &= _FIRST_BYTES.take(lengths, mode="clip")
    twins = _twins(keys, lengths)
    longer = np.flatnonzero(lengths > 8)
    for done in range(8, _MOST_COMPARED, 8):
        if not len(longer):
            break
        left = lengths[longer] - done
        keys = eights[starts[longer] + done] & _FIRST_BYTES.take(left, mode="clip")
        twins[longer] = longer[_twins(keys, twins[longer])]
        longer = longer[left > 8]
    twins[longer] = longer
    return twins


def _twins(keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The same for pairs of integers. Each is written into a hash table, and one that collides stays alone."""
    bits = len(keys).bit_length() + 1
    hashes = groups.view(np.uint64) * _SCATTER
    hashes += keys
    hashes *= _SCATTER
    hashes >>= np.uint64(64 - bits)
    table, slots = np.empty(1 << bits, np.int32), hashes.view(np.int64)
    table[slots] = np.arange(len(keys), dtype=np.int32)
    found = table.take(slots).astype(np.int64)
    collided = np.flatnonzero((keys.take(found) != keys) | (groups.take(found) != groups))
    found[collided] = collided
    return found
