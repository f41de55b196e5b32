"""How large a regression's errors are, given the recent sizes of the target's steps."""

import torch
from torch import Tensor

from teb_deploy.nn.table.features import BlindFeatures
from teb_deploy.nn.table.members import Length
from teb_deploy.train.table.settings import TABLES

_NEWTON_STEPS = 2
_LARGEST_MISS = 8.0
"""In lengths. One wild error has no more say in the powers than this."""


def fit_length(
    length: Length, log_sizes: Tensor, errors: Tensor, counted: Tensor, features: BlindFeatures
) -> None:
    """From (members, rows, horizon, targets) of errors, and of whether each one counts.

    The absolute error is taken to be exponential. The powers start equal and add up to 1, as suits
    a series of changing size, and leave that as far as the rows say.
    """
    spans = log_sizes.shape[1]
    sizes = log_sizes.permute(2, 0, 1)
    for member in range(len(errors)):
        # These are (targets, rows, horizon).
        misses, counts = (each[member].permute(2, 0, 1).float() for each in (errors.abs(), counted))
        rows = counts.sum(1, keepdim=True).clamp(min=1)
        least = TABLES.least_length * features.usual_step.float()[:, None, None]
        misses = misses.maximum(least)
        weight = counts.mean(2, keepdim=True)
        centred = sizes - (weight * sizes).sum(1, keepdim=True) / weight.sum(1, keepdim=True)
        penalty = TABLES.power_rows * torch.eye(spans, device=sizes.device)
        curvature = (weight * centred).mT @ centred + penalty
        change = sizes.new_zeros(len(sizes), spans, misses.shape[2])
        for step in range(_NEWTON_STEPS + 1):
            relative = misses * (sizes @ (change + 1 / spans)).neg().exp()
            factor = (counts * relative).sum(1, keepdim=True) / rows
            if step < _NEWTON_STEPS:
                excess = counts * ((relative / factor.maximum(least)).clamp(max=_LARGEST_MISS) - 1)
                change += torch.linalg.solve(curvature, centred.mT @ excess - penalty @ change)
        # A class's chances are tilted in units of its deviation, whatever the errors are.
        is_class = features.is_class > 0
        factor = torch.where(is_class, features.usual_step, factor.maximum(least)[:, 0].T)
        length.powers[member, 0] = (change + 1 / spans).permute(1, 2, 0) * ~is_class
        length.log_factor[member, 0] = factor.log()
