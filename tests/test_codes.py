"""Codes for missing values: those that look like true values, and those in float32."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import teb_deploy as teb
from teb_deploy.data.table.reading import read_as, read_recording
from teb_deploy.data.values import decode_cell
from teb_deploy.workflow.inputs.arguments import Selection
from teb_deploy.workflow.inputs.loading import read_table

ROWS = 800
RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, ROWS))
IS_CODED = np.arange(ROWS) % 20 == 7
IS_IDLE = np.arange(ROWS) % 100 < 10
DIRECTION = np.round(np.cumsum(30 * Y) % 360, -1)
RAIN = np.where(X > 0, RNG.exponential(30, ROWS), 0)


def read(name, values):
    table = pd.DataFrame({"x": 10 + X, name: values})
    return read_table(Selection.of(table, "x", name, None, None, {}))


@pytest.mark.parametrize(
    ("values", "code", "kind"),
    [
        (DIRECTION, 990, "angle"),
        (DIRECTION, 888, "angle"),
        (RAIN, 9998, "positive"),
        (DIRECTION, -1, "angle"),
        (RAIN.round(1), -1, "positive"),
        (50 + 10 * Y, -1, "real"),
    ],
)
def test_a_doubtful_code_is_found_in_its_own_column_only(capsys, values, code, kind):
    rows = read("y", np.where(IS_CODED, code, values))
    assert f"'y' holds {code} in 40 rows" in capsys.readouterr().err
    assert_array_equal(rows.values["target"][:, 0], np.where(IS_CODED, np.nan, values))
    [source], [target] = rows.layout.source.columns, rows.layout.target.columns
    assert (target.missing, source.missing) == ((code,), ())
    assert target.kind == kind


@pytest.mark.parametrize("name", ["rain", "Precipitation (0.1 mm)"])
def test_among_whole_numbers_only_the_name_shows_that_minus_one_is_a_trace(capsys, name):
    rows = read(name, np.where(IS_CODED, -1, RAIN.round()))
    assert f"{name!r} holds -1 in 40 rows" in capsys.readouterr().err
    assert_array_equal(rows.values["target"][:, 0], np.where(IS_CODED, np.nan, RAIN.round()))
    [source], [target] = rows.layout.source.columns, rows.layout.target.columns
    assert (target.missing, source.missing, target.kind) == ((-1,), (), "positive")


def test_a_value_that_may_be_either_is_kept_with_a_note(capsys):
    prices = np.where(IS_CODED, 990, np.round(250 + 40 * Y))
    assert_array_equal(read("price", prices).values["target"][:, 0], prices)
    assert "holds 990 in 40 rows, apart from its other values: not" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("pressure", np.where(IS_CODED, 990, np.round(1015 + 2 * Y))),
        ("ceiling", np.minimum(np.round(600 + 300 * Y), 990)),
        ("one flood", np.where(np.arange(ROWS) == 9, 990, RAIN)),
        ("floor", np.maximum(np.round(5 + 4 * Y), -1)),
        ("returns", np.where(IS_CODED, -1, RNG.negative_binomial(1, 0.25, ROWS))),
        ("gear", np.where(IS_CODED, -1, RNG.integers(6, size=ROWS))),
        ("profit", np.where(X > 0, -1, RNG.uniform(0.8, 4, ROWS))),
        ("load", np.where(X > 0.8, 995, RNG.uniform(5, 60, ROWS).round())),
        ("soil temp", np.where(IS_CODED, -1, RAIN.round())),
        ("price", np.where(IS_CODED, 990, RNG.integers(10, 46, ROWS) * 10)),
        ("wide prices", np.where(IS_CODED, 990, RNG.integers(100, 901, ROWS))),
        ("list price", np.where(IS_CODED, 999, RNG.integers(10, 46, ROWS) * 10 - 1)),
        ("price in cents", np.where(IS_CODED, 99.99, RNG.integers(10, 46, ROWS) - 0.01)),
        ("test pressure", np.where(IS_CODED, 990, np.round(300 + 30 * Y))),
        ("vented chamber", np.where(IS_IDLE, 990, 5 + Y)),
        ("net sales", np.where(IS_CODED, -1, RAIN.round())),
        ("rare loss", np.where(IS_CODED, -1, RNG.uniform(0.8, 4, ROWS))),
        ("Ptot", np.where(IS_IDLE, -1, RAIN.round())),
        ("standby power", np.where(IS_IDLE, -1, 50 + 10 * Y)),
    ],
)
def test_true_values_that_look_like_codes_stay(name, values):
    rows = read_recording({"x": X, name: values}, source=["x"], target=[name])
    assert rows.layout.target.columns[0].missing == ()
    assert_array_equal(rows.values["target"][:, 0], values)


@pytest.mark.parametrize("learned", ["float32", "float64"])
@pytest.mark.parametrize("later", ["float32", "float64"])
@pytest.mark.parametrize("code", [-999.9, 9.96921e36])
def test_a_code_is_the_same_in_either_precision(learned, later, code):
    table = pd.DataFrame({"x": X, "y": np.where(IS_CODED, code, Y)})
    layout = read_recording(table.astype(learned), source=["x"], target=["y"]).layout
    [column] = layout.target.columns
    assert column.missing == (code,)
    rows = read_as(table.astype(later), layout)
    assert_array_equal(np.isnan(rows.values["target"][:, 0]), IS_CODED)
    assert np.isnan(decode_cell(column, np.dtype(later).type(code)))


def test_the_exported_file_knows_a_code_in_either_precision(table):
    rain = table.rain.mask(table.index % 50 == 7, -999.9)
    fitted = teb.fit(
        table.assign(rain=rain.astype("float32")), source="rain", target="flow", history=2
    )
    model, flow = teb.load(fitted.model), table.flow.to_numpy()
    for dtype in ("float32", "float64"):
        coded = rain.to_numpy(dtype)
        expected = model.run(np.where(coded < -999, np.nan, coded), flow)
        found = model.run(coded, flow)
        assert_array_equal(found.prediction, expected.prediction)
        assert_array_equal(found.rejected, expected.rejected)
