"""The losses. Each is divided by its weight, so that one learning rate serves every β and γ."""

from typing import Self

import torch
from torch import Tensor, nn

from teb_deploy.nn.forecaster import Control, Forecaster
from teb_deploy.nn.latent import Gaussian
from teb_deploy.nn.layers import hidden_layers, zero_linear
from teb_deploy.nn.prior import Prior
from teb_deploy.train.loop import Batch


class Objective(nn.Module):
    """Batch -> loss. Training mode reaches only the parts that learn."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            parameters = list(module.parameters())
            if parameters and not any(p.requires_grad for p in parameters):
                module.eval()  # a frozen part's normalisation statistics stay as they are
        return self


class BackwardEncoder(nn.Module):
    """b(z|y'), which only training uses."""

    def __init__(self, outcomes: int, hidden: int, latent_size: int) -> None:
        super().__init__()
        self.body = hidden_layers(outcomes, hidden)
        self.latent = zero_linear(hidden, 2 * latent_size)

    def forward(self, future: Tensor) -> Gaussian:
        return Gaussian(*self.latent(self.body(future)).chunk(2, -1))


class Ceb(Objective):
    """The conditional entropy bottleneck: KL(q_y(z|y) ‖ b(z|y')) − γ·log d(y'|z)."""

    def __init__(self, model: Prior | Control, backward: BackwardEncoder, gamma: float) -> None:
        super().__init__()
        self.model, self.backward_encoder, self.gamma = model, backward, gamma

    def forward(self, batch: Batch) -> Tensor:
        model, likelihood = self.model, self.model.likelihood
        window = model.embed(batch.windows).flatten(1)
        prior, window = (
            (model.adapter, model.advised(window))
            if isinstance(model, Control)
            else (model, window)
        )
        _, latent, origin = prior.encode(window)
        forecast = likelihood.resolve(prior.decoder(latent.sample())[None], origin)
        backward = self.backward_encoder(likelihood.standardise(batch.future, origin))
        rate = latent.relative_to(backward).kl()
        return (rate / self.gamma - likelihood.score(forecast, batch.future)).mean()


class Teb(Objective):
    """KL(q(z|x,c) ‖ q_y(z|y)) − β·log d(y'|z,c). With the prior frozen, TEBc (Theorem 2)."""

    def __init__(self, model: Forecaster, beta: float) -> None:
        super().__init__()
        self.model, self.beta = model, beta

    def forward(self, batch: Batch) -> Tensor:
        target, source = self.model.embed(batch.windows)
        head, likelihood = self.model.head, self.model.likelihood
        belief = self.model.prior(target)
        shift = head(source, belief)
        forecast = likelihood.resolve(head.decoder(shift.sample(), belief)[None], belief.origin)
        return (shift.kl() / self.beta - likelihood.score(forecast, batch.future)).mean()


class Sparse(Objective):
    """Adds a group lasso on a layer's inputs, so that lags and columns of noise drop out."""

    def __init__(self, objective: Objective, layers: list[nn.Module], strength: float) -> None:
        super().__init__()
        self.objective, self.layers, self.strength = objective, layers, strength

    def forward(self, batch: Batch) -> Tensor:
        loss = self.objective(batch)
        if not self.training:
            return loss
        norms = [torch.linalg.vector_norm(m.get_parameter("weight"), dim=0) for m in self.layers]
        return loss + self.strength * torch.cat(norms).sum()
