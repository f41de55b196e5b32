"""The control: a frozen prior, adapted to the user's data without the source.

A head would otherwise be credited with repairing a weak or borrowed prior. Each kind of control
starts out equal to its prior, and has about the capacity of the head that will follow it.
"""

import copy

import torch
from torch import Tensor, nn

from teb_deploy.nn.advice import Adviser
from teb_deploy.nn.belief import Belief
from teb_deploy.nn.encoders import Inputs
from teb_deploy.nn.kinds.table import TableLikelihood
from teb_deploy.nn.layers import hidden_layers, zero_linear
from teb_deploy.nn.prior import BlindModel, Prior


class AdvisedControl(BlindModel):
    """For tables of format 1 or 2: a small network reads the window, and corrects the advice."""

    def __init__(self, prior: Adviser, adapter: Prior) -> None:
        super().__init__()
        self.prior, self.adapter = prior, adapter
        self.context_size, self.latent_size = adapter.context_size, adapter.latent_size
        self.embed, self.decoder = adapter.embed, adapter.decoder
        self.likelihood = adapter.likelihood
        assert isinstance(self.likelihood, TableLikelihood)
        self.can_inherit = prior.raw_layout == self.likelihood.raw_layout
        self.trust = nn.Buffer(torch.zeros(self.likelihood.size))
        """What each of the prior's raw outputs is multiplied by, as the control inherits it."""

    def read(self, inputs: Inputs) -> Belief:
        numbers, raw = self.prior.advise(inputs)
        belief = self.adapter(torch.cat([self.embed(inputs), numbers], -1))
        if raw is None or not self.can_inherit:
            return belief
        return belief._replace(inherited=self.trust * raw)


class TunedControl(BlindModel):
    """For frames: it moves the prior's latent as a head would, and tunes a copy of the decoder."""

    def __init__(self, prior: Prior, hidden: tuple[int, ...], tunes_decoder: bool) -> None:
        super().__init__()
        self.prior = prior
        self.context_size, self.latent_size = prior.context_size, prior.latent_size
        self.body = hidden_layers(prior.context_size, *hidden)
        self.shift = zero_linear(hidden[-1], prior.latent_size)
        self.embed, self.decoder, self.likelihood = prior.embed, prior.decoder, prior.likelihood
        if tunes_decoder:
            self.decoder = copy.deepcopy(prior.decoder).requires_grad_(True)

    def forward(self, window: Tensor) -> Belief:
        """From a window that has already been embedded, as for a prior."""
        return self.correct(self.prior(window))

    def read(self, inputs: Inputs) -> Belief:
        return self.correct(self.prior.read(inputs))

    def correct(self, opinion: Belief) -> Belief:
        """Its own belief, given the prior's. Training works the prior's out only once."""
        mean = opinion.latent.mean + self.shift(self.body(opinion.context))
        return opinion._replace(latent=opinion.latent._replace(mean=mean), decoder=self.decoder)
