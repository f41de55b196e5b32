"""An earlier model that `fit` starts from: finding it, matching data to it, and comparing."""

from dataclasses import dataclass, replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.cleaning.kinds import with_kinds
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.raw import listing
from teb_deploy.errors import TebError, option
from teb_deploy.evidence.evaluation import rmse_of
from teb_deploy.evidence.provenance import rows_trained_on
from teb_deploy.evidence.trace import Trace, observe
from teb_deploy.files import StrPath
from teb_deploy.registry.api import resolve
from teb_deploy.registry.artifact import CONFIG, Artifact, matching
from teb_deploy.registry.reference import as_path, builtins
from teb_deploy.runtime.model import load
from teb_deploy.schema import Calibration, Column, Layout, Schema, Signal
from teb_deploy.train.scoring import scorer_of_network
from teb_deploy.train.trained import TrainedHead
from teb_deploy.workflow.inputs.arguments import ROLES, Selection, Settings
from teb_deploy.workflow.inputs.inheriting import kinds_of
from teb_deploy.workflow.stored.priors import OpenPrior, PriorLike, check_step, prior_of
from teb_deploy.workflow.stored.storage import load_head


@dataclass(frozen=True)
class Comparison:
    """The earlier model as it stood, and the new one, on the same held-out rows."""

    rows: int
    rmse: float
    earlier_rmse: float
    gain: float
    earlier_gain: float
    unseen_by_both: bool
    """False where the earlier model cannot recognise its training rows, and may have seen these."""


@dataclass(frozen=True)
class Earlier:
    head: TrainedHead
    prior: OpenPrior

    @classmethod
    def open(cls, reference: StrPath, prior: PriorLike | None) -> "Earlier":
        """From a head, a `fit` folder, or the exported file in one."""
        artifact = _head_of(reference)
        if not artifact.config.schema.is_table:
            raise TebError(f"{option('start_from')} takes a model of a table, and not of frames.")
        return cls.of(artifact, prior_of(artifact, prior))

    @classmethod
    def of(cls, artifact: Artifact, prior: OpenPrior) -> "Earlier":
        return cls(load_head(artifact, prior.frozen(artifact.config.schema)), prior)

    def match(
        self, recording: Recording, settings: Settings, selection: Selection
    ) -> tuple[Recording, Settings]:
        """The recording and settings, with all that shapes a network as in the earlier model.

        A refusal has its cause on the first line, and its remedy on the next.
        """
        schema = self.head.schema
        check_step(schema, recording)
        for name in ("history", "horizon"):
            if getattr(settings, name) not in (None, getattr(schema, name)):
                raise TebError(
                    f"The earlier model has a {name} of {getattr(schema, name)}.",
                    f"Leave out {option(name)}.",
                )
        recording = _with_calendar(recording, schema)
        for new, old in [pair for role in ROLES for pair in _pairs(role, recording.layout, schema)]:
            _check_column(new, old, selection)
        recording = _with_old_kinds(recording, schema)
        for role, signal in schema.signals.items():
            for at, old in enumerate(signal.columns):
                recording = _with_column_as(old, recording, role, at)
        return recording, replace(settings, history=schema.history, horizon=schema.horizon)

    def compare(
        self, recording: Recording, trace: Trace, calibration: Calibration
    ) -> Comparison | None:
        """With the new model of this `trace` and `calibration`, less rows that this one saw."""
        head, wanted = self.head, np.zeros(len(recording), bool)
        provenance = head.calibration.provenance
        wanted[trace.row] = True
        wanted &= ~rows_trained_on(recording, provenance)
        if wanted.sum() < 2:
            note("The earlier model has seen all the held-out rows, so there is no comparison.")
            return None
        old = observe(scorer_of_network(head), head.info, recording, wanted)
        new = trace.take(np.isin(trace.row, old.row))
        # Several targets are pooled as in the new model's own figures.
        rmse, earlier_rmse = (rmse_of(each, calibration)["model"] for each in (new, old))
        result = Comparison(
            rows=len(old.row),
            rmse=rmse,
            earlier_rmse=earlier_rmse,
            gain=float(new.gain.mean()),
            earlier_gain=float(old.gain.mean()),
            unseen_by_both=bool(provenance and provenance.fingerprints),
        )
        _note_comparison(result)
        return result


def with_built_in_head(
    prior: OpenPrior, recording: Recording, settings: Settings, selection: Selection
) -> tuple[Earlier | None, Recording, Settings]:
    """Check the rows' rate against `prior`, and match them to its built-in head if that suits."""
    check_step(prior.columns, recording)
    for name in builtins():
        if not name.endswith("-head"):
            continue
        artifact = resolve(name, "head")
        if artifact.config.prior and artifact.config.prior.digest == prior.link.digest:
            earlier = Earlier.of(artifact, prior)
            try:
                recording, settings = earlier.match(recording, settings, selection)
            except TebError as error:
                note(f"Not starting from the built-in {name}. {error.cause}")
                break
            note(f"Starting from the built-in {name}, which was trained with this prior.")
            return earlier, recording, settings
    return None, recording, settings


def _head_of(reference: StrPath) -> Artifact:
    path = as_path(reference)
    if not path.is_file():
        return resolve(path / "head" if (path / "head" / CONFIG).is_file() else reference, "head")
    if head := matching(path.parent / "head", load(path).info.head_digest):
        return head
    raise TebError(
        f"An exported file cannot be trained on, and the head of {path} does not lie beside it.",
        f"Give {option('start_from')} that head, or its `fit` folder.",
    )


def _note_comparison(result: Comparison) -> None:
    rows = "rows that neither has seen" if result.unseen_by_both else "held-out rows"
    note(
        f"On {result.rows:,} {rows}, the new model has an RMSE of {result.rmse:.4g} "
        f"and the earlier one {result.earlier_rmse:.4g}."
    )
    if not result.unseen_by_both:
        note(
            "The earlier model cannot recognise the rows that it was trained on. "
            "If these are among them, all the figures flatter both models."
        )


def _with_calendar(recording: Recording, schema: Schema) -> Recording:
    if recording.layout.calendar and not schema.calendar:
        raise TebError("The earlier model has no calendar.", f"Leave out {option('calendar')}.")
    if schema.calendar and recording.time is None:
        raise TebError(
            "The earlier model has a calendar, which needs a column of dates.",
            f"Name it with {option('time')}.",
        )
    return replace(recording, layout=replace(recording.layout, calendar=schema.calendar))


def _pairs(role: str, layout: Layout, schema: Schema) -> list[tuple[Column, Column]]:
    """A role's columns in the data, each with the earlier model's in the same place."""
    new, old = (each.signals.get(role, Signal((0,))) for each in (layout, schema))
    if len(new.columns) != len(old.columns):
        raise TebError(
            f"The earlier model's {option(role)} is {_listed(old)}, and here it is {_listed(new)}.",
            f"For another number of columns, pass only its prior, as {option('prior')}.",
        )
    if set(new.names) == set(old.names) and new.names != old.names:
        raise TebError(f"Give {option(role)} in the earlier model's order: {_listed(old)}.")
    return list(zip(new.columns, old.columns, strict=True))


def _check_column(new: Column, old: Column, selection: Selection) -> None:
    if new.turn and old.turn and new.turn != old.turn:
        raise TebError(
            f"{new.name!r} runs from {new.turn[0]:.4g} to {new.turn[1]:.4g}, and in the earlier "
            f"model from {old.turn[0]:.4g} to {old.turn[1]:.4g}.",
            "Convert the column.",
        )
    if new.ahead and not old.ahead:
        raise TebError(
            f"The earlier model does not take {new.name!r} ahead.", f"Leave out {option('ahead')}."
        )
    # A kind that was merely found in the data gives way to the earlier model's.
    if new.kind != old.kind and new.kind in selection.kinds.values():
        raise TebError(
            f"The earlier model takes {new.name!r} as of the kind {old.kind!r}.",
            f"Leave out {option('kind')}.",
        )


def _with_old_kinds(recording: Recording, schema: Schema) -> Recording:
    try:
        return with_kinds(recording, kinds_of(schema, recording.layout))
    except TebError as error:
        # Its own remedy is for a kind that the user chose.
        raise TebError(
            f"{error.cause} The earlier model needs that kind.",
            f"Pass only its prior, as {option('prior')}.",
        ) from error


def _with_column_as(old: Column, recording: Recording, role: str, at: int) -> Recording:
    """With one column modelled as `old` was. It may show only some of the classes."""
    new, values = recording.layout.signals[role].columns[at], recording.values[role]
    if bool(new.classes) != bool(old.classes) or not set(new.classes) <= set(old.classes):
        raise TebError(
            f"{new.name!r} holds {_contents(new)}, where the earlier model has {_contents(old)}.",
            "Convert the column, or train a new model.",
        )
    if new.classes != old.classes:
        old_numbers = np.array([old.classes.index(name) for name in new.classes])
        values, present = values.copy(), np.isfinite(values[:, at])
        values[present, at] = old_numbers[values[present, at].astype(int)]
    column = replace(new, classes=old.classes, turn=old.turn, ahead=old.ahead)
    layout = recording.layout.with_column(column)
    return replace(recording, layout=layout, values=recording.values | {role: values})


def _listed(signal: Signal) -> str:
    return ", ".join(map(repr, signal.names)) or "nothing"


def _contents(column: Column) -> str:
    return f"the classes {listing(column.classes)}" if column.classes else "numbers"
