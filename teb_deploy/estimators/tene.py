"""TENE: transfer entropy as I(source; future, past) − I(source; past)."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from teb_deploy.console import progress
from teb_deploy.data.recording import Array
from teb_deploy.estimators.classifiers import (
    GROUP,
    Classifiers,
    Sides,
    conditional_information,
    cross_entropy,
    with_and_without,
)
from teb_deploy.estimators.folds import Folds, draw, shuffled
from teb_deploy.estimators.networks import Descent
from teb_deploy.estimators.variables import Variables

BATCH, RATE = 256, 0.02
_STEPS, _STEPS_A_CHECK = 600, 30
_MOST_CHECKED, _TEST_GROUP = 2048, 512


def tene(repeats: Sequence[Variables], folds: Folds, label: str) -> Array:
    """Each repeat's estimate on its test windows, in nats.

    The two classifiers are corrections to one that has learned I(source; past) already. Its
    errors, which can be larger than the transfer entropy, then cancel in the difference.
    """
    source, future, past = stacked([variables.sharpened() for variables in repeats])
    steps, common = training_steps(folds), Sides(source[..., :0], past[..., :0])
    if past.shape[2]:
        blind = Sides(source, past)
        common = _learn(Classifiers(blind, twins=False), blind, common, folds, steps // 3, label)
    data = with_and_without(source, future, past)
    features = _learn(Classifiers(data, twins=True), data, common.twice(), folds, steps, label)
    groups = 1 + len(folds.test[0]) // _TEST_GROUP
    rows = shuffled(folds.test, groups)
    odds = features.at(rows).odds(rows.shape[1] // groups)
    return conditional_information(odds, folds.size).double().numpy()


def stacked(repeats: Sequence[Variables]) -> list[Tensor]:
    """The source, future and past, each (repeats, windows, features)."""
    parts = zip(*((each.source, each.future, each.past) for each in repeats), strict=True)
    return [torch.as_tensor(np.stack(part), dtype=torch.float32) for part in parts]


def training_steps(folds: Folds) -> int:
    """Few windows are learned by heart sooner, and many have more to teach."""
    return round(_STEPS * float(np.clip((folds.size / 6000) ** 0.5, 0.4, 2)))


def _learn(
    classifiers: Classifiers, data: Sides, common: Sides, folds: Folds, steps: int, label: str
) -> Sides:
    """Every window's `common` features, and beside them each classifier's at its validated best."""

    def losses(rows: Tensor) -> Tensor:
        return cross_entropy(common.at(rows).odds(GROUP) + classifiers(data.at(rows)).odds(GROUP))

    descend = Descent(classifiers.parameters(), RATE, steps)
    held = shuffled(folds.validation, GROUP)[:, :_MOST_CHECKED]
    best, lowest = copy.deepcopy(classifiers).requires_grad_(False), torch.tensor(torch.inf)
    with progress(label, steps) as update:
        for step in range(1, steps + 1):
            descend(losses(draw(folds.train, BATCH)).sum() + classifiers.penalty(folds.size))
            if (steps - step) % _STEPS_A_CHECK == 0:
                with torch.no_grad():
                    loss = losses(held)
                    better, lowest = loss < lowest, loss.minimum(lowest)
                    for kept, now in zip(best.parameters(), classifiers.parameters(), strict=True):
                        kept[better] = now[better]
                update(step, "")
    return Sides(*(torch.cat(parts, 2) for parts in zip(common, best(data), strict=True)))
