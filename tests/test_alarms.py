"""The alarms, on scores whose law is known."""

import math

import numpy as np
import pytest
from alarm_support import alarms_on
from scipy.signal import lfilter

from teb_deploy.answers.alarms.rules import SURGE_HOLD
from teb_deploy.evidence.thresholds import first_thresholds
from teb_deploy.schema import Column, Schema, Signal, Thresholds

SCHEMA = Schema(source=Signal.of(Column("x")), target=Signal.of(Column("y")), history=2)
FIXED = Thresholds(link_lost=10, gain_clip=2.5, surge=20, surge_release=5)


def gated(rng, steps, cut=False, rho=0.9, share=0.5):
    """`kl`, and the exact log-likelihood ratio, of a link that acts on a `share` of the steps."""
    source, noise = rng.normal(size=(2, steps))
    coupled, spread = rng.random(steps) < share, math.sqrt(1 - rho**2)
    target = noise if cut else rho * source + spread * noise
    ratio = (target**2 - ((target - rho * source) / spread) ** 2) / 2 - math.log(spread)
    return np.where(coupled, 1 + source**2 / 2, 0.05), np.where(coupled, ratio, 0.0)


def weak(rng, steps, cut=False):
    """0.04 nats."""
    return gated(rng, steps, cut, rho=0.277, share=1)


def rough(rng, steps, cut=False):
    """Heavy tails, a drifting mean and spells of high variance."""
    drift, spell = (
        lfilter([math.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=steps))
        for memory in (0.9, 0.95)
    )
    size = np.exp(0.6 * spell)
    gain = (-0.6 if cut else 0.3) + 0.25 * drift + 0.4 * size * rng.standard_t(3, steps)
    return 0.3 + (size * rng.standard_t(4, steps)) ** 2 / 2, gain


def trained(process, rng, kls=8000, gains=1500):
    return first_thresholds(process(rng, kls)[0], [process(rng, gains)[1]])


def follow(thresholds, kl, gain):
    active = alarms_on(SCHEMA, thresholds, np.zeros((len(kl), 2)), kl, gain)
    return [next(iter(each), None) for each in active]


@pytest.mark.parametrize(
    ("process", "sizes"), [(gated, ()), (weak, ()), (rough, ()), (gated, (250, 50))]
)
def test_at_most_one_false_alarm_in_20_000_steps(process, sizes):
    rng, raised = np.random.default_rng(0), 0
    for _ in range(10):
        names = follow(trained(process, rng, *sizes), *process(rng, 20_000))
        raised += sum(b is not None and a != b for a, b in zip([None, *names], names, strict=False))
    assert raised <= 5  # half of what is allowed


@pytest.mark.parametrize(("process", "most"), [(gated, 40), (weak, 500), (rough, 150)])
def test_a_cut_link_is_found_and_its_return_clears_the_alarm(process, most):
    rng, delays = np.random.default_rng(1), []
    for _ in range(15):
        thresholds, cut, mended = (
            trained(process, rng),
            process(rng, 2000, True),
            process(rng, 2000),
        )
        names = follow(thresholds, *np.hstack([cut, mended]))
        delays.append(names.index("link_lost"))
        assert names[1999] == "link_lost" and names[-1] != "link_lost"
    assert np.median(delays) <= most


def test_link_lost_has_hysteresis_and_forgets_the_length_of_an_outage():
    gain = [-1.0] * 1000 + [1.0] * 10
    assert follow(FIXED, [0] * 1010, gain) == [None] * 9 + ["link_lost"] * 1000 + [None]


def test_stray_samples_do_not_lose_the_link():
    assert follow(FIXED, [0] * 4, [-1e9] * 4) == [None, None, None, "link_lost"]


def test_a_surge_holds_until_kl_has_stayed_low():
    kl = [19, 21, 0, 6, *[0] * SURGE_HOLD]
    assert follow(FIXED, kl, [1] * len(kl)) == [None, *["surge"] * (SURGE_HOLD + 2), None]


def test_a_source_far_out_of_range_is_a_surge():
    thresholds = trained(gated, np.random.default_rng(2))
    assert follow(thresholds, [1 + 4**2 / 2, 1 + 8**2 / 2], [0, 0]) == [None, "surge"]


def test_undefined_scores_change_nothing():
    kl, gain = np.array([[21.0] * 10 + [0.0] * 12, [-1.0] * 10 + [1.0] * 12])
    paused = (np.insert(each, 12, [math.nan] * 30) for each in (kl, gain))
    plain, found = (
        alarms_on(SCHEMA, FIXED, np.zeros((len(scores[0]), 2)), *scores)
        for scores in ((kl, gain), [*paused])
    )
    assert plain[11].keys() == {"link_lost", "surge"} and not plain[-1]
    assert found == plain[:12] + [plain[11]] * 30 + plain[12:]


@pytest.mark.parametrize(("gain", "linked"), [(1.0, False), (0.0, True), (-1.0, True)])
def test_without_a_link_there_is_none_to_lose(gain, linked):
    thresholds = first_thresholds(np.zeros(30), [np.full(30, gain)] if linked else [])
    assert thresholds.link_lost is None
    assert follow(thresholds, [0.01] * 100, [-5] * 100) == [None] * 100
