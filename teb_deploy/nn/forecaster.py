"""The whole model: scaling, a source-blind model of the target, and the head over it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from teb_deploy.nn.belief import Belief
from teb_deploy.nn.encoders import Inputs
from teb_deploy.nn.head import Head
from teb_deploy.nn.likelihoods import Forecast, Likelihood, OutcomeUnits, Report
from teb_deploy.nn.prior import BlindModel
from teb_deploy.nn.scaling import Scaling


class ForecastPair(NamedTuple):
    both: Forecast
    """Two variants, in standard units: with the source, then without."""
    kl: Tensor


class Answer(NamedTuple):
    """What a model says about a window, in the data's units."""

    report: Report
    kl: Tensor
    units: OutcomeUnits | None


class Forecaster(nn.Module):
    """Windows -> forecasts. Inference is deterministic: it decodes the latent's mean."""

    def __init__(self, scaling: Scaling, blind: BlindModel, head: Head) -> None:
        super().__init__()
        self.scaling, self.blind, self.head = scaling, blind, head

    @property
    def likelihood(self) -> Likelihood:
        return self.blind.likelihood

    def forward(self, windows: Inputs) -> Answer:
        """From a window of each role in the data's units, with any extras."""
        standard, units = self.scaling(windows)
        return self.answer(self.blind.read(standard), self.head.embed(standard).flatten(1), units)

    def answer(self, belief: Belief, head_window: Tensor, units: OutcomeUnits | None) -> Answer:
        """The rest of `forward`. A stream of frames starts here, having embedded each one once."""
        both, kl = self.inform(belief, head_window)
        return Answer(self.likelihood.report(both, units), kl, units)

    def inform(self, belief: Belief, head_window: Tensor) -> ForecastPair:
        """Add the source to what the target's own past has said."""
        shift = self.head(head_window, belief)
        raw = torch.stack([self.head.decoder(shift.mean, belief), belief.baseline])
        kl = shift.kl().relu()  # Rounding can take it just below 0.
        return ForecastPair(self.likelihood.resolve(raw, belief.origin), kl)
