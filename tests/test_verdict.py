"""Means over dependent rows, the rule for a challenger, and the verdict that evidence earns."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import signal, stats

from teb_deploy.evidence.means import Mean, beats
from teb_deploy.evidence.verdict import Evidence, discoveries, holm_levels, judge, judge_horizon
from teb_deploy.schema import Calibration

CALIBRATION = Calibration(beta=1, calibrated=True, thresholds=None, centre={}, spread={})


def evidence(gain, agreement, error=0.002, rows=1000, unlearned=0.0, missed=0.0):
    """`agreement` is in standard errors."""
    gain = Mean(gain, error, 19)
    return Evidence(gain, Mean(agreement, 1, 500), gain, rows, unlearned, True, missed)


@pytest.mark.parametrize("memory", [0, 0.9])
def test_the_interval_covers_the_truth_despite_autocorrelation(memory):
    shocks = np.random.default_rng(0).standard_normal((600, 2000))
    means = [Mean.of(series) for series in signal.lfilter([1], [1, -memory], shocks)]
    assert 0.92 < np.mean([low < 0 < high for low, high in (m.interval for m in means)]) < 0.99
    assert np.mean([mean.p_value < 0.01 for mean in means]) < 0.025


def test_a_mean_of_unrelated_rows_is_students_test():
    values = np.random.default_rng(0).normal(0.2, 1, 50)
    mean, exact = Mean.of(values, block=1), stats.ttest_1samp(values, 0, alternative="greater")
    assert mean.p_value == pytest.approx(exact.pvalue)
    assert mean.interval == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_one_row_shows_nothing():
    assert Mean.of(np.array([5.0])).interval == (-np.inf, np.inf)
    assert not beats(np.array([5.0]))


def test_a_challenger_must_lead_clearly_on_the_same_rows():
    rng = np.random.default_rng(0)
    holder, luck = 100 * rng.standard_normal(400), rng.standard_normal((2000, 400))
    assert 0.005 < np.mean([beats(holder + each, holder) for each in luck]) < 0.035
    assert all(beats(holder + each + 0.5, holder) for each in luck[:100])
    assert not any(beats(holder, holder + each + 0.5) for each in luck[:100])
    assert not beats(holder, holder)


@pytest.mark.parametrize(
    ("found", "verdict", "words"),
    [
        (evidence(0.05, 5), "transfer", "informs"),
        (evidence(-0.001, 2.4), "transfer", "gains nothing by it"),
        (evidence(0.001, 2.2), "none", "no evidence"),
        (evidence(0.1, 0), "transfer", "informs"),
        (evidence(0.015, 0), "none", "no evidence"),
        (evidence(0.016, 0), "inconclusive", "rule out one of 0.02 nats"),
        (evidence(0, 0, unlearned=0.017), "inconclusive", "Too few rows"),
        (evidence(0, 0, missed=0.05), "inconclusive", "leave room for one"),
        (evidence(0, 0, error=0.1), "inconclusive", "Too few rows"),
        (evidence(0, 0, error=0.1, rows=5000), "inconclusive", "varies too much"),
        (evidence(0.5, 50, rows=20), "inconclusive", "Too few rows"),
        (evidence(-0.1, 0), "none", "worse"),
        (evidence(-0.1, -5), "inconclusive", "away from what then happens"),
    ],
)
def test_verdicts(found, verdict, words):
    given, reason = judge(found, CALIBRATION)
    assert given == verdict and words in reason


@pytest.mark.parametrize("change", [{"better_beta": 30.0}, {"calibrated": False}])
def test_neither_a_collapsed_head_nor_a_mere_score_rules_out_a_link(change):
    nothing, calibration = evidence(0, 0, error=1e-9), replace(CALIBRATION, **change)
    assert judge(nothing, CALIBRATION)[0] == "none"
    assert judge(nothing, calibration)[0] == "inconclusive"
    assert judge_horizon([nothing] * 3, nothing, calibration, 1)[0] == "inconclusive"


def test_a_model_that_learned_from_few_rows_rules_out_no_link_on_many():
    def verdict(training_rows):
        calibration, zeros = replace(CALIBRATION, training_rows=training_rows), np.zeros(10_000)
        found = Evidence.of(zeros, zeros, calibration, block=2)
        return judge(found, calibration)[0]

    assert (verdict(100), verdict(10_000)) == ("inconclusive", "none")


@pytest.mark.parametrize(("agreement", "verdict"), [(2.6, "none"), (4, "transfer")])
def test_the_best_of_many_leads_pays_for_the_choice(agreement, verdict):
    nothing, best = evidence(0, 0), evidence(0.005, agreement)
    assert judge(best, CALIBRATION)[0] == "transfer"
    found, reason = judge_horizon([*[nothing] * 9, best], nothing, CALIBRATION, 1)
    assert (found, "most at lead 10" in reason) == (verdict, verdict == "transfer")


def test_holms_levels_rise_with_each_find():
    assert holm_levels([0.5, 0.001, 0.004]) == pytest.approx([0.01, 0.01 / 3, 0.01 / 2])
    assert holm_levels([0.5, 0.004, 0.0045]) == pytest.approx([0.01 / 3] * 3)
    nulls = np.random.default_rng(0).random((5000, 20)).tolist()
    assert np.mean([any(discoveries(each)) for each in nulls]) == pytest.approx(0.01, abs=0.004)
