"""A table's head with its cross-fitted scores, and the choices that rest on those."""

from dataclasses import dataclass, replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.recording import Array
from teb_deploy.evidence.links import CARRIED_ON_ERROR, NEW_HEAD_ERROR, Links
from teb_deploy.evidence.means import beats
from teb_deploy.evidence.outcomes import error
from teb_deploy.evidence.provenance import provenance_of, rows_trained_on
from teb_deploy.evidence.rivals import fit_rivals
from teb_deploy.evidence.thresholds import UNARMED, first_thresholds
from teb_deploy.evidence.trace import Trace, observe
from teb_deploy.evidence.verdict import FEWEST_TO_FIND, LEVEL
from teb_deploy.nn.architecture import FrozenPrior
from teb_deploy.nn.table.model import TableModel
from teb_deploy.nn.table_architecture import TableHeadArchitecture
from teb_deploy.schema import Calibration
from teb_deploy.train.calibration import usual_values
from teb_deploy.train.table.earlier import carried_on
from teb_deploy.train.table.learner import Baseline, Learner
from teb_deploy.train.table.rows.folds import FORWARD
from teb_deploy.train.table.scoring import TableScorer
from teb_deploy.train.table.settings import TABLES
from teb_deploy.train.trained import TrainedHead


@dataclass(frozen=True)
class Tested:
    head: TrainedHead
    links: Links
    is_scored: Array
    """A mask of the rows that count. It leaves out those that an earlier model trained on."""
    share_seen_before: float
    """Of the scored rows, by an earlier model. It is 0 unless too few rows were new."""


def train_head(
    learner: Learner, prior: FrozenPrior, beta: float | None, earlier: TrainedHead | None = None
) -> Tested:
    """A control and a head over `prior`. They may start at an `earlier` model."""
    start = earlier.calibration.provenance if earlier else None
    is_seen = rows_trained_on(learner.recording, start)
    is_scored = ~is_seen if (~is_seen).sum() >= FEWEST_TO_FIND else np.ones_like(is_seen)
    if left_out := int((~is_scored).sum()):
        note(f"The figures leave out {left_out:,} rows that the earlier model trained on.")

    baseline = learner.baseline(prior)
    tested = usual = new_head(learner, baseline, max(beta or 0, TABLES.beta), is_scored)
    if beta and beta < TABLES.beta:
        tested = new_head(learner, baseline, beta, is_scored)
    if earlier:
        tested = _carried_or_new(earlier, learner, beta, tested)
    if beta and beta < TABLES.beta and _has_collapsed(tested, usual):
        calibration = replace(tested.head.calibration, better_beta=TABLES.beta)
        head = replace(tested.head, calibration=calibration)
        links = replace(
            tested.links, calibration=replace(tested.links.calibration, better_beta=TABLES.beta)
        )
        tested = replace(tested, head=head, links=links)
    provenance = provenance_of(learner.recording, start)
    head = replace(tested.head, calibration=replace(tested.head.calibration, provenance=provenance))
    return replace(tested, head=head, share_seen_before=round(float(is_seen[is_scored].mean()), 2))


def new_head(learner: Learner, baseline: Baseline, beta: float, is_scored: Array) -> Tested:
    return cross_fitted_test(
        learner, baseline.prior, *learner.head(baseline, beta), beta, is_scored
    )


def forward_trace(head: TrainedHead, learner: Learner, is_scored: Array) -> Trace:
    """The last fifth, as forecast by the members that saw only earlier rows, and by its rivals."""
    recording, folds, usable = learner.recording, learner.folds, learner.rows.usable.numpy()
    assert isinstance(head.network, TableModel)
    ar, arx = fit_rivals(recording, head.schema, usable[folds.trains[FORWARD.start, usable]])
    info = replace(head.info, ar=ar, arx=arx)
    score, is_later = TableScorer.forward(head.network, info), np.roll(folds.is_later, 1)
    # Rows that an earlier model trained on count only where there are no others.
    is_tested = is_later & is_scored if (is_later & is_scored)[usable + 1].sum() > 1 else is_later
    trace = observe(score, info, recording, is_tested)
    if (forecasts := score.prior_forecasts(recording, trace.row - 1)) is None:
        return trace
    errors = {"prior": error(head.schema, forecasts, trace.truth)} | trace.rival_errors
    return replace(trace, rival_errors=errors)


def cross_fitted_test(
    learner: Learner,
    prior: FrozenPrior,
    architecture: TableHeadArchitecture,
    model: TableModel,
    beta: float,
    is_scored: Array,
) -> Tested:
    recording, schema = learner.recording, learner.schema
    centre, spread = usual_values(schema, [recording.values])
    ar, arx = fit_rivals(recording, schema, learner.rows.usable.numpy())
    calibration = Calibration(
        beta=beta,
        calibrated=True,
        thresholds=UNARMED,
        centre=centre,
        spread=spread,
        training_rows=len(learner.rows.usable),
        ar=ar,
        arx=arx,
    )
    head = TrainedHead(
        model, architecture, schema, {"beta": beta} | learner.notes, calibration, prior
    )
    score = TableScorer.cross_fitted(model, head.info, learner.folds)
    trace = observe(score, head.info, recording, is_scored, by_source=True)
    # These first thresholds let a break in the link be found, which the verdict needs.
    info = replace(head.info, thresholds=first_thresholds(trace.kl, [trace.gain]))
    links = Links.of(trace, score, info, recording, learner.folds.fold, NEW_HEAD_ERROR)
    return Tested(head, links, is_scored, 0.0)


def _carried_or_new(
    earlier: TrainedHead, learner: Learner, beta: float | None, new: Tested
) -> Tested:
    """A model that starts at another cannot forget it, so it loses where the link has changed."""
    if not isinstance(earlier.network, TableModel):
        note("The earlier head is from before format 3, so a new one is trained over its prior.")
        return new
    beta = beta or earlier.calibration.beta
    trained = carried_on(earlier, learner, beta)
    carried = cross_fitted_test(learner, earlier.prior, *trained, beta, new.is_scored)
    if beats(_log_likelihoods(new.links.trace), _log_likelihoods(carried.links.trace)):
        note("On held-out rows, a new head is better than the earlier one, and takes its place.")
        return new
    return replace(carried, links=replace(carried.links, error_factor=CARRIED_ON_ERROR))


def _log_likelihoods(trace: Trace) -> Array:
    """Of each row's first lead, in the data's units."""
    return np.nansum(trace.forecast.distribution.log_prob(trace.future)[:, 0], 1)


def _has_collapsed(tested: Tested, usual: Tested) -> bool:
    """Whether it is the user's small β that made the head ignore the source."""
    own, sensitive = (each.links.evidence(leads=slice(None)) for each in (tested, usual))
    if sensitive.p_value < LEVEL:
        return own.gain.value < sensitive.gain.value / 2 and sensitive.gain.value > 0
    return tested.head.calibration.beta < TABLES.least_sure_beta
