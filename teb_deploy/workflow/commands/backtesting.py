"""`backtest`: fit on the rows so far, run the exported model on the next ones, and repeat."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Unpack

from teb_deploy.console import holding_notes, note
from teb_deploy.errors import TebError
from teb_deploy.evidence.periods import Backtest, Performance, Period, summarise_periods
from teb_deploy.evidence.provenance import caution_for, share_trained_on
from teb_deploy.evidence.tested_rows import TestedRows
from teb_deploy.evidence.times import period_of
from teb_deploy.evidence.trace import scorer_of
from teb_deploy.evidence.verdict import Verdict
from teb_deploy.files import DiskFull, StrPath, staged
from teb_deploy.report.backtest import render_backtest
from teb_deploy.report.origin import data_name, paths_of
from teb_deploy.runtime.model import Model, load
from teb_deploy.schema import ModelInfo
from teb_deploy.workflow.commands.fitting import REPORT
from teb_deploy.workflow.commands.outputs import claim_report
from teb_deploy.workflow.commands.schedule import RefitSchedule
from teb_deploy.workflow.inputs.arguments import (
    ColumnKeywords,
    Columns,
    ColumnsOrValues,
    Data,
    Selection,
    Settings,
)
from teb_deploy.workflow.inputs.held_table import HeldTable
from teb_deploy.workflow.learning.fitter import MODEL, Fitter, write_networks
from teb_deploy.workflow.stored.earlier import Earlier
from teb_deploy.workflow.stored.priors import PriorLike


@dataclass(frozen=True)
class _Deployed:
    """The model in service."""

    model: Model
    trained_on: int
    verdict: Verdict


@dataclass(frozen=True)
class _Run:
    """One period. It has no tested rows if no model could be run on it."""

    period: Period
    tested: TestedRows | None = None
    info: ModelInfo | None = None


def backtest(
    data: Data = None,
    *,
    source: ColumnsOrValues = None,
    target: ColumnsOrValues = None,
    given: ColumnsOrValues = None,
    refit_every: int | None = None,
    initial: int | None = None,
    categorical: Columns = None,
    history: int | None = None,
    horizon: int | None = None,
    beta: float | str = "auto",
    prior: PriorLike | None = None,
    start_from: StrPath | None = None,
    decoder: str | None = None,
    seed: int = 0,
    device: str = "cpu",
    output: StrPath | None = None,
    force: bool = False,
    **table: Unpack[ColumnKeywords],
) -> Backtest:
    """Fit on the first `initial` rows, forecast the next `refit_every`, fit again, and so on.

    By default, the later half of the table is tested in five periods. Several series are cut at
    the same times, and both numbers then count times. With `output`, an HTML file or a folder for
    one, the report is written; no model is kept. The other keywords are those of `fit`.
    """
    schedule = RefitSchedule.of(initial, refit_every)
    fitter = Fitter(Settings.of(history, horizon, beta, seed, device), prior, start_from, decoder)
    selection = Selection.of(data, source, target, given, categorical, table)
    report = None if output is None else _claimed_report(Path(output), force)
    earlier = None if start_from is None else Earlier.open(start_from, prior)
    held = HeldTable.read(selection, earlier.head.schema if earlier else None)
    spans = schedule.periods(held.length)
    warning = _check_whole(fitter, held, spans[0].start)

    runs = list(_with_progress(_runs(fitter, held, spans), len(spans)))
    periods, infos = [run.period for run in runs], [run.info for run in runs if run.info]
    if not any(period.rows for period in periods):
        cause = periods[-1].error or "Their targets are blank, or their series too short."
        raise TebError(f"No period could be tested. {cause}")
    tested = TestedRows.joined([run.tested for run in runs if run.tested])
    result = summarise_periods(periods, spans, tested, held.rows, held.steps, infos[0], warning)
    if report is not None:
        schemas, name = [info.schema for info in infos], data_name(paths_of(data))
        page = render_backtest(result, tested, held.rows, held.steps, schemas, name)
        with staged(report, force=force) as draft:
            draft.write_text(page, encoding="utf-8")
    return replace(result, report=report)


def _claimed_report(output: Path, force: bool) -> Path:
    """As for `fit`, the output may be a folder."""
    report = output / REPORT if output.is_dir() or not output.suffix else output
    claim_report(report, force)
    return report


def _check_whole(fitter: Fitter, held: HeldTable, first_step: int) -> str | None:
    """Give the reader's refusals and notes once, before any long work. No fit sees this reading.

    Returns a warning if the model that the fits start from has seen the rows to be tested.
    """
    prepared = fitter.prepare(held.selection)
    if prepared.earlier is None:
        return None
    later = prepared.recording[held.steps[held.places_of(prepared.recording)] >= first_step]
    provenance = prepared.earlier.head.calibration.provenance
    caution = caution_for(later, provenance, share_trained_on(later, provenance))
    return caution and f"The fits start from an earlier model. {caution}"


def _runs(fitter: Fitter, held: HeldTable, spans: Sequence[range]) -> Iterator[_Run]:
    deployed, units = None, None
    for span in spans:
        period = _dated(held, span)
        try:
            deployed = _deploy(fitter, held.before(span.start))
        except DiskFull:
            raise
        except TebError as error:
            period = replace(period, error=f"The fit failed. {error}")
        if deployed is None:
            yield _Run(period)
            continue
        period = replace(period, trained_on=deployed.trained_on, verdict=deployed.verdict)
        try:
            tested = _test(deployed.model, held, span)
        except TebError as error:
            yield _Run(replace(period, error=f"The run failed. {error}"))
            continue
        units = units or deployed.model.info
        performance = Performance.of(tested, units)
        yield _Run(replace(period, **vars(performance)), tested, deployed.model.info)


def _deploy(fitter: Fitter, selection: Selection) -> _Deployed:
    """Only the exported file has the running sums and trackers of a monitor."""
    # Each fit would repeat the notes of the one before.
    with holding_notes(), tempfile.TemporaryDirectory() as scratch:
        prepared = fitter.prepare(selection)
        learned = fitter.learn(prepared)
        write_networks(learned, Path(scratch), export=True)
        model = load(Path(scratch, MODEL))
    return _Deployed(model, prepared.recording.own_count(), learned.evaluation.verdict)


def _test(model: Model, held: HeldTable, span: range) -> TestedRows:
    """The stream starts at the table's first row, and the last forecasts reach past the period."""
    with holding_notes():
        recording, places = held.read_as(model.schema, span.stop)
    wanted = held.is_within(span)[places] & recording.is_own()
    return TestedRows.of(scorer_of(model), model.info, recording, places, wanted)


def _dated(held: HeldTable, span: range) -> Period:
    rows = held.rows[held.is_within(span)]
    times = period_of(rows.time, rows.utc_offset)
    start, end = times or (f"row {span.start + 1:,}", f"row {span.stop:,}")
    return Period(start=start, end=end)


def _with_progress(runs: Iterator[_Run], count: int) -> Iterator[_Run]:
    """A line for each period serves a log as well as a terminal."""
    note(f"Fitting a model for {f'each of {count:,} periods' if count > 1 else 'one period'}.")
    began = monotonic()
    for done, run in enumerate(runs, 1):
        period, words = run.period, []
        if period.rows:
            model, persistence = period.rmse["model"], period.rmse["persistence"]
            words.append(f"RMSE {model:.4g}, persistence {persistence:.4g}.")
        if period.error or not period.rows:
            words.append(period.error or "No row could be scored.")
        if done < count:
            words.append(f"About {(monotonic() - began) / done * (count - done):,.0f} s left.")
        note(f"Period {done} of {count}, {period.start} to {period.end}: {' '.join(words)}")
        yield run
