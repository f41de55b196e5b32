"""`fit`: from the user's data to a checked model and its report."""

import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Unpack

from teb_deploy.errors import TebError, option
from teb_deploy.evidence.evaluation import Evaluation
from teb_deploy.files import DiskFull, StrPath, claim, staged
from teb_deploy.registry.artifact import claim_artifact
from teb_deploy.report.origin import Origin, ScoredRows, paths_of
from teb_deploy.report.page import render_report
from teb_deploy.workflow.inputs.arguments import (
    ColumnKeywords,
    Columns,
    ColumnsOrValues,
    Data,
    Selection,
    Settings,
)
from teb_deploy.workflow.learning.fitter import HEAD, MODEL, PRIOR, Fitter, write_networks
from teb_deploy.workflow.stored.earlier import Comparison
from teb_deploy.workflow.stored.priors import PriorLike

REPORT = "report.html"


@dataclass(frozen=True)
class Fit(Evaluation):
    """The figures on the held-out rows, and where the results are."""

    folder: Path
    is_exported: bool
    comparison: Comparison | None = None
    """With `start_from`, how the earlier model compares."""

    def figures(self) -> dict[str, Any]:
        compared = {"comparison": asdict(self.comparison)} if self.comparison else {}
        return super().figures() | compared

    @property
    def model(self) -> Path:
        if not self.is_exported:
            raise TebError(
                f"There is no exported model, since the fit had {option('export', False)}.",
                f"Write one with export_model({str(self.folder / HEAD)!r}).",
            )
        return self.folder / MODEL

    @property
    def report(self) -> Path:
        return self.folder / REPORT


def fit(
    data: Data = None,
    *,
    source: ColumnsOrValues = None,
    target: ColumnsOrValues = None,
    given: ColumnsOrValues = None,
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
    export: bool = True,
    force: bool = False,
    **table: Unpack[ColumnKeywords],
) -> Fit:
    """Train a model, export it, and test it on rows that it has not seen.

    `data` is a file or a DataFrame, and `source`, `target` and `given` each name one or more of
    its columns. Without `data`, they are the arrays themselves, and may be frames or clips.

    With `prior`, that one is reused, and "new" trains one without trying `series-prior`. With
    `start_from`, training begins at that earlier model, whose columns are then the default.

    Results go to the folder `output`, or to a new temporary one. Without `export` they lack
    `model.onnx`, which saves some seconds where only the figures matter. Other keywords are `kind`,
    `ahead`, `calendar`, and those of `TableOptions`, such as `by`.
    """
    fitter = Fitter(Settings.of(history, horizon, beta, seed, device), prior, start_from, decoder)
    selection = Selection.of(data, source, target, given, categorical, table)
    if output is not None:
        _claim_results(Path(output), force)
    prepared = fitter.prepare(selection)
    learned, recording, earlier = fitter.learn(prepared), prepared.recording, prepared.earlier
    trained, evaluation, comparison = learned.head, learned.evaluation, None
    if earlier and start_from is not None:
        comparison = earlier.compare(recording, evaluation.forward, trained.calibration)

    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        write_networks(learned, draft, export=export)
        folder = Path(tempfile.mkdtemp(prefix="teb-fit-") if output is None else output)
        origin = Origin(
            scored=ScoredRows.CROSS_FITTED if trained.schema.is_table else ScoredRows.LAST_FIFTH,
            report=folder / REPORT,
            model=str(folder / MODEL),
            head=None if export else folder / HEAD,
            data=paths_of(data),
            table=selection.table,
        )
        page = render_report(evaluation, trained.info, recording, origin)
        (draft / REPORT).write_text(page, encoding="utf-8")
        _deliver(draft, folder, force)
    return Fit(**vars(evaluation), folder=folder, is_exported=export, comparison=comparison)


def _claim_results(folder: Path, force: bool) -> None:
    for name in (PRIOR, HEAD):
        claim_artifact(folder / name, force=force)
    for name in (MODEL, REPORT):
        claim(folder / name, force=force)


def _deliver(draft: Path, folder: Path, force: bool) -> None:
    """Put all results in place together, and leave whatever else `folder` holds."""
    _claim_results(folder, force)
    exported = (draft / MODEL).exists()
    try:
        with ExitStack() as stack:
            for result in draft.iterdir():
                copy = shutil.copytree if result.is_dir() else shutil.copyfile
                copy(result, stack.enter_context(staged(folder / result.name, force=force)))
    except DiskFull as error:
        kept = draft.rename(draft.with_name(f"teb-fit-{draft.name}"))
        error.remedy += f" The new results are kept in {kept}."
        raise
    if not exported:  # An earlier fit's file must not pass for the new head's.
        (folder / MODEL).unlink(missing_ok=True)
