"""What each kind of target provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from teb_deploy.answers.distributions.marginal import safe_log
from teb_deploy.answers.tracing.in_torch import InTorch
from teb_deploy.nn.layers import UNBOUNDED, constant

Parameters = tuple[Tensor, ...]
"""A distribution in float64. Each tensor is (components, variants, batch, outputs), since ONNX
Runtime is slow along a short last axis. Together they are the exported `distribution`."""

LARGEST_EXPONENT = 15.0
"""Keeps every exponential, and products of a few, finite and far from underflow."""


class Family(nn.Module, ABC):
    """The distributions of some outputs of one kind. An output is one target at one lead.

    Their formulas are in `answers.distributions`. A family adds what only networks need.
    """

    def __init__(self, parts: dict[str, int]) -> None:
        """`parts` names what a decoder gives for each output, after the shift that comes first.

        The shift moves the forecast from its origin. The other parts give it its shape.
        """
        super().__init__()
        self.parts = {"shift": 1, **parts}
        self.raw_parts = [part for part, size in self.parts.items() for _ in range(size)]
        """The part that each raw output belongs to."""
        self.raw_size = len(self.raw_parts)
        limits = [UNBOUNDED] + [LARGEST_EXPONENT] * (self.raw_size - 1)
        self.low = nn.Buffer(torch.tensor([[[[-limit]]] for limit in limits]))
        self.high = nn.Buffer(torch.tensor([[[[limit]]] for limit in limits]))

    def by_part(self, raw: Tensor) -> Tensor:
        """(variants, batch, outputs × `raw_size`) -> (`raw_size`, variants, batch, outputs)."""
        raw = raw.unflatten(2, (-1, self.raw_size)).permute(3, 0, 1, 2).contiguous()
        return raw.maximum(self.low).minimum(self.high)

    @abstractmethod
    def resolve(self, raw: Tensor, origin: Tensor, unit: Tensor) -> Parameters:
        """From `by_part`'s result, in float32, whose lengths are in `unit`s from the `origin`."""

    def around(self, raw: Tensor, origin: Tensor, length: Tensor, floor: Tensor) -> Parameters:
        """As `resolve`, where each forecast has a length of its own, and a least scale."""
        return self.resolve(raw, origin, length)

    @abstractmethod
    def log_prob(self, parameters: Parameters, outcome: Tensor) -> Tensor:
        """Of `outcome`, (batch, outputs): (variants, batch, outputs)."""

    @abstractmethod
    def moments(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        """The point forecast and its standard deviation: (variants, batch, outputs)."""

    def remoteness(self, parameters: Parameters, outcome: Tensor) -> tuple[Tensor, Tensor]:
        """About the size of the log odds of the outcome's rank, and 1 where that tells whether the
        spread is right. It tells nothing of a class or an angle.
        """
        nothing = 0 * parameters[0][0]
        return nothing, nothing

    def restore(self, parameters: Parameters, centre: Tensor, spread: Tensor) -> Parameters:
        """From standard units to the data's. Counts, classes and angles are never scaled."""
        return parameters

    def unpack(self, packed: Tensor) -> Parameters:
        """Undo `torch.cat(parameters)`, for a mixture of weights, locations and spreads."""
        return packed.chunk(3)


def in_torch(formula: Callable[..., Any], *tensors: Tensor, **settings: Any) -> Any:
    """The tensor or tensors that one of those formulas gives, with their gradients."""
    result = formula(*map(InTorch, tensors), **settings)
    return tuple(each.tensor for each in result) if isinstance(result, tuple) else result.tensor


def by_component(values: list[float]) -> Tensor:
    """One constant for each component, shaped to meet `Parameters`."""
    return constant([[[[value]]] for value in values], torch.float64)


def rough_rank(weight: Tensor, log_odds: Tensor) -> Tensor:
    """Under a mixture, from the log odds of the rank under each component."""
    return (weight / (1 + (-log_odds).clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT).exp())).sum(0)


def size_of_log_odds(chance: Tensor) -> Tensor:
    return (chance / (1 - chance)).log().abs()


def log_mixture(weight: Tensor, density: Tensor) -> Tensor:
    return in_torch(safe_log, (weight * density).sum(0))
