"""Layers for several members at once. Every stored tensor has the members on its first axis.

An input may have that axis too, as in training, where each member gets rows of its own.
"""

import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import constant
from teb_deploy.nn.ode import new_field, solve
from teb_deploy.nn.table.memory import SPANS

_MOST_KNOTS = 12
"""A longer horizon is forecast at this many leads, and interpolated between them."""
_SOFT_LIMIT = 6.0
"""In standard deviations. A flood's rain still stands out, and a wild value swamps nothing."""
_FIRST_GAIN = 0.3
"""Of the first layer's random weights. They start small, so that a useful input soon stands out."""
_INPUT_PACE, _SHARPNESS_PACE = 2.0, 4.0
"""Two factors are learned as logarithms, which move this much faster than a weight does. A few
hundred steps then suffice for one input to dominate, or for a threshold to become sharp."""


def compressed(values: Tensor) -> Tensor:
    """Small values pass, and large ones bend toward a limit, so that no network extrapolates."""
    return values / (1 + values.abs() / _SOFT_LIMIT)


def probe_leads(horizon: int) -> list[int]:
    """The first, middle and last of the leads, counted from 0. They stand for them all."""
    return sorted({0, horizon // 2, horizon - 1})


def interpolation(knots: list[int], horizon: int) -> Tensor:
    """The matrix, (horizon, knots), that joins values at some leads by straight lines."""
    columns = [np.interp(range(horizon), knots, unit) for unit in np.eye(len(knots))]
    return torch.as_tensor(np.transpose(columns), dtype=torch.float32)


def at_leads(values: Tensor, leads: Tensor | None) -> Tensor:
    """Of (..., horizon, size), some leads, or with None all."""
    return values if leads is None else values.index_select(-2, leads)


def side_by_side(first: Tensor, second: Tensor) -> Tensor:
    """Joined along the last axis. Either may lack the axis of members."""
    if first.ndim < second.ndim:
        first = first + 0 * second[..., :1]
    elif second.ndim < first.ndim:
        second = second + 0 * first[..., :1]
    return torch.cat([first, second], -1)


def _random_weight(members: int, inputs: int, outputs: int, gain: float) -> nn.Parameter:
    bound = gain * (3 / inputs) ** 0.5
    return nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))


class Members(nn.Module):
    """A module that is made of the layers below."""

    def with_members(self, members: slice) -> Self:
        """A copy that has only some of the members."""
        module = copy.deepcopy(self)
        for tensor in module.state_dict(keep_vars=True).values():
            tensor.data = tensor.data[members]
        return module


class Dense(nn.Module):
    """A linear layer. With a `gain` of 0, it adds nothing until it is trained."""

    def __init__(
        self, members: int, inputs: int, outputs: int, gain: float = 1.0, *, bias: bool = True
    ) -> None:
        super().__init__()
        self.weight = _random_weight(members, inputs, outputs, gain)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs)) if bias else None

    def forward(self, inputs: Tensor) -> Tensor:
        product = inputs @ self.weight
        return product if self.bias is None else product + self.bias


class Trunk(nn.Module):
    """Two hidden layers, over the features, the stage's linear forecast and the series.

    The first layer's units level off on both sides, so one of them can make a threshold.
    """

    def __init__(self, members: int, inputs: int, moves: int, series: int, width: int) -> None:
        super().__init__()
        self.input_weight = _random_weight(members, inputs, width, _FIRST_GAIN)
        self.log_importance = nn.Parameter(torch.zeros(members, inputs, 1))
        self.is_read = nn.Buffer(torch.ones(members, inputs, 1))
        """0 for an input that training has found to be noise."""
        self.from_moves = Dense(members, moves, width, _FIRST_GAIN)
        self.series_weight = nn.Parameter(torch.zeros(members, series, width)) if series else None
        self.log_sharpness = nn.Parameter(torch.zeros(members, 1, width))
        self.second = Dense(members, width, width)

    def weights_of_inputs(self) -> Tensor:
        return self.input_weight * ((_INPUT_PACE * self.log_importance).exp() * self.is_read)

    def forward(self, inputs: Tensor, moves: Tensor, series: Tensor | None) -> Tensor:
        total = inputs @ self.weights_of_inputs() + self.from_moves(moves)
        if series is not None and self.series_weight is not None:
            total = total + series @ self.series_weight
        hidden = nn.functional.hardtanh(total * (_SHARPNESS_PACE * self.log_sharpness).exp())
        return hidden + self.second(hidden).relu()


class ByLead(nn.Module):
    """From hidden numbers to `size` numbers at each lead. It starts at zero."""

    def __init__(
        self, members: int, inputs: int, horizon: int, size: int, *, bias: bool = True
    ) -> None:
        super().__init__()
        # The knots crowd toward the first leads, which differ most from each other.
        bend = np.linspace(0, 1, _MOST_KNOTS) ** 2 * max(horizon - _MOST_KNOTS, 0)
        knots = (np.arange(_MOST_KNOTS) + bend).round().astype(int).tolist()[:horizon]
        self.shape, self.has_all_leads = (len(knots), size), len(knots) == horizon
        self.interpolation = constant(interpolation(knots, horizon))
        self.layer = Dense(members, inputs, len(knots) * size, gain=0, bias=bias)

    def forward(self, hidden: Tensor, leads: Tensor | None) -> Tensor:
        """(members, batch, leads, size)."""
        at_knots = self.layer(hidden).unflatten(2, self.shape)
        if self.has_all_leads:
            return at_leads(at_knots, leads)
        return at_leads(self.interpolation, leads) @ at_knots


class ByOde(nn.Module):
    """The same, with each lead read from a neural ODE at its time; see `teb_deploy.nn.ode`."""

    def __init__(self, members: int, inputs: int, horizon: int, size: int) -> None:
        super().__init__()
        self.horizon = horizon
        self.initial = Dense(members, inputs, inputs)
        self.field = nn.Parameter(new_field(members, inputs))
        self.layer = Dense(members, inputs, size, gain=0)

    def forward(self, hidden: Tensor, leads: Tensor | None) -> Tensor:
        path = at_leads(solve(self.initial(hidden), self.field, self.horizon), leads)
        count = self.horizon if leads is None else len(leads)
        return self.layer(path.flatten(1, 2)).unflatten(1, (-1, count))


class Regression(nn.Module):
    """A linear forecast of each target's move at each lead, in float64.

    `teb_deploy.train.table.stages.regression` sets it in closed form; gradients never change it.
    """

    def __init__(
        self, members: int, shape: tuple[int, int], *, shared: int, own: int, seasonal: int
    ) -> None:
        """`shape` is the horizon and the number of targets. The others count the terms."""
        super().__init__()
        horizon, targets = self.shape = shape

        def zeros(*sizes: int) -> Tensor:
            return nn.Buffer(torch.zeros(members, *sizes, dtype=torch.float64))

        self.shared, self.own = zeros(shared, horizon * targets), zeros(targets, own, horizon)
        self.seasonal, self.bias = zeros(1, seasonal, *shape), zeros(1, *shape)
        self.give_back = zeros(1, *shape)
        """The weight of the move that the stage below forecasts. At −1, that move is undone."""
        self.low, self.high = zeros(1, shared), zeros(1, shared)
        """The range in which each shared term is held."""

    def forward(
        self, shared: Tensor | None, own: Tensor, seasonal: Tensor | None, below: Tensor | None
    ) -> Tensor:
        """(members, batch, horizon, targets). `Blind` has the terms' shapes."""
        by_target = own.movedim(own.ndim - 1, own.ndim - 3)  # The tracer mishandles negative axes.
        move = (by_target @ self.own).permute(0, 2, 3, 1) + self.bias
        if shared is not None:
            held = shared.maximum(self.low).minimum(self.high)
            move = move + (held @ self.shared).unflatten(2, self.shape)
        if seasonal is not None:
            move = move + (seasonal * self.seasonal).sum(2)
        return move if below is None else move + below * self.give_back

    def withheld(self, terms: Tensor, places: slice) -> Tensor:
        """The move that is lost by holding the shared `terms` at these `places` in their range."""
        held = terms.maximum(self.low[..., places]).minimum(self.high[..., places])
        return ((terms - held) @ self.shared[:, places]).unflatten(2, self.shape)


class Length(nn.Module):
    """About the size of a regression's error: a product of powers of the recent sizes of a step.

    `teb_deploy.train.table.stages.lengths` sets it in closed form.
    """

    def __init__(self, members: int, shape: tuple[int, int]) -> None:
        super().__init__()
        self.powers = nn.Buffer(torch.zeros(members, 1, len(SPANS), *shape))
        self.log_factor = nn.Buffer(torch.zeros(members, 1, *shape))

    def forward(self, log_sizes: Tensor) -> Tensor:
        """From (batch, spans, targets) to (members, batch, horizon, targets), in float64."""
        return ((log_sizes.unsqueeze(-2) * self.powers).sum(2) + self.log_factor).exp().double()
