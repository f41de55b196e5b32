"""`unusual` and `no_data` from calibration to the monitor, with a forecaster that is exact."""

from dataclasses import replace

import numpy as np
import pytest
from alarm_support import alarms_on
from report_support import Case

from teb_deploy import TebError
from teb_deploy.answers.alarms.columns import watched_values
from teb_deploy.data.recording import Recording
from teb_deploy.evidence.arming import MOST_IN_ALARM, arm
from teb_deploy.evidence.replay import replay_alarms
from teb_deploy.evidence.thresholds import first_thresholds, surprise_levels
from teb_deploy.evidence.usual import with_usual_values
from teb_deploy.schema import Column, Schema, Signal, Thresholds

QUIET = Thresholds(link_lost=None, gain_clip=2.5, surge=50, surge_release=20)
SCHEMA = Schema(
    source=Signal.of(Column("x", missing=(-999,))), target=Signal.of(Column("y")), history=4
)


def recording_of(target, source=None, series=None, schema=SCHEMA):
    rows = len(target)
    source = np.random.default_rng(9).normal(size=rows) if source is None else source
    values = {"source": np.reshape(source, (rows, 1)), "target": np.array(target)}
    values["target"] = values["target"].reshape(rows, *schema.target.shape)
    names = () if series is None else tuple(map(str, np.unique(series)))
    return Recording(schema, values, np.zeros(rows, bool), None, series, names)


def follow(thresholds, rows, gain=0.0, surprise=0.0, series=None):
    values = watched_values(rows.layout, rows.values)
    return alarms_on(rows.layout, thresholds, values, 0.0, gain, surprise, series)


def rows_in(active, alarm):
    return np.flatnonzero([alarm in each for each in active])


def noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=rows)


def usual(rows):
    return with_usual_values(QUIET, rows.layout, rows, is_linked=False)


HEALTHY = {
    "noise": lambda e, t: e,
    "price": lambda e, t: 100 * np.exp(np.cumsum(e) / 100),
    "meter": lambda e, t: np.cumsum(abs(e)),
    "seasons": lambda e, t: 5 * np.sin(t / 100) + 3 * np.sin(t / 4) + e,
    "growth under a cycle": lambda e, t: t / 300 + 8 * np.sin(t / 4) + e,
    "counts": lambda e, t: np.floor(np.exp(e)),
}


@pytest.mark.parametrize("process", HEALTHY)
def test_healthy_targets_stay_quiet_for_four_times_as_long_as_their_record(process):
    shares = []
    for seed in range(6):
        rows = recording_of(HEALTHY[process](noise(7500, seed), np.arange(7500)))
        shares.append(np.mean([*map(bool, follow(usual(rows[:1500]), rows[1500:]))]))
    assert max(shares) < 0.005


def test_a_shift_is_unusual_and_no_lost_link_and_clears():
    thresholds = replace(usual(recording_of(noise(1000))), link_lost=10)
    is_shifted = np.repeat([False, True, False], 100)
    rows = recording_of(noise(300, 1) + 6 * is_shifted)
    active = follow(thresholds, rows, gain=np.where(is_shifted, -5, 0.5))
    unusual = rows_in(active, "unusual")
    assert 100 < unusual[0] < 110 and 200 < unusual[-1] < 220
    assert active[110:200] == [{"unusual": ("y",)}] * 90 and not any(active[220:])


@pytest.mark.parametrize("is_linked", [True, False])
def test_a_source_that_leaves_its_range_is_a_surge_if_it_has_a_link(is_linked):
    healthy = recording_of(noise(1000))
    thresholds = with_usual_values(QUIET, SCHEMA, healthy, is_linked=is_linked)
    active = follow(thresholds, recording_of(noise(30), 6 + noise(30, 1)))
    assert active[-1] == ({"surge": ("x",)} if is_linked else {})


def test_one_wild_value_does_not_leave_the_range():
    rows = recording_of(np.where(np.arange(100) == 50, 1e6, noise(100)))
    assert not any(follow(usual(recording_of(noise(1000))), rows))


@pytest.mark.parametrize(
    ("value", "rows_to_raise"), [(np.nan, 3), (-999, 3), (np.inf, 3), (0.5, 6)]
)
def test_a_blank_or_frozen_column_is_named_until_it_moves_again(value, rows_to_raise):
    source = noise(60, 2)
    source[20:40] = value
    active = follow(usual(recording_of(noise(500))), recording_of(noise(60), source))
    assert list(rows_in(active, "no_data")) == list(range(19 + rows_to_raise, 40))
    assert active[39] == {"no_data": ("x",)}


@pytest.mark.parametrize(("value", "is_still_lost"), [(0.0, False), (np.nan, True)])
def test_a_frozen_target_ends_link_lost_and_a_blank_one_does_not(value, is_still_lost):
    thresholds = replace(usual(recording_of(noise(500))), link_lost=10)
    target, gain = noise(60, 1), np.zeros(60)
    target[20:40], gain[15:25] = value, -5
    active = follow(thresholds, recording_of(target), gain)
    assert "link_lost" in active[20] and ("link_lost" in active[-1]) == is_still_lost


@pytest.mark.parametrize(
    "blank", [np.arange(100) % 3 == 0, np.arange(100) < 60], ids=["stray", "outage"]
)
def test_misses_after_a_blank_are_not_held_against_the_stream(blank):
    watched = {"link_lost": 10, "surprise": (12.0,), "surprise_allowance": (2.0,)}
    thresholds = replace(usual(recording_of(noise(500))), **watched)
    missed = np.append(False, blank[:-1])
    scores = np.where(missed, -9, 0.5), np.where(missed, 9, 1)
    healthy, gapped = noise(100, 2), np.where(blank, np.nan, noise(100, 2))
    for source, is_raised in ((gapped, False), (healthy, True)):
        active = follow(thresholds, recording_of(noise(100), source), *scores)
        assert [len(rows_in(active, each)) > 0 for each in ("link_lost", "unusual")] == [
            is_raised
        ] * 2


def test_columns_that_never_come_together_can_still_lose_their_link():
    def at_two_rates(rows):
        source = np.where(np.arange(rows) % 8 == 0, noise(rows, 2), np.nan)
        return recording_of(np.where(np.arange(rows) % 8 == 0, np.nan, noise(rows)), source)

    thresholds = replace(usual(at_two_rates(800)), link_lost=10)
    assert "link_lost" in follow(thresholds, at_two_rates(16), gain=-5)[-1]


def test_limits_follow_what_healthy_columns_did():
    target, source = noise(1000), noise(1000, 1)
    target[100:120] = 0
    source[np.arange(1000) % 100 < 4] = source[500:700] = np.nan  # routine gaps, and an outage
    thresholds = usual(recording_of(target, source))
    assert (thresholds.blank_rows, thresholds.frozen_rows) == ((9, 3), (6, 59))
    set_point = np.repeat([1.0, 2.0, 1.0, 3.0], 250)
    assert usual(recording_of(target, set_point)).frozen_rows[0] is None


@pytest.mark.parametrize("known", [("0", "1"), ()])
def test_series_of_different_sizes_are_held_only_to_their_own_range(known):
    schema, series = replace(SCHEMA, known_series=known), np.repeat([0, 1], 600)
    thresholds = usual(recording_of((10 + noise(1200)) * 100**series, None, series, schema))
    small = recording_of(10 + noise(100, 1), schema=schema)
    assert not any(follow(thresholds, small, series="0"))
    assert not any(follow(thresholds, recording_of(1e6 + noise(100), schema=schema), series="new"))
    assert any(follow(thresholds, small, series="1")) == bool(known)


@pytest.mark.parametrize("column", [Column("y", tuple("abc")), Column("y", kind="angle")])
def test_classes_and_angles_have_no_range_but_can_freeze(column):
    schema, values = SCHEMA.with_column(column), np.random.default_rng(0).integers(3, size=900)
    thresholds = usual(recording_of(values.astype(float), schema=schema))
    active = follow(thresholds, recording_of(np.full(40, 2.0), schema=schema))
    assert not thresholds.usual_ranges and active[-1] == {"no_data": ("y",)}


def test_a_frame_that_stands_still_is_told_from_one_whose_dot_moves():
    schema = replace(SCHEMA, target=Signal((1, 4, 4)), dtype="float32")
    frames = np.eye(16, dtype=np.float32)[np.arange(300) % 16]
    thresholds = usual(recording_of(frames, schema=schema))
    frames[280:] = frames[280]
    active = follow(thresholds, recording_of(frames, schema=schema))
    assert not any(active[:280]) and active[-1]["no_data"] == ("target",)


def test_surprise_is_quiet_on_sound_forecasts_and_catches_errors_three_times_the_size():
    from scipy.special import ndtr

    def surprise(errors):
        return -np.log(2 * ndtr(-abs(errors)))

    levels, allowances = surprise_levels([surprise(noise(400))[:, None]])
    thresholds = replace(QUIET, surprise=levels, surprise_allowance=allowances)
    errors = noise(20_200, 1)
    errors[20_000:20_100] *= 3
    unusual = rows_in(
        follow(thresholds, recording_of(errors), surprise=surprise(errors)), "unusual"
    )
    assert np.sum(unusual < 20_000) < 40 and 20_015 in unusual and unusual[-1] < 20_150


@pytest.mark.parametrize("span", [{"history": 100}, {"history": 400, "recent": 100}])
def test_forecasts_that_rest_on_a_fault_do_not_prolong_its_alarm(span):
    schema = replace(SCHEMA, **span)
    thresholds = usual(recording_of(noise(500), schema=schema))
    thresholds = replace(thresholds, surprise=(12.0,), surprise_allowance=(2.0,))
    rows = recording_of(np.append(np.zeros(20), noise(150)), schema=schema)
    active = follow(thresholds, rows, surprise=9.0)
    assert not any(active[26:120]) and "unusual" in active[125]


@pytest.mark.parametrize("is_linked", [True, False])
@pytest.mark.parametrize("coupling", [0.0, 1.0])
def test_link_lost_needs_a_link_and_its_gains_and_no_alarm_is_noisy(coupling, is_linked):
    case = Case(coupling=coupling, unlinked=slice(300, 340), series=2, rows=1200)
    trace = case.evaluation().trace
    thresholds, replay = arm(case.schema, case.recording, trace, is_linked=is_linked)
    assert replay == replay_alarms(trace, thresholds, case.recording)
    figures = replay.figures()
    unarmed = set() if is_linked and coupling else {"link_lost"}
    assert set(figures) - set(thresholds.armed) == unarmed
    assert max(each.share for each in figures.values()) <= MOST_IN_ALARM


def test_a_link_that_the_next_step_does_not_show_leaves_link_lost_unarmed():
    assert first_thresholds(np.zeros(2000), [0.1 * noise(2000)]).link_lost is None


def test_a_series_without_the_link_of_the_others_is_armed_against_clear_harm():
    thresholds = first_thresholds(np.zeros(4000), [0.1 * noise(2000), 0.3 + 0.1 * noise(2000, 2)])
    gain = np.append(0.1 * noise(20_000, 1), np.full(200, -0.5))
    lost = rows_in(follow(thresholds, recording_of(gain), gain), "link_lost")
    assert lost[0] > 20_000


def test_more_sensitivity_raises_every_alarm_sooner():
    thresholds = replace(usual(recording_of(noise(500))), link_lost=10)
    ramp = recording_of(np.arange(200) / 40, np.zeros(200))
    for alarm, rows in (
        ("no_data", ramp),
        ("unusual", ramp),
        ("link_lost", recording_of(noise(99))),
    ):
        delays = [
            rows_in(follow(thresholds.with_sensitivity(each), rows, gain=-0.5), alarm)[0]
            for each in (2, 1, 0.5)
        ]
        assert delays[0] < delays[1] < delays[2]
    for refused in (0, -1, np.nan, np.inf, "high"):
        with pytest.raises(TebError, match="sensitivity"):
            thresholds.with_sensitivity(refused)


def test_frames_far_from_zero_are_frozen_only_when_they_repeat():
    frame = Signal((1, 28, 28))
    schema = Schema(source=frame, target=frame, dtype="float32", history=2)
    frames = (
        (101_325 + 0.1 * noise(2 * 900 * frame.size)).astype("f4").reshape(2, 900, *frame.shape)
    )
    frames[1, 880:] = frames[1, 880]
    rows = Recording(schema, dict(zip(schema.signals, frames, strict=True)), np.zeros(900, bool))
    active = follow(usual(rows[:400]), rows)
    assert rows_in(active, "no_data").tolist() == [*range(885, 900)]
    assert not any(active[:885])


def test_the_largest_number_is_a_value_and_no_blank():
    target = noise(900)
    target[800:804] = -np.finfo(float).max
    rows = recording_of(target)
    active = follow(usual(rows[:700]), rows)
    assert len(rows_in(active, "unusual")) and not len(rows_in(active, "no_data"))
