"""What must be settled before rows go on a grid, and what a grid must not pass off as a link."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from grid_support import as_frame, assert_read_alike
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import teb_deploy as teb
from teb_deploy.data.table import TableOptions
from teb_deploy.schema import Schema
from teb_deploy.workflow.inputs.arguments import Selection
from teb_deploy.workflow.inputs.for_model import read_for
from teb_deploy.workflow.inputs.held_table import HeldTable
from teb_deploy.workflow.inputs.loading import read_table


def by_minute(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(time=pd.date_range("2024-01-01 00:01", periods=len(frame), freq="min"))


def noise(columns, rows):
    return np.random.default_rng(0).standard_normal((columns, rows))


def selection(data, source="x", target="y", **keywords):
    return Selection.of(data, source, target, None, None, keywords)


def schema_of(rows):
    return Schema(**vars(rows.layout), history=2, recent=2)


def northerly(name, rows=400):
    """Each pair of readings lies on either side of north, as 350 and 10 do."""
    middles = 5 * noise(2, rows // 2)[0].clip(-2, 2)
    angles = (middles.repeat(2) + np.resize([-15, 15], rows)) % 360
    return by_minute(**{name: angles.round(3)}, y=noise(2, rows)[1].round(3)), middles


def test_a_column_that_is_said_to_be_an_angle_is_averaged_as_one(tmp_path, monkeypatch):
    frame, middles = northerly("x")
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    assert read_table(selection(path)).layout.source.columns[0].kind != "angle"
    rows = read_table(selection(path, every="2min", kind="x=angle"))
    assert_allclose((rows.column("x") + 180) % 360 - 180, middles, atol=1e-3)
    assert_read_alike(path, rows, monkeypatch)
    retrained = read_table(selection(path, None, None), schema_of(rows))
    assert_array_equal(retrained.column("x"), rows.column("x"))


@pytest.mark.parametrize("kind", [None, "wind_dir=real", "wind_dir=0..360"])
@pytest.mark.parametrize("every", ["2min", "120min"])
def test_a_model_averages_a_direction_as_its_training_did(tmp_path, monkeypatch, kind, every):
    """The means of long intervals are too few to show an angle by themselves."""
    angles = np.random.default_rng(1).uniform(0, 360, 600).round(1)
    by_minute(x=noise(1, 600)[0].round(3), wind_dir=angles).to_csv(
        path := tmp_path / "rows.csv", index=False
    )
    rows = read_table(selection(path, target="wind_dir", every=every, kind=kind))
    means = angles.reshape(len(rows), -1).mean(1)
    assert np.allclose(rows.column("wind_dir"), means) == bool(kind)
    assert_read_alike(path, rows, monkeypatch)


@pytest.mark.parametrize("classes", [(0, 1), (1, 2, 5)])
def test_a_column_that_is_said_to_hold_classes_keeps_its_last(tmp_path, monkeypatch, classes):
    indices = np.random.default_rng(0).integers(len(classes), size=400)
    frame = by_minute(x=np.take(classes, indices), y=noise(1, 400)[0].round(3))
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    rows = read_table(selection(path, every="4min", kind="x=class"))
    assert_array_equal(rows.column("x"), indices[3::4])
    assert_read_alike(path, rows, monkeypatch)
    with pytest.raises(teb.TebError, match="it is summed"):
        read_table(selection(path, every="4min", kind="x=class", sum="x"))


def test_a_code_of_an_earlier_model_is_taken_out_before_the_mean():
    x, y = noise(2, 400).round(3)
    earlier = read_table(selection(by_minute(x=x, y=y), every="2min", missing=1.5))
    earlier = earlier.with_column(replace(earlier.layout.source.columns[0], missing_words=()))
    x[10] = 1.5
    rows = read_table(selection(by_minute(x=x, y=y), missing=-999), schema_of(earlier))
    assert rows.column("x")[5] == x[11]


def interpolated(rows=6000, spacing=12):
    """The target drives the source, whose samples were then joined by lines."""
    drive, own = noise(2, rows)
    y = lfilter([1], [1, -0.9], drive)
    samples = np.arange(0, rows, spacing)
    x = np.interp(np.arange(rows), samples, (np.roll(y, 1) + own)[samples])
    return by_minute(x=x, y=y).round({"x": 4, "y": 4})


@pytest.mark.parametrize("every", ["3min", "5min", "12min"])
@pytest.mark.parametrize("form", ["wide", "own clock", "held tag"])
def test_no_row_of_a_grid_rests_on_a_later_sample(capsys, every, form):
    frame = interpolated()[:5989]
    held = frame.assign(x=frame.x.where(frame.index % 12 == 0).ffill())

    def read(table, **keywords):
        if form != "wide":
            late = table[["y"]].assign(time=table.time - pd.Timedelta("20s"))
            table = pd.concat([table.drop(columns="y"), late]).sort_values("time")
        if form == "held tag":
            table, keywords["hold"] = table.melt("time", var_name="tag").dropna(), "x"
        return table, read_table(selection(table, every=every, **keywords))

    (table, rows), (_, expected) = read(frame), read(held, hold="x")
    assert capsys.readouterr().err.count("Column 'x' was interpolated") == 1
    assert_array_equal(rows.column("x"), expected.column("x"))
    later = read_for(schema_of(rows), table, TableOptions())
    assert_array_equal(later.column("x"), expected.column("x"))


def test_an_interpolated_echo_on_a_grid_is_no_link(tmp_path):
    frame = interpolated()
    assert "x" not in [link.source for link in teb.scan(frame, every="5min").links]
    options = {"every": "5min", "prior": "new", "export": False, "output": tmp_path}
    assert teb.fit(frame, source="x", target="y", **options).verdict != "transfer"


def test_a_backtest_ends_a_hold_where_a_fit_does():
    wide = by_minute(x=10 + noise(2, 400)[0].round(), y=10 + noise(2, 400)[1].round())
    wide.loc[[50, 51, 52, 300, 301], "x"] = np.nan
    wide.loc[[199, 399], "y"] = 20
    log = wide.melt("time", var_name="entity_id", value_name="state").astype({"state": object})
    log = log.fillna("unavailable").astype({"state": str})
    log = log[log.state != log.groupby("entity_id").state.shift()]
    held = HeldTable.read(selection(log), None)
    trained = read_table(held.before(200))
    assert_array_equal(as_frame(trained)[["x", "y"]], wide[["x", "y"]][:200])
    assert trained.finer_target is None
    tested, _ = held.read_as(schema_of(trained), 400)
    assert_array_equal(as_frame(tested)[["x", "y"]], wide[["x", "y"]])


def echoed(form, rows=10_000):
    """`cause` drives `y`, and `x` only repeats it. A grid holds the last value of `x`."""
    cause, own, blur = noise(3, rows)
    y = lfilter([1], [1, -1 if form == "walk" else -0.9], own + 0.7 * np.roll(cause, 4))
    x = y + 0.1 * blur
    y = {"flow": np.exp(y / 3), "angle": 30 * y % 360}.get(form, y)
    return by_minute(cause=cause, x=x, y=y)


@pytest.mark.parametrize("form", ["level", "flow", "walk"])
def test_the_graph_has_no_link_from_an_echo_of_what_a_grid_hides(form):
    links = teb.scan(echoed(form), every="5min", hold="x").links
    assert [link.source for link in links if link.target == "y"] == ["cause"]


def test_an_echo_of_what_a_grid_hides_of_a_cause_is_no_direct_link():
    own, other, blur = noise(3, 10_000)
    cause = lfilter([1], [1, -0.9], own)
    frame = by_minute(cause=cause, x=cause + 0.1 * blur, y=np.roll(cause, 1) + other)
    assert "x" not in [link.source for link in teb.scan(frame, every="5min", hold="x").links]


@pytest.mark.parametrize("form", ["level", "angle"])
def test_an_estimate_leaves_out_an_echo_of_what_a_grid_hides(form):
    def nats(source):
        options = {"target": "y", "every": "5min", "hold": "x", "history": 1}
        return teb.estimate(echoed(form), source=source, **options).transfer_entropy

    assert nats("x") < 0.02 < 0.06 < nats("cause")
