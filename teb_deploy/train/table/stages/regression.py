"""Each stage's regression, in closed form. Every member fits its own, from its own rows alone.

It is a ridge regression whose penalties are learned from the evidence, term by term (MacKay's
automatic relevance determination). So a term that tells nothing drops out, with no rows held back
to judge by.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from teb_deploy.nn.table.members import Regression, compressed
from teb_deploy.nn.table.stages import Stage
from teb_deploy.schema import NARROW_TARGETS
from teb_deploy.train.table.settings import TABLES

_PASSES, _UPDATES = 2, 4
"""The second pass discounts the rows that the first missed widely. In each, the penalties have
about settled after so many updates."""
_EXPECTED_VARIANCE = 3.0
"""At first, the coefficients' variances add up to this many times that of the outcome."""
_INTERCEPT_WEIGHT = 0.1
_TINY = 1e-14
_SHORTLIST = 48
"""The shared terms that each target of a wide table solves for: as many as a lead may keep."""


class Design(NamedTuple):
    """One target's problem, for one member."""

    terms: Tensor
    """(rows, terms)."""
    by_lead: Tensor
    """(rows, leads, terms): those that differ from lead to lead. The first is the move below."""
    residuals: Tensor
    """(rows, leads), with 0 where the outcome is unknown."""
    is_known: Tensor
    weights: Tensor
    """(rows,): the inverse of each one's expected squared error."""


class Terms(NamedTuple):
    """What a `Regression` is given, for some rows."""

    shared: Tensor | None
    own: Tensor
    seasonal: Tensor | None
    below: Tensor
    """(members, rows, leads, targets)."""


class _Expected(NamedTuple):
    """How much a regression expects of its terms before it sees the rows."""

    each: Tensor
    total: Tensor
    """Of all the stage's terms, with any that a shortlist left out."""

    def penalties(self) -> Tensor:
        """Of a plain ridge regression."""
        return TABLES.caution * self.total / (_EXPECTED_VARIANCE * self.each)


def fit_regression(
    stage: Stage,
    terms: Terms,
    residuals: Tensor,
    is_known: Tensor,
    size: Tensor,
    trains: Tensor,
) -> None:
    """Add to its regression what the terms explain of `residuals`.

    Those are (members, rows, leads, targets), and `size` is each row's and target's recent step.
    """
    regression = stage.regression
    members, rows, leads, targets = residuals.shape
    shared = residuals.new_zeros(rows, 0) if terms.shared is None else terms.shared
    seasonal = terms.seasonal
    if seasonal is None:
        seasonal = residuals.new_zeros(rows, 0, leads, targets)
    expected = residuals.new_tensor([*stage.term_weights, _INTERCEPT_WEIGHT])
    for member in range(members):
        own_rows = trains[:, member].nonzero()[:, 0]
        own_shared = shared[own_rows]
        _hold_within(regression, member, own_shared)
        shortlists = torch.arange(shared.shape[1], device=shared.device).expand(targets, -1)
        if targets > NARROW_TARGETS:
            outcomes = (residuals[member] * is_known / size[:, None])[own_rows]
            shortlists = _shortlists(own_shared, terms.own[own_rows], outcomes, expected)
        for target, listed in enumerate(shortlists):
            below = terms.below[member, own_rows, :, target]
            on_the_list = own_shared.index_select(1, listed)
            design = Design(
                terms=torch.cat([on_the_list, terms.own[own_rows, :, target]], 1),
                by_lead=torch.cat([below[..., None], seasonal[own_rows, :, :, target].mT], 2),
                residuals=residuals[member, own_rows, :, target],
                is_known=is_known[own_rows, :, target],
                weights=size[own_rows, target] ** -2,
            )
            in_design = torch.cat([expected[listed], expected[shared.shape[1] :]])
            common, bias, by_lead = _coefficients(design, _Expected(in_design, expected.sum()))
            on_shared, on_own = common.split([len(listed), terms.own.shape[1]])
            regression.shared[member, listed, target::targets] += on_shared
            regression.own[member, target] += on_own
            regression.bias[member, 0, :, target] += bias
            regression.give_back[member, 0, :, target] += by_lead[:, 0]
            regression.seasonal[member, 0, :, :, target] += by_lead[:, 1:].T


def _hold_within(regression: Regression, member: int, shared: Tensor) -> None:
    """A line is followed only so far past the values that it was fitted to."""
    if shared.shape[1]:
        low, high = shared.aminmax(dim=0)
        margin = TABLES.term_margin * (high - low)
        regression.low[member] = regression.low[member].minimum(low - margin)
        regression.high[member] = regression.high[member].maximum(high + margin)


def _shortlists(shared: Tensor, own: Tensor, outcomes: Tensor, expected: Tensor) -> Tensor:
    """For each target, the shared terms that stand out most at any lead: (targets, terms).

    Each target weighs the rows in its own way, so solving for all the terms would take a large
    inverse for every one. Here they all share one, of unweighted rows.
    """
    shared, own = _standard(shared), _standard(own).permute(2, 0, 1)
    outcomes = compressed(_standard(outcomes)).permute(2, 0, 1)
    # A target's own terms go first, or its neighbours would fill the list by standing in for them.
    identity = torch.eye(own.shape[2], device=own.device)
    outcomes = outcomes - own @ torch.linalg.solve(own.mT @ own + identity, own.mT @ outcomes)
    of_shared = _Expected(expected[: shared.shape[1]], expected.sum())
    standing = _standing(shared.T @ shared, outcomes.mT @ shared, of_shared).amax(1)
    return standing.topk(min(_SHORTLIST, shared.shape[1]), 1).indices


def _coefficients(design: Design, expected: _Expected) -> tuple[Tensor, Tensor, Tensor]:
    """Of the terms, (terms, leads); the intercepts; and of those by lead, (leads, terms)."""
    centre, spread = design.terms.mean(0), _spread(design.terms)
    terms = torch.cat([(design.terms - centre) / spread, torch.ones_like(design.terms[:, :1])], 1)
    by_lead_spread = _spread(design.by_lead)
    by_lead = design.by_lead / by_lead_spread

    outcomes, weights = design.residuals * design.is_known, design.weights
    for _ in range(_PASSES):
        on_terms, on_by_lead = _solve(terms, by_lead, outcomes, weights / weights.mean(), expected)
        fitted = terms @ on_terms + (by_lead * on_by_lead).sum(2)
        # An unknown outcome is taken to be what the last pass expects, and so has no say.
        outcomes = torch.where(design.is_known, design.residuals, fitted)
        errors = (outcomes - fitted) * design.weights.sqrt()[:, None]
        relative = errors / errors.abs().mean(0).clamp(min=_TINY)
        weights = design.weights / (1 + relative.square().mean(1) / 2).sqrt()
    common = on_terms[:-1] / spread[:, None]
    return common, on_terms[-1] - centre @ common, on_by_lead / by_lead_spread


def _solve(
    terms: Tensor, by_lead: Tensor, outcomes: Tensor, weights: Tensor, expected: _Expected
) -> tuple[Tensor, Tensor]:
    """Each lead keeps the terms that look best, and then solves for those and its own."""
    rows, leads, own_count = by_lead.shape
    weighted, weighted_by_lead = terms * weights[:, None], by_lead * weights[:, None, None]
    gram, moments = weighted.T @ terms, outcomes.T @ weighted
    kept = _standing(gram, moments, expected).topk(min(TABLES.terms_kept, len(gram)), 1).indices

    cross = (by_lead.flatten(1).T @ weighted).unflatten(0, (leads, own_count))
    cross = cross.gather(2, kept[:, None].expand(-1, own_count, -1))
    own_gram = weighted_by_lead.permute(1, 2, 0) @ by_lead.transpose(0, 1)
    own_moments = (weighted_by_lead * outcomes[..., None]).sum(0)
    coefficients = _relevant(
        gram=torch.cat(
            [
                torch.cat([gram[kept[:, :, None], kept[:, None]], cross.mT], 2),
                torch.cat([cross, own_gram], 2),
            ],
            1,
        ),
        moments=torch.cat([moments.gather(1, kept), own_moments], 1),
        squares=weights @ outcomes.square(),
        rows=rows,
        expected=torch.cat([expected.each[kept], gram.new_ones(leads, own_count)], 1),
        total_expected=float(expected.total),
        below=kept.shape[1],
    )
    on_kept, on_by_lead = coefficients.split([kept.shape[1], own_count], 1)
    return torch.zeros_like(moments).scatter(1, kept, on_kept).T, on_by_lead


def _standing(gram: Tensor, moments: Tensor, expected: _Expected) -> Tensor:
    """How far each term's coefficient stands out in a plain ridge regression."""
    covariance = torch.linalg.inv(gram + expected.penalties().diag())
    return (moments @ covariance).abs() / covariance.diagonal().sqrt()


def _relevant(
    gram: Tensor,
    moments: Tensor,
    squares: Tensor,
    rows: int,
    expected: Tensor,
    total_expected: float,
    below: int,
) -> Tensor:
    """The coefficients, (leads, terms), from each lead's sums of products.

    The term at `below` is the move of the stage below. That stage was fitted to these very rows,
    so more of its move would always seem to help here. It may only be given back.
    """
    # The errors of neighbouring rows overlap at later leads, so those rows count for less.
    leads = torch.arange(1, len(moments) + 1, device=moments.device)
    caution = TABLES.caution * leads.sqrt()[:, None]
    noise = (squares / rows).clamp(min=_TINY)[:, None]
    variance = _EXPECTED_VARIANCE * noise * expected / total_expected
    for _ in range(_UPDATES + 1):
        penalty = caution * noise / variance + 1e-8 * rows
        penalty[:, below] *= TABLES.caution_for_below
        covariance = torch.linalg.inv(gram + penalty.diag_embed())
        coefficients = (covariance @ moments[..., None])[..., 0]
        # This is how far the rows, and not the penalty, have decided each coefficient.
        decided = (1 - penalty * covariance.diagonal(dim1=1, dim2=2)).clamp(min=_TINY)

        explained = coefficients * (2 * moments - (gram @ coefficients[..., None])[..., 0])
        left = (squares - explained.sum(1)) / (rows - decided.sum(1)).clamp(min=1)
        noise = left.clamp(min=_TINY)[:, None]
        own = coefficients.square() / decided
        pooled = (coefficients.square() / expected).sum(1, True) / decided.sum(1, True) * expected
        variance = (own ** (1 - TABLES.pooling) * pooled**TABLES.pooling).clamp(min=_TINY**2)
        variance[:, below] = torch.where(coefficients[:, below] < 0, variance[:, below], _TINY**2)
    return coefficients


def _standard(values: Tensor) -> Tensor:
    return (values - values.mean(0)) / _spread(values)


def _spread(terms: Tensor) -> Tensor:
    """Infinity for a term that never varies, so that dividing by it drops the term."""
    spread = terms.std(0)
    return torch.where(spread > 1e-9, spread, torch.inf)
