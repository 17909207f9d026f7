"""Dynamic evaluation, after Krause et al. 2018: a model learns from each window of a text once it is scored."""

import copy

import torch
from torch import Tensor

from nlp_lstm.nn import linear_cross_entropy
from nlp_lstm.tasks.lm_network import LanguageNetwork

# Of the mean squares of the gradients, for each step. A long memory keeps the steps of rare words large.
_SQUARES_KEPT = 0.9999
# Weights with smaller gradients than this, for a window's summed loss, take plain gradient steps.
_EPSILON = 1e-2


class Learner:
    """A copy of a network that takes RMSprop steps, and after each falls back towards the trained weights.

    The paper scales steps by gradients of the training text. A model folder has none, so those of the text
    scored so far serve. `lr` is a share of each tensor's own deviation, so that one value suits any recipe.
    """

    def __init__(self, trained: LanguageNetwork, lr: float, decay: float) -> None:
        # `to` puts the copy's weights in one block again, as cuDNN wants them.
        self.network = copy.deepcopy(trained).to(trained.output_bias.device).requires_grad_()
        self.network.embedding.sparse = True  # Saves filling a table with zeros at every step.
        self._trained, self._weights = list(trained.parameters()), list(self.network.parameters())
        self._decay = decay
        groups = [
            {"params": [each], "lr": lr * float(each.detach().std(correction=0))} for each in self._weights
        ]
        # Adam without momentum is RMSprop, and has a fused kernel.
        self._optimizer = torch.optim.Adam(groups, lr, (0.0, _SQUARES_KEPT), _EPSILON, fused=True)

    def learn(self, features: Tensor, targets: Tensor) -> None:
        """From `features` [T, size] that `network` has just computed, with gradients."""
        network = self.network
        linear_cross_entropy(features, network.output_weight, network.output_bias, targets).backward()
        table = network.embedding.weight
        table.grad = table.grad.to_dense()  # type: ignore[union-attr]
        self._optimizer.step()
        self._optimizer.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(self._weights, self._trained, self._decay)  # type: ignore[arg-type]
