"""A calendar follows the rows' own clock, and is sharp enough for opening hours."""

import asyncio
import json

import numpy as np
import pandas as pd
import pytest
from runtime_rows import assert_same, stack
from server_support import assert_lines, send, service_for
from test_live import monitor as command

import teb_deploy as teb
from teb_deploy.data.calendar import cycles_of
from teb_deploy.data.clock import NO_OFFSET, Moments, clock_seconds, doubt_of
from teb_deploy.data.table.reading import read_recording
from teb_deploy.evidence.idle import idle_source
from teb_deploy.runtime.comparison import probe_extras
from teb_deploy.runtime.extra_inputs import note_once
from teb_deploy.runtime.rows import as_rows

NOISE = 2.0
CLOCKS_CHANGE = pd.Timestamp("2023-03-26 01:00", tz="UTC")


def street(start="2023-01-23", rows=1800, step="h", zone="Europe/Berlin"):
    """An office, which shuts at noon on Friday, and a bakery. They share only the clock."""
    time = pd.date_range(start, periods=rows, freq=step, tz=zone)
    hour, day = time.hour + time.minute / 60, time.day_of_week
    noise = NOISE * np.random.default_rng(0).standard_normal((2, rows))
    office = 50 + 40 * ((hour >= 8) & (hour < np.where(day == 4, 12, 17)) & (day < 5))
    bakery = 20 + 30 * ((hour >= 6) & (hour < 15))
    return pd.DataFrame({"time": time, "bakery": bakery + noise[0], "office": office + noise[1]})


def as_text(rows):
    return rows.assign(time=[time.isoformat() for time in rows.time])


def in_zone(rows, zone):
    return rows.assign(time=rows.time.dt.tz_convert(zone))


def fitted(rows, folder, **options):
    roles = {"source": "bakery", "target": "office"}
    return teb.fit(rows, **roles, calendar=True, prior="new", output=folder, **options)


@pytest.fixture(scope="module")
def winter(tmp_path_factory):
    """It has never seen the clocks change."""
    return fitted(as_text(street(rows=1400)), tmp_path_factory.mktemp("winter"), horizon=3)


@pytest.fixture(scope="module")
def spring():
    """The clocks change in these rows, and two are missing."""
    return street("2023-03-23", 170).drop([110, 111]).reset_index(drop=True)


def test_a_shared_schedule_is_no_transfer(winter):
    assert winter.verdict != "transfer" and abs(winter.transfer_entropy) < 0.02
    assert max(lead.baseline_rmse for lead in winter.by_lead) < 1.15 * NOISE


def test_an_idle_source_keeps_its_hours_and_its_blanks_and_loses_its_news(winter):
    rows = street("2023-03-01")
    rows.loc[100, "bakery"] = np.nan
    by_hours = 20 + 30 * rows.time.dt.hour.between(6, 14)
    schema = teb.load(winter.model).schema
    recording, _ = as_rows(schema, rows, None, None, ahead=None, time=None)
    idle = idle_source(recording, schema)[:, 0]
    np.testing.assert_allclose(idle, by_hours.mask(rows.bakery.isna()), atol=NOISE / 2)


def test_forecasts_stay_as_good_when_the_clocks_change(winter):
    rows = street("2023-03-01")
    readings = teb.Monitor(winter.model).run(rows)
    errors = (rows.office.shift(-1) - readings.prediction[:, 0, 0])[rows.time > CLOCKS_CHANGE]
    assert np.sqrt((errors[:168] ** 2).mean()) < 1.2 * NOISE
    assert not any(readings.alarm)


def test_every_way_in_follows_the_local_clock(winter, spring, tmp_path):
    model, text = teb.load(winter.model), as_text(spring)
    expected = teb.Monitor(model).run(spring)
    assert_same(model.run(text), expected)
    assert_same(
        model.run(spring.assign(time=spring.time.dt.tz_localize(None))[:70]),
        expected.take(slice(70)),
    )
    assert_same(model.run(spring.bakery, spring.office, time=spring.time), expected)
    assert_same(teb.load(winter.model, compile=True).run(spring), expected)
    watcher = teb.Monitor(model)
    assert_same(stack([watcher.step(row) for row in spring.to_dict("records")]), expected)

    text.to_csv(file := tmp_path / "rows.csv", index=False)
    assert_lines(command(winter.model, file), expected)
    assert_lines(command(winter.model, "-", input=file.read_text()), expected)

    async def served():
        return await send(service_for(winter.model), "a", text.to_dict("records"))

    assert_lines(asyncio.run(served()), expected)


def test_utc_is_put_on_the_clock_of_a_model_that_knows_its_zone(spring, tmp_path, capsys):
    model = teb.load(fitted(as_text(street()), tmp_path).model)
    capsys.readouterr()
    assert_same(model.run(in_zone(spring, "UTC")), model.run(spring))
    assert not capsys.readouterr().err


def test_the_checks_of_a_file_say_nothing_of_their_own_times(winter, capsys):
    note_once.cache_clear()
    probe_extras(teb.load(winter.model).info, 2, np.random.default_rng(0))
    assert capsys.readouterr().err == ""


def test_a_model_that_does_not_know_its_zone_says_so_once(winter, spring, capsys):
    note_once.cache_clear()
    rows = as_text(in_zone(spring, "UTC"))[:5]
    for _ in range(2):
        teb.Monitor(winter.model).step(rows.iloc[0].to_dict())
        teb.load(winter.model).run(rows)
    said = "These times are in UTC, and the model was trained on times in UTC+01:00."
    assert capsys.readouterr().err.count(said) == 1

    async def served():
        await send(service_for(winter.model), "a", rows.to_dict("records"))

    asyncio.run(served())
    assert json.loads(capsys.readouterr().err)["message"].startswith(said)


@pytest.mark.parametrize(
    ("zone", "days", "written", "shown", "is_doubted"),
    [
        ("America/New_York", 100, 0, -4, False),
        ("America/New_York", 100, 9, 9, True),  # The model is used in another place.
        ("Asia/Kolkata", 10, 0, 5.5, False),
        ("Europe/London", 100, 0, 1, False),
        ("Europe/London", 10, 1, 1, True),
        ("UTC", 10, -4, 0, False),
        ("UTC", 100, 1, 0, False),
        (None, 10, 2, 2, True),
        (None, 10, NO_OFFSET, 0, False),
        ("Europe/Berlin", 100, NO_OFFSET, 0, True),
    ],
)
def test_which_clock_a_summer_time_is_put_on(zone, days, written, shown, is_doubted):
    clock = read_recording(street(rows=24 * days, zone=zone), target=["office"]).layout.clock
    moment = Moments(np.array("2024-07-01", "M8[us]"), np.array(3600.0 * written))
    assert clock_seconds(clock, moment) - clock_seconds(None, moment) == 3600 * shown
    assert bool(doubt_of(clock, 3600.0 * written)) == is_doubted


def jumps(rows):
    return [jump for c in cycles_of(read_recording(rows, target=["office"])) for jump in c.jumps]


@pytest.mark.parametrize(("step", "rows"), [("1h", 400), ("15min", 8000), ("1min", 30_000)])
def test_opening_hours_are_found_at_any_rate(step, rows):
    half = pd.Timedelta(step) / 2
    found = jumps(street(rows=rows, step=step))
    times = [pd.Timestamp(jump.time, unit="s") + half for jump in found]
    closing = dict.fromkeys(range(4), 17) | {4: 12}
    expected = {(day, hour, 0) for day, last in closing.items() for hour in (8, last)}
    assert {(time.day_of_week, time.hour, time.minute) for time in times} == expected


def test_opening_hours_are_found_on_top_of_a_larger_cycle():
    rows = street()
    assert (
        len(jumps(rows.assign(office=rows.office + 200 * np.sin(rows.time.dt.hour * np.pi / 12))))
        == 10
    )


def test_a_smooth_cycle_has_no_jumps():
    rows = street()
    assert not jumps(rows.assign(office=rows.bakery % 1 + np.exp(np.sin(rows.index * np.pi / 12))))


def test_a_link_from_a_source_with_hours_of_its_own_is_measured_whole(tmp_path):
    rows = street()
    hour = rows.time.dt.hour
    news = rows.bakery - 20 - 30 * ((hour >= 6) & (hour < 15))
    idle = fitted(rows, tmp_path / "idle", export=False).transfer_entropy
    linked = fitted(rows.assign(office=rows.office + 0.5 * news.shift(fill_value=0)), tmp_path)
    assert linked.verdict == "transfer" and abs(idle) < 0.02
    assert linked.transfer_entropy == pytest.approx(np.log1p(0.5**2) / 2, abs=0.035)
