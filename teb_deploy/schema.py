"""What a model's inputs look like, and what an exported file says about itself."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self, get_args

import numpy as np

from teb_deploy.errors import TebError, option

FORMAT_VERSION = 3
"""Of artifacts and exported files. Raise it when an older release would misread them."""

METADATA_KEY = "teb_deploy"
"""Holds `ModelInfo` as JSON: an ONNX metadata key, and a TorchScript extra file."""

LEFT_OUT_KEY = "teb_deploy_left_out"
"""Holds the file's second function in the same way, in Base64; see docs/formats.md."""

FIELDS = ("prediction", "scale", "baseline", "kl", "gain", "ready")
"""The outputs of a step, in the graph's order; `next_state` follows them."""

MAX_HISTORY = 1024
MAX_HORIZON = 256
MAX_COLUMNS = 256
"""Sources and given columns together."""
MAX_TARGETS = 256
MAX_FORECASTS = 8192
"""Leads times targets. The regressions store a weight for each of these and each term."""
NARROW_TARGETS = 32
"""Up to so many targets read all of one another's past. That costs the square of their number, so
those of a wider table read only one another's newest values."""
MAX_SOURCES_TOLD_APART = 32
"""More are scored only together, since each costs a forecast that reads them all."""
MAX_CLASSES = 64
MAX_KNOWN_SERIES = 128
MAX_WINDOW = 2048
"""The lags that are read times the columns, counting each class of a categorical column."""
_WARM_UP = 3
"""Rows: enough for a step, and for the one before it."""
LONGEST_BLANK = 24
"""A column that is blank for more rows than this is lost, and starts afresh when it comes back."""
UNTIL_THE_NEXT = 2**31 - 1
"""The `hold` of a column whose last value stands for as long as no other comes."""

Kind = Literal["real", "positive", "count", "class", "angle"]
KINDS: tuple[Kind, ...] = get_args(Kind)

COMPONENTS: dict[Kind, int] = {"real": 4, "positive": 4, "count": 3, "angle": 3}
"""Of the mixture that forecasts each kind. Each has a weight, a location and a spread."""


Bounds = tuple[float, float]
"""A floor and a ceiling. An end that is open is infinite."""
NO_BOUNDS: Bounds = (-math.inf, math.inf)


def as_written(code: float) -> float:
    """The short decimal that a float32 stands for, such as −999.9 for −999.9000244."""
    is_whole = code == round(code) and abs(code) < 1e12
    return float(str(np.float32(code))) if _as_float32(code) == code and not is_whole else code


def spellings_of(codes: Iterable[float]) -> tuple[float, ...]:
    """Each code as it is written, and as it comes out of a float32 column."""
    each = (own for code in codes for own in (code, as_written(code), _as_float32(code)))
    return tuple(dict.fromkeys(filter(math.isfinite, each)))


def _as_float32(number: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(number))


@dataclass(frozen=True)
class Column:
    """A named input. A categorical one travels as its index in `classes`."""

    name: str
    classes: tuple[str, ...] = ()
    # The rest says how the column is spelled and modelled. It has no part in comparing two.
    missing: tuple[float, ...] = field(default=(), compare=False)
    """Numbers that stand for a missing value, such as −999."""
    missing_words: tuple[str, ...] = field(default=(), compare=False)
    """Text that does, in lower case, beyond what is missing in any table."""
    hold: int = field(default=0, compare=False)
    """Through how many blank rows of a table its last value stands."""
    kind: Kind = field(default="real", compare=False)
    """What values it can take. A column of kind "class" that has no `classes` holds 0 and 1."""
    turn: tuple[float, float] | None = field(default=None, compare=False)
    """For an angle, the two ends of a full turn, such as 0 and 360."""
    ahead: bool = field(default=False, compare=False)
    """Whether its values over the horizon are known in advance, as a weather forecast's are."""
    floor: float | None = field(default=None, compare=False)
    ceiling: float | None = field(default=None, compare=False)
    """For a target of kind "real" or "positive": values at which it stops, as humidity does at 100.
    The floor of a positive one is 0, which is not repeated here."""
    summed: bool = field(default=False, compare=False)
    """Whether a row of the layout's grid holds its total, in place of its mean."""

    @cached_property
    def codes(self) -> tuple[float, ...]:
        """All the numbers to take as missing: those of `missing`, in float64 and in float32."""
        return spellings_of(self.missing)

    @property
    def bounds(self) -> Bounds:
        """Where its forecasts stop, counting the zero of a positive one."""
        lowest = 0.0 if self.kind == "positive" else -math.inf
        return (
            lowest if self.floor is None else self.floor,
            math.inf if self.ceiling is None else self.ceiling,
        )

    @property
    def range(self) -> str:
        """Its bounds as `--kind` takes them, such as "..100". It is empty if its kind says all."""
        if self.floor is None and self.ceiling is None:
            return ""
        ends = (repr(bound).removesuffix(".0") for bound in self.bounds)
        return "..".join("" if end.endswith("inf") else end for end in ends)

    @property
    def parameters(self) -> int:
        """How many numbers describe its forecast distribution for one lead, as a target."""
        return max(len(self.classes), 2) if self.kind == "class" else 3 * COMPONENTS[self.kind]

    @property
    def width(self) -> int:
        """How many numbers a network sees for it: one, or one for each class."""
        return max(len(self.classes), 1)


@dataclass(frozen=True)
class Signal:
    """One stream's value at one tick: a row of `columns`, or a frame, which has none."""

    shape: tuple[int, ...]
    columns: tuple[Column, ...] = ()

    @classmethod
    def of(cls, *columns: Column) -> "Signal":
        return cls((len(columns),), columns)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def width(self) -> int:
        """The numbers in one step, counting each class of a categorical column."""
        return sum(column.width for column in self.columns) or self.size


MAX_JUMPS = 128
"""In one cycle, for all the targets together."""


@dataclass(frozen=True)
class Jump:
    """A step that one target takes at the same time of every day or week."""

    target: int
    """Its place among the targets, or among the sources in a schedule of theirs."""
    time: float
    """In seconds since the start of the cycle, counting cycles from 1970."""
    size: float
    """Over that of the target's largest jump."""


@dataclass(frozen=True)
class Cycle:
    """A cycle of the calendar, which networks see as sines and cosines of the row's time."""

    name: str
    seconds: float
    harmonics: tuple[int, ...]
    jumps: tuple[Jump, ...] = ()
    """The targets' schedule, such as opening hours, which is too sharp for the harmonics."""


@dataclass(frozen=True)
class Clock:
    """How the times of the training rows were written; see `teb_deploy.data.clock`."""

    utc_offsets: tuple[float, ...] = ()
    """Those that they had, in seconds."""
    zone: str | None = None
    """A time zone that keeps the same time, if the offsets left no doubt of its rules."""
    months: int = 0
    """In a step, if the rows came by the calendar. A step of 30 days may be a month's, or not."""


@dataclass(frozen=True)
class RoutinePause:
    """A long pause that counts as one step, such as a night or a weekend. All is in seconds."""

    shortest: float
    longest: float
    period: float = 0.0
    """A day or a week, if it comes at a fixed time of those. A holiday comes at any time."""
    earliest_end: float = 0.0
    """Since the start of the period, counting periods from 1970."""
    leeway: float = 0.0
    """How much later it may end."""
    usual: float = 0.0
    """Its median length, from format 3 on."""

    def covers(self, pause: Any, end: Any) -> Any:
        """Whether a pause that ends at `end`, or each in an array, is this one."""
        fits = (self.shortest < pause) & (pause < self.longest)
        if end is None or not self.period:
            return fits
        return fits & ((end - self.earliest_end) % self.period <= self.leeway)


MONTH = 2_629_746.0
"""The seconds in the calendar's mean month."""


def whole_months(span: float) -> int:
    """The months that so many seconds stand for, or 0 unless they are a multiple of `MONTH`."""
    return int(span // MONTH) if span % MONTH == 0 else 0


@dataclass(frozen=True)
class Grid:
    """Intervals of one length, or of so many calendar months.

    A row stands for the one that ends at its time, and includes that moment.
    """

    seconds: float
    """A whole multiple of `MONTH` stands for that many months of the calendar."""
    origin: float = 0.0
    """The end of one of them, in seconds since the start of `origin_month`."""
    origin_month: int = 0
    """Counted from January 1970. Only a grid of several months has another than that."""

    @property
    def months(self) -> int:
        """In each interval; 0 for intervals of a fixed length."""
        return whole_months(self.seconds)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The streams of a recording. A prior's has no source."""

    target: Signal
    source: Signal | None = None
    given: Signal | None = None
    dtype: Literal["float32", "float64"] = "float64"
    step_seconds: float | None = None
    """The usual time between rows, where the table has dates."""
    max_gap: float = 10.0
    """A pause of more than this many usual steps leaves rows out, unless it is routine."""
    routine_pauses: tuple[RoutinePause, ...] | None = None
    """None where `max_gap` was fixed, by the user or by format 1, and not learned from the rows."""
    by: str | None = None
    """The column that tells a long table's series apart."""
    calendar: tuple[Cycle, ...] = ()
    """The cycles that are given, if the model was trained with a calendar."""
    clock: Clock | None = None
    """None without dates, and in formats 1 and 2, whose calendars follow UTC."""
    skips_repeats: bool = False
    """Whether a row with the time and values of the one before it is the same message again, and
    no step. It is false where times often repeated in training, and in formats 1 and 2."""
    grid: Grid | None = None
    """On which a table's rows are put as they are read. None takes each row as a step."""
    min_gap: float = 0.0
    """A pause of fewer usual steps than this is a break. Only a change of rate sets it."""

    @property
    def columns(self) -> tuple[Column, ...]:
        """Those of all the roles, in the order of `signals`."""
        return tuple(column for signal in self.signals.values() for column in signal.columns)

    @property
    def ahead_columns(self) -> tuple[tuple[str, int], ...]:
        """The role and position of each column that is known ahead, sources first."""
        return tuple(
            (role, position)
            for role, signal in self.signals.items()
            for position, column in enumerate(signal.columns)
            if column.ahead
        )

    @property
    def signals(self) -> dict[str, Signal]:
        """The streams that are present, by role, in the order of the graph's inputs."""
        roles = {"source": self.source, "target": self.target, "given": self.given}
        return {role: signal for role, signal in roles.items() if signal is not None}

    @property
    def width(self) -> int:
        return sum(signal.width for signal in self.signals.values())

    @property
    def is_wide(self) -> bool:
        """Whether it has more than `NARROW_TARGETS` targets, as an electrode array does."""
        return len(self.target.columns) > NARROW_TARGETS

    @property
    def lag_width(self) -> int:
        """What one more lag costs, in columns. A wide table's targets read few of one another's
        lags, and so count as the most that a narrow one has."""
        return self.width - self.target.width + NARROW_TARGETS if self.is_wide else self.width

    @property
    def is_table(self) -> bool:
        """Tables are float64, since their columns may have any offset. Frames are float32."""
        return self.dtype == "float64"

    @property
    def longest_pause(self) -> float:
        """In seconds, the longest that may count as one step; 0 for a model without times."""
        routine = (pause.longest for pause in self.routine_pauses or ())
        return max([self.max_gap * (self.step_seconds or 0), *routine])

    @property
    def longest_blank(self) -> int:
        """For about how many rows a column may be blank before the stream must warm up again.

        A pause that leaves out no more rows than this counts as that many blank ones.
        """
        return LONGEST_BLANK if self.is_table else 0

    def interrupts(self, pause: Any, end: Any = None) -> Any:
        """Whether a pause in seconds, or each in an array, is no single step forward.

        `end` is the time of the row after the pause, in seconds since 1970.
        """
        # The margin keeps a pause of exactly `max_gap` steps from failing through rounding.
        longest = self.max_gap * self.step_seconds * (1 + 1e-9) if self.step_seconds else math.inf
        too_long = pause > longest
        for routine in self.routine_pauses or ():
            too_long = too_long ^ (too_long & routine.covers(pause, end))
        too_short = (pause > 0) & (pause < self.min_gap * (self.step_seconds or 0))
        return (pause < 0) | too_short | too_long

    def with_column(self, column: Column) -> Self:
        """With `column` in place of the one of its name."""
        changed: dict[str, Any] = {
            role: Signal.of(*(column if old.name == column.name else old for old in signal.columns))
            for role, signal in self.signals.items()
            if column.name in signal.names
        }
        return replace(self, **changed)

    def without_source(self) -> Self:
        return replace(self, source=None)


@dataclass(frozen=True, kw_only=True)
class Schema(Layout):
    """A layout, and how far a model looks back and ahead in it."""

    history: int
    horizon: int = 1
    task: str | None = None
    """The built-in task, where the data is not the user's."""
    outcome: tuple[int, ...] | None = None
    """The shape of one forecast step, where it is not the target's."""
    known_series: tuple[str, ...] = ()
    """The series that the model knows by name."""
    recent: int | None = None
    """For a table from format 3 on: the rows of the source that are kept. `history` may reach
    much further back in the target, for the sake of a season."""
    memory: int | None = None
    """For such a table: the rows after which its running sums have forgotten a value."""

    @property
    def warm_up(self) -> int:
        """The rows that a new stream needs for its first forecast."""
        return self.history if self.recent is None else min(self.history, _WARM_UP)

    @property
    def longest_blank(self) -> int:
        """Only tables from format 3 on forecast through blanks."""
        return 0 if self.recent is None else LONGEST_BLANK

    @property
    def reach(self) -> int:
        """How many rows bear on a forecast in any way."""
        return self.history + (self.memory or 0)

    @property
    def extras(self) -> dict[str, Signal]:
        """The inputs that only some models take, and that no window keeps. See docs/formats.md."""
        extras = {}
        if columns := tuple(self.signals[r].columns[i] for r, i in self.ahead_columns):
            extras["ahead"] = Signal((self.horizon, len(columns)), columns)
        if self.calendar:
            extras["time"] = Signal((1,))
        if self.known_series:
            extras["series"] = Signal((1,))
        return extras

    def series_number(self, name: str | None) -> int:
        """What the `series` input takes: a known series' place from 1, and 0 for any other."""
        return self.known_series.index(name) + 1 if name in self.known_series else 0

    @property
    def forecast_shape(self) -> tuple[int, ...]:
        return (self.horizon, *(self.outcome or self.target.shape))


LINK_LOST, SURGE, UNUSUAL, NO_DATA = "link_lost", "surge", "unusual", "no_data"
ALARMS = (LINK_LOST, SURGE, UNUSUAL, NO_DATA)
"""The server stores an alarm as its place here, so a new one goes last."""
GRAVEST_FIRST = (NO_DATA, LINK_LOST, UNUSUAL, SURGE)

LEAST_SENSITIVITY, MOST_SENSITIVITY = 0.01, 100.0


@dataclass(frozen=True)
class UsualRange:
    """Where a column's running mean stayed on healthy rows, and how much further it may go."""

    low: float
    high: float
    below: float
    above: float

    @property
    def bounds(self) -> Bounds:
        """A running mean beyond these raises an alarm."""
        return self.low - self.below, self.high + self.above


UsualRanges = tuple[UsualRange | None, ...]
"""By source column, and then by target. None is for one that keeps to no range, as a price."""


@dataclass(frozen=True)
class LinkLevel:
    """For the CUSUM of one link's −gain. `Thresholds` explains these, for the whole link."""

    level: float
    clip: float
    allowance: float


@dataclass(frozen=True)
class Thresholds:
    """The alarm settings, calibrated at training; see `teb_deploy.answers.alarms`.

    Format 1 has only the first four. The others are empty where their alarm is not armed.
    """

    link_lost: float | None
    """Level of the CUSUM of −gain that raises the alarm; None where there is no link to lose."""
    gain_clip: float
    """The most that one step adds to that CUSUM."""
    surge: float
    """Level of `kl` that raises the alarm."""
    surge_release: float
    """Level of `kl` below which it clears."""
    gain_allowance: float = 0.0
    """Added to each `gain` in the CUSUM, where a healthy link gives the next step too little."""
    surprise: tuple[float, ...] = ()
    """By target, the level of the CUSUM of its surprise that raises `unusual`."""
    surprise_allowance: tuple[float, ...] = ()
    """By target, what each step takes off that CUSUM."""
    usual_ranges: UsualRanges = ()
    series_ranges: dict[str, UsualRanges] = field(default_factory=dict)
    """For the series that have ranges of their own, in place of `usual_ranges`."""
    blank_rows: tuple[int, ...] = ()
    """By column, in the order source, target, given: so many blank rows raise `no_data`."""
    frozen_rows: tuple[int | None, ...] = ()
    """So do this many equal values. None is for a column that may stay as it is for ever."""
    resting_values: tuple[tuple[float, ...], ...] = ()
    """By column, those at which it may stay for ever all the same, as rain does at 0."""
    source_links: tuple[LinkLevel | None, ...] = ()
    """By source, if several are told apart. None is for one that has no link of its own to lose."""
    start_rows: int = 0
    """For so many rows after a start or a break, the scores do not count. A table's model forecasts
    before its window is full, and those forecasts can be too sure of themselves."""

    @cached_property
    def whole_link(self) -> LinkLevel | None:
        level = self.link_lost
        return None if level is None else LinkLevel(level, self.gain_clip, self.gain_allowance)

    @property
    def armed(self) -> tuple[str, ...]:
        """The alarms that can be raised, gravest first."""
        is_armed = {
            NO_DATA: bool(self.blank_rows),
            LINK_LOST: self.link_lost is not None,
            UNUSUAL: bool(self.surprise or self.usual_ranges),
            SURGE: math.isfinite(self.surge),
        }
        return tuple(alarm for alarm in GRAVEST_FIRST if is_armed[alarm])

    def armed_sources(self, schema: Schema) -> tuple[str, ...]:
        """Those of several sources whose own links `link_lost` follows."""
        levels = zip(schema.source.names if schema.source else (), self.source_links, strict=False)
        return tuple(name for name, level in levels if level)

    def with_sensitivity(self, sensitivity: float) -> Self:
        """At 2, every alarm needs half the evidence, margin or rows; at 0.5, twice as much."""
        if not (
            isinstance(sensitivity, Real) and LEAST_SENSITIVITY <= sensitivity <= MOST_SENSITIVITY
        ):
            raise TebError(
                f"{option('sensitivity')} takes a number from {LEAST_SENSITIVITY:g} to "
                f"{MOST_SENSITIVITY:g}, where 1 is as calibrated, not {sensitivity!r}."
            )
        if sensitivity == 1:
            return self
        factor = 1 / float(sensitivity)

        def ranges(by_target: UsualRanges) -> UsualRanges:
            return tuple(
                each and replace(each, below=each.below * factor, above=each.above * factor)
                for each in by_target
            )

        return replace(
            self,
            link_lost=self.link_lost and self.link_lost * factor,
            gain_clip=self.gain_clip * factor,
            source_links=tuple(
                each and replace(each, level=each.level * factor, clip=each.clip * factor)
                for each in self.source_links
            ),
            surge=self.surge_release + (self.surge - self.surge_release) * factor,
            surprise=tuple(level * factor for level in self.surprise),
            usual_ranges=ranges(self.usual_ranges),
            series_ranges={name: ranges(own) for name, own in self.series_ranges.items()},
            blank_rows=tuple(math.ceil(rows * factor) for rows in self.blank_rows),
            frozen_rows=tuple(rows and math.ceil(rows * factor) for rows in self.frozen_rows),
        )


@dataclass(frozen=True)
class BetaTrial:
    """One point of the β curve: means over the validation rows, in nats."""

    beta: float
    kl: float
    gain: float


@dataclass(frozen=True)
class LinearForecast:
    """A least-squares forecast of the next target, kept to set beside the model's on new data."""

    weights: tuple[tuple[float, ...], ...]
    intercept: tuple[float, ...]


@dataclass(frozen=True)
class Provenance:
    """Which rows a model was trained and validated on; see `teb_deploy.evidence.provenance`."""

    rows: int
    period: tuple[str, str] | None
    """The first and last of their times, where they have any."""
    run: int
    fingerprints: tuple[int, ...]
    """Hashes of evenly spread runs of `run` rows. They recognise the rows, and do not hold them."""
    earlier: tuple["Provenance", ...] = ()
    """Those of the models that it started from, newest first."""
    series_periods: dict[str, tuple[str, str]] = field(default_factory=dict)
    """From format 3 on, each series' own period, by a hash of its name."""


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """What training measured that the monitor and later evaluations need."""

    beta: float
    calibrated: bool
    """Whether the likelihood fits the data, so that mean `gain` is a transfer entropy."""
    thresholds: Thresholds
    centre: dict[str, tuple[float, ...]]
    spread: dict[str, tuple[float, ...]]
    """By role, each column's mean and standard deviation; frames have one of each."""
    training_rows: int = 0
    beta_curve: tuple[BetaTrial, ...] = ()
    """Only in tables of format 1 or 2."""
    better_beta: float | None = None
    """Set where the head collapsed under the user's β, and this one would not have."""
    ar: LinearForecast | None = None
    arx: LinearForecast | None = None
    provenance: Provenance | None = None
    """None for a built-in task, and in format 1."""


@dataclass(frozen=True, kw_only=True)
class ModelInfo(Calibration):
    """The metadata of an exported file."""

    format_version: int = FORMAT_VERSION
    schema: Schema
    state_size: int
    prior_digest: str
    head_digest: str
    freedom: tuple[float, ...] = ()
    """The degrees of freedom of the Student's t components in the `distribution` output.
    It is empty where the file has no such output: for frames, and in format 1."""
    context_size: int = 0
    """Of the `context` output. It is 0 where the file cannot leave out one source of several."""
    alarm_state_size: int = 0
    """How many numbers at the end of the state are the alarms'. It is 0 for a *bare* step, which
    gives no band, derived score or alarm. Files of formats 1 and 2 hold such a step."""
    quantile_levels: tuple[float, ...] = ()
    """Those of the `quantiles` output."""
    has_expected_gain_by_source: bool = False
    """Whether there is such an output. `export` leaves it out, and a monitor may ask for it."""

    @property
    def is_whole(self) -> bool:
        """Whether the step is the whole monitor, and no bare one."""
        return self.alarm_state_size > 0

    @cached_property
    def bare(self) -> Self:
        """That of the bare step within this one."""
        own_size = self.state_size - self.alarm_state_size
        no_answers: dict[str, Any] = {"quantile_levels": (), "has_expected_gain_by_source": False}
        return replace(self, state_size=own_size, alarm_state_size=0, **no_answers)

    def gives(self, other: "ModelInfo") -> bool:
        """Whether this step has all the outputs of the `other`, and the same state."""
        return other in (self, replace(self, quantile_levels=()))

    @property
    def has_distribution(self) -> bool:
        """Only a table's file of format 1 gives no more than a mean and a deviation."""
        return bool(self.freedom) or not self.schema.is_table

    @property
    def follows_sources(self) -> bool:
        """Whether `link_lost` follows each source's own link."""
        return bool(self.context_size and self.thresholds.source_links)

    @property
    def sources_told_apart(self) -> tuple[str, ...]:
        """The sources that each have scores of their own: all of several, or none."""
        return self.schema.signals["source"].names if self.context_size else ()

    @property
    def derived_scores(self) -> tuple[str, ...]:
        """The scores that follow from a bare step's outputs."""
        if not self.schema.is_table:
            return ("expected_gain",)
        return ("expected_gain", "surprise") if self.freedom else ()
