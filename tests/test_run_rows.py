"""The results of `run` line up with what was passed, and a message that comes twice is no step."""

import asyncio

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from runtime_rows import FORMAT_1, FORMAT_2
from server_support import send, service_for

import teb_deploy as teb
from teb_deploy.data.table.reading import from_arrays, read_as, read_recording
from teb_deploy.monitor import lookahead


@pytest.fixture(params=["model", "stream", "monitor"])
def run(request, table_model):
    """Each call starts afresh."""
    model = teb.load(table_model)
    runners = {
        "model": lambda: model,
        "stream": model.stream,
        "monitor": lambda: teb.Monitor(model),
    }
    return lambda *values, **keywords: runners[request.param]().run(*values, **keywords)


@pytest.fixture
def rows(table):
    return table[:60]


def assert_same(found, expected):
    assert np.isfinite(expected.gain).any()
    for field in ("prediction", "gain", "ready"):
        assert_allclose(getattr(found, field), getattr(expected, field), atol=1e-6)


def test_a_frame_that_is_newest_first(run, rows):
    assert_same(run(rows[::-1]), run(rows).take(slice(None, None, -1)))


def test_a_frame_with_blank_rows_and_a_pause(run, rows):
    paused = rows.drop(index=[30, 31])
    spaced = paused.reindex([-1, *paused.index[:10], -2, *paused.index[10:], -3])
    result = run(spaced)
    assert_same(result.take(spaced.index >= 0), run(paused))
    assert not result.ready[spaced.index < 0].any()


@pytest.mark.parametrize("spell", [lambda index: index, lambda index: index.astype(str)])
def test_series_are_joined_on_their_dates(run, rows, spell):
    dated = rows.set_index("time")
    rain, flow = dated.rain[5:], dated.flow[:-3].drop(dated.index[20])
    joined = pd.concat([rain, flow], axis=1, sort=True)
    rain, flow = (each.set_axis(spell(each.index)) for each in (rain, flow))
    assert_same(run(rain[::-1], flow), run(joined))
    recording = from_arrays(source=rain, target=flow)
    assert_array_equal(recording.time, joined.index)
    assert_array_equal(recording.values["source"][:, 0], joined.rain)


def test_series_with_the_same_dates_are_read_as_their_frame(run, rows):
    dated = rows.drop(index=[30, 31]).set_index("time")[::-1]
    assert_same(run(dated.rain, dated.flow), run(dated))


def test_series_in_two_zones_are_joined_on_the_moment(rows):
    dated = rows.set_index("time").tz_localize("UTC")
    recording = from_arrays(source=dated.rain[1:].tz_convert("Asia/Tokyo"), target=dated.flow)
    assert_array_equal(recording.values["source"][1:, 0], dated.rain[1:])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rain: rain.shift(freq="7s"), "shares few or none"),
        (lambda rain: rain.tz_localize("UTC"), "time zone"),
        (lambda rain: rain.iloc[[0, 0, 1, 2]], "repeated"),
    ],
)
def test_dates_that_cannot_be_joined_are_refused(run, rows, change, cause):
    dated = rows.set_index("time")
    with pytest.raises(teb.TebError, match=cause):
        run(change(dated.rain), dated.flow)


TWICE = np.sort([*range(60), 0, 9, 9, 30, 59])
"""The rows' numbers, as they are delivered."""


def test_run_answers_a_repeat_as_it_did_the_row(run, rows):
    assert_same(run(rows.iloc[TWICE]), run(rows).take(TWICE))


@pytest.mark.parametrize("chunk", [1, 4])
@pytest.mark.parametrize("ways", ["step", "run", "step run"])
def test_a_monitor_skips_a_repeat_however_it_comes(table_model, rows, ways, chunk):
    rows = rows.assign(rain=rows.rain.mask(rows.index == 30))
    expected = teb.Monitor(table_model, "gauge").run(rows).take(TWICE).to_frame()
    monitor, ways, found = teb.Monitor(table_model, "gauge"), ways.split(), []
    for turn, start in enumerate(range(0, len(TWICE), chunk)):
        part = rows.iloc[TWICE[start : start + chunk]]
        if ways[turn % len(ways)] == "run":
            found.append(monitor.run(part))
        else:
            found += [monitor.step(row.rain, row.flow, time=row.time) for row in part.itertuples()]
    found = pd.concat([each.to_frame() for each in found], ignore_index=True)
    pd.testing.assert_frame_equal(found, expected, atol=1e-6, check_dtype=False)


def test_only_an_exact_repeat_in_the_same_series_is_skipped(table_model):
    monitor, time = teb.Monitor(table_model), "2024-01-01"
    sent = [("a", 1.0, time), ("b", 1.0, time), ("a", 1.0, time), ("a", 2.0, time)]
    sent += [("a", 2.0, None), ("a", 2.0, None)]
    steps = [monitor.step(rain, 10.0, time=at, series=name).step for name, rain, at in sent]
    assert steps == [0, 0, 0, 1, 2, 3]


@pytest.mark.parametrize("chunk", [1, 11])
def test_the_server_skips_a_repeat_unless_the_client_numbers_it(table_model, rows, chunk):
    service, sent = service_for(table_model), rows.iloc[TWICE].astype({"time": str})
    sent = sent[["time", "rain", "flow"]].to_dict("records")
    parts = (sent[start : start + chunk] for start in range(0, len(sent), chunk))
    lines = [line for part in parts for line in asyncio.run(send(service, "a", part))]
    assert [line["step"] for line in lines] == TWICE.tolist()
    expected = teb.Monitor(table_model).run(rows).gain[TWICE]
    assert_allclose(np.array([line["gain"] for line in lines], float), expected, atol=1e-4)
    [numbered] = asyncio.run(send(service, "a", [sent[-1] | {"step": 60}]))
    assert numbered["step"] == 60


def test_training_drops_repeats_unless_they_are_routine(rows):
    def read(table):
        recording = read_recording(table, source=["rain"], target=["flow"])
        return len(recording), recording.layout.skips_repeats

    assert read(rows.iloc[TWICE]) == (60, True)
    assert read(rows.iloc[TWICE].assign(time=lambda each: each.time.dt.floor("2h"))) == (65, False)
    assert read(rows.loc[rows.index.repeat(2)]) == (120, False)


@pytest.mark.parametrize("form", ["frame", "file", "tags"])
def test_equal_rows_with_ids_of_their_own_are_events_and_no_repeats(rows, tmp_path, form):
    def read(table):
        if form == "tags":
            table = table.melt(["time", "id"], ["rain", "flow"], var_name="tag")
        if form != "frame":
            table.reset_index(drop=True).to_csv(table := tmp_path / "rows.csv")
        recording = read_recording(table, source=["rain"], target=["flow"])
        return len(recording), recording.layout.skips_repeats

    sent = rows.iloc[TWICE]
    assert read(sent.assign(id=1000 + 7 * TWICE)) == (60, True)
    assert read(sent.assign(id=1000 + 7 * np.arange(65))) == (65, False)


def test_older_files_take_a_repeat_as_a_step():
    assert not teb.load(FORMAT_2).schema.skips_repeats
    monitor, row = teb.Monitor(FORMAT_1), {"rain": 1, "valve": "open", "hour": 0, "flow": 9}
    assert [monitor.step(row, time="2024-01-01").step for _ in range(2)] == [0, 1]


@pytest.mark.parametrize("with_ahead", [lookahead.from_file, lookahead.from_pipe])
def test_a_repeat_is_not_taken_for_a_value_ahead(sites_model, sites, with_ahead):
    model, north = teb.load(sites_model), sites[:60]
    recording, monitor = read_as(north.iloc[TWICE], model.schema), teb.Monitor(model)
    chunks = with_ahead((recording[at : at + 1] for at in range(len(TWICE))), model.schema)
    found = np.concatenate([monitor.run(chunk).prediction for chunk in chunks])
    assert_allclose(found, model.run(north).prediction[TWICE], atol=1e-6)
