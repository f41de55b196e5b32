"""TENE and ITENE against known answers, and the `estimate` command."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from series_samples import sites, trials

import teb_deploy as teb
from teb_deploy.cli import cli
from teb_deploy.data.table.reading import from_arrays, read_recording
from teb_deploy.estimators.classifiers import conditional_information
from teb_deploy.estimators.features import with_steps_for_levels
from teb_deploy.estimators.folds import Folds
from teb_deploy.estimators.variables import Variables


def noise(streams, rows=1000):
    return np.random.default_rng(7).standard_normal((streams, rows))


def test_only_a_learned_channel_finds_that_xor_with_a_shared_bit_is_synergy():
    rng = np.random.default_rng(7)
    fast, slow = rng.integers(2, size=3000), (rng.random(3000) < 0.03).cumsum() % 2
    source, target = (np.column_stack([b, slow]) for b in (fast, np.roll(fast, 1).cumsum() % 2))
    result = teb.estimate(source=source, target=target, method="itene", history=1)
    assert result.transfer_entropy == pytest.approx(math.log(2), abs=0.05)
    assert result.intrinsic < 0.1
    assert result.intrinsic + result.synergistic == pytest.approx(result.transfer_entropy)


def test_the_command_finds_a_copied_class_intrinsic_and_draws_it(tmp_path, monkeypatch):
    monkeypatch.setattr("teb_deploy.estimators.tene._STEPS", 150)  # a copy is learned at once
    state = np.random.default_rng(7).integers(2, size=600)
    name, picture = "$\\valve\x1b$", tmp_path / "parts.png"
    text = pd.DataFrame({name: np.array(["open", "shut"])[state], "flow": np.roll(state, 1)})
    line = ["estimate", "-", "--source", "1", "--target", "flow", "--method", "itene", "--bits"]
    line += ["--plot", str(picture)]
    shown = CliRunner().invoke(cli, line, text.to_csv(index=False), catch_exceptions=False).stdout
    heading, total, intrinsic, *_ = shown.splitlines()
    assert heading == "Information from $\\valve\\x1b$ to flow, in bits a step:"
    assert float(total.split()[2]) == pytest.approx(1, abs=0.08)
    assert float(intrinsic.split()[1]) == pytest.approx(1, abs=0.08)
    drawn = picture.read_bytes()
    assert drawn.startswith(b"\x89PNG")
    assert "--force" in CliRunner().invoke(cli, line, text.to_csv(index=False)).stderr
    assert picture.read_bytes() == drawn


def test_prices_are_read_by_their_steps_and_both_directions_are_named(tmp_path):
    lead, own = noise(2, 2000)
    prices = pd.DataFrame({"a": lead.cumsum(), "b": (np.roll(lead, 1) + own).cumsum()})
    prices.to_csv(tmp_path / "prices.csv", index=False)
    line = ["estimate", str(tmp_path / "prices.csv"), "--source", "a", "--target", "b"]
    run = CliRunner().invoke(cli, [*line, "--both", "--json"], catch_exceptions=False)
    ahead = json.loads(run.stdout)
    assert "'a', 'b'" in run.stderr
    assert ahead["transfer_entropy"] == pytest.approx(math.log(2) / 2, abs=0.06)
    assert 0 < ahead["spread"]["transfer_entropy"] < 0.1
    assert (ahead["unit"], ahead["reverse"]["direction"]) == ("nats", "from b to a")
    assert ahead["reverse"]["transfer_entropy"] < 0.02


def test_a_source_that_only_echoes_a_smooth_target_or_a_given_column_tells_nothing():
    shocks, blur, driver = noise(3)
    target = pd.Series(shocks + np.roll(driver, 1)).ewm(alpha=0.1).mean().to_numpy()
    source = np.column_stack([target + 0.01 * blur, driver + 0.3 * np.roll(blur, 500)])
    result = teb.estimate(source=source, target=target, given=driver, history=1)
    assert result.transfer_entropy < 0.02


def test_the_memories_are_separate_and_units_do_not_matter():
    source, target = noise(2)
    first, second = (
        Variables.of(from_arrays(source=scale * source + shift, target=target * scale), 3, 2)
        for scale, shift in ((1, 0), (1e-9, 1e-5))
    )
    assert (first.source.shape, first.past.shape) == ((997, 3), (997, 2))
    assert (first.past[1:, 0] == first.future[:-1, 0]).all()
    assert (np.argsort(first.source[:, 0]) == np.argsort(source[2:-1])).all()
    for name in ("source", "future", "past"):
        np.testing.assert_allclose(getattr(first, name), getattr(second, name), atol=1e-6)


def test_equal_steps_of_a_price_stay_equal():
    ticks = np.sign(noise(2)) + 0.5
    prices = from_arrays(source=100 + 0.01 * ticks[0].cumsum(), target=0.01 * ticks[1].cumsum())
    steps = with_steps_for_levels(prices)[0].values["source"][1:]
    assert len(np.unique(steps)) == 2


@pytest.mark.parametrize("span", [2, 9, 40])
def test_no_held_out_window_shares_a_row_with_a_training_window(span):
    ends = np.flatnonzero(np.random.default_rng(span).random(1500) < 0.8)
    folds = Folds.of(ends, span, ends / 1500)
    for train, validation, test in zip(folds.train, folds.validation, folds.test, strict=True):
        seen = ends[torch.cat([train, validation])]
        assert abs(ends[test][:, None] - seen).min() >= span
    tested = torch.cat(folds.test)
    assert len(tested.unique()) == len(tested) > 0.8 * len(ends)


def test_exact_ratios_give_the_mutual_information_and_a_wild_one_cannot_move_it():
    source, own = torch.as_tensor(noise(2, 1500))
    target = 0.6 * source + 0.8 * own
    exact = target**2 / 2 - (target - 0.6 * source[:, None]) ** 2 / 1.28 - math.log(0.8)
    odds = torch.stack([exact, torch.zeros_like(exact)])[:, None]
    clean = conditional_information(odds, 1500).item()
    assert clean == pytest.approx(exact.diagonal().mean().item(), abs=0.01)
    odds[0, 0, 0, 1], odds[0, 0, 2, 2] = 1000, -1000
    assert conditional_information(odds, 1500).item() == pytest.approx(clean, abs=0.005)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "ksg"}, "tene or itene"),
        ({"source_history": 0}, "source_history"),
        ({"target_history": 200}, "over the limit"),
        ({"history": 60}, "Too few rows"),
        ({"plot": "parts.txt"}, ".png"),
    ],
)
def test_mistakes_are_named(settings, message):
    source, target = noise(2)
    with pytest.raises(teb.TebError, match=message):
        teb.estimate(source=source, target=target, **settings)


def test_a_short_table_is_told_only_what_can_help(capsys):
    source, target = noise(2, 100).cumsum(1)
    with pytest.raises(teb.TebError, match=r"it takes 200\. Give more rows\.$"):
        teb.estimate(source=source, target=target, history=1)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("table", "truth"),
    [
        (sites(rows=700), math.log(2) / 2),
        (sites(rows=700, link=0), 0),
        (trials(), math.log(2) / 2),
        (trials(link=0, sizes=10), 0),
    ],
    ids=["sites", "unlinked sites", "trials", "unlinked trials of many sizes"],
)
def test_series_are_pooled_without_telling_of_each_other(table, truth, capsys):
    result = teb.estimate(table, source="x", target="y", history=1)
    assert result.transfer_entropy == pytest.approx(truth, abs=0.05 if truth else 0.01)
    assert result.windows == len(table) - table.get("site", table.get("trial")).nunique()
    assert "drifts" not in capsys.readouterr().err


def test_drift_is_judged_and_steps_are_taken_within_each_series():
    table = sites()
    table["y"] = table.groupby("site").y.cumsum()
    steps, names = with_steps_for_levels(read_recording(table, source=["x"], target=["y"]))
    by_site = steps.values["target"].reshape(3, -1)
    assert names == ["y"] and np.isnan(by_site[:, 0]).all()
    assert by_site[:, 1:].mean(1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(("table", "shared"), [(sites(), "date"), (trials(), "trial")])
def test_a_date_or_a_trial_lies_in_one_part_of_a_repeat(table, shared):
    variables = Variables.of(read_recording(table, source=["x"], target=["y"]), 2, 2)
    folds = Folds.of(variables.ends, variables.span, variables.position)
    labels = table[shared].to_numpy()[variables.ends]
    for train, test in zip(folds.train, folds.test, strict=True):
        assert len(test) > len(labels) / 6 and not set(labels[train]) & set(labels[test])


def test_series_too_short_to_cut_are_refused():
    with pytest.raises(teb.TebError, match="series are too short"):
        teb.estimate(trials(count=9, steps=35), source="x", target="y", history=8)


def test_an_angle_informs_a_class():
    turns = noise(1, 2000)[0].cumsum()
    is_northerly = np.roll(np.cos(turns) > 0, 1)
    table = pd.DataFrame({"wind": np.degrees(turns) % 360, "air": np.where(is_northerly, "a", "b")})
    stay = np.mean(is_northerly[1:] == is_northerly[:-1])
    result = teb.estimate(table, source="wind", target="air", kind={"wind": "angle"}, history=1)
    entropy = -stay * math.log(stay) - (1 - stay) * math.log(1 - stay)
    assert result.transfer_entropy == pytest.approx(entropy, abs=0.08)
