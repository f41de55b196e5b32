"""`scan`: every other column of a table as the source for one target, or else the whole graph."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Unpack, overload

import numpy as np
from msgspec.structs import replace as rebuilt

from teb_deploy.console import note, progress
from teb_deploy.data.table.raw import quote
from teb_deploy.errors import TebError, option
from teb_deploy.evidence.verdict import Evidence, Verdict, holm_levels, judge
from teb_deploy.files import StrPath, staged
from teb_deploy.graph.copies import without_copies
from teb_deploy.graph.links import Link, direct_links, longest_delay
from teb_deploy.nn.table.features import Lags
from teb_deploy.schema import Calibration
from teb_deploy.train.resources import one_thread
from teb_deploy.train.table.heads import cross_fitted_test
from teb_deploy.train.table.learner import Baseline, Learner
from teb_deploy.train.table.planning import Plan
from teb_deploy.train.table.settings import TABLES
from teb_deploy.workflow.commands.graphing import Graph, graph_of
from teb_deploy.workflow.commands.outputs import claim_picture
from teb_deploy.workflow.inputs.arguments import (
    ColumnKeywords,
    Columns,
    Data,
    Selection,
    Settings,
    refuse,
)
from teb_deploy.workflow.inputs.possible_sources import PossibleSources, read_possible_sources

_HEADS_AT_ONCE = 8
"""A larger batch is no quicker for each head, and needs more memory."""

_Names = str | int | Sequence[str | int]


@dataclass(frozen=True)
class Finding:
    """One column's cross-fitted figures by itself, in nats, and its part among the others."""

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
    direct: bool
    """Whether it still informs the target when all the other columns are given."""
    delay: int | None
    together_with: str | None
    """These two are those of its direct link, if it has one; see `Link`."""


@dataclass(frozen=True)
class Scan:
    target: tuple[str, ...]
    history: int
    ranking: tuple[Finding, ...]
    """Those with the verdict "transfer" first, then other direct ones; each by transfer entropy."""
    skipped: dict[str, str]
    """By column, why it could not be tried."""

    def figures(self) -> dict[str, Any]:
        return asdict(self)


class _Trial(NamedTuple):
    evidence: Evidence
    calibration: Calibration


class _ScanKeywords(ColumnKeywords, total=False):
    given: Columns
    categorical: Columns
    history: int | None
    seed: int
    device: str


@overload
def scan(data: Data, *, target: _Names, **options: Unpack[_ScanKeywords]) -> Scan: ...


@overload
def scan(
    data: Data,
    *,
    target: None = None,
    plot: StrPath | None = None,
    force: bool = False,
    **options: Unpack[_ScanKeywords],
) -> Graph: ...


def scan(
    data: Data,
    *,
    target: Columns = None,
    given: Columns = None,
    categorical: Columns = None,
    history: int | None = None,
    plot: StrPath | None = None,
    seed: int = 0,
    device: str = "cpu",
    force: bool = False,
    **table: Unpack[ColumnKeywords],
) -> Scan | Graph:
    """Rank each other column as a source for `target`, or else find the graph of direct links.

    `plot` names a picture of that graph. The other keywords are those of `fit`. With a target,
    `kind` and `ahead` name only target and given columns.
    """
    settings = Settings.of(history, seed=seed, device=device)
    selection = Selection.of(data, None, target, given, categorical, table)
    if target is not None:
        refuse(f"draws the graph of all columns. Leave out {option('target')}.", {"plot": plot})
        return _ranked(selection, settings)
    if plot is not None:
        claim_picture(Path(plot), force)
    graph = graph_of(selection, settings.history)
    if plot is not None:
        from teb_deploy.report.graph import draw  # matplotlib is slow to import

        with staged(Path(plot), force=force) as draft:
            draw(graph.columns, graph.links, draft)
    return graph


def _ranked(selection: Selection, settings: Settings) -> Scan:
    """The prior and its control are trained once, and then a head for each column."""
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
    # Columns with as many lags have heads of one shape, which can share a batch.
    names = sorted(source_lags, key=lambda name: len(source_lags[name]))
    with progress("Trying each column", count) as update:
        for done in range(0, count, _HEADS_AT_ONCE):
            update(done, f"{done} of {count}")
            chosen = names[done : done + _HEADS_AT_ONCE]
            own_lags = {name: rebuilt(lags, source=source_lags[name]) for name in chosen}
            trials |= _trials(found, own_lags, plan, baseline)
    _check_any_left(found)
    direct = _direct_links(found, settings.history)
    levels = holm_levels([trial.evidence.p_value for trial in trials.values()])
    findings = [
        _finding(name, trials[name], level, direct.get(name))
        for name, level in zip(trials, levels, strict=True)
    ]
    findings.sort(key=_place_in_ranking)
    return Scan(found.alone.layout.target.names, history, tuple(findings), found.skipped)


def _trials(
    found: PossibleSources, lags: dict[str, Lags], plan: Plan, baseline: Baseline
) -> dict[str, _Trial]:
    """Of the columns that `lags` names. Any that cannot be tried is skipped."""
    learners, trials = {}, {}
    for name in lags:
        with _skipping(found, name):
            learners[name] = plan.learner(found.sources[name], lags[name])
    heads = Learner.heads([*learners.values()], baseline, TABLES.beta) if learners else []
    for (name, learner), head in zip(learners.items(), heads, strict=True):
        with _skipping(found, name):
            every_row = np.ones(len(learner.recording), bool)
            links = cross_fitted_test(learner, baseline.prior, *head, TABLES.beta, every_row).links
            trials[name] = _Trial(links.evidence(), links.calibration)
    return trials


@contextmanager
def _skipping(found: PossibleSources, name: str) -> Iterator[None]:
    try:
        yield
    except TebError as error:
        found.skip(name, error)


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
        with _skipping(found, name):
            lags[name] = plan.lags_for(recording).source
    _check_any_left(found)
    return lags


def _direct_links(found: PossibleSources, history: int | None) -> dict[str, Link]:
    """By source, its strongest direct link to any of the targets."""
    recording, copies = without_copies(found.together())
    for copy, first in copies.items():
        note(f"{quote(copy)} only repeats {quote(first)}, so it is not counted as direct.")
    sources, targets = (recording.layout.signals[role].names for role in ("source", "target"))
    with one_thread():
        links = direct_links(recording, sources, targets, longest_delay(recording, history))
    return {link.source: link for link in reversed(links)}


def _finding(name: str, trial: _Trial, level: float, link: Link | None) -> Finding:
    evidence = trial.evidence
    verdict, reason = judge(evidence, trial.calibration, level)
    return Finding(
        source=name,
        transfer_entropy=evidence.gain.value,
        interval=evidence.interval,
        verdict=verdict,
        reason=reason,
        p_value=evidence.p_value,
        rows=evidence.rows,
        direct=link is not None,
        delay=link.delay if link else None,
        together_with=link.together_with if link else None,
    )


def _place_in_ranking(finding: Finding) -> tuple[int, float]:
    group = 0 if finding.verdict == "transfer" else 1 if finding.direct else 2
    return group, -finding.transfer_entropy
