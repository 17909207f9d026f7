"""The input layer for sequences of feature vectors."""

import torch
from torch import Tensor

from nlp_lstm.nn.dropout import check_probability, dropout_mask
from nlp_lstm.nn.linear import Linear


class FrameProjection(Linear):
    """What an embedding is for tokens: from steps [N, stack, features] to [N, size].

    Features are standardised by `mean` and `deviation`, which are saved with the weights. `dropout` hides
    whole steps.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, features: int, stack: int, size: int, dropout: float = 0.0) -> None:
        super().__init__(stack * features, size)
        self.dropout = check_probability("dropout", dropout)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("deviation", torch.ones(features))

    def standardized(self, frames: Tensor) -> Tensor:
        return (frames - self.mean).div_(self.deviation)

    def forward(self, steps: Tensor) -> Tensor:
        rows = self.standardized(steps).flatten(-2)
        if self.training and self.dropout:
            rows = rows * dropout_mask((*rows.shape[:-1], 1), self.dropout, rows.dtype, rows.device)
        return super().forward(rows)
