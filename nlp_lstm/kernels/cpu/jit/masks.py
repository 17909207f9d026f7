"""The kernel that draws a dropout mask. torch's generator is serial, and takes longer than a small layer."""

from typing import Any

from numba import float32, uint64

from nlp_lstm.kernels.cpu.jit.compiler import device_function, floats_at, own_turn, tuple_at
from nlp_lstm.kernels.cpu.jit.products import share


@device_function
def _random_bits(seed: int, number: int) -> Any:
    """SplitMix64 (Steele, Lea and Flood), whose numbers can be drawn in any order."""
    bits = uint64(seed) + uint64(number) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> uint64(27)) * uint64(0x94D049BB133111EB)
    return bits ^ bits >> uint64(31)


def draw(arguments: Any) -> None:
    """An entry is kept if 32 random bits reach `threshold`."""
    address, count, seed, threshold = tuple_at(arguments, 0, 4)
    mask, least = floats_at(address), uint64(threshold)
    kept, lost = float32(2.0**32 / (2**32 - threshold)), float32(0)
    first, stop = share(count // 2, *own_turn())
    for pair in range(first, stop):
        bits = _random_bits(seed, pair)
        mask[2 * pair] = kept if bits >> uint64(32) >= least else lost
        mask[2 * pair + 1] = kept if bits & uint64(2**32 - 1) >= least else lost
    if count % 2 and own_turn()[0] == 0:
        mask[count - 1] = kept if _random_bits(seed, count // 2) >> uint64(32) >= least else lost
