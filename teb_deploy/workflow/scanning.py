"""`scan`: every other column of a table as the source, against one baseline."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np
from msgspec.structs import replace as rebuilt

from teb_deploy.console import note
from teb_deploy.data.table.raw import quote
from teb_deploy.errors import TebError
from teb_deploy.evidence.verdict import Evidence, Verdict, holm_levels, judge
from teb_deploy.schema import Calibration
from teb_deploy.train.table.heads import new_head
from teb_deploy.train.table.planning import Plan
from teb_deploy.train.table.settings import TABLES
from teb_deploy.workflow.arguments import ColumnKeywords, Columns, Data, Selection, Settings
from teb_deploy.workflow.possible_sources import PossibleSources, read_possible_sources


@dataclass(frozen=True)
class Finding:
    """One column's cross-fitted figures, in nats."""

    source: str
    transfer_entropy: float
    interval: tuple[float, float]
    """95%, for this column alone."""
    verdict: Verdict
    """At 1% over all the columns."""
    reason: str
    p_value: float
    """Before that correction."""
    rows: int


@dataclass(frozen=True)
class Scan:
    target: tuple[str, ...]
    history: int
    ranking: tuple[Finding, ...]
    """Those with the verdict "transfer" first, and then by transfer entropy."""
    skipped: dict[str, str]
    """By column, why it could not be tried."""

    def figures(self) -> dict[str, Any]:
        return asdict(self)


class _Trial(NamedTuple):
    evidence: Evidence
    calibration: Calibration


def scan(
    data: Data,
    *,
    target: Columns,
    given: Columns = None,
    categorical: Columns = None,
    history: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    **table: Unpack[ColumnKeywords],
) -> Scan:
    """Try each other column of a table as the source, and rank them.

    The prior and its control are trained once. The keywords are those of `fit`; `kind` and `ahead`
    name target and given columns.
    """
    settings = Settings.of(history, seed=seed, device=device)
    selection = Selection.of(data, None, target, given, categorical, table)
    found = read_possible_sources(selection)
    _check_any_left(found)
    plan = Plan(
        horizon=1,
        seed=settings.seed,
        device=settings.device,
        history=settings.history,
        is_history_chosen=settings.history is not None,
    )
    source_lags = _source_lags(found, plan)
    # The target is read at every lag that any source is, so that no echo of it seems to inform it.
    own = plan.lags_for(found.alone)
    lags = rebuilt(own, target=tuple(sorted(set(own.target).union(*source_lags.values()))))
    blind = plan.learner(found.alone, lags)
    history, count = blind.schema.history, len(source_lags)
    note(f"Trying {count} column{'s' * (count > 1)}, with a history of {history}.")

    baseline, trials = blind.baseline(blind.prior().frozen), dict[str, _Trial]()
    for name, recording in list(found.sources.items()):
        try:
            learner = plan.learner(recording, rebuilt(lags, source=source_lags[name]))
            links = new_head(learner, baseline, TABLES.beta, np.ones(len(recording), bool)).links
            trials[name] = _Trial(links.evidence(), links.calibration)
        except TebError as error:
            found.skip(name, error)
    _check_any_left(found)
    levels = holm_levels([trial.evidence.p_value for trial in trials.values()])
    findings = [_finding(name, *trials[name], at) for name, at in zip(trials, levels, strict=True)]
    findings.sort(key=lambda each: (each.verdict != "transfer", -each.transfer_entropy))
    return Scan(found.alone.layout.target.names, history, tuple(findings), found.skipped)


def _check_any_left(found: PossibleSources) -> None:
    if not found.sources:
        cause = "Give a table with more columns than the time, the target and those given."
        for name, reason in list(found.skipped.items())[:1]:
            cause = f"The first that was skipped is {quote(name)}: {reason}"
        raise TebError(f"No column can be tried as a source. {cause}")


def _source_lags(found: PossibleSources, plan: Plan) -> dict[str, tuple[int, ...]]:
    """Each column's, as `fit` would choose them."""
    lags = {}
    for name, recording in list(found.sources.items()):
        try:
            lags[name] = plan.lags_for(recording).source
        except TebError as error:
            found.skip(name, error)
    _check_any_left(found)
    return lags


def _finding(name: str, evidence: Evidence, calibration: Calibration, level: float) -> Finding:
    verdict, reason = judge(evidence, calibration, level)
    return Finding(
        name,
        evidence.gain.value,
        evidence.interval,
        verdict,
        reason,
        evidence.p_value,
        evidence.rows,
    )
