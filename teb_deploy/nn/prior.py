"""The prior: the paper's Y module, which models the target from the target's own past."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from teb_deploy.nn.belief import Belief, Gaussian
from teb_deploy.nn.encoders import Embedding, Encoder, Inputs
from teb_deploy.nn.layers import hidden_layers, zero_linear
from teb_deploy.nn.likelihoods import Forecast, Likelihood

_INITIAL_LOG_SCALE = -2.0
"""The latent starts narrow, so that its noise does not drown what an untrained encoder passes."""


class BlindModel(nn.Module, ABC):
    """A model of the target that never sees the source: a prior, or the control over one."""

    embed: Embedding
    decoder: nn.Module
    likelihood: Likelihood
    context_size: int
    latent_size: int

    @abstractmethod
    def read(self, inputs: Inputs) -> Belief:
        """From a window of each role, in standard units."""

    def forecast(self, inputs: Inputs) -> Forecast:
        belief = self.read(inputs)
        return self.likelihood.resolve(belief.baseline[None], belief.origin)


class Prior(BlindModel):
    """Window -> context c, latent q_y(z|y) and the forecast that the latent's mean decodes to."""

    def __init__(
        self,
        embed: Embedding,
        encoder: Encoder,
        hidden: tuple[int, ...],
        latent_size: int,
        decoder: nn.Module,
        likelihood: Likelihood,
    ) -> None:
        super().__init__()
        self.embed, self.encoder, self.decoder = embed, encoder, decoder
        self.likelihood = likelihood
        self.latent_size, self.context_size = latent_size, encoder.size + latent_size
        self.body = hidden_layers(encoder.size, *hidden)
        width = (encoder.size, *hidden)[-1]
        self.mean = nn.Linear(width, latent_size)
        self.log_scale = zero_linear(width, latent_size)
        nn.init.constant_(self.log_scale.bias, _INITIAL_LOG_SCALE)

    def read(self, inputs: Inputs) -> Belief:
        return self(self.embed(inputs).flatten(1))

    def forward(self, window: Tensor) -> Belief:
        """From an embedded window, (batch, history × width)."""
        features, origin = self.encoder(window)
        hidden = self.body(features)
        latent = Gaussian(self.mean(hidden), self.log_scale(hidden))
        return Belief(torch.cat([features, latent.mean], -1), latent, self.decoder, origin)
