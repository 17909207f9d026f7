"""sacreBLEU's corpus scores, from counts that add up across batches and ranks.

The library tokenizes and scores, for which it has no public way. It counts n-grams one by one, so a batch's are
counted here. The tests compare with its `corpus_score`.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor


def overlap_counts(hypotheses: Sequence[str], references: Sequence[str]) -> dict[str, Tensor]:
    exact = sum(left.strip() == right.strip() for left, right in zip(hypotheses, references, strict=True))
    texts = [*hypotheses, *references]
    counts = {
        "bleu": _bleu_counts(texts),
        "chrf": _chrf_counts(texts),
        "exact_match": [exact, len(references)],
    }
    return {name: torch.as_tensor(values) for name, values in counts.items()}


def _bleu_counts(texts: Sequence[str]) -> np.ndarray:
    """The lengths of both sides, the matches of each order, and the hypotheses' n-grams of each."""
    bleu = _metrics()["bleu"]
    words, numbers = [bleu._preprocess_segment(text).split() for text in texts], dict[str, int]()
    symbols = np.array([numbers.setdefault(word, len(numbers)) for word in chain(*words)], np.int64)
    grams, matches = _ngram_counts(symbols, list(map(len, words)), bleu.max_ngram_order)
    totals = grams.sum(1)
    return np.concatenate([totals[:, 0], matches, totals[0]])


def _chrf_counts(texts: Sequence[str]) -> np.ndarray:
    """For each order: the n-grams of the hypotheses whose reference has any, the references', and the matches."""
    unspaced = ["".join(text.split()) for text in texts]
    symbols = np.frombuffer("".join(unspaced).encode("utf-32-le", "surrogatepass"), "<u4").astype(np.int64)
    (own, wanted), matches = _ngram_counts(symbols, list(map(len, unspaced)), _metrics()["chrf"].char_order)
    return np.stack([(own * (wanted > 0)).sum(0), wanted.sum(0), matches], 1).ravel()


def _ngram_counts(symbols: np.ndarray, sizes: list[int], orders: int) -> tuple[np.ndarray, np.ndarray]:
    """Each text's n-grams [2, pairs, orders], and the clipped matches of all pairs [orders].

    `symbols` are the hypotheses and then their references, end to end, and `sizes` their lengths.
    """
    lengths, base = np.array(sizes), symbols.max(initial=0) + 1
    # For each n-gram that may still match: its side, a number that only equal ones of a pair share, the place
    # of the symbol after it, and the end of its text.
    side, gram = np.divmod(np.arange(len(sizes)).repeat(lengths), len(sizes) // 2)
    following, stop = np.arange(len(symbols)), lengths.cumsum().repeat(lengths)
    matches = np.zeros(orders, np.int64)
    for order in range(orders):
        distinct, gram = np.unique(gram * base + symbols[following], return_inverse=True)
        shared = np.minimum(
            *np.bincount(side * len(distinct) + gram, minlength=2 * len(distinct)).reshape(2, -1)
        )
        matches[order] = shared.sum()
        kept = np.flatnonzero((shared[gram] > 0) & (following + 1 < stop))
        if not len(kept):
            break
        side, gram, following, stop = side[kept], gram[kept], following[kept] + 1, stop[kept]
    return np.maximum(lengths.reshape(2, -1, 1) - np.arange(orders), 0), matches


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
