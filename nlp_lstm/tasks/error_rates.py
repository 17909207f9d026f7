"""Character and word error rates, from counts that add up across batches and ranks."""

from collections.abc import Mapping, Sequence

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor


def error_counts(hypotheses: Sequence[str], references: Sequence[str]) -> dict[str, Tensor]:
    """For each figure, its numerator and its denominator."""
    pairs = list(zip(hypotheses, references, strict=True))
    words = [(found.split(), wanted.split()) for found, wanted in pairs]
    return {
        "cer": _edits_and_length(pairs),
        "wer": _edits_and_length(words),
        "exact_match": torch.tensor([sum(found == wanted for found, wanted in pairs), len(pairs)]),
    }


def error_rates(totals: Mapping[str, Tensor]) -> dict[str, float]:
    """Shares, not percentages. Insertions can take an error rate above 1."""
    return {
        name: float(totals[name][0] / totals[name][1].clamp(min=1)) for name in ("cer", "wer", "exact_match")
    }


def character_edits(hypothesis: str, reference: str) -> int:
    return Levenshtein.distance(hypothesis, reference)


def _edits_and_length(pairs: Sequence[tuple[Sequence[str], Sequence[str]]]) -> Tensor:
    edits = sum(Levenshtein.distance(found, wanted) for found, wanted in pairs)
    return torch.tensor([edits, sum(len(wanted) for _, wanted in pairs)])
