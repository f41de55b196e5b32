"""The head: it reads the source, and moves the prior's latent at a price in KL."""

import torch
from torch import Tensor, nn

from teb_deploy.nn.belief import Belief, Gaussian
from teb_deploy.nn.encoders import Embedding, Encoder
from teb_deploy.nn.layers import hidden_layers, zero_linear

LOG_SCALE_RANGE = (-8.0, 4.0)
"""Wide enough never to bind in training, and narrow enough for `kl` to be finite in float32."""


class Products(nn.Module):
    """Source times context, for a source whose meaning depends on the target's state."""

    def __init__(self, features: int, context: int, size: int) -> None:
        super().__init__()
        self.source, self.context = nn.Linear(features, size), nn.Linear(context, size)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        return self.source(features) * self.context(context)


class Head(nn.Module):
    """Gives q(z|x, c) in the coordinates in which q_y(z|y) is standard normal.

    Its `kl()` is then the rate of Theorem 2, and an untrained head equals the prior.
    `decoder` maps a point in those coordinates and the prior's belief to a raw forecast.
    """

    def __init__(
        self,
        embed: Embedding,
        encoder: Encoder,
        context_size: int,
        hidden: tuple[int, ...],
        latent_size: int,
        decoder: nn.Module,
        products: int = 0,
    ) -> None:
        super().__init__()
        self.embed, self.encoder, self.decoder = embed, encoder, decoder
        self.latent_size = latent_size
        self.products = Products(encoder.size, context_size, products) if products else None
        sizes = (encoder.size + context_size + products, *hidden)
        self.body = hidden_layers(*sizes)
        self.posterior = zero_linear(sizes[-1], 3 * latent_size)

    def forward(self, window: Tensor, belief: Belief) -> Gaussian:
        features, linear = self.encoder(window)
        products = [self.products(features, belief.context)] if self.products else []
        hidden = self.body(torch.cat([features, belief.context, *products], -1))
        mean, log_scale, slope = self.posterior(hidden).split(self.latent_size, -1)
        if linear is not None:
            # The linear effect of the source passes through the latent too, so `kl` counts it.
            mean = mean + slope * linear.float()
        return Gaussian(mean, log_scale.clamp(*LOG_SCALE_RANGE))
