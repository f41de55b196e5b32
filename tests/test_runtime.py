"""Streams, fleets and whole series all give the same numbers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from runtime_rows import FORMAT_1, assert_same, part, random_rows, stack, step_through, take

from teb_deploy import TebError, load
from teb_deploy.data.recording import Recording
from teb_deploy.schema import FIELDS


@pytest.fixture(scope="module", params=["stored", "table_model", "mixed_model", "frame_model"])
def model(request):
    return load(FORMAT_1 if request.param == "stored" else request.getfixturevalue(request.param))


@pytest.fixture(scope="module")
def mixed(mixed_model):
    return load(mixed_model)


def test_a_stream_is_ready_after_its_history_and_has_a_gain_one_step_later(model):
    history = model.schema.history
    steps = step_through(model.stream(), random_rows(model.schema, history + 2))
    assert steps.ready.tolist() == [False] * (history - 1) + [True] * 3
    assert np.isfinite(steps.kl).tolist() == steps.ready.tolist()
    assert np.isfinite(steps.gain).tolist() == [False] * history + [True] * 2
    assert steps.prediction.shape == (history + 2, *model.schema.forecast_shape)


def test_scores_are_python_scalars(model):
    step = model.stream().step(**random_rows(model.schema))
    assert (type(step.kl), type(step.gain), type(step.ready)) == (float, float, bool)


@pytest.mark.parametrize("rows", [1, 2, 5, 13, 64, 211])
def test_run_equals_stepping(model, rows):
    values = random_rows(model.schema, rows, seed=rows)
    values["target"][7::29] = np.nan
    assert_same(model.run(**values), step_through(model.stream(), values))


def test_run_of_no_rows(model):
    steps = model.run(**random_rows(model.schema, 0))
    assert steps.prediction.shape == (0, *model.schema.forecast_shape)


def test_runs_and_steps_carry_on_from_each_other(model):
    values, stream = random_rows(model.schema, 120), model.stream()
    whole = model.run(**values)
    assert_same(stream.run(**take(values, slice(50))), part(whole, slice(50)))
    assert_same(stream.step(**take(values, 50)), part(whole, 50))
    assert_same(stream.run(**take(values, slice(51, None))), part(whole, slice(51, None)))


def test_a_break_starts_afresh(model):
    values, breaks = random_rows(model.schema, 150), np.zeros(150, bool)
    breaks[[40, 41, 97]] = True
    steps = model.run(Recording(model.schema, values, breaks))
    for piece in (slice(40), slice(40, 41), slice(41, 97), slice(97, None)):
        assert_same(part(steps, piece), step_through(model.stream(), take(values, piece)))


def test_later_rows_never_change_an_earlier_result(model):
    values, other = random_rows(model.schema, 100), random_rows(model.schema, 100, seed=1)
    spliced = {role: np.concatenate([values[role][:60], other[role][60:]]) for role in values}
    before, after = model.run(**values), model.run(**spliced)
    for field in FIELDS:
        np.testing.assert_array_equal(getattr(before, field)[:60], getattr(after, field)[:60])
    assert not np.array_equal(before.prediction[60], after.prediction[60])


@pytest.mark.parametrize("missing", [None, np.nan])
@pytest.mark.parametrize("model", ["stored", "frame_model"], indirect=True)
def test_a_missing_value_restarts_frames_and_older_tables_and_washes_out(model, missing):
    history, stream = model.schema.history, model.stream()
    values = random_rows(model.schema, 2 * history + 3)
    step_through(stream, take(values, slice(history)))
    source = None if missing is None else np.full(model.schema.source.shape, missing)
    assert not stream.step(**take(values, history) | {"source": source}).ready
    after = step_through(stream, take(values, slice(history + 1, None)))
    assert_same(part(after, -1), part(model.run(**values), -1))


@pytest.mark.parametrize("missing", [None, np.nan])
@pytest.mark.parametrize("role", ["source", "target"])
@pytest.mark.parametrize("model", ["table_model", "mixed_model"], indirect=True)
def test_a_table_forecasts_through_a_missing_value_and_forgets_it(model, role, missing):
    values, stream = random_rows(model.schema, 11 + model.schema.reach), model.stream()
    stream.run(**take(values, slice(10)))
    blank = None if missing is None else np.full(model.schema.signals[role].shape, missing)
    step = stream.step(**take(values, 10) | {role: blank})
    assert step.ready and np.isfinite(step.prediction).all()
    assert np.isnan(step.gain) == (role == "target")
    after = stream.run(**take(values, slice(11, None)))
    assert np.isfinite(after.gain).all()
    assert_same(part(after, -1), part(model.run(**values), -1))


@pytest.mark.parametrize("role", ["source", "target", "given"])
def test_a_column_that_stays_blank_is_lost_and_must_warm_up_again(mixed, role):
    schema, values = mixed.schema, random_rows(mixed.schema, 100)
    values[role][40:80, 0] = np.nan
    unready = np.flatnonzero(~mixed.run(**values).ready[40:]) + 40
    assert unready.tolist() == list(range(40 + schema.longest_blank, 79 + schema.warm_up))


def test_reset_forgets(model):
    values, stream = random_rows(model.schema, 20), model.stream()
    first = step_through(stream, values)
    stream.reset()
    assert_same(step_through(stream, values), first)


def test_streams_are_independent_across_threads(mixed):
    series = [random_rows(mixed.schema, 200, seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda values: step_through(mixed.stream(), values), series)
    for values, steps in zip(series, results, strict=True):
        assert_same(steps, mixed.run(**values))


def test_a_fleet_equals_lone_streams_that_sit_out_and_reset(model):
    values, fleet = random_rows(model.schema, 40, 3), model.streams(3)
    active = np.random.default_rng(0).random((40, 3)) < 0.8
    streams, kept = [model.stream() for _ in range(3)], []
    for tick in range(40):
        if tick == 20:
            fleet.reset(1)
            streams[1].reset()
        together = fleet.step(**take(values, tick), active=active[tick])
        assert not together.ready[~active[tick]].any()
        assert np.isnan(together.prediction[~active[tick]]).all()
        for row in np.flatnonzero(active[tick]):
            kept.append((part(together, row), streams[row].step(**take(values, (tick, row)))))
    assert_same(*map(stack, zip(*kept, strict=True)))


def test_torchscript_equals_onnx(table_model, table_torchscript):
    onnx, script = load(table_model), load(table_torchscript)
    values = random_rows(onnx.schema, 60)
    assert_same(step_through(script.stream(), values), onnx.run(**values))
    assert_same(script.run(**values), onnx.run(**values))


def test_one_column_may_leave_its_axis_out(table_model):
    model = load(table_model)
    values = random_rows(model.schema, 30)
    flat = {role: rows[:, 0].tolist() for role, rows in values.items()}
    assert_same(model.run(**flat), model.run(**values))
    assert_same(step_through(model.stream(), flat), model.run(**values))


def test_labelled_values_and_class_names(mixed):
    values, frame = random_rows(mixed.schema, 30), pd.DataFrame()
    for role, signal in mixed.schema.signals.items():
        for column, numbers in zip(signal.columns, values[role].T, strict=True):
            names = np.array(column.classes)
            frame[column.name] = names[numbers.astype(int)] if column.classes else numbers
    frame, expected = frame.iloc[:, ::-1], mixed.run(**values)
    assert_same(mixed.run(frame), expected)
    assert_same(mixed.run(frame, frame, frame), expected)
    lists = {role: frame[list(s.names)].values.tolist() for role, s in mixed.schema.signals.items()}
    assert_same(step_through(mixed.stream(), lists), expected)


def spoil(signal, value, categorical):
    """A row of `signal` with `value` in one column."""
    position = [bool(column.classes) for column in signal.columns].index(categorical)
    return [value if i == position else 0.0 for i in range(signal.size)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: {"target": 1.0}, "shape"),
        (lambda _: {"target": np.zeros(1)}, "shape"),
        (lambda _: {"target": np.zeros((1, 2))}, "shape"),
        (lambda _: {"target": [1.0, [2.0]]}, "regular"),
        (lambda _: {"target": np.zeros(2, complex)}, "real numbers"),
        (lambda _: {"target": [10**400, 1]}, "too large"),
        (lambda source: {"source": pd.Series({source.names[1]: 0, "other": 0})}, "lacks"),
        (lambda _: {"given": None}, "needs `given`"),
        (lambda source: {"source": spoil(source, "0.5", False)}, "takes a number"),
        (lambda source: {"source": spoil(source, "no such", True)}, "no class 'no such'"),
        (lambda source: {"source": spoil(source, 99, True)}, "no class 99"),
        (lambda source: {"source": spoil(source, -1, True)}, "no class -1"),
        (lambda source: {"source": np.array(spoil(source, 0.5, True))}, "no class 0.5"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_stream_as_it_was(mixed, change, message):
    values, stream = random_rows(mixed.schema, 20), mixed.stream()
    step_through(stream, take(values, slice(19)))
    with pytest.raises(TebError, match=message):
        stream.step(**take(values, 0) | change(mixed.schema.source))
    assert_same(stream.step(**take(values, 19)), part(mixed.run(**values), 19))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.stream().step(1.0, 1.0, 1.0), "without `given`"),
        (lambda model: model.streams(3).step(1.0, np.ones(3)), "shape"),
        (lambda model: model.streams(3).reset(3), "below 3"),
        (lambda model: model.streams(3).reset([True, False]), "mask"),
        (lambda model: model.streams(0), "from 1"),
        (lambda model: model.run(np.ones(5), np.ones(4)), "source has 5, target has 4"),
        (lambda model: model.run(np.ones(5)), "target is missing"),
        (lambda model: model.run(1.0, 1.0), "shape"),
    ],
)
def test_mistaken_calls(table_model, call, message):
    with pytest.raises(TebError, match=message):
        call(load(table_model))
