"""Random rows for an exported model, and comparisons of what comes back."""

import numpy as np

from teb_deploy.schema import FIELDS
from teb_deploy.serve.results import Step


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
