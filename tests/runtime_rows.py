"""Random rows for an exported model, and comparisons of what comes back."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from teb_deploy import load
from teb_deploy.runtime.comparison import probe_extras
from teb_deploy.runtime.results import Step
from teb_deploy.schema import FIELDS

EXAMPLES = Path(__file__).parents[1] / "export"
FORMAT_1 = Path(__file__).parent / "fixtures/format-1/table/model.onnx"
"""Rain, valve and hour to flow, with a history of 2. A missing value restarts its streams."""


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


def assert_embeds(program, file, write=as_json):
    """`program` steps `file` as the runtime does, from the first step and past a missing value."""
    model = load(file)
    values = random_rows(model.schema, 16)
    values["source"][8] = np.nan
    times = np.datetime64("2024", "h") + np.arange(16) if model.schema.calendar else None
    extras = probe_extras(model.info, 16, np.random.default_rng(0))
    series = model.extras.of_series(16, extras.series[0])
    expected = model.run(
        **values, ahead=extras.keywords.get("ahead"), series=extras.series[0], time=times
    )
    values |= model.extras.of_tick((16,), extras.keywords.get("ahead"), times) | series
    lines = "".join(write(take(values, tick)) + "\n" for tick in range(16))
    printed = subprocess.check_output([*program, file], input=lines, text=True).splitlines()
    restarts = 0 if model.schema.longest_blank else model.schema.warm_up
    assert expected.ready.sum() == 16 - (model.schema.warm_up - 1) - restarts
    fields = (
        np.array([json.loads(line)[field] for line in printed], wanted.dtype).reshape(wanted.shape)
        for field, wanted in ((field, getattr(expected, field)) for field in FIELDS)
    )
    assert_same(Step(*fields), expected)
    if model.info.freedom:
        found = np.array([json.loads(line)["distribution"] for line in printed], float)
        np.testing.assert_allclose(found, expected.parameters.reshape(16, -1), 1e-3, 1e-3)
