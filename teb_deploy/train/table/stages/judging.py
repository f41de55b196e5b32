"""A member's pruning, departure and spread, which it cannot learn from its own loss.

It takes them from the other members, each of which scores rows that it has not seen. Only the
member's own training rows count. The rows that it will score have trained those other members, and
so have a faint say in a few coarse choices. `benchmarks/verdicts.py nulls` shows that harmless.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from teb_deploy.data.splits import FOLDS
from teb_deploy.nn.table.members import interpolation, probe_leads
from teb_deploy.nn.table.stages import Draft
from teb_deploy.train.table.rows.examples import Examples, some_of
from teb_deploy.train.table.rows.folds import FORWARD_MEMBERS
from teb_deploy.train.table.settings import TABLES
from teb_deploy.train.table.stages.objective import Objective, log_likelihoods

_FEWEST_ROWS = 100


class Judge:
    def __init__(self, objective: Objective, examples: Examples) -> None:
        horizon, targets = examples.future.shape[1:]
        self.objective, self.leads = objective, probe_leads(horizon)
        most = max(TABLES.judged_forecasts // (len(self.leads) * targets), _FEWEST_ROWS)
        held_out = examples.take(_held_out_rows(examples.fold, most))
        self.batch = objective.batch(held_out, examples.fold.new_tensor(self.leads))

        members = torch.arange(len(held_out.fold), device=held_out.fold.device)
        is_unseen = held_out.fold == members[:, None]
        self.counts = (held_out.trains & is_unseen[..., None]).double()
        """(scoring members, rows, choosing members)."""

    def scores(self, draft: Draft | None = None) -> Tensor:
        """Of the stage as it stands, or of a draft of it: (members, rows, leads, targets)."""
        draft = draft or self.objective.draft(self.batch)[0]
        return log_likelihoods(self.objective.output, draft, self.batch)[0]

    def best(self, choices: tuple[float, ...], scores_with: Callable[[float], Tensor]) -> Tensor:
        """Each member's best choice. Scores of (members, rows, ...) give (members, ...)."""
        scores = torch.stack([scores_with(choice) for choice in choices])
        totals = torch.einsum("ckr...,krm->cm...", scores, self.counts)
        return totals.new_tensor(choices)[totals.argmax(0)].float()

    def prune(self) -> None:
        """Drop the inputs whose weights are so small that they only carry noise."""
        trunk = self.objective.stage.trunk
        strength, is_read = (
            trunk.weights_of_inputs().norm(dim=2, keepdim=True),
            trunk.is_read.clone(),
        )
        share = strength / strength.amax(1, keepdim=True)

        def scores_with(least: float) -> Tensor:
            trunk.is_read.copy_(is_read * (share >= least))
            return self.scores().sum((2, 3))

        least = self.best(TABLES.prunings, scores_with)
        trunk.is_read.copy_(is_read * (share >= least[:, None, None]))

    def depart(self, weights: Tensor, at_rest: Tensor) -> None:
        """Move the weights back toward those `at_rest`, as far as held-out scores favour."""
        trained = weights.clone()

        def scores_with(departure: float) -> Tensor:
            weights.copy_(at_rest.lerp(trained, departure))
            return self.scores().sum((2, 3))

        departure = self.best(TABLES.departures, scores_with)
        weights.copy_(at_rest.lerp(trained, departure[:, None]))

    def widening(self) -> Tensor:
        """For each lead and target, what its unseen rows call for; see `Stage.widening`."""
        output, (draft, _) = self.objective.output, self.objective.draft(self.batch)

        def scores_with(widening: float) -> Tensor:
            return self.scores(output.widened(draft, torch.full_like(draft.move, widening).float()))

        at_probes = self.best(TABLES.widenings, scores_with)
        between = interpolation(self.leads, output.horizon).to(at_probes)
        return (between @ at_probes)[:, None]


def _held_out_rows(fold: Tensor, most: int) -> Tensor:
    """For each member, equally many rows of its fold. Rows of another fold are only padding."""
    by_fold = [(fold == number).nonzero()[:, 0] for number in range(FOLDS)]
    largest = max(by_fold, key=len)
    count = min(len(largest), most)
    by_member = [rows if len(rows) else largest for rows in by_fold] + [largest] * FORWARD_MEMBERS
    by_member = [some_of(rows, count) for rows in by_member]
    return torch.stack([rows[torch.arange(count) % len(rows)] for rows in by_member])
