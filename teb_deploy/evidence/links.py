"""The evidence of a link in any part of a trace: the whole, a lead, a target or a series."""

import math
from dataclasses import dataclass, replace

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.evidence.agreement import Agreement, agreement, agreement_of
from teb_deploy.evidence.leftover import largest_missed
from teb_deploy.evidence.trace import Scorer, Trace
from teb_deploy.evidence.verdict import Evidence
from teb_deploy.schema import Calibration, ModelInfo, Schema, Signal

_ALL = slice(None)
_SHORTEST_BLOCK = 2
"""In steps. A right forecast's errors are unrelated from one to the next, and this allows for one
that is not quite right."""

CARRIED_ON_ERROR = math.sqrt(2)
"""In cross-fitting, one row trains the member that scores another, and the reverse. So the standard
error is too small, by this factor at most. A head that is carried on from an earlier one comes near
that, since it must fit the rows closely in order to unlearn a link that they lack."""
NEW_HEAD_ERROR = 1.1
"""A new head drops what tells nothing. `benchmarks/verdicts.py nulls` checks this factor, and
`benchmarks/short_records.py new_rivers` the one above."""


@dataclass(frozen=True)
class Links:
    trace: Trace
    agreement: Agreement
    missed: Array
    """See `teb_deploy.evidence.leftover`. Frames have no such bound, and are never "none"."""
    calibration: Calibration
    error_factor: float
    """On the test's standard error. It is 1 unless the model was trained on these same rows."""
    leads: tuple[int, ...]
    """Those of the trace's outcomes, counted from 1."""
    member: Array | None
    """The one that forecast each row, if they were cross-fitted."""

    @classmethod
    def of(
        cls,
        trace: Trace,
        score: Scorer,
        info: ModelInfo,
        recording: Recording,
        fold: Array | None = None,
        error_factor: float = 1.0,
    ) -> "Links":
        """`trace` is what `score` said about some of the recording's rows.

        If those were cross-fitted, `fold` is the member that forecast from each of them.
        """
        member = None if fold is None else fold[trace.row - 1]
        agreed = agreement(trace, score, info, recording, member)
        missed = largest_missed(trace, recording) if info.schema.is_table else np.zeros(1)
        leads = tuple(range(1, agreed.products.shape[1] + 1))
        return cls(trace, agreed, missed, info, error_factor, leads, member)

    def given_the_others(
        self, source: str, schema: Schema, recording: Recording, rows: Array
    ) -> "Links":
        """Those of one of several sources, on a mask of the rows. The others count as given."""
        trace = replace(self.trace, outcomes=self.trace.by_source[source], by_source={}).take(rows)
        member = None if self.member is None else self.member[rows]
        schema, recording = _with_one_source(source, schema, recording)
        agreed = agreement_of(trace.outcomes.move, trace, schema, recording, member)
        missed = largest_missed(trace, recording)
        return replace(
            self,
            trace=trace,
            agreement=agreed,
            missed=missed,
            leads=trace.source_leads,
            member=member,
        )

    def evidence(
        self, leads: slice = slice(1), targets: slice = _ALL, rows: slice = _ALL
    ) -> Evidence:
        """For the mean over some leads, and the sum over some targets."""
        gain, agreement = (
            self.trace.outcomes.gain[rows, leads],
            self.agreement.products[rows, leads],
        )
        gain = gain[..., targets] if gain.shape[2] == agreement.shape[2] else gain
        position = self.trace.position[rows]
        # Sites that share their weather move together, so a block takes the same steps of each.
        order = np.argsort(position, kind="stable")
        abreast = 1 if self.trace.series is None else _abreast(self.trace.series[rows][order])
        last_lead = self.leads[leads][-1]
        return Evidence.of(
            _by_row(gain)[order],
            _by_row(_over_known_targets(agreement[..., targets]))[order],
            self.calibration,
            block=_SHORTEST_BLOCK * last_lead * abreast,
            missed=float(self.missed[targets].max()),
            echo_gain=float(self.agreement.echo_gain[leads, targets].sum(1).mean()),
            idle_gain=self.agreement.idle_gain,
            is_thinned=self.agreement.is_thinned,
            error_factor=self.error_factor
            * self.agreement.error_share[leads, targets].max().item(),
        )

    def by_lead(self, targets: slice = _ALL) -> list[Evidence]:
        leads = range(len(self.leads))
        return [self.evidence(slice(lead, lead + 1), targets) for lead in leads]


def _with_one_source(name: str, schema: Schema, recording: Recording) -> tuple[Schema, Recording]:
    """The other sources become the first of the given columns."""
    sources, given = schema.signals["source"], schema.given.columns if schema.given else ()
    at, values = sources.names.index(name), recording.values
    others = [column for column in sources.columns if column.name != name]
    schema = replace(
        schema, source=Signal.of(sources.columns[at]), given=Signal.of(*others, *given)
    )
    as_given = [np.delete(values["source"], at, 1), *([values["given"]] if given else [])]
    moved = {"source": values["source"][:, [at]], "given": np.hstack(as_given)}
    return schema, replace(recording, layout=schema, values={"target": values["target"]} | moved)


def _abreast(series: Array) -> int:
    """How many rows stand for one step, where the rows of these series lie in order of position.

    Long series take turns in that order. A short one's rows lie together.
    """
    takes_turns = (series[1:] != series[:-1]).mean() > 0.5 if len(series) > 1 else False
    return len(np.unique(series)) if takes_turns else 1


def _over_known_targets(values: Array) -> Array:
    """The sum, so that one target's blank does not keep the others from being tested."""
    is_known = np.isfinite(values).any(2, keepdims=True)
    return np.where(is_known, np.nansum(values, 2, keepdims=True), np.nan)


def _by_row(values: Array) -> Array:
    """The mean over the leads that are known of the sum over the targets, or NaN for none."""
    by_lead = values.sum(2, dtype=float)
    known = np.isfinite(by_lead).sum(1)
    return np.where(known > 0, np.nansum(by_lead, 1) / known.clip(min=1), np.nan)
