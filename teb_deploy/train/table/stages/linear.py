"""The part of a stage that has a closed form: its regression, its length, and a head's channel."""

import numpy as np
import torch
from torch import Tensor

from teb_deploy.nn.table.features import BlindFeatures
from teb_deploy.nn.table.stages import shared_terms
from teb_deploy.train.table.rows.examples import Examples
from teb_deploy.train.table.settings import TABLES
from teb_deploy.train.table.stages.lengths import fit_length
from teb_deploy.train.table.stages.objective import HeadObjective, StageObjective
from teb_deploy.train.table.stages.regression import Terms, fit_regression

_LEAST_SQUARED_AMPLITUDE = 1e-6
"""In squared lengths. An effect of nothing must not leave a dimension without a unit."""
_FORECASTS_AT_ONCE = 1 << 16


@torch.no_grad()
def fit_linear_part(objective: StageObjective, examples: Examples, features: BlindFeatures) -> None:
    """A stage that has been trained before keeps its regression, and gets a correction to it."""
    stage, targets = objective.stage, examples.moves.shape[2]
    affordable = TABLES.regression_work / (targets * len(stage.term_weights) ** 2)
    rows = examples.intact(int(np.clip(affordable, *TABLES.regression_rows)))
    blind, source = rows.features.blind, rows.features.source

    below = objective.below(rows.features, rows.fold.new_zeros(1)).move
    members = rows.trains.shape[1]
    below = (torch.zeros_like(rows.moves) if below is None else below).expand(members, -1, -1, -1)
    terms = Terms(shared_terms(blind, source), blind.own, blind.seasonal, below)
    unexplained = rows.moves - below
    residuals = unexplained - stage.regression(*terms)
    if isinstance(objective, HeadObjective):
        residuals = residuals - _explained_by_networks(objective, rows)
    size = blind.log_sizes.double().mean(1).exp()
    fit_regression(stage, terms, residuals, rows.is_known, size, rows.trains)

    effect = stage.regression(*terms)
    counts = rows.trains.T[..., None, None] & rows.is_known

    def length_after(effect: Tensor) -> Tensor:
        fit_length(stage.length, blind.log_sizes, unexplained - effect, counts, features)
        return stage.length(blind.log_sizes)

    def mean_square(values: Tensor) -> Tensor:
        total = (values.square() * counts).sum(1, keepdim=True)
        return (total / counts.sum(1, keepdim=True).clamp(min=1)).clamp(_LEAST_SQUARED_AMPLITUDE)

    length = length_after(effect)
    if isinstance(objective, HeadObjective):
        # For a normal effect of mean square a², the loss is least where q keeps the share
        # w·a² / (1 + w·a²) of it, for a weight w on the likelihood.
        head, worth = objective.stage, objective.likelihood_weight * mean_square(effect / length)
        head.kept.copy_(worth / (1 + worth))
        head.amplitude.copy_(mean_square(effect / length_after(head.kept * effect)).sqrt())


def _explained_by_networks(objective: HeadObjective, rows: Examples) -> Tensor:
    """The part of the baseline's move that is not linear: (members, rows, leads, targets).

    A source that echoes the target would otherwise be used to explain that part a second time.
    """
    rows_at_once = max(_FORECASTS_AT_ONCE // rows.moves[0].numel(), 1)
    chunks = torch.arange(len(rows.moves), device=rows.moves.device).split(rows_at_once)
    drafts = (objective.below(rows.take(chunk).features, None) for chunk in chunks)
    moves = torch.cat([objective.output.network_move(draft) for draft in drafts], 1)
    # What is the same on every row belongs to the forecast's shape, such as its skew.
    return moves - moves.mean(1, keepdim=True)
