"""Mutual information from classifiers that tell true pairs from shuffled ones."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from teb_deploy.estimators.networks import Perceptrons

GROUP = 16
"""In training, each window is paired with the others of a group of this size."""
_FEATURES = 16
_SPARSITY = 0.3
"""Over √(training windows): the weight of the penalty on inputs."""


class Sides(NamedTuple):
    """The two sides of a mutual information, each (classifiers, windows, features)."""

    source: Tensor
    target: Tensor

    def at(self, rows: Tensor) -> "Sides":
        """`rows` is (repeats, count); twins get the same."""
        count, windows, _ = self.source.shape
        rows = rows.repeat(count // len(rows), 1)
        flat = (rows + windows * torch.arange(count)[:, None]).flatten()
        return Sides(
            *(s.flatten(0, 1).index_select(0, flat).unflatten(0, rows.shape) for s in self)
        )

    def twice(self) -> "Sides":
        return Sides(*(side.repeat(2, 1, 1) for side in self))

    def odds(self, group: int) -> Tensor:
        """Dot products, (classifiers, groups, group, group), with true pairs on the diagonals."""
        return self.source.unflatten(1, (-1, group)) @ self.target.unflatten(1, (-1, group)).mT


def with_and_without(source: Tensor, future: Tensor, past: Tensor) -> Sides:
    """For twice the repeats: I(source; future, past), and then I(source; past)."""
    targets = [torch.cat([shown, past], 2) for shown in (future, torch.zeros_like(future))]
    return Sides(source.repeat(2, 1, 1), torch.cat(targets))


class Classifiers(nn.Module):
    """Each gives features of the two sides, whose dot product is a pair's log-odds of being true.

    One pass over n windows so scores all n² pairs. Twins start alike, so that luck cancels.
    """

    def __init__(self, data: Sides, *, twins: bool) -> None:
        super().__init__()
        count = len(data.source)
        self.source, self.target = (Perceptrons(count, s.shape[2], _FEATURES, 0.3) for s in data)
        if twins:
            for parameter in self.parameters():
                parameter.data[count // 2 :] = parameter.data[: count // 2]

    def forward(self, batch: Sides) -> Sides:
        return Sides(self.source(batch.source), self.target(batch.target))

    def penalty(self, training_windows: int) -> Tensor:
        weight = _SPARSITY / math.sqrt(training_windows)
        return weight * (self.source.penalty() + self.target.penalty())


def cross_entropy(odds: Tensor) -> Tensor:
    """Of each classifier, with true and shuffled pairs weighed equally."""
    odds = odds.clamp(max=60)
    as_shuffled = (1 + odds.exp()).log()  # softplus, several times faster
    return _true(as_shuffled) - _true(odds) + _shuffled(as_shuffled)


def conditional_information(odds: Tensor, windows: int) -> Tensor:
    """For each repeat, the difference of its twins' clipped Donsker-Varadhan estimates.

    Ratios are clipped to within a factor of √`windows`, so that no single pair decides a mean.
    True pairs are clipped too, which keeps each estimate a lower bound however large it is.
    """
    clip = math.log(windows) / 2
    odds = odds.clamp(-clip, clip)
    with_future, without = (_true(odds) - _shuffled(odds.exp()).log()).chunk(2)
    return with_future - without


def _true(pairs: Tensor) -> Tensor:
    """Each classifier's mean over the true pairs."""
    return pairs.diagonal(dim1=2, dim2=3).mean((1, 2))


def _shuffled(pairs: Tensor) -> Tensor:
    """And over all the others."""
    group = pairs.shape[2]
    return (group * pairs.mean((1, 2, 3)) - _true(pairs)) / (group - 1)
