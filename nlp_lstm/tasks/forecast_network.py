"""The forecaster's layers: normalise a window, read it in segments, and give the whole horizon at once."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from nlp_lstm.checks import check_choice, check_integer
from nlp_lstm.data.windows import Span
from nlp_lstm.errors import UserError
from nlp_lstm.nn import recurrent_layer
from nlp_lstm.nn.dropout import Dropout
from nlp_lstm.nn.linear import Linear
from nlp_lstm.tasks.recurrent_settings import RecurrentSettings

# Added to a window's variance, so that a constant window can be divided by its deviation.
LEAST_VARIANCE = 1e-12
# The seasonal profile is multiplied by this, so that under AdamW it learns that many times faster.
PROFILE_SCALE = 10.0


@dataclass(frozen=True)
class ForecasterSettings(RecurrentSettings):
    """The `model` settings, which conf/task/forecast.yaml explains and gives its defaults for training."""

    segment_length: int | None = None
    centre: str = "last"
    rescale: bool = True
    season_profile: bool = False
    loss: str = "mae"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("model.centre", self.centre, ("last", "mean", "none"))
        check_choice("model.loss", self.loss, ("mae", "mse"))
        if self.segment_length is not None:
            check_integer("model.segment_length", self.segment_length)


class ForecastNetwork(nn.Module):
    """Each column is forecast from its own past, by weights that all share and a vector of its own."""

    def __init__(self, span: Span, columns: int, settings: ForecasterSettings, orthogonal: bool) -> None:
        super().__init__()
        self.centre, self.rescale = settings.centre, settings.rescale
        self.segment = settings.segment_length or _usual_segment(span)
        if self.segment > span.lookback:
            raise UserError(f"model.segment_length must be at most data.lookback, which is {span.lookback}.")
        # Zeros before the oldest value fill its segment.
        self.padding = -span.lookback % self.segment
        self.embedding = Linear(self.segment, settings.embedding_size)
        self.column_vectors = nn.Parameter(0.1 * torch.randn(columns, settings.embedding_size))
        self.embedding_dropout = Dropout(settings.embedding_dropout)
        self.recurrent = recurrent_layer(
            settings.cell,
            settings.embedding_size,
            settings.hidden_size,
            num_layers=settings.num_layers,
            bidirectional=settings.bidirectional,
            **settings.layer_options(),
            orthogonal=orthogonal,
        )
        self.profile = nn.Parameter(torch.zeros(span.season, columns)) if settings.season_profile else None
        self.dropout = Dropout(settings.dropout)
        self.output = Linear(self.recurrent.output_size, span.horizon)

    def forward(self, history: Tensor, phase: Tensor) -> Tensor:
        """[B, horizon, C] from [B, lookback, C], both standardised.

        `phase` [B] is the place in the season of the first step ahead.
        """
        if self.profile is None:
            return self._forecast(history)
        lookback = history.shape[1]
        steps = torch.arange(-lookback, self.output.out_features, device=phase.device)
        usual = PROFILE_SCALE * functional.embedding(
            (phase[:, None] + steps) % len(self.profile), self.profile
        )
        return self._forecast(history - usual[:, :lookback]) + usual[:, lookback:]

    def _forecast(self, history: Tensor) -> Tensor:
        batch, lookback, columns = history.shape
        segments, centre, scale = self._normalised(history.mT.contiguous().view(-1, lookback))
        embedded = self.embedding(segments).relu_().view(-1, batch, *self.column_vectors.shape)
        embedded = embedded + self.column_vectors  # [T, B, C, E]
        _, final = self.recurrent(self.embedding_dropout(embedded).flatten(1, 2))
        summary = self.recurrent.summary(final)
        ahead = self.output(self.dropout(summary)).to(history.dtype)
        return centre.addcmul(ahead, scale).view(batch, columns, -1).mT

    def _normalised(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The segments [T * W, segment] of `windows` [W, lookback], and the centre and scale [W, 1] of each."""
        # Measured from the last value, a constant window is exactly zero.
        centre = windows[:, -1:].clone()
        changes = windows - centre
        mean = changes.mean(1, keepdim=True)
        if self.rescale:
            scale = (changes - mean).square_().mean(1, keepdim=True).add_(LEAST_VARIANCE).sqrt_()
        else:
            scale = torch.ones_like(centre)
        if self.centre == "mean":
            changes, centre = changes - mean, centre + mean
        elif self.centre == "none":
            changes, centre = windows.clone(), torch.zeros_like(centre)
        scaled = changes.div_(scale)
        if self.padding:
            scaled = functional.pad(scaled, (self.padding, 0))
        return scaled.view(len(windows), -1, self.segment).transpose(0, 1).flatten(0, 1), centre, scale


def _usual_segment(span: Span) -> int:
    """A season, where several fit into the window."""
    if span.season > 1 and 2 * span.season <= span.lookback <= 64 * span.season:
        return span.season
    return math.isqrt(span.lookback)
