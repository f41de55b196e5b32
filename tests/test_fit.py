"""`fit`, `train_head` and `evaluate` on tables, against known answers."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import coupled_table
from scipy import signal

import teb_deploy as teb
from teb_deploy.data.table.reading import from_arrays
from teb_deploy.evidence.agreement import _evened
from teb_deploy.runtime import offline
from teb_deploy.train.table.planning import Plan


@pytest.fixture
def trained(tmp_path):
    """`fit` on arrays, without the export that other tests cover."""
    folders = (tmp_path / str(number) for number in count())

    def fit(source, target, history=1, **options):
        options |= {"history": history, "export": False, "output": next(folders)}
        return teb.fit(source=source, target=target, **options)

    return fit


def noise(rows, count=2, seed=0):
    return np.random.default_rng(seed).standard_normal((count, rows))


def test_a_linear_link_is_found_at_its_true_size(table_fit):
    rest = 0.3**2 * 2 / 3 + 0.4**2  # the valve and the noise
    assert table_fit.verdict == "transfer"
    assert table_fit.transfer_entropy == pytest.approx(0.5 * np.log(1 + 1 / rest), abs=0.15)
    assert table_fit.interval[0] < table_fit.transfer_entropy < table_fit.interval[1]
    assert table_fit.rmse["model"] == pytest.approx(np.sqrt(rest), rel=0.15)
    assert (table_fit.rows, len(table_fit.forward.row)) == (897, 180)


def test_the_errors_are_those_of_the_last_fifth_and_of_plain_least_squares(table, table_fit):
    flow = table.flow.to_numpy()
    lags = pd.concat([table[["flow", "rain"]].shift(k) for k in (1, 2, 3)], axis=1).assign(one=1)
    weights = np.linalg.lstsq(lags[3:720], flow[3:720])[0]
    forecasts = {
        "model": table_fit.forward.prediction[:, 0],
        "persistence": flow[719:-1],
        "arx": lags[720:].to_numpy() @ weights,
    }
    for name, forecast in forecasts.items():
        expected = np.sqrt(np.mean((forecast - flow[720:]) ** 2))
        assert table_fit.rmse[name] == pytest.approx(expected, rel=1e-4)


def test_the_figures_foretell_what_the_exported_file_does_on_new_rows(table, table_fit):
    assert table_fit.transfer_entropy == pytest.approx(table_fit.trace.gain.mean())
    fresh, model = coupled_table(5000, seed=1), teb.load(table_fit.model)
    later = teb.evaluate(model, fresh)
    assert later.transfer_entropy == pytest.approx(np.nanmean(model.run(fresh).gain), abs=1e-4)
    assert table_fit.interval[0] < later.transfer_entropy < table_fit.interval[1]
    assert later.rmse["model"] == pytest.approx(table_fit.rmse["model"], rel=0.1)


def test_a_weak_link_is_transfer_and_independent_noise_is_not(trained):
    """The link is 0.011 nats, which is less than `none` rules out."""
    for seed in range(2):
        source, shocks = noise(2000, seed=seed)
        weak = trained(source, 0.15 * np.roll(source, 1) + shocks, history=None)
        assert weak.verdict == "transfer"
        assert weak.interval[0] < 0.011 < weak.interval[1]
        assert weak.transfer_entropy == pytest.approx(0.011, abs=0.01)
        unlinked = trained(source, shocks, history=None)
        assert unlinked.verdict == "none" and unlinked.interval[1] < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_a_strong_link_to_a_noisy_gauge_is_transfer(trained, seed):
    """The head reads the level from the source's past, so an idle source throws it far off."""
    rng = np.random.default_rng(seed)
    rain = rng.exponential(4, 400) * (rng.random(400) < 0.4)
    level = 10 + signal.lfilter([0, 1], [1, -0.8], rain)
    result = trained(rain, level + rng.normal(0, 0.15, 400), history=None)
    assert result.verdict == "transfer" and result.transfer_entropy > 1


def test_a_member_that_ignores_the_source_is_not_made_to_move():
    member = np.arange(300) % 3
    move = np.where(member == 0, 0, 3 + noise(300)[0])[:, None, None]
    assert abs(_evened(move - move.mean(), member)[member == 0]).max() < 1e-9


def test_a_short_record_of_noise_rules_out_no_link(trained):
    result = trained(*noise(200))
    assert result.verdict == "inconclusive" and result.interval[1] > 0.02


def test_a_confounder_is_no_source_once_it_is_given(trained):
    cause, first, second = noise(2400, 3)
    echo, target = cause + 0.3 * first, np.roll(cause, 1) + 0.5 * second
    assert trained(echo, target, beta=10).verdict == "transfer"
    assert trained(echo, target, given=cause).verdict == "none"


def test_an_echo_of_a_given_columns_distant_past_is_no_source(trained):
    given, first, second = noise(1500, 3)
    echo, target = np.roll(given, 6) + 0.3 * first, np.roll(given, 12) + second
    result = trained(echo, target, given=given, history=None)
    assert result.verdict != "transfer" and result.rmse["baseline"] < 1.1


def test_an_echo_of_another_target_is_no_source(trained):
    leader, first, second = noise(1500, 3)
    targets = np.column_stack([leader, 3 * np.roll(leader, 5) + second])
    assert trained(np.roll(leader, 3) + 0.3 * first, targets, history=None).verdict != "transfer"


def test_a_head_that_only_mends_the_baseline_of_a_held_target_shows_no_link(trained):
    source, readings = noise(1500)
    result = trained(source, readings[:150].repeat(10), history=None)
    assert result.verdict != "transfer" and abs(result.transfer_entropy) < 0.05


def test_a_few_clear_events_show_a_link_and_a_single_one_rules_out_none(trained):
    (shocks,), source = noise(1500, 1), np.zeros(1500)
    source[700] = 0.7
    assert trained(source, 20 * np.roll(source, 1) + shocks).verdict == "inconclusive"
    source[50::170] = np.linspace(0.5, 1.5, 9)
    assert trained(source, 20 * np.roll(source, 1) + shocks).verdict == "transfer"


def test_a_link_that_the_model_cannot_see_is_not_ruled_out(trained):
    source, shocks = noise(2000)
    result = trained(source, 0.3 * np.roll(source, 20) + shocks, history=2)
    assert result.verdict == "inconclusive" and result.interval[1] > np.log(1.09) / 2


def test_kl_falls_where_the_source_has_no_say(trained):
    source, target = noise(4000)
    for row in range(1, len(target)):
        if target[row - 1] > 0:
            target[row] = 0.9 * source[row - 1] + np.sqrt(1 - 0.9**2) * target[row]
    result = trained(source, target, beta=1)
    kl, is_coupled = result.trace.kl, target[result.trace.row - 1] > 0
    assert kl[~is_coupled].mean() < kl[is_coupled].mean() / 3
    usual = trained(source, target).trace.kl
    assert np.quantile(usual[~is_coupled], 0.9) < np.quantile(usual[is_coupled], 0.1)
    assert result.transfer_entropy == pytest.approx(-np.log(1 - 0.9**2) / 4, abs=0.07)


def test_units_change_no_more_than_a_seed_does(trained):
    source, shocks = noise(850)
    target = np.roll(source, 1) + shocks
    plain, other = trained(source, target, beta=3), trained(source + 1e7, target * 1e-6, beta=3)
    reseeded = trained(source, target, beta=3, seed=1)
    assert other.verdict == plain.verdict == "transfer"
    for figure in ("transfer_entropy", "kl"):
        moved, by_seed = (
            abs(getattr(r, figure) - getattr(plain, figure)) for r in (other, reseeded)
        )
        assert moved <= by_seed
    assert other.rmse["model"] == pytest.approx(plain.rmse["model"] * 1e-6, rel=1e-3)


def test_a_collapsed_head_is_inconclusive_and_names_a_better_beta(trained):
    source, shocks = noise(1200)
    result = trained(source, np.roll(source, 1) + shocks, beta=0.001)
    assert result.verdict == "inconclusive"
    assert "collapsed" in result.reason and "Try beta=" in result.reason


def test_a_head_that_ignores_an_unrelated_source_has_not_collapsed(trained):
    assert trained(*noise(2000), beta=1).verdict == "none"


def test_a_relation_that_flips_is_said_to_make_the_forecast_worse(trained):
    source, shocks = noise(900)
    result = trained(source, np.roll(source, 1) * np.where(np.arange(900) < 720, 1, -1) + shocks)
    assert result.verdict != "none"
    # The head is now wrong, and the forecast has fallen back on the prior.
    assert (
        result.forward.gain.mean() < -0.5 and result.rmse["model"] < 1.1 * result.rmse["baseline"]
    )
    assert "makes the forecast worse" in result.reason


def test_sentinels_are_left_out_and_named(trained, capsys):
    source, shocks = noise(900)
    target = np.roll(source, 1) + shocks
    source[[100, 101, 800]], target[300] = -999, 1e6
    result = trained(source, target)
    assert (result.verdict, result.rows_left_out) == ("transfer", 1)
    assert 300 not in result.trace.row
    assert result.rmse["model"] < 1.2
    notes = capsys.readouterr().err
    assert "'source' holds -999 in 3 rows" in notes
    assert "far outside its usual range, such as 1e+06 at step 300" in notes


def test_a_steep_trend_is_not_taken_for_a_coarse_resolution(trained):
    source, shocks = noise(900)
    meter = np.cumsum(100 + np.roll(source, 1) + shocks)
    assert trained(source, meter, beta=30).transfer_entropy == pytest.approx(0.35, abs=0.15)


def test_slow_on_and_off_stimulation_is_transfer(trained):
    stimulus = np.arange(2400) // 200 % 2
    assert trained(stimulus, 2 * np.roll(stimulus, 1) + noise(2400)[0]).verdict == "transfer"


def test_a_source_that_varies_only_in_the_last_fifth_is_still_tested(trained):
    source, target = noise(900)
    result = trained(source * (np.arange(900) >= 720), target)
    assert result.verdict != "transfer"
    assert result.rmse["model"] == pytest.approx(result.rmse["baseline"], rel=0.05)


def test_constant_and_empty_sources_are_dropped_with_a_note_unless_none_is_left(
    table, tmp_path, capsys
):
    rows = table[:300].assign(stuck=1.0, empty=np.nan)
    fitted = teb.fit(rows, source=["stuck", "rain", "empty"], target="flow", output=tmp_path / "a")
    [line] = [line for line in capsys.readouterr().err.splitlines() if "constant or empty" in line]
    assert "'stuck'" in line and "'empty'" in line and "rain" not in line
    assert fitted.verdict == "transfer"
    assert teb.load(fitted.model).schema.source.names == ("rain",)
    with pytest.raises(teb.TebError, match="'stuck' is constant"):
        teb.fit(rows, source="stuck", target="flow", output=tmp_path / "b")


def test_a_constant_column_of_a_source_array_is_dropped_too(trained, capsys):
    source, shocks = noise(200)
    result = trained(np.column_stack([np.ones(200), source]), np.roll(source, 1) + shocks)
    assert result.verdict == "transfer"
    assert "Left out of the source, as constant or empty" in capsys.readouterr().err


def test_a_short_record_is_scored_on_all_its_rows_but_those_with_a_blank_target(trained):
    source, shocks = noise(150)
    target = np.roll(source, 1) + 0.5 * shocks
    source[130], target[70] = np.nan, np.nan
    result = trained(source, target, history=2)
    assert result.verdict == "transfer"
    assert result.trace.row.tolist() == [*range(2, 70), *range(71, 150)]
    assert (result.rows, result.rows_left_out) == (147, 1)


def test_a_link_that_a_given_slow_season_scales_is_measured(trained):
    source, shocks = noise(4000)
    season = np.sin(np.arange(4000) * np.pi / 1000)
    signal = np.roll(0.5 * (1 + season) * source, 1)
    result = trained(source, signal + shocks, given=season)
    variance = 1 + np.roll(0.5 * (1 + season), 1) ** 2
    exact = (np.log(variance) + (signal + shocks) ** 2 / variance - shocks**2) / 2
    assert result.transfer_entropy == pytest.approx(exact[result.trace.row].mean(), abs=0.05)


def test_independent_random_walks_show_no_transfer(trained):
    assert trained(*noise(1200).cumsum(axis=1), history=None).verdict == "none"


def test_a_gated_link_is_measured_at_its_exact_size(trained):
    """The source acts only after a positive target, so no linear model can find all of it."""
    (source, shocks), strength = noise(4000), 0.9
    target, spread = shocks.copy(), np.sqrt(1 - strength**2)
    exact = np.zeros(4000)
    for t in range(1, 4000):
        if target[t - 1] >= 0:
            target[t] = strength * source[t - 1] + spread * shocks[t]
            exact[t] = (target[t] ** 2 - shocks[t] ** 2) / 2 - np.log(spread)
    result = trained(source, target)
    assert result.transfer_entropy == pytest.approx(exact[result.trace.row].mean(), abs=0.05)
    assert result.expected_gain == pytest.approx(result.transfer_entropy, abs=0.07)


def lags_of(source, target):
    plan = Plan(horizon=1, seed=0, device=torch.device("cpu"))
    return plan.lags_for(from_arrays(source=source, target=target))


@pytest.mark.parametrize(("lag", "older"), [(1, []), (4, []), (40, [39, 40]), (100, [99, 100])])
def test_the_lags_reach_the_sources_and_skip_those_between(lag, older):
    source, shocks = noise(4000)
    lags = lags_of(source, np.roll(source, lag) + shocks)
    assert (lags.source, lags.seasons) == ((*range(8), *older), ())


@pytest.mark.parametrize("period", [24, 288, 365])
def test_a_season_is_found_from_the_rows_alone(period):
    source, shocks, profile = noise(3000, 3)
    assert lags_of(source, np.resize(profile[:period], 3000) + 0.5 * shocks).seasons == (period,)


def test_a_long_season_is_used_in_the_forecast(trained, capsys):
    source, shocks, profile = noise(3000, 3)
    result = trained(source, np.resize(profile[:288], 3000) + 0.3 * shocks, history=None)
    assert "repeats every 288 rows" in capsys.readouterr().err
    assert result.rmse["baseline"] < 0.3 * np.sqrt(2) < result.rmse["ar"] / 2
    assert result.verdict != "transfer"


def test_the_source_that_acts_has_the_highest_figure_and_its_delay(table, mixed_fit):
    for by_source in (mixed_fit.by_source, teb.evaluate(mixed_fit.model, table).by_source):
        assert max(by_source, key=lambda name: by_source[name].transfer_entropy) == "rain"
        assert by_source["rain"].delay == 1


def test_train_head_reuses_a_stored_prior_and_its_columns(table_fit, tmp_path):
    prior = table_fit.folder / "prior"
    head = teb.train_head(coupled_table(seed=1), prior=prior, source="rain", output=tmp_path / "h")
    assert head.config.prior.digest == teb.load(table_fit.model).info.prior_digest
    assert head.config.figures["verdict"] == "transfer"


def test_evaluate_scores_every_row_of_new_data(table_model, tmp_path):
    fresh = coupled_table(seed=2)
    result = teb.evaluate(table_model, fresh, output=tmp_path / "report.html")
    assert (result.verdict, result.rows) == ("transfer", 897)
    assert "Knowing" in (tmp_path / "report.html").read_text(encoding="utf-8")
    unrelated = fresh.assign(rain=coupled_table(seed=3).rain)
    misled = teb.evaluate(table_model, unrelated)
    assert misled.verdict == "none" and misled.interval[1] < 0
    assert "The link that training found is lost on these rows" in misled.reason


def test_evaluate_holds_only_a_part_of_a_long_horizons_forecasts_at_once(tmp_path, monkeypatch):
    source, shocks = noise(3000)
    rows = pd.DataFrame({"x": source, "y": np.roll(source, 1) + shocks})
    options = {"history": 2, "horizon": 32, "prior": "new", "output": tmp_path}
    model = teb.load(teb.fit(rows[:700], source="x", target="y", **options).model)
    monkeypatch.setattr("teb_deploy.evidence.trace._MOST_KEPT_FORECASTS", len(rows))
    monkeypatch.setattr("teb_deploy.evidence.evaluation._MOST_EXPECTED_GAINS", 100)

    def evaluated(part_bytes, replayed_forecasts):
        monkeypatch.setattr(offline, "_PART_BYTES", part_bytes)
        monkeypatch.setattr("teb_deploy.evidence.replay._FORECASTS_AT_ONCE", replayed_forecasts)
        tracemalloc.start()
        try:
            return teb.evaluate(model, rows).figures(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    whole, whole_peak = evaluated(1 << 40, 32 * len(rows))
    parted, parted_peak = evaluated(1 << 19, 32 * 500)
    assert parted == whole and len(whole["by_lead"]) == 32
    assert parted_peak < whole_peak / 3


def test_counts_that_explode_after_long_runs_of_zeros_are_exported(tmp_path):
    rng, days = np.random.default_rng(0), np.arange(600)
    waves = sum(size * np.exp(-(((days - at) / 12) ** 2)) for at, size in ((150, 5e3), (480, 5e4)))
    rows = pd.DataFrame({"cases": rng.poisson(waves), "deaths": rng.poisson(np.roll(waves, 7) / 9)})
    options = {"source": "cases", "target": "deaths", "kind": "deaths=count", "horizon": 7}
    fitted = teb.fit(rows, **options, output=tmp_path)
    assert np.isfinite(fitted.transfer_entropy)
    scores = teb.load(fitted.model).run(rows)
    assert np.isfinite(scores.prediction[3:]).all() and np.isfinite(scores.gain[3:]).all()


def test_fits_in_two_threads_give_what_one_alone_does(table, table_fit, tmp_path):
    def fit(name):
        return teb.fit(table, source="rain", target="flow", history=3, output=tmp_path / name)

    with ThreadPoolExecutor(2) as pool:
        results = [*pool.map(fit, "ab")]
    alone = teb.load(table_fit.model).run(table).prediction
    for result in results:
        np.testing.assert_array_equal(teb.load(result.model).run(table).prediction, alone)


def test_without_an_export_there_is_no_path_to_a_missing_model(trained):
    result = trained(*noise(100))
    assert result.report.exists() and not (result.folder / "model.onnx").exists()
    with pytest.raises(teb.TebError, match=r"no exported model.*export_model"):
        _ = result.model


def test_fit_does_not_import_torchs_compiler(table, tmp_path):
    """That import alone takes longer than a short record's training."""
    table[:200].to_csv(tmp_path / "rows.csv", index=False)
    script = (
        "import sys, teb_deploy as teb\n"
        "result = teb.fit('rows.csv', source='rain', target='flow', output='out')\n"
        "print(result.model.exists(), 'torch._dynamo' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.split() == ["True", "False"]


WIDE = pd.DataFrame(noise(70, 100)).add_prefix("x").rename(columns={"x0": "flow"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"history": 0}, "`history` is a whole number"),
        ({"history": 5000}, "1,024"),
        ({"data": coupled_table(25)}, "Too few rows to train"),
        ({"data": WIDE, "source": "x*", "history": 32}, "limit of 2,048"),
        ({"beta": "nan"}, "`beta` is auto or a number"),
        ({"seed": None}, "`seed` is a whole number"),
        ({"source": []}, "Say which column may inform"),
        ({"max_gap": "5"}, "`max_gap` takes"),
        ({"device": "tpu"}, "no device 'tpu'"),
        ({"histroy": 3}, "no option 'histroy'"),
        ({"source": "snow"}, "wind"),
        ({"prior": "rotmnist-prior"}, "its kind is a task or frames, and here it is a table"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(table, tmp_path, change, message):
    usual = {"data": table, "source": "rain", "target": "flow", "output": tmp_path / "out"}
    with pytest.raises(teb.TebError, match=message):
        teb.fit(**usual | change)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"history": 2}, "its history is 3, and here it is 2"),
        ({"horizon": 2}, "its horizon is 1, and here it is 2"),
        ({"target": ["flow", "level"]}, r"its target is 1 column .* here it is 2 columns"),
    ],
)
def test_a_prior_that_does_not_fit_is_refused(table, table_fit, change, message):
    with pytest.raises(teb.TebError, match=message):
        teb.fit(
            table, **{"source": "rain", "target": "flow"} | change, prior=table_fit.folder / "prior"
        )
