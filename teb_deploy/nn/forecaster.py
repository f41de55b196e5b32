"""A prior and a head together."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from teb_deploy.nn.encoders import Embedding, Inputs
from teb_deploy.nn.head import Head
from teb_deploy.nn.latent import Belief
from teb_deploy.nn.likelihoods import Forecast, Likelihood
from teb_deploy.nn.prior import Adviser, Prior


class Control(nn.Module):
    """A source-blind adapter over a frozen prior, which stands in for that prior.

    A head would otherwise be credited with repairing a weak or borrowed prior.
    """

    def __init__(self, prior: Adviser, adapter: Prior) -> None:
        super().__init__()
        self.prior, self.adapter = prior, adapter

    @property
    def embed(self) -> Embedding:
        return self.adapter.embed

    @property
    def likelihood(self) -> Likelihood:
        return self.adapter.likelihood

    def forward(self, window: Tensor) -> Belief:
        return self.adapter(torch.cat([window, self.prior.advise(window)], -1))


class Forecasts(NamedTuple):
    both: Forecast
    """Two variants: with the source, then without."""
    kl: Tensor
    raw: Tensor
    """The two decoders' outputs, which `both` resolves."""


class Forecaster(nn.Module):
    """Embedded windows -> forecasts. Inference is deterministic: it decodes the latent's mean."""

    def __init__(self, prior: Prior | Control, head: Head) -> None:
        super().__init__()
        self.prior, self.head = prior, head

    @property
    def likelihood(self) -> Likelihood:
        return self.prior.likelihood

    def embed(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The prior's embedding and the head's, of a step or of a window: (batch, numbers)."""
        return self.prior.embed(inputs).flatten(1), self.head.embed(inputs).flatten(1)

    def forward(self, target: Tensor, source: Tensor) -> Forecasts:
        belief = self.prior(target)
        shift = self.head(source, belief)
        raw = torch.stack([self.head.decoder(shift.mean, belief), belief.baseline])
        kl = shift.kl().relu()  # rounding can take it just below 0
        return Forecasts(self.likelihood.resolve(raw, belief.origin), kl, raw)
