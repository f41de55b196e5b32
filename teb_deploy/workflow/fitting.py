"""`fit`, from a recording to a checked model and its report, and `evaluate`, for new data."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from teb_deploy.data.arrays import is_array_file, read_as_arrays
from teb_deploy.data.cleaning.interpolation import without_interpolation
from teb_deploy.data.cleaning.outliers import without_wild_values
from teb_deploy.data.cleaning.repeats import without_repeats
from teb_deploy.data.recording import Recording
from teb_deploy.data.table import TableKeywords, TableOptions, read_as
from teb_deploy.errors import TebError, option
from teb_deploy.evidence.evaluation import Evaluation, summarise
from teb_deploy.evidence.links import Links
from teb_deploy.evidence.provenance import share_trained_on
from teb_deploy.evidence.replay import alarm_figures
from teb_deploy.evidence.trace import Scorer, observe, rows_to_score, scorer_of
from teb_deploy.export.writing import write_model
from teb_deploy.files import DiskFull, StrPath, claim, staged
from teb_deploy.registry.artifact import PriorLink, claim_artifact
from teb_deploy.report.origin import Origin, ScoredRows, paths_of
from teb_deploy.report.page import render_report
from teb_deploy.runtime.model import Model, load
from teb_deploy.schema import ModelInfo, Schema
from teb_deploy.workflow.arguments import (
    ColumnKeywords,
    Columns,
    ColumnsOrValues,
    Data,
    Selection,
    Settings,
    refuse,
    require_source,
    table_options,
)
from teb_deploy.workflow.earlier import Comparison, Earlier, with_built_in_head
from teb_deploy.workflow.learning import Learned, NewPrior, learn
from teb_deploy.workflow.loading import load_data
from teb_deploy.workflow.priors import NEW_PRIOR, OpenPrior, PriorLike, StoredPrior, open_prior
from teb_deploy.workflow.storage import load_head, store
from teb_deploy.workflow.variants import Variant

PRIOR, HEAD, MODEL, REPORT = "prior", "head", "model.onnx", "report.html"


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


@dataclass(frozen=True)
class Prepared:
    """The rows and the settings, any prior that the user named, and any model to start from."""

    recording: Recording
    settings: Settings
    prior: OpenPrior | None
    earlier: Earlier | None


@dataclass(frozen=True)
class Fitter:
    """How the user asked for a model to be trained, on whichever rows."""

    settings: Settings
    prior: PriorLike | None
    start_from: StrPath | None
    decoder: str | None

    def prepare(self, selection: Selection) -> Prepared:
        earlier, opened, settings = None, None, self.settings
        asks_for_new = isinstance(self.prior, str) and self.prior == NEW_PRIOR
        if self.start_from is None:
            opened = None if self.prior is None or asks_for_new else open_prior(self.prior)
            require_source(selection.source)
        else:
            kept = (
                f"does not go with {option('start_from')}, "
                "which keeps the earlier model's networks."
            )
            refuse(kept, {"decoder": self.decoder})
            if asks_for_new:
                raise TebError(f"{option('prior', NEW_PRIOR)} {kept}")
            earlier = Earlier.open(self.start_from, self.prior)
            opened = earlier.prior
        model = earlier.head.schema if earlier else None
        if model is None and opened and opened.columns and not opened.columns.is_table:
            model = opened.columns  # The shape of a prior's frames tells them from clips.
        recording = load_data(selection, with_source=True, model=model)
        assert isinstance(recording, Recording)
        if earlier:
            recording, settings = earlier.match(recording, settings, selection)
        elif opened:
            earlier, recording, settings = with_built_in_head(
                opened, recording, settings, selection
            )
        return Prepared(recording, settings, opened, earlier)

    def learn(self, prepared: Prepared) -> Learned:
        return learn(
            prepared.recording,
            prepared.settings,
            Variant(trained="prior", decoder=self.decoder),
            prepared.prior,
            prepared.earlier.head if prepared.earlier else None,
            takes_pretrained=self.prior is None and self.decoder is None,
        )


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


def write_networks(learned: Learned, folder: Path, *, export: bool) -> None:
    """Store the prior and the head, and with `export` the file that runs them."""
    prior, link = _stored_prior(learned.prior, folder / PRIOR)
    head = store(learned.head, learned.figures, folder / HEAD, link)
    if export:
        network = load_head(head, prior.frozen(learned.head.schema)).network
        write_model(network, head, folder / MODEL)


def _stored_prior(prior: OpenPrior | NewPrior, path: Path) -> tuple[OpenPrior, PriorLink]:
    """Put one of our priors at `path`. The link is how a head finds it again."""
    if isinstance(prior, NewPrior):
        stored = StoredPrior(store(prior.trained, prior.figures, path))
        return stored, PriorLink(stored.artifact.digest)
    if isinstance(prior, StoredPrior):
        path.mkdir()
        for name in prior.artifact.names:
            shutil.copyfile(prior.artifact.path / name, path / name)
    return prior, prior.link


def evaluate(
    model: StrPath | Model,
    data: Data,
    *,
    output: StrPath | None = None,
    device: str = "cpu",
    force: bool = False,
    **table: Unpack[TableKeywords],
) -> Evaluation:
    """Measure an exported model on every row of new data; with `output`, write the report."""
    if output is not None:
        claim_report(Path(output), force)
    loaded = model if isinstance(model, Model) else load(model, device)
    schema, info, options = loaded.schema, loaded.info, table_options(table)
    recording = read_for(schema, data, options)
    score = scorer_of(loaded)
    evaluation = evaluation_of(score, info, recording)
    alarms = alarm_figures(evaluation.trace, info.thresholds, recording)
    evaluation = replace(evaluation, alarms=alarms)
    if output is not None:
        origin = Origin(
            scored=ScoredRows.WHOLE_FILE,
            report=Path(output),
            model=None if isinstance(model, Model) else os.fspath(model),
            data=paths_of(data),
            table=options,
        )
        with staged(Path(output), force=force) as draft:
            page = render_report(evaluation, info, recording, origin)
            draft.write_text(page, encoding="utf-8")
    return evaluation


def evaluation_of(score: Scorer, info: ModelInfo, recording: Recording) -> Evaluation:
    """On every row of the recording."""
    links = Links.of(observe(score, info, recording, by_source=True), score, info, recording)
    rows, trained_on = (
        rows_to_score(recording, info.schema),
        share_trained_on(recording, info.provenance),
    )
    return summarise(links, info.schema, recording, rows, trained_on)


def read_for(schema: Schema, data: Data, options: TableOptions) -> Recording:
    has_roles = isinstance(data, Mapping) and data.keys() >= schema.signals.keys()
    if is_array_file(data) or (has_roles and (options.clips or not schema.is_table)):
        recording = read_as_arrays(data, schema, options.clips)
    elif schema.is_table:
        recording = without_repeats(read_as(data, schema, options))
    else:
        raise TebError(
            "This model's inputs are not columns of a table.",
            "Pass .npz files or a dict, with the arrays 'source' and 'target'.",
        )
    recording = without_wild_values(recording) if schema.is_table else recording
    # A model of format 1 or 2 was trained on such values as they stood, and cannot take blanks.
    return recording if schema.recent is None else without_interpolation(recording, options)


def claim_report(path: Path, force: bool) -> None:
    if path.suffix != ".html":
        raise TebError(f"The report's name, {path.name!r}, must end in .html.")
    claim(path, force=force)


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
