"""The prior: the paper's Y module, which models the target from the target's own past."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from teb_deploy.nn.encoders import Embedding, Encoder
from teb_deploy.nn.latent import Belief, Gaussian
from teb_deploy.nn.layers import hidden_layers, zero_linear
from teb_deploy.nn.likelihoods import Forecast, Likelihood

_INITIAL_LOG_SCALE = -2.0


class Adviser(nn.Module, ABC):
    """A frozen model of the target, as a control sees it."""

    forecasts = False
    """Whether the advice starts with the mean forecast."""

    @abstractmethod
    def advise(self, window: Tensor) -> Tensor:
        """(batch, history × width) -> (batch, advice), both float64."""

    @abstractmethod
    def predict(self, window: Tensor) -> Tensor | None:
        """The mean forecast, (batch, horizon × targets), or None from a mere encoder."""


class Prior(Adviser):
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

    def forward(self, window: Tensor) -> Belief:
        features, origin = self.encoder(window)
        hidden = self.body(features)
        latent = Gaussian(self.mean(hidden), self.log_scale(hidden))
        return Belief(torch.cat([features, latent.mean], -1), latent, self.decoder, origin)

    def advise(self, window: Tensor) -> Tensor:
        """The latent's mean, from which this prior's own forecast is decoded."""
        return self(window).latent.mean.to(window.dtype)

    def forecast(self, window: Tensor) -> Forecast:
        belief = self(window)
        return self.likelihood.resolve(belief.baseline[None], belief.origin)

    def predict(self, window: Tensor) -> Tensor:
        return self.likelihood.moments(self.forecast(window))[0][0]
