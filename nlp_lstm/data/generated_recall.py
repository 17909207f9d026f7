"""Generated delayed recall: a cue, then random digits. The label is the cue, as in `C9402718365` -> `C`."""

import random
import string

from nlp_lstm.checks import check_integer

CUES = "ABCDEFGH"
_SIZES = {"train": 3200, "val": 400, "test": 1000}


def generate_recall(delay: int, split: str) -> list[tuple[str, str]]:
    """Texts with their labels. The cues are equally common, and the `delay` digits say nothing of them."""
    check_integer("data.preset.delay", delay)
    generator = random.Random(f"{split} {delay}")
    cues = CUES * (_SIZES[split] // len(CUES))
    return [(cue + "".join(generator.choices(string.digits, k=delay)), cue) for cue in cues]
