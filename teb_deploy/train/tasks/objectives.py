"""The losses. Each is divided by its β or γ, so that one learning rate serves every value."""

from typing import Self

from torch import Tensor, nn

from teb_deploy.nn.belief import Belief, Gaussian
from teb_deploy.nn.control import TunedControl
from teb_deploy.nn.forecaster import Forecaster
from teb_deploy.nn.layers import hidden_layers, zero_linear
from teb_deploy.nn.prior import BlindModel
from teb_deploy.train.tasks.feed import Batch


class Objective(nn.Module):
    """(batch, the share of training that is done) -> each sample's loss.

    Its `repr` shows its settings, by which a checkpoint is found again.
    """

    def train(self, mode: bool = True) -> Self:
        """A frozen part stays in evaluation mode, so its normalisation statistics do not move."""
        self.training = mode
        for part in self.children():
            _set_mode(part, mode)
        return self


def _set_mode(module: nn.Module, training: bool) -> None:
    learning = [parameter.requires_grad for parameter in module.parameters()]
    if all(learning) or not any(learning):
        module.train(training and all(learning))
        return
    module.training = training
    for part in module.children():
        _set_mode(part, training)


class ForecastObjective(Objective):
    """The score of the forecast from the latent's mean, with no sampling and no rate.

    This trains controls, and the paper's deterministic baselines. The other losses extend it.
    """

    def __init__(self, model: BlindModel | Forecaster) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, done: float) -> Tensor:
        if isinstance(self.model, Forecaster):
            belief, shift = read_source(self.model, batch)
            return -self.fit(self.model.head.decoder(shift.mean, belief), belief, batch)
        belief = read_target(self.model, batch)
        return -self.fit(belief.baseline, belief, batch)

    def fit(self, raw: Tensor, belief: Belief, batch: Batch) -> Tensor:
        """Each sample's score under the forecast that `raw` stands for."""
        likelihood = self.model.likelihood
        forecast = likelihood.resolve(raw[None], belief.origin)
        return likelihood.log_prob(forecast, batch.future)[0].sum(-1)


class BackwardEncoder(nn.Module):
    """b(z|y'), which only training uses."""

    def __init__(self, outcomes: int, hidden: int, latent_size: int) -> None:
        super().__init__()
        self.body = hidden_layers(outcomes, hidden)
        self.latent = zero_linear(hidden, 2 * latent_size)

    def forward(self, future: Tensor) -> Gaussian:
        return Gaussian(*self.latent(self.body(future)).chunk(2, -1))


class PriorBottleneck(ForecastObjective):
    """KL(q_y(z|y) ‖ b) − γ·log d(y'|z). A prior is validated on its forecast alone.

    With a backward encoder for b, this is the conditional entropy bottleneck, CEB. Without one, b
    is the standard normal, and this is the variational information bottleneck, VIB.
    """

    model: BlindModel

    def __init__(self, model: BlindModel, gamma: float, backward: BackwardEncoder | None) -> None:
        super().__init__(model)
        self.gamma, self.backward_encoder = gamma, backward

    def forward(self, batch: Batch, done: float) -> Tensor:
        if not self.training:
            return super().forward(batch, done)
        belief = read_target(self.model, batch)
        fit = self.fit(belief.decode(belief.latent.sample()), belief, batch)
        latent = belief.latent
        if self.backward_encoder:
            future = self.model.likelihood.as_input(batch.future)
            latent = latent.relative_to(self.backward_encoder(future))
        return latent.kl() / self.gamma - fit

    def extra_repr(self) -> str:
        return f"gamma={self.gamma}"


class TransferBottleneck(ForecastObjective):
    """KL(q(z|x,c) ‖ q_y(z|y)) − β·log d(y'|z,c): Theorem 1, or with the prior frozen, Theorem 2.

    From `start`, β moves geometrically to its value over the first half of training.
    """

    model: Forecaster

    def __init__(self, model: Forecaster, beta: float, start: float) -> None:
        super().__init__(model)
        self.beta, self.start = beta, start

    def beta_at(self, done: float) -> float:
        return self.beta * (self.start / self.beta) ** max(1 - 2 * done, 0)

    def forward(self, batch: Batch, done: float) -> Tensor:
        belief, shift = read_source(self.model, batch)
        fit = self.fit(self.model.head.decoder(shift.sample(), belief), belief, batch)
        return shift.kl() / self.beta_at(done) - fit

    def extra_repr(self) -> str:
        return f"beta={self.beta}, start={self.start}"


def read_target(blind: BlindModel, batch: Batch) -> Belief:
    """The belief of a prior or control that is being trained."""
    if isinstance(blind, TunedControl) and batch.frozen:
        return blind.correct(batch.frozen)
    return blind.read(batch.windows)


def read_source(model: Forecaster, batch: Batch) -> tuple[Belief, Gaussian]:
    """The belief without the source, and the head's shift of it."""
    # End to end, nothing is frozen, so the feed has no belief to offer.
    belief = batch.frozen or model.blind.read(batch.windows)
    return belief, model.head(model.head.embed(batch.windows).flatten(1), belief)
