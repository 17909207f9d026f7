"""sacreBLEU's corpus scores, from counts that add up across batches and ranks.

The library has no public way to get the counts or to score them. The tests compare with its `corpus_score`.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor


def overlap_counts(hypotheses: Sequence[str], references: Sequence[str]) -> dict[str, Tensor]:
    counts = {
        name: torch.tensor(metric._extract_corpus_statistics(hypotheses, [references])).sum(0)
        for name, metric in _metrics().items()
    }
    exact = sum(left.strip() == right.strip() for left, right in zip(hypotheses, references, strict=True))
    return {**counts, "exact_match": torch.tensor([exact, len(references)])}


def overlap_scores(totals: Mapping[str, Tensor]) -> dict[str, float]:
    """BLEU and chrF run from 0 to 100, and the share of exact matches from 0 to 1."""
    scores = {
        name: metric._compute_score_from_stats(totals[name].long().tolist()).score
        for name, metric in _metrics().items()
    }
    exact, count = totals["exact_match"].tolist()
    return {**scores, "exact_match": exact / count}


def overlap_signatures() -> dict[str, str]:
    return {name: str(metric.get_signature()) for name, metric in _metrics().items()}


@cache
def _metrics() -> dict[str, Any]:
    from sacrebleu.metrics import BLEU, CHRF  # Predicting does not need it.

    # The references only tell the signature that there is one for each text. `force` silences a warning
    # about tokenised text that would come for every batch, and changes no score.
    return {"bleu": BLEU(force=True, references=[[""]]), "chrf": CHRF(references=[[""]])}
