"""The losses. Each is divided by its weight, so that one learning rate serves every β and γ."""

import torch
from torch import Tensor, nn

from teb_deploy.nn.forecaster import Control, Forecaster
from teb_deploy.nn.latent import Belief, Gaussian
from teb_deploy.nn.layers import hidden_layers, zero_linear
from teb_deploy.nn.likelihoods import Likelihood
from teb_deploy.nn.prior import Prior
from teb_deploy.train.loop import Batch, Objective


class BackwardEncoder(nn.Module):
    """b(z|y'), which only training uses."""

    def __init__(self, outcomes: int, hidden: int, latent_size: int) -> None:
        super().__init__()
        self.body = hidden_layers(outcomes, hidden)
        self.latent = zero_linear(hidden, 2 * latent_size)

    def forward(self, future: Tensor) -> Gaussian:
        return Gaussian(*self.latent(self.body(future)).chunk(2, -1))


class Vib(Objective):
    """The variational information bottleneck: KL(q_y(z|y) ‖ N(0, I)) − γ·log d(y'|z)."""

    def __init__(self, model: Prior | Control, gamma: float) -> None:
        super().__init__()
        self.model, self.gamma = model, gamma

    def rate(self, belief: Belief, batch: Batch) -> Tensor:
        return belief.latent.kl()

    def forward(self, batch: Batch, done: float) -> Tensor:
        belief = _believe(self.model, batch)
        fit = _fit(self.model.likelihood, belief.decode(belief.latent.sample()), belief, batch)
        return (self.rate(belief, batch) / self.gamma - fit).mean()

    def extra_repr(self) -> str:
        return f"gamma={self.gamma}"


class Ceb(Vib):
    """The conditional entropy bottleneck: KL(q_y(z|y) ‖ b(z|y')) − γ·log d(y'|z)."""

    def __init__(self, model: Prior | Control, backward: BackwardEncoder, gamma: float) -> None:
        super().__init__(model, gamma)
        self.backward_encoder = backward

    def rate(self, belief: Belief, batch: Batch) -> Tensor:
        future = self.model.likelihood.standardise(batch.future, belief.origin)
        return belief.latent.relative_to(self.backward_encoder(future)).kl()


class Teb(Objective):
    """KL(q(z|x,c) ‖ q_y(z|y)) − β·log d(y'|z,c): Theorem 1, or with the prior frozen, Theorem 2.

    From `start`, β moves geometrically to its value over the first half of training.
    """

    def __init__(self, model: Forecaster, beta: float, start: float | None = None) -> None:
        super().__init__()
        self.model, self.beta, self.start = model, beta, start or beta

    def beta_at(self, done: float) -> float:
        return self.beta * (self.start / self.beta) ** max(1 - 2 * done, 0)

    def forward(self, batch: Batch, done: float) -> Tensor:
        belief, shift = _inform(self.model, batch)
        raw = self.model.head.decoder(shift.sample(), belief)
        fit = _fit(self.model.likelihood, raw, belief, batch)
        return (shift.kl() / self.beta_at(done) - fit).mean()

    def extra_repr(self) -> str:
        return f"beta={self.beta}, start={self.start}"


class Deterministic(Objective):
    """The paper's baselines: the latent's mean, with no sampling and no rate."""

    def __init__(self, model: Prior | Forecaster) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, done: float) -> Tensor:
        if isinstance(self.model, Prior):
            belief = _believe(self.model, batch)
            raw = belief.baseline
        else:
            belief, shift = _inform(self.model, batch)
            raw = self.model.head.decoder(shift.mean, belief)
        return -_fit(self.model.likelihood, raw, belief, batch).mean()


class Sparse(Objective):
    """Adds a group lasso on layers' inputs, so that lags and columns of noise drop out."""

    def __init__(self, objective: Objective, layers: list[nn.Module], strength: float) -> None:
        super().__init__()
        self.objective, self.layers, self.strength = objective, layers, strength

    def forward(self, batch: Batch, done: float) -> Tensor:
        loss = self.objective(batch, done)
        if not self.training:
            return loss
        norms = [torch.linalg.vector_norm(m.get_parameter("weight"), dim=0) for m in self.layers]
        return loss + self.strength * torch.cat(norms).sum()


def _believe(prior: Prior | Control, batch: Batch) -> Belief:
    return prior(prior.embed(batch.windows).flatten(1))


def _inform(model: Forecaster, batch: Batch) -> tuple[Belief, Gaussian]:
    target, source = model.embed(batch.windows)
    belief = model.prior(target)
    return belief, model.head(source, belief)


def _fit(likelihood: Likelihood, raw: Tensor, belief: Belief, batch: Batch) -> Tensor:
    return likelihood.score(likelihood.resolve(raw[None], belief.origin), batch.future)
