"""Made-up input for a model, and how far two results for it are apart."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from teb_deploy.answers.left_out import LeftOutFunction
from teb_deploy.answers.whole import whole_step
from teb_deploy.data.recording import Array
from teb_deploy.runtime.engine import Engine, Engines
from teb_deploy.runtime.extra_inputs import ExtraInputs
from teb_deploy.runtime.ports import Ports
from teb_deploy.schema import FIELDS, Column, ModelInfo

_IN_TARGET_UNITS = ("prediction", "baseline", "quantiles")
_DISTRIBUTIONS = ("distribution", "last_distribution", "stages", "last_stage")
TOLERANCES = dict.fromkeys(FIELDS, 1e-4) | dict.fromkeys(("kl", *_DISTRIBUTIONS), 1e-3)
TOLERANCES |= {"gain": 1e-2, "misses": 1e-2, "rejected": 0.0, "context": 1e-3, "last_context": 1e-3}
TOLERANCES |= dict.fromkeys(("quantiles", "expected_gain", "surprise"), 1e-3) | {"alarms": 0.0}
TOLERANCES |= {"expected_gain_by_source": 1e-2, "gain_by_source": 1e-2, "blame": 1e-2}
"""Absolute in standardised units, and relative for large values. Scores get more, since they divide
rounding errors by a forecast's scale, which may be far under a unit."""

_ROUNDINGS = 2
_YEAR_SECONDS = 365 * 86_400


class ProbedExtras(NamedTuple):
    """Values of `schema.extras` for each of some streams, to use at every tick."""

    series: list[str | None]
    keywords: dict[str, Any]
    """`ahead` and `time`, as a step takes them."""
    numbers: dict[str, Array]
    """All of them, as the graph does."""


def probe(info: ModelInfo, steps: int, batch: int, rng: np.random.Generator) -> dict[str, Array]:
    """Random streams on the scale of the training data, by role: (steps, batch, *shape)."""
    streams = {}
    for role, signal in info.schema.signals.items():
        shape = (steps, batch, signal.size)
        # From rough to smooth, so that some streams resemble whatever the model was trained on.
        roughness = 0.1 ** (np.arange(batch) % 3)[:, None]
        standard = rng.normal(size=shape[1:]) * (1 - roughness) + rng.normal(size=shape) * roughness
        values = info.centre[role] + standard * info.spread[role]
        for i, column in enumerate(signal.columns):
            values[..., i] = _of_its_kind(column, values[..., i], rng)
        streams[role] = values.reshape(steps, batch, *signal.shape).astype(info.schema.dtype)
    return streams


def probe_extras(info: ModelInfo, batch: int, rng: np.random.Generator) -> ProbedExtras:
    schema, keywords = info.schema, dict[str, Any]()
    if schema.ahead_columns:
        later = probe(info, schema.horizon, batch, rng)
        keywords["ahead"] = np.dstack([later[role][..., i].T for role, i in schema.ahead_columns])
    if schema.calendar:
        keywords["time"] = np.datetime64("2024", "s") + rng.integers(_YEAR_SECONDS, size=batch)
    names = [*schema.known_series, None]
    series = [names[index] for index in rng.integers(len(names), size=batch)]
    extras = ExtraInputs(schema)
    extras.tell = lambda doubt: None  # These times are made up, and no user's to correct.
    numbers = extras.of_tick((batch,), keywords.get("ahead"), keywords.get("time"))
    return ProbedExtras(series, keywords, numbers | extras.of_series(batch, series))


def difference(name: str, found: Array, wanted: Array, info: ModelInfo) -> float:
    """NaN unless both are undefined in the same places."""
    centre, spread = _units(name, info)
    apart = found.astype(float) - wanted
    if name in _IN_TARGET_UNITS:
        for i, column in enumerate(info.schema.target.columns):
            if column.turn:  # the two ends of a turn are one direction
                turn = column.turn[1] - column.turn[0]
                apart[..., i] = (apart[..., i] + turn / 2) % turn - turn / 2
    if found.dtype == np.float32:  # Far from zero, one rounding can be much of a spread.
        apart = (abs(apart) - _ROUNDINGS * np.spacing(abs(found))).clip(min=0)
    agreed = np.isnan(found) & np.isnan(wanted)
    return float(np.where(agreed, 0, abs(apart) / np.maximum(abs(wanted - centre), spread)).max())


def stepped(engine: Engine, inputs: dict[str, Array]) -> dict[str, Array]:
    """Copies of the outputs for the first rows of `inputs`, which has some for every stream."""
    for name, buffer in engine.inputs.items():
        buffer[...] = inputs[name][: engine.width]
    engine.advance()
    return {name: output.copy() for name, output in engine.outputs.items()}


def answers_beside_formulas(
    engine: Engine, inputs: dict[str, Array], left_out: LeftOutFunction | None
) -> Iterator[tuple[str, Array, Array]]:
    """Step a whole monitor, and set each answer beside what NumPy makes of the same forecasts.

    Another engine's forecasts would not do: their rounding can move a count's quantile by one.
    """
    info, state = engine.info, engine.read_state(slice(None))
    found = stepped(engine, inputs)
    bare = {name: found[name] for name in Ports.of(info.bare).outputs}
    bare["next_state"] = state[:, : info.bare.state_size]  # No answer depends on it.
    with np.errstate(all="ignore"):
        wanted = whole_step(info, lambda _: bare, left_out, engine.inputs | {"state": state})
    return ((name, found[name], wanted[name]) for name in found if name not in bare)


def check_agreement(
    ours: Engines,
    reference: Engines,
    whose: str,
    widths: tuple[int, ...],
    left_out: LeftOutFunction | None,
) -> None:
    """Step scratch streams on both, the widths taking turns, and raise if they differ."""

    def check(name: str, found: Array, wanted: Array) -> None:
        if not (gap := difference(name, found, wanted, info)) <= TOLERANCES[name]:
            raise ArithmeticError(
                f"its {name} differs from {whose} by {gap:.2g}. Please report this as a bug."
            )

    pairs = [(ours(width), reference(width)) for width in widths]
    info, rng = ours.info, np.random.default_rng(0)
    streams = probe(info, info.schema.history + 3, max(widths), rng)
    extras, forecasts = probe_extras(info, max(widths), rng).numbers, Ports.of(info.bare).outputs
    for tick in zip(*streams.values(), strict=True):
        inputs = dict(zip(streams, tick, strict=True)) | extras
        for pair in pairs:
            found, wanted = (stepped(engine, inputs) for engine in pair)
            for name in forecasts:
                check(name, found[name], wanted[name])
    if info.is_whole:
        # The stepped engines are ready by now, so a fresh one tests the answers before that.
        for engine in (ours(widths[0]), *(stepped_engine for stepped_engine, _ in pairs)):
            for compared in answers_beside_formulas(engine, inputs, left_out):
                check(*compared)


def _of_its_kind(column: Column, values: Array, rng: np.random.Generator) -> Array:
    if column.classes or column.kind == "class":
        return rng.integers(len(column.classes) or 2, size=values.shape)
    if column.kind == "count":
        return np.rint(abs(values))
    return np.maximum(values, 0) if column.kind == "positive" else values


def _units(name: str, info: ModelInfo) -> tuple[Array, Array]:
    """The centre and the spread that standardise an output."""
    centre, spread = np.array(info.centre["target"]), np.array(info.spread["target"])
    if name in _IN_TARGET_UNITS:
        return centre, spread
    if name == "scale":
        return np.zeros(()), spread
    if name not in _DISTRIBUTIONS:
        return np.zeros(()), np.ones(())
    units: list[tuple[float, float]] = []
    for column, middle, length in zip(info.schema.target.columns, centre, spread, strict=True):
        if column.kind == "class":
            units += [(0, 1)] * column.parameters
            continue
        # A Student's t has a scale in the data's units. A size or a concentration has none.
        last = (0, length if column.kind in ("real", "positive") else 1)
        for unit in ((0, 1), (middle, length), last):
            units += [unit] * (column.parameters // 3)
    centres, spreads = np.transpose(units)
    return centres, spreads
