"""Random rows for an exported model, and comparisons of what comes back."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from teb_deploy import Monitor, load
from teb_deploy.answers.alarms.columns import watched_names
from teb_deploy.answers.whole import BAND
from teb_deploy.runtime.comparison import probe_extras
from teb_deploy.runtime.results import Step
from teb_deploy.schema import FIELDS

EXAMPLES = Path(__file__).parents[1] / "export"
FORMAT_1 = Path(__file__).parent / "fixtures/format-1/table/model.onnx"
"""Rain, valve and hour to flow, with a history of 2. A missing value restarts its streams."""
FORMAT_2 = Path(__file__).parent / "fixtures/format-2/sites/model.onnx"


def format_1_info(schema):
    """As much of a file's metadata as the layout of its records needs."""
    return SimpleNamespace(schema=schema, format_version=1, freedom=(), sources_told_apart=())


def random_rows(schema, *lead, seed=0):
    """By role, valid inputs with the leading axes `lead`."""
    rng = np.random.default_rng(seed)
    values = {}
    for role, signal in schema.signals.items():
        values[role] = rng.random((*lead, *signal.shape)).astype(schema.dtype)
        for position, column in enumerate(signal.columns):
            if column.classes:
                values[role][..., position] = rng.integers(len(column.classes), size=lead)
    return values


def take(values, index):
    return {role: rows[index] for role, rows in values.items()}


def stack(steps):
    return Step(*(np.array([getattr(step, field) for step in steps]) for field in FIELDS))


def part(steps, index):
    return Step(*(getattr(steps, field)[index] for field in FIELDS))


def step_through(stream, values):
    return stack([stream.step(**take(values, row)) for row in range(len(values["target"]))])


def assert_same(actual, expected):
    for field in FIELDS:
        ours, theirs = np.asarray(getattr(actual, field)), np.asarray(getattr(expected, field))
        assert ours.shape == theirs.shape, field
        tolerance = 1e-2 if field == "gain" and ours.dtype == np.float32 else 1e-4
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=tolerance, err_msg=field)


def as_json(tick):
    return json.dumps({role: row.tolist() for role, row in tick.items()}).replace("NaN", "null")


def as_numbers(tick):
    return " ".join(str(number) for row in tick.values() for number in row.ravel().tolist())


BLANK, FROZEN, HIGH, TROUBLED_ROWS = slice(8, 14), slice(20, 36), slice(40, 52), 56


def troubled_ticks(model):
    """Each tick's inputs, as a host passes them, and what a monitor reads from them.

    The source and the target go blank for a while, and later the source freezes. Then the source's
    columns rise, each further than the one before, so that the last is the most to blame.
    """
    schema, count = model.schema, TROUBLED_ROWS
    values = random_rows(schema, count)
    values["source"][BLANK] = values["target"][BLANK] = np.nan
    values["source"][FROZEN] = values["source"][FROZEN.start]
    for position, column in enumerate(schema.source.columns):
        if not column.classes:
            rise = model.info.spread["source"][position] * (8 + 4 * position)
            values["source"][HIGH, position] += model.info.centre["source"][position] + rise
    times = np.datetime64("2024", "h") + np.arange(count) if schema.calendar else None
    extras = probe_extras(model.info, count, np.random.default_rng(0))
    ahead, series = extras.keywords.get("ahead"), extras.series[0]
    readings = Monitor(model, series).run(**values, ahead=ahead, time=times)
    values |= model.extras.of_tick((count,), ahead, times) | model.extras.of_series(count, series)
    return [take(values, tick) for tick in range(count)], readings


def assert_embeds(program, file, write=as_json):
    """`program` steps `file` as a monitor does, through blanks and a frozen sensor."""
    model = load(file)
    ticks, readings = troubled_ticks(model)
    text = "".join(write(tick) + "\n" for tick in ticks)
    printed = subprocess.check_output([*program, file], input=text, encoding="utf-8")
    lines = [json.loads(line) for line in printed.splitlines()]

    def found(field, like):
        return np.array([line[field] for line in lines], like.dtype).reshape(like.shape)

    def assert_close(field, wanted, tolerance):
        assert np.isfinite(wanted[-1]).all(), field
        np.testing.assert_allclose(found(field, wanted), wanted, *[tolerance] * 2, err_msg=field)

    assert readings.ready[BLANK.start - 1] and readings.ready[-1]
    assert_same(Step(*(found(field, getattr(readings, field)) for field in FIELDS)), readings)
    if model.info.freedom:
        assert_close("distribution", readings.parameters, 1e-3)
    if not model.info.alarm_state_size:
        assert not {"quantiles", "alarms_by_name"} & lines[-1].keys()
        return

    assert lines[-1]["quantile_levels"] == pytest.approx(BAND)
    assert_close("quantiles", readings.quantile(BAND).swapaxes(0, 1), 2e-3)
    for score in model.info.derived_scores:
        assert_close(score, getattr(readings, score), 1e-2)
    if model.info.follows_sources:
        assert_close("gain_by_source", readings.gain_by_source, 1e-2)
    alarms = [[*line["alarms_by_name"].items()] for line in lines]
    assert alarms == [[(n, [*own]) for n, own in each.items()] for each in readings.alarms]
    assert_faults_are_named(model, readings)


def assert_faults_are_named(model, readings):
    """Without this, a host that never raised an alarm could agree with the monitor."""
    source, target = (watched_names(model.schema, role)[0] for role in ("source", "target"))
    without_data = [set(each.get("no_data", ())) for each in readings.alarms]
    assert {source, target} <= without_data[BLANK.stop - 1]
    assert not without_data[FROZEN.start]
    if model.schema.is_table:  # The built-in tasks set no limit on repeats.
        assert source in without_data[FROZEN.stop - 1]
    if model.info.follows_sources:
        named = [list(own) for each in readings.alarms for own in each.values()]
        assert any(own != sorted(own, key=watched_names(model.schema).index) for own in named)
