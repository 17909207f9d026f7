"""Mix two predictions of a text, in shares that are fitted to the part already scored."""

from collections.abc import Sequence

import torch
from torch import Tensor


class FittedMixture:
    """It tries each of `weights` with each of several rival predictions, and averages the results, weighted by the
    probability that each gave to the text so far.

    Over a whole text it trails the best of them by no more than the logarithm of their number, in nats.
    """

    def __init__(self, weights: Sequence[float]) -> None:
        self._weights = torch.tensor(weights, dtype=torch.float64)[:, None, None]
        self._log_trust = torch.zeros(1, 1, dtype=torch.float64)

    def __call__(self, own: Tensor, rivals: Tensor) -> Tensor:
        """The next tokens' log-probabilities [T], from `own` [T] and `rivals` [R, T]: float64, on the CPU."""
        weights = self._weights
        mixed = torch.logaddexp((-weights).log1p() + own, weights.log() + rivals).flatten(0, 1)
        # [weights * R, T + 1]: each one's log-probability of the text, before and after every token.
        trust = torch.cat([self._log_trust.expand(len(mixed), 1), mixed], 1).cumsum(1)
        self._log_trust = trust[:, -1:].log_softmax(0)
        return trust.logsumexp(0).diff()
