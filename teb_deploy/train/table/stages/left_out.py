"""The parts of the left-out stage that need no gradients: its stand-ins and its shares."""

import torch
from torch import Tensor

from teb_deploy.nn.table.left_out import StandIns, toward_control
from teb_deploy.nn.table.members import interpolation, probe_leads
from teb_deploy.nn.table.model import TableModel
from teb_deploy.train.table.rows.examples import Examples
from teb_deploy.train.table.settings import TABLES
from teb_deploy.train.table.stages.objective import StageBatch, log_likelihoods

_TINY = 1e-12


def fit_stand_ins(stand_ins: StandIns, examples: Examples) -> None:
    """Each term takes the penalty that forecasts it best on held-out rows.

    It is then shrunk by as much as it overshoots there, so that a source which has nothing to do
    with the other columns gets its mean.
    """
    rows = examples.intact(TABLES.stand_in_rows)
    assert rows.features.source is not None
    known = stand_ins.known(rows.features.blind, rows.features.source)
    centre, spread = known.mean(0), known.std(0)
    factor = torch.where(spread > 1e-9, 1 / spread, 0)
    standard, terms = (known - centre) * factor, stand_ins.terms_of.shape[1]
    grams = torch.stack([standard[own].T @ standard[own] / own.sum() for own in rows.trains.T])

    least_error = torch.full_like(centre[:terms], torch.inf)
    best = torch.zeros_like(stand_ins.weight)
    for penalty in TABLES.stand_in_penalties:
        weight = _on_the_others(grams, stand_ins.terms_of, penalty)
        held_out, actual = torch.zeros_like(standard[:, :terms]), standard[:, :terms]
        for member in rows.fold.unique():
            held_out[rows.fold == member] = standard[rows.fold == member] @ weight[member]
        slope = ((held_out * actual).sum(0) / held_out.square().sum(0).clamp(_TINY)).clamp(0, 1)
        error = (actual - slope * held_out).square().sum(0)
        best = torch.where(error < least_error, slope * weight, best)
        least_error = least_error.minimum(error)
    stand_ins.weight.copy_(factor[:, None] * best * spread[:terms])
    stand_ins.bias.copy_(centre[:terms] - centre[None] @ stand_ins.weight)


def _on_the_others(grams: Tensor, terms_of: Tensor, penalty: float) -> Tensor:
    """The ridge regression of each source's terms on all others: (members, known, terms).

    One inverse holds them all. With P for it, those of the terms j are −P[:, j] · P[j, j]⁻¹.
    """
    precision = torch.linalg.inv(grams + penalty * torch.eye(grams.shape[1], device=grams.device))
    terms, is_same_source = terms_of.shape[1], terms_of.T @ terms_of
    within_sources = precision[:, :terms, :terms] * is_same_source
    weight = -precision[:, :, :terms] @ torch.linalg.inv(within_sources)
    weight[:, :terms] *= 1 - is_same_source
    return weight


def fit_shares(model: TableModel, examples: Examples) -> None:
    """For each source, lead and target, the share that suits held-out rows best."""
    stage, output = model.left_out, model.control.output
    assert stage is not None
    horizon, targets = stage.shape
    leads = examples.fold.new_tensor(probe_leads(horizon))
    rows = examples.intact(
        max(TABLES.judged_forecasts // (len(leads) * targets), TABLES.fewest_share_rows)
    )
    choices = stage.shares.new_tensor(TABLES.shares)
    is_held_out = rows.fold == torch.arange(len(stage.shares), device=leads.device)[:, None]
    between = interpolation(leads.tolist(), horizon).to(choices)
    stage.shares.zero_()
    for source, omitted in enumerate(torch.eye(stage.shares.shape[1]).to(rows.future)):
        unmended, baseline = model.unmended(
            rows.features, omitted.expand(len(rows.fold), -1), leads
        )
        batch, scores = StageBatch.of(unmended, rows, leads), []
        for share in choices:
            draft = toward_control(
                unmended.draft, baseline, share.expand_as(unmended.share), output
            )
            scores.append(log_likelihoods(output, draft, batch)[0][is_held_out].mean(0))
        # A source counts as missed only if another share clearly beats that of 0.
        scores[0] += TABLES.negligible_gain
        stage.shares[:, source] = (between @ choices[torch.stack(scores).argmax(0)]).flatten()
