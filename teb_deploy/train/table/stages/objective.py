"""A stage in training: what it stands on, and how its forecasts are scored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from teb_deploy.nn.likelihoods import PAPER_VARIANCE, Forecast
from teb_deploy.nn.table.features import Anchor
from teb_deploy.nn.table.left_out import LeftOutStage, Unmended
from teb_deploy.nn.table.members import at_leads
from teb_deploy.nn.table.model import Control, Features, TableModel
from teb_deploy.nn.table.output import Output
from teb_deploy.nn.table.stages import BlindStage, Draft, HeadStage, Prepared, PreparedHead, Start
from teb_deploy.train.table.rows.examples import Examples
from teb_deploy.train.table.settings import TABLES


class StageBatch(NamedTuple):
    """Some examples for each member, at some leads, with all that is frozen already worked out."""

    prepared: Prepared | PreparedHead | Unmended
    anchor: Anchor
    future: Tensor
    is_known: Tensor

    @classmethod
    def of(
        cls, prepared: Prepared | PreparedHead | Unmended, examples: Examples, leads: Tensor | None
    ) -> "StageBatch":
        outcomes = at_leads(examples.future, leads), at_leads(examples.is_known, leads)
        return cls(prepared, examples.features.blind.anchor, *outcomes)


@dataclass(frozen=True)
class BlindObjective:
    """For a prior or a control: the likelihood of its forecast."""

    stage: BlindStage
    below: Callable[[Features, Tensor | None], Start]
    output: Output

    @torch.no_grad()
    def batch(self, examples: Examples, leads: Tensor | None) -> StageBatch:
        below = self.below(examples.features, leads)
        prepared, _ = self.stage.prepare(examples.features.blind, below, leads)
        return StageBatch.of(prepared, examples, leads)

    def draft(self, batch: StageBatch) -> tuple[Draft, Tensor | float]:
        """The forecast, and what the loss adds to its score."""
        assert isinstance(batch.prepared, Prepared)
        return self.stage.finish(batch.prepared), 0.0


@dataclass(frozen=True)
class HeadObjective:
    """TEBc, the paper's Theorem 2: KL(q(z|x,c) ‖ q_y(z|y)) − β·log d(y'|z,c)."""

    stage: HeadStage
    below: Control
    output: Output
    beta: float

    @property
    def likelihood_weight(self) -> float:
        """This makes β mean what it does in the paper, whose variance is sharper than its data."""
        return self.beta / PAPER_VARIANCE

    @torch.no_grad()
    def batch(self, examples: Examples, leads: Tensor | None) -> StageBatch:
        features = examples.features
        assert features.source is not None
        below = self.below(features, leads)
        prepared = self.stage.prepare(features.blind, features.source, below, leads)
        return StageBatch.of(prepared, examples, leads)

    def draft(self, batch: StageBatch) -> tuple[Draft, Tensor | float]:
        """The forecast, and its price in `kl` for each lead and target."""
        assert isinstance(batch.prepared, PreparedHead)
        draft, kl_of_leads, own_kl = self.stage.finish(batch.prepared)
        leads, targets = draft.move.shape[2:]
        kl = (kl_of_leads / leads + own_kl / self.output.horizon) / targets
        return draft, kl / self.likelihood_weight


@dataclass(frozen=True)
class LeftOutObjective:
    """The likelihood of the forecast without one source, which is drawn afresh for each example."""

    stage: LeftOutStage
    model: TableModel
    output: Output

    @torch.no_grad()
    def batch(self, examples: Examples, leads: Tensor | None) -> StageBatch:
        # Only a source that is missed has anything to mend.
        largest_shares = self.stage.shares.amax(2).mean(0)
        weights = largest_shares.sqrt().clamp(min=TABLES.least_draw_weight)
        drawn = weights.multinomial(examples.fold.numel(), replacement=True)
        omitted = one_hot(drawn.view_as(examples.fold), len(weights)).double()
        return StageBatch.of(
            self.model.unmended(examples.features, omitted, leads)[0], examples, leads
        )

    def draft(self, batch: StageBatch) -> tuple[Draft, Tensor | float]:
        assert isinstance(batch.prepared, Unmended)
        return self.stage.finish(batch.prepared, self.output), 0.0


StageObjective = BlindObjective | HeadObjective
Objective = StageObjective | LeftOutObjective


def log_likelihoods(output: Output, draft: Draft, batch: StageBatch) -> tuple[Tensor, Forecast]:
    """(members, batch, leads, targets), with 0 where the outcome is unknown, and the forecast."""
    forecast = output(draft, batch.anchor)
    log_prob = output.likelihood.log_prob(forecast, batch.future.flatten(-3, -2))
    return log_prob.view_as(draft.move) * batch.is_known, forecast


def losses(objective: Objective, batch: StageBatch) -> Tensor:
    """Each member's, as a mean over its forecasts.

    The likelihood alone cares as much for a calm day as for a flood, so a wide forecast is given
    more weight. The weight does not depend on the outcome, so the truth still scores best.
    """
    draft, price = objective.draft(batch)
    scores, forecast = log_likelihoods(objective.output, draft, batch)
    with torch.no_grad():
        _, deviation = objective.output.likelihood.moments(forecast)
        weight = (deviation.view_as(scores) / batch.anchor.spread) ** TABLES.weight_power
        weight = weight / weight.mean(1, keepdim=True)
    return (price - (weight * scores).mean((2, 3))).mean(1)
