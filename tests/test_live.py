"""One model with every kind of target and every extra input, from Python to the command line."""

import io
import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from rich.console import Console
from runtime_rows import assert_same, random_rows, stack
from sites import HORIZON, TARGETS, as_dicts, rows_ahead
from test_format_1 import ROWS, STORED

import teb_deploy as teb
from teb_deploy.cli import cli
from teb_deploy.data.grouping import Grouping
from teb_deploy.data.table.reading import read_as
from teb_deploy.monitor import lookahead
from teb_deploy.monitor.tally import Tally
from teb_deploy.monitor.view import View
from teb_deploy.runtime.comparison import TOLERANCES

FORMAT_1 = STORED / "table/model.onnx"


@pytest.fixture(scope="module")
def model(sites_model):
    return teb.load(sites_model)


@pytest.fixture(scope="module")
def rows(sites):
    """Interleaved, with a site that the model has not seen, a hole and a pause."""
    rows = sites.groupby("site").head(60).sort_values(["time", "site"], ignore_index=True)
    rows["site"] = rows["site"].replace({"west": "new"})
    rows.loc[70, "rain"] = np.nan
    return rows.drop(index=[100, 103]).reset_index(drop=True)


def one_site(rows, name="north"):
    return rows[rows.site == name].drop(columns="site").reset_index(drop=True)


def monitor(*arguments, **options):
    result = CliRunner().invoke(cli, ["monitor", *map(str, arguments)], **options)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_stream_a_fleet_and_kept_states_agree_with_run(model, rows):
    site = one_site(rows)[:25]
    expected = model.run(site, series="north")
    stream, fleet = model.stream("north"), model.streams(2, series=["elsewhere", "north"])
    state, steps = np.zeros((1, model.info.state_size)), {"stream": [], "fleet": [], "kept": []}
    for row, ahead in zip(site.to_dict("records"), rows_ahead(site), strict=True):
        steps["stream"].append(stream.step(row, row, ahead=ahead, time=row["time"]))
        one, two = pd.DataFrame([row]), pd.DataFrame([row, row])
        both = fleet.step(two, two, ahead=[ahead, ahead], time=row["time"])
        steps["fleet"].append(both.take(1))
        step, state = model.step(
            one, one, state=state, ahead=[ahead], time=one.time, series="north"
        )
        steps["kept"].append(step.take(0))
    assert expected.ready.sum() > 15 and not expected.ready[-HORIZON:].any()
    for found in steps.values():
        assert_same(stack(found), expected)
        for read in (
            lambda step: step.expected_gain,
            lambda step: step.surprise,
            lambda step: step.quantile(0.9),
            lambda step: step.chance_above(1),
        ):
            np.testing.assert_allclose([*map(read, found)], read(expected), rtol=2e-3, atol=2e-3)
    general = model.run(site)
    assert np.nanmax(abs(general.prediction - expected.prediction)) > 1e-3


def test_the_graphs_gain_is_that_of_its_stages(model, rows):
    steps = model.run(one_site(rows), series="north")
    outcomes = steps.target[1:, None]
    before = steps.take(slice(-1)).by_stages()
    ratio = before.distribution.log_prob(outcomes) - before.baseline_distribution.log_prob(outcomes)
    scored = np.isfinite(steps.gain[1:])
    assert scored.sum() > 30
    np.testing.assert_allclose(
        ratio[scored, 0].sum(-1), steps.gain[1:][scored], atol=TOLERANCES["gain"]
    )
    assert (np.isfinite(steps.surprise) == np.isfinite(steps.gain)).all()
    assert (steps.expected_gain[steps.ready] >= 0).all()


def test_quantiles_stay_in_each_kinds_range(model, rows):
    steps = model.run(rows)
    _, flow, calls, sky, wind = np.moveaxis(steps.quantile([0.01, 0.99])[:, steps.ready], -1, 0)
    assert (flow >= 0).all() and (calls >= 0).all() and (calls % 1 == 0).all()
    assert {*sky.flat} <= {0, 1, 2} and ((wind >= 0) & (wind <= 360)).all()
    chances = steps.chances()
    likeliest = np.argmax([*chances.values()], 0)
    assert [*chances] == ["clear", "cloud", "storm"]
    assert (likeliest == steps.prediction[..., 3])[steps.ready].all()


@pytest.mark.parametrize("order", ["interleaved", "shuffled", "newest first"])
def test_run_scores_each_series_by_itself_in_the_tables_order(model, rows, order):
    table = {"interleaved": rows, "shuffled": rows.sample(frac=1, random_state=0)}.get(
        order, rows[::-1]
    )
    steps = model.run(table)
    for name in rows.site.unique():
        own = np.flatnonzero(table.site == name)[np.argsort(table.time[table.site == name].values)]
        assert_same(steps.take(own), model.run(one_site(rows, name), series=name))


def test_a_blank_row_of_a_long_table_keeps_its_place(model, rows):
    table = rows.reindex([*range(30), -1, *range(30, 90)])
    readings = teb.Monitor(model).run(table)
    assert len(readings.step) == 91 and not readings.ready[30]
    assert_same(readings.take(np.arange(91) != 30), model.run(rows[:90]))


def test_a_monitor_takes_dicts_or_chunks_and_carries_on_from_a_snapshot(model, rows):
    expected = teb.Monitor(model).run(rows)
    watcher, dicts = teb.Monitor(model), as_dicts(rows)
    ahead = [row["ahead"]["sun"] for row in dicts]
    first = watcher.run(rows[:50], ahead=np.array(ahead[:50], float))
    restored = teb.Monitor(model)
    restored.restore(watcher.snapshot())
    rest = [restored.step(row) for row in dicts[50:]]
    assert_same(first, expected.take(slice(50)))
    assert_same(stack(rest), expected.take(slice(50, None)))
    assert [(r.series, r.step) for r in rest] == [*zip(rows.site, expected.step, strict=True)][50:]
    with pytest.raises(teb.TebError, match="several series"):
        restored.step({key: cell for key, cell in dicts[0].items() if key != "site"})


@pytest.mark.parametrize("way", [lookahead.from_file, lookahead.from_pipe])
@pytest.mark.parametrize("size", [1, 7])
def test_values_ahead_reach_across_chunks(model, rows, way, size):
    whole = read_as(rows, model.schema)
    whole = whole[np.argsort(whole.place, kind="stable")]
    whole = replace(whole, values=whole.values | {"row": np.arange(len(whole))})
    chunks = [*way((whole[i : i + size] for i in range(0, len(whole), size)), model.schema)]
    order, ahead = (np.concatenate([c.values[name] for c in chunks]) for name in ("row", "ahead"))
    np.testing.assert_equal(ahead, model.extras.added_to(whole).values["ahead"][order])
    assert sorted(order) == [*range(len(whole))]
    assert way is lookahead.from_pipe or (np.diff(order) == 1).all()
    assert (np.diff(order[Grouping(whole[order]).order]) > 0).sum() >= len(rows) - 3


def test_the_command_equals_a_monitor_for_each_series(model, sites_model, rows, tmp_path):
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    lines = monitor(sites_model, file, "--quantile", 0.05, "--quantile", 0.5, "--above", 2)
    assert [line["series"] for line in lines] == [*rows.site]
    for name in rows.site.unique():
        own = [line for line in lines if line["series"] == name]
        alone = teb.Monitor(model, series=name).run(one_site(rows, name))
        assert [line["step"] for line in own] == alone.step.tolist()
        for found, wanted in (
            ([line["prediction"] for line in own], alone.prediction),
            ([line["surprise"] for line in own], alone.surprise),
            ([line["expected_gain"] for line in own], alone.expected_gain),
            ([line["quantiles"]["0.05"] for line in own], alone.quantile(0.05)),
            ([line["above"]["2"] for line in own], alone.chance_above(2)),
            ([line["chances"]["sky"]["storm"] for line in own], alone.chances()["storm"]),
        ):
            np.testing.assert_allclose(np.array(found, float), wanted, rtol=2e-3, atol=2e-3)
    brief = monitor(sites_model, file, "--scores-only")[-1]
    assert " ".join(brief) == (
        "series step time expected_gain surprise kl gain ready "
        "expected_gain_by_source gain_by_source alarm alarm_columns alarms"
    )


def test_frames_and_plain_values(model, rows):
    readings = teb.Monitor(model).run(rows)
    frame = readings.to_frame(quantiles=[0.9])
    assert [*frame.series] == [*rows.site] and len(frame.columns) == 18 + 4 * HORIZON * len(TARGETS)
    np.testing.assert_equal(frame["prediction_flow_lead_2"].values, readings.prediction[:, 1, 1])
    np.testing.assert_equal(
        frame["quantile_0.9_level_lead_1"].values, readings.quantile(0.9)[:, 0, 0]
    )
    watcher = teb.Monitor(model)
    first, *_, last = (watcher.step(row) for row in as_dicts(rows)[:40])
    assert json.loads(json.dumps(first.to_dict(), allow_nan=False))["kl"] is None
    assert last.to_dict()["time"] == rows.time[39].isoformat() and len(last.to_frame()) == 1
    assert pickle.loads(pickle.dumps(last)).surprise == last.to_dict()["surprise"] >= 0


@pytest.mark.parametrize("limits", [None, "high", {"flow": 3}, [[1, 2]], [1, [2]]])
def test_a_frame_refuses_limits_that_are_no_list_of_numbers(limits):
    step = teb.load(FORMAT_1).stream().step([0, 0], 0, 0)
    with pytest.raises(teb.TebError, match=r"above.* takes a number or a list"):
        step.to_frame(above=limits)


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"time": "2024-01-01"}, "next 2 values of sun"),
        ({"ahead": [1, 2]}, "has a calendar"),
        ({"ahead": [1, 2, 3], "time": "2024-01-01"}, "shape"),
        ({"ahead": {"rain": [1, 2]}, "time": "2024-01-01"}, "lacks 'sun'"),
        ({"ahead": [1, 2], "time": 5}, "not a time"),
    ],
)
def test_a_missing_extra_is_refused_and_changes_nothing(model, rows, extras, message):
    stream, row = model.stream(), rows.iloc[0]
    with pytest.raises(teb.TebError, match=message):
        stream.step(row, row, **extras)
    assert not stream.get_state().any()


def test_a_format_1_file_says_what_it_lacks(tmp_path):
    steps = teb.load(FORMAT_1).run(ROWS)
    for read in (lambda: steps.quantile(0.5), lambda: steps.expected_gain, lambda: steps.surprise):
        with pytest.raises(teb.TebError, match="export its head again"):
            read()
    assert " ".join(steps.to_dict()) == "prediction scale baseline kl gain ready"
    refused = CliRunner().invoke(cli, ["monitor", str(FORMAT_1), "-", "--above", "1"])
    assert refused.exit_code and "export its head again" in f"{refused.exception}{refused.output}"


def test_frames_have_what_follows_from_their_mean_and_scale(frame_model):
    model = teb.load(frame_model)
    steps = model.run(**random_rows(model.schema, 8))
    assert steps.ready.any()
    moved = ((steps.prediction - steps.baseline)[:, 0] ** 2).reshape(8, -1).sum(1) / (2 * 0.1)
    np.testing.assert_allclose(steps.expected_gain, moved, rtol=1e-4)
    np.testing.assert_allclose(
        steps.quantile(0.975), steps.prediction + 1.96 * steps.scale, atol=1e-4
    )
    with pytest.raises(teb.TebError, match="no `surprise`"):
        _ = steps.surprise


def test_the_live_view_draws_one_series_with_its_band(model, rows):
    recording = read_as(rows, model.schema)
    readings, tally, screen = teb.Monitor(model).run(recording), Tally(), io.StringIO()
    view, shown = View(model.info, tally, "south"), slice(-HORIZON)
    tally.add(readings.take(shown))
    view.add(recording[recording.is_own()][shown], readings.take(shown))
    Console(file=screen, width=120, height=24).print(view)
    low, high = readings.quantile([0.05, 0.95])[:, -HORIZON - 1, 0, 0]
    for text in ("south  step", f"90%: {low:.4g} to {high:.4g}", "expected_gain", "of 3 series"):
        assert text in screen.getvalue()


def test_a_feed_of_several_series_answers_each_bad_line(sites, sites_model):
    header, *lines = sites.groupby("site").head(40).to_csv(index=False).splitlines()
    site = lines[20].split(",")[list(sites).index("site")]
    lines[20] += ",one cell more"
    lines.insert(10, "WARN lost the sensor")
    result = CliRunner().invoke(
        cli, ["monitor", str(sites_model), "-"], "\n".join([header, *lines])
    )
    answers = [json.loads(line) for line in result.stdout.splitlines()]
    bad = {answer["series"]: answer for answer in answers if "error" in answer}
    assert len(answers) == len(lines) and bad.keys() == {None, site}
    assert bad[None]["step"] is None and bad[site]["step"] and not bad[site]["ready"]
    assert result.exit_code == 0 and "Bad lines: 2." in result.stderr
