"""Decoders d(y'|z, c): a prior's reads the latent, and a head's reads the prior's belief too."""

import copy

import torch
from torch import Tensor, nn

from teb_deploy.nn.belief import Belief
from teb_deploy.nn.layers import UNBOUNDED, hidden_layers, zero_linear


class DenseDecoder(nn.Module):
    """Fully connected layers; with no hidden ones, a linear map."""

    def __init__(self, latent_size: int, hidden: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.body = hidden_layers(latent_size, *hidden)
        self.output = zero_linear((latent_size, *hidden)[-1], outputs)

    def forward(self, latent: Tensor) -> Tensor:
        return self.output(self.body(latent))

    @property
    def bias(self) -> Tensor:
        return self.output.bias


class PriorsDecoder(nn.Module):
    """The prior's own decoder, frozen with it or trained with it."""

    def forward(self, standard: Tensor, belief: Belief) -> Tensor:
        return belief.decode(belief.latent.at(standard))


class TunedDecoder(nn.Module):
    """A copy of the prior's decoder that trains with the head, and also sees the context."""

    def __init__(self, decoder: nn.Module, context_size: int, latent_size: int) -> None:
        super().__init__()
        self.copy = copy.deepcopy(decoder).requires_grad_(True)
        self.steer = zero_linear(context_size + latent_size, latent_size)

    def forward(self, standard: Tensor, belief: Belief) -> Tensor:
        steer = self.steer(torch.cat([belief.context, standard], -1))
        return self.copy(belief.latent.at(standard) + steer)


class Correction(nn.Module):
    """The baseline plus a term that is linear in the latent's shift, gated by the context.

    A linear head of frames has this, as have tables of format 1 or 2. No shift gives the baseline's
    mean exactly.
    """

    def __init__(self, context_size: int, latent_size: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.gate = hidden_layers(context_size, hidden)
        self.spread = nn.Linear(latent_size, hidden, bias=False)
        self.output = zero_linear(hidden + latent_size, outputs, bias=False)
        # The range that each output is held to.
        self.low = nn.Buffer(torch.full((outputs,), -UNBOUNDED))
        self.high = nn.Buffer(torch.full((outputs,), UNBOUNDED))
        self.stretch = nn.Buffer(torch.zeros(outputs))
        """It calibrates the spread of the forecast, where validation has found a link."""

    def forward(self, standard: Tensor, belief: Belief) -> Tensor:
        return belief.baseline + self.correction(standard, belief.context) + self.stretch

    def correction(self, standard: Tensor, context: Tensor) -> Tensor:
        gated = self.gate(context) * self.spread(standard)
        return self.output(torch.cat([gated, standard], -1)).maximum(self.low).minimum(self.high)
