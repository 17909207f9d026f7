"""Split a validation part off a list of examples."""

import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from nlp_lstm.data.ragged import numbered
from nlp_lstm.errors import UserError

_SHARE = 0.1
_MOST_TOKENS = 200_000


def text_key(text: str) -> str:
    """The same for texts that differ only in case, spacing or Unicode form."""
    key = unicodedata.normalize("NFC", text).casefold()
    # The space is the only white space that is printable.
    return key.strip() if key.isprintable() and "  " not in key else " ".join(key.split())


def hold_out(
    keys: Sequence[Hashable],
    lengths: Sequence[int],
    strata: Sequence[Hashable] | None = None,
    seed: int = 0,
) -> tuple[list[int], list[int]]:
    """The indices of the training and validation parts, each in the original order.

    Validation takes a tenth of every stratum, or less where that would pass about 200,000 tokens by
    `lengths`. Examples with equal keys fall on one side, and every stratum keeps an example for training.
    So the validation part is empty if there are too few different examples.
    """
    share = min(_SHARE, _MOST_TOKENS / max(1, sum(lengths)))
    strata = [None] * len(keys) if strata is None else strata
    left = Counter(strata)
    wanted = {stratum: max(1, round(size * share)) for stratum, size in left.items()}
    still_wanted = sum(min(wanted[stratum], size - 1) for stratum, size in left.items())
    numbers, _ = numbered(keys)
    by_group, bounds = numbers.argsort().tolist(), [0, *np.bincount(numbers).cumsum().tolist()]
    held = np.zeros(len(keys), dtype=bool)
    for group in np.random.default_rng(seed).permutation(len(bounds) - 1).tolist():
        if not still_wanted:
            break
        members = by_group[bounds[group] : bounds[group + 1]]
        sizes = Counter(map(strata.__getitem__, members))
        if all(size <= wanted[stratum] and size < left[stratum] for stratum, size in sizes.items()):
            held[members] = True
            still_wanted -= len(members)
            for stratum, size in sizes.items():
                wanted[stratum] -= size
                left[stratum] -= size
    return np.flatnonzero(~held).tolist(), np.flatnonzero(held).tolist()


def split_off(
    keys: Sequence[Hashable],
    lengths: Sequence[int],
    what: str,
    strata: Sequence[Hashable] | None = None,
    advice: str = "Give more",
) -> tuple[list[int], list[int]]:
    """`hold_out`, refusing an empty validation part. `what` names the examples for that message."""
    kept, held = hold_out(keys, lengths, strata)
    if not held:
        raise UserError(
            f"There are too few different {what} to split a validation part off. "
            f"{advice}, or data.val, or data.val=none."
        )
    return kept, held
