"""ITENE: the least transfer entropy that is left when the target's past goes through a channel."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from teb_deploy.console import progress
from teb_deploy.data.recording import Array
from teb_deploy.estimators.classifiers import (
    GROUP,
    Classifiers,
    conditional_information,
    cross_entropy,
    with_and_without,
)
from teb_deploy.estimators.folds import REPEATS, Folds, draw
from teb_deploy.estimators.networks import Descent, Perceptrons
from teb_deploy.estimators.tene import BATCH, RATE, stacked, tene, training_steps
from teb_deploy.estimators.variables import Variables
from teb_deploy.nn.belief import Gaussian

_CHANNEL_RATE = 0.0007
"""A channel that outruns the classifiers learns to relabel the past, not to forget it."""
_TOLL = 0.05
"""On each nat that the channel passes, or what the classifiers overlook would leak through."""
_WARM_UP = 150


class Channel(nn.Module):
    """For each repeat, past -> μ(past) + σ(past) ⊙ ε.

    It starts as the past plus noise as large: a channel that blurs nothing has no gradient.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.networks = Perceptrons(REPEATS, features, 2 * features, 0.0)

    def forward(self, past: Tensor) -> Gaussian:
        shift, log_noise = self.networks(past).chunk(2, 2)
        return Gaussian(past + shift, log_noise.clamp(-4, 2))


def itene(variables: Variables, folds: Folds, transfer: Array) -> Array:
    """Each repeat's intrinsic transfer entropy, in nats. `transfer` holds its TENE.

    Descent only approaches the channels that pass everything and nothing, so both compete too.
    New classifiers measure the learned one, which has been trained to mislead the old.
    """
    source, future, past = (part[0] for part in stacked([variables]))
    channel = _trained(source, future, past, folds)
    outputs = channel(past.expand(REPEATS, -1, -1)).sample().detach().double().numpy()
    learned = tene([replace(variables, past=each) for each in outputs], folds, "learned channel")
    closed = tene([replace(variables, past=variables.past[:, :0])] * REPEATS, folds, "no channel")
    return min(transfer, learned, closed, key=np.mean)


def _trained(source: Tensor, future: Tensor, past: Tensor, folds: Folds) -> Channel:
    """The classifiers and the channel take turns, once the classifiers have something to say."""
    rows = draw(folds.train, 1)
    classifiers = Classifiers(with_and_without(source[rows], future[rows], past[rows]), twins=True)
    turns = training_steps(folds) * 3 // 4
    channel, steps = Channel(past.shape[1]), _WARM_UP + 2 * turns
    classify = Descent(classifiers.parameters(), RATE, _WARM_UP + turns)
    garble = Descent(channel.parameters(), _CHANNEL_RATE, turns)
    with progress("channel", steps) as update:
        for step in range(steps):
            rows = draw(folds.train, BATCH)
            output = channel(past[rows])
            batch = with_and_without(source[rows], future[rows], output.sample())
            odds = classifiers(batch).odds(GROUP)
            if step >= _WARM_UP and step % 2:
                passed = output.kl().mean(1)
                garble((conditional_information(odds, folds.size) + _TOLL * passed).sum())
            else:
                classify(cross_entropy(odds).sum() + classifiers.penalty(folds.size))
            update(step, "")
    return channel
