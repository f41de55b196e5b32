"""What the runtime and the monitor give back."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from teb_deploy.answers import scores
from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.answers.left_out import LeftOutFunction, expected_gains, gains
from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError, option
from teb_deploy.runtime import tabular
from teb_deploy.runtime.ports import Ports
from teb_deploy.schema import FIELDS, MAX_SOURCES_TOLD_APART, ModelInfo, Schema

if TYPE_CHECKING:
    import pandas as pd

KEPT_AS = {
    "distribution": "parameters",
    "last_distribution": "last_parameters",
    "stages": "stage_parameters",
    "last_stage": "last_stage_parameters",
    "alarms": "is_named",
}
"""The outputs that a `Step` holds under another name."""

_UNDEFINED = {"f": np.nan, "b": False, "i": -1, "M": np.datetime64("NaT", "us"), "O": None}
"""By NumPy's kind of type."""


@dataclass(frozen=True, eq=False)
class Step:
    """What is known at one tick. A value that is not defined yet is NaN.

    For one stream, forecasts have the shape (horizon, *target shape) and scores are Python
    scalars. A fleet adds a first axis of streams to everything, and `run` one of time.
    A fleet that is asked for scores only leaves the three forecasts None.

    The model gives the fields, and a monitor's whole step gives the scores too. Any other property
    is worked out when it is read.
    """

    prediction: Any
    """The mean forecast of the next targets, in the target's units."""
    scale: Any
    """Its predictive standard deviation."""
    baseline: Any
    """The same forecast without the source."""
    kl: Any
    """How much this forecast's latent drew from the source, in nats."""
    gain: Any
    """How much better the previous forecast explained this target than its baseline, in nats."""
    ready: Any
    """Whether the stream has had enough rows for a forecast."""
    _: KW_ONLY
    info: Any = field(default=None, repr=False)
    """The model's `ModelInfo`."""
    parameters: Any = field(default=None, repr=False)
    """The graph's `distribution` output, where it has one."""
    last_parameters: Any = field(default=None, repr=False)
    """Its `last_distribution` output."""
    stage_parameters: Any = field(default=None, repr=False)
    """Its `stages` output: the same two forecasts before any blending or tracking."""
    last_stage_parameters: Any = field(default=None, repr=False)
    """Its `last_stage` output: the last forecast with the source, likewise."""
    rejected: Any = field(default=None, repr=False)
    """By column, 1 where this tick's value was wild or impossible."""
    misses: Any = field(default=None, repr=False)
    """By how much the two stages' last forecasts missed each target. These four are of format 3."""
    context: Any = field(default=None, repr=False)
    last_context: Any = field(default=None, repr=False)
    """With several sources: all that this forecast was made from, and the last."""
    left_out: Any = field(default=None, repr=False)
    """The model's `LeftOutFunction`, which reads those."""
    target: Any = field(default=None, repr=False)
    """This tick's target, which that was a forecast of."""
    quantiles: Any = field(default=None, repr=False)
    """At `info.quantile_levels`."""
    is_named: Any = field(default=None, repr=False)
    blame: Any = field(default=None, repr=False)
    """The graph's `alarms` and `blame`. These three come from a whole step."""

    @staticmethod
    def of(
        info: ModelInfo,
        outputs: Mapping[str, Any],
        target: Array | None,
        left_out: LeftOutFunction | None = None,
    ) -> "Step":
        """From the graph's `outputs` by name, and its `target` input. Nothing is copied."""
        step = object.__new__(Step)
        vars(step).update(dict.fromkeys(FIELDS), info=info, left_out=left_out, target=target)
        vars(step).update({KEPT_AS.get(name, name): values for name, values in outputs.items()})
        return step

    def outputs(self) -> dict[str, Array]:
        """Those of the bare step that it holds, by their names in the graph."""
        held = {
            name: getattr(self, KEPT_AS.get(name, name))
            for name in Ports.of(self.info.bare).outputs
        }
        return {name: values for name, values in held.items() if values is not None}

    def take(self, rows: Any) -> Self:
        """Some of a fleet's streams or of a run's rows, by a slice, indices or a mask."""
        return self._with_each_array(lambda values: values[rows])

    def placed(self, rows: Array | None) -> Self:
        """As `take`, where the index −1 gives an undefined row, and None leaves all as they are."""
        if rows is None:
            return self

        def place(values: Array) -> Array:
            undefined = _UNDEFINED[values.dtype.kind]
            placed = np.full((len(rows), *values.shape[1:]), undefined, values.dtype)
            placed[rows >= 0] = values[rows[rows >= 0]]
            return placed

        return self._with_each_array(place)

    @property
    def distribution(self) -> Distribution:
        """The whole forecast, at every lead."""
        return self._forecast(with_source=True)

    @property
    def baseline_distribution(self) -> Distribution:
        """The same without the source."""
        return self._forecast(with_source=False)

    def by_stages(self) -> "Step":
        """With the distributions of the head and the control themselves, which alarms watch."""
        if self.stage_parameters is None:
            return self
        return Step(
            **{name: getattr(self, name) for name in (*FIELDS, "info", "target")},
            parameters=self.stage_parameters,
            last_parameters=self.last_stage_parameters,
        )

    def quantile(self, level: Any) -> Array:
        """The value that each target stays at or under with this chance, at every lead."""
        levels = self.info.quantile_levels
        wanted = level if isinstance(level, list | tuple) else [level]
        if self.quantiles is not None and all(isinstance(q, float) and q in levels for q in wanted):
            # The whole step has given these already, after any axis of streams or of time.
            by_level = self.quantiles.swapaxes(0, getattr(self.kl, "ndim", 0))
            found = by_level.take([*map(levels.index, wanted)], 0)
            return found if wanted is level else found[0]
        return self.distribution.quantile(level)

    def chance_above(self, value: Any) -> Array:
        """The chance that each target exceeds `value`, which may be one for each target."""
        return self.distribution.chance_above(value)

    def chances(self, target: str | None = None) -> dict[str, Array]:
        """By name, each class's chance at every lead. Name the `target` if several have classes."""
        columns = self.info.schema.target.columns
        names = [column.name for column in columns if column.kind == "class" or column.classes]
        if not names:
            raise TebError("No target of this model is a class.", "Use chance_above for a number.")
        if target not in names and (target is not None or len(names) > 1):
            raise TebError(f"Name one of the targets that are classes: {', '.join(names)}.")
        position = self.info.schema.target.names.index(target or names[0])
        if self.info.schema.is_table:
            return class_chances(self.info.schema, self._table_parameters()[..., 0, :, :], position)
        return dict(zip(columns[0].classes, np.moveaxis(self.prediction, -1, 0), strict=True))

    @cached_property
    def expected_gain(self) -> Any:
        """How far the source has moved the next step's forecast: the stages' KL divergence.

        It is the next `gain` that the head expects, so its mean is the transfer entropy.
        """
        if self.stage_parameters is not None:
            return self.by_stages().expected_gain
        if self.info.schema.is_table:
            outputs = {"distribution": self._table_parameters()}
        else:
            self._require_forecasts()
            outputs = {name: getattr(self, name) for name in ("prediction", "scale", "baseline")}
        if np.ndim(self.kl):
            return scores.expected_gain(self.info, outputs)
        return float(scores.expected_gain(self.info, {n: v[None] for n, v in outputs.items()})[0])

    @cached_property
    def expected_gain_by_source(self) -> Array:
        """As `expected_gain`, against the forecast that lacks only one source, for each of them."""
        if self._has_one_source():
            return np.asarray(self.expected_gain)[..., None]
        found = expected_gains(self.left_out, self.info, np.atleast_2d(self.context))
        return found if np.ndim(self.kl) else found[0]

    @cached_property
    def gain_by_source(self) -> Array:
        """As `gain`, against the forecast that lacked only one source, for each of them."""
        if self._has_one_source():
            return np.asarray(self.gain)[..., None]
        found = gains(self.left_out, self.info, *np.atleast_2d(self.last_context, self.target))
        return found if np.ndim(self.kl) else found[0]

    @cached_property
    def surprise_by_target(self) -> Array:
        """For each target, −log of its two-sided tail chance under the previous forecast."""
        if not self.info.schema.is_table:
            raise TebError(
                "A model of frames has no `surprise`, since its file keeps no previous forecast "
                "and its spread is not fitted.",
                "Compare the target with the last `prediction`.",
            )
        self._table_parameters()
        return surprise_of(self.info, self.last_parameters, self.target)

    @cached_property
    def surprise(self) -> Any:
        """How unlikely this tick's target was. A sound forecast exceeds s with the chance e⁻ˢ.

        Of several targets it is the most surprising, less what their number explains (Šidák).
        """
        return _plain(scores.overall_surprise(self.surprise_by_target))

    def to_dict(self) -> dict[str, Any]:
        """The fields and scores as plain JSON values: None for NaN, and lists for arrays."""
        return tabular.as_dict(self)

    def to_frame(self, quantiles: Any = (), above: Any = ()) -> "pd.DataFrame":
        """A row for each stream or tick, with a column for each score, target and lead."""
        return tabular.as_frame(self, quantiles, above)

    def _has_one_source(self) -> bool:
        """A frame counts as one. It raises if there are several that cannot be told apart."""
        sources = len(self.info.schema.signals["source"].columns)
        if sources > 1 and self.left_out is None:
            raise TebError(
                f"This model scores its {sources} sources only together.",
                "For a score of each, `teb-deploy fit` a new one, on at most "
                f"{MAX_SOURCES_TOLD_APART} of them.",
            )
        return sources < 2

    def _with_each_array(self, change: Callable[[Array], Any]) -> Self:
        """A copy that keeps the scores which are known already."""
        changed = object.__new__(type(self))
        for name, value in vars(self).items():
            vars(changed)[name] = change(value) if isinstance(value, np.ndarray) else value
        return changed

    def _forecast(self, with_source: bool) -> Distribution:
        if self.info.schema.is_table:
            parameters = self._table_parameters()[..., 0 if with_source else 1, :, :]
            return Distribution.of_table(self.info, parameters)
        self._require_forecasts()
        baseline = None if with_source else self.baseline
        return Distribution.of_frames(self.info.schema, self.prediction, self.scale, baseline)

    def _require_forecasts(self) -> None:
        if self.prediction is None:
            raise TebError(
                "This needs the forecasts.", f"Step without {option('scores_only', True)}."
            )

    def _table_parameters(self) -> Array:
        if self.parameters is None:
            raise TebError(NO_DISTRIBUTION)
        return self.parameters


NO_DISTRIBUTION = (
    "This file has format 1, which gives only each forecast's mean and deviation. For quantiles, "
    "chances, expected_gain and surprise, export its head again with `teb-deploy export`; "
    "it needs no new training."
)


def surprise_of(info: ModelInfo, parameters: Array, outcomes: Array) -> Array:
    """Of each target, from one lead's `parameters` of all the targets."""
    rows = np.atleast_2d(parameters, outcomes)
    return scores.surprise_by_target(info, *rows).reshape(outcomes.shape)


def class_chances(schema: Schema, parameters: Array, position: int) -> dict[str, Array]:
    """By name, the chances of the classes of the target at `position`, from all's `parameters`."""
    columns = schema.target.columns
    start = sum(column.parameters for column in columns[:position])
    names = columns[position].classes or ("0", "1")
    return {name: parameters[..., start + index] for index, name in enumerate(names)}


def _plain(score: Array) -> Any:
    return score if score.ndim else float(score)


@dataclass(frozen=True, eq=False)
class Reading(Step):
    """A monitored step. From `Monitor.run`, every field has a first axis of time."""

    step: Any
    """The row's number in its series, from 0."""
    time: Any
    """Its `numpy.datetime64`, or None where the rows have no times."""
    alarm: Any
    """The name of the gravest alarm in force, or None."""
    alarm_columns: Any = ()
    """A tuple of the names of the columns behind it, which is empty without an alarm."""
    series: Any = None
    """The name of its series, where rows are told apart by one."""
    alarms: Any = field(default_factory=dict)
    """Every alarm in force, gravest first, each with its columns, the most to blame first."""

    @staticmethod
    def after(scored: Step, step: Any, time: Any, alarms: Any, series: Any = None) -> "Reading":
        """`scored` with the monitor's fields. It keeps any score that has been worked out.

        `alarms` is one row's, or a list of those.
        """
        if isinstance(alarms, dict):
            alarms = dict(alarms)
            alarm, alarm_columns = next(iter(alarms.items()), (None, ()))
        else:
            alarms, alarm, alarm_columns = _alarms_by_row(alarms)
        reading = object.__new__(Reading)
        vars(reading).update(
            vars(scored),
            step=step,
            time=time,
            alarm=alarm,
            alarm_columns=alarm_columns,
            series=series,
            alarms=alarms,
        )
        return reading

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | tabular.alarms_as_dict(self)

    def to_frame(self, quantiles: Any = (), above: Any = ()) -> "pd.DataFrame":
        return super().to_frame(quantiles, above).assign(**tabular.alarms_as_columns(self))


def _alarms_by_row(active: list[dict[str, tuple[str, ...]]]) -> Array:
    """Three arrays: all of each row's alarms, the gravest or None, and the columns behind that."""
    alarms, gravest, columns = by_row = np.empty((3, len(active)), object)
    alarms[:] = [*map(dict, active)]
    columns.fill(())
    for at in compress(range(len(active)), active):
        gravest[at], columns[at] = next(iter(active[at].items()))
    return by_row
