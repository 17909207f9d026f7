"""The neural cache of Grave et al. 2017: a token is likelier where a similar state was lately followed by it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from nlp_lstm.tasks.lm_mixture import FittedMixture

# The best pair depends on the model and the text. The weight of 0 makes a useless cache harmless.
_WEIGHTS = (0.0, 0.01, 0.02, 0.04, 0.07, 0.1, 0.14, 0.2, 0.3, 0.45)
_SHARPNESSES = (4.0, 6.0, 9.0, 13.0, 20.0, 30.0, 50.0)


class NeuralCache:
    """For one text. It keeps the features and the target of the last `size` tokens. None fits a setting."""

    def __init__(self, size: int, weight: float | None, sharpness: float | None) -> None:
        self._size = size
        self._mixture = FittedMixture(_WEIGHTS if weight is None else [weight])
        self._sharpnesses = _SHARPNESSES if sharpness is None else (sharpness,)
        self._kept: tuple[Tensor, Tensor] | None = None

    def rescore(self, features: Tensor, targets: Tensor, log_probabilities: Tensor) -> Tensor:
        """The next targets' log-probabilities [T] with the cache, from the model's own: float64, on the CPU."""
        recalled = self._recall(functional.normalize(features), targets).cpu().double().log()
        # Nothing comes before a text's first token.
        return self._mixture(log_probabilities, torch.where(recalled.isnan(), log_probabilities, recalled))

    def _recall(self, queries: Tensor, targets: Tensor) -> Tensor:
        """[sharpnesses, T]: the share of each query's attention that goes to places followed by its target."""
        keys, followers = queries, targets
        if self._kept is not None:
            keys, followers = torch.cat([self._kept[0], queries]), torch.cat([self._kept[1], targets])
        self._kept = keys[-self._size :], followers[-self._size :]
        places = torch.arange(len(keys), device=keys.device)
        ages = places[-len(queries) :, None] - places
        hidden = torch.where((ages < 1) | (ages > self._size), -math.inf, 0.0)
        cosines, hits = queries @ keys.T, (targets[:, None] == followers).float()
        return torch.stack(
            [(hidden.add(cosines, alpha=each).softmax(1) * hits).sum(1) for each in self._sharpnesses]
        )
