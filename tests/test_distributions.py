"""Each kind's distribution against SciPy, on mixtures that are narrow, wide and far apart."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

from teb_deploy import TebError
from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.answers.distributions.special import beta_tails, log_gamma, scaled_bessel
from teb_deploy.runtime.results import Step
from teb_deploy.schema import Column, Schema, Signal

FREEDOM = (4.0, 30.0, 30.0, 30.0)
COLUMNS = {
    "real": Column("level"),
    "positive": Column("rain", kind="positive"),
    "capped": Column("humidity", ceiling=0.5),
    "between": Column("valve", floor=-1.5, ceiling=2.0),
    "count": Column("calls", kind="count"),
    "class": Column("sky", ("clear", "cloud", "rain"), kind="class"),
    "angle": Column("wind", kind="angle", turn=(0.0, 360.0)),
}
KINDS = pytest.mark.parametrize("kind", COLUMNS)


def info_of(*kinds, freedom=FREEDOM):
    target = Signal.of(*(COLUMNS[kind] for kind in kinds))
    return SimpleNamespace(schema=Schema(target=target, history=1), freedom=freedom)


def random_parameters(kind, count, seed=0):
    rng = np.random.default_rng(seed)
    shape = count, 4 if COLUMNS[kind].kind in ("real", "positive") else 3
    weight = rng.dirichlet(np.ones(shape[1]), count)

    def decades(low, high):
        return 10 ** rng.uniform(low, high, shape)

    if kind == "class":
        return weight
    if kind == "count":
        return np.hstack([weight, decades(-2, 1) * decades(0, 2)[:, :1], decades(-1, 4)])
    if kind == "angle":
        return np.hstack([weight, rng.uniform(-360, 720, shape), decades(-1, 5)])
    return np.hstack([weight, rng.normal(size=shape) * decades(-1, 1.5), decades(-2.5, 0.5)])


def distribution_of(kind, parameters, **options):
    return Distribution.of_table(info_of(kind, **options), parameters)


def components(kind, parameters, freedom=FREEDOM):
    """One forecast's weights, and its components in SciPy. Angles are in radians."""
    weight, location, spread = parameters.reshape(3, -1, 1)
    if kind == "count":
        return weight, stats.nbinom(spread, spread / (spread + location))
    if kind == "angle":
        return weight, stats.vonmises(spread, np.radians(location))
    return weight, stats.t(np.array(freedom)[:, None], location, spread)


def sample(kind, parameters, rng):
    """One outcome of each forecast."""
    size = 3 if kind == "class" else parameters.shape[1] // 3
    chosen = (parameters[:, :size].cumsum(1) < rng.random((len(parameters), 1))).sum(1)
    if kind == "class":
        return chosen
    _, location, spread = parameters.reshape(-1, 3, size)[np.arange(len(chosen)), :, chosen].T
    if kind == "count":
        return rng.negative_binomial(spread, spread / (spread + location))
    if kind == "angle":
        return np.degrees(rng.vonmises(np.radians(location), spread)) % 360
    values = location + spread * rng.standard_t(np.array(FREEDOM)[chosen])
    return values.clip(*COLUMNS[kind].bounds)


def test_special_functions():
    rng = np.random.default_rng(0)
    a, b = 10 ** rng.uniform(-2, 4, 3000), np.ceil(10 ** rng.uniform(-1, 6, 3000))
    log_odds = np.log(a / b) + rng.normal(size=3000) * 3 * np.sqrt(1 / a + 1 / b).clip(max=3)
    log_shares = a * special.log_expit(log_odds) + b * special.log_expit(-log_odds)
    arguments = a, b, np.exp(log_odds), np.exp(log_shares - special.betaln(a, b))
    below, above = beta_tails(*(each[:, None] for each in arguments))[..., 0]
    anywhere = np.logspace(-7, 9, 200)
    np.testing.assert_allclose(log_gamma(anywhere), special.gammaln(anywhere), 1e-12, 2e-8)
    np.testing.assert_allclose(scaled_bessel(anywhere, 18), special.i0e(anywhere), 1e-7)
    np.testing.assert_allclose(below, special.betainc(a, b, special.expit(log_odds)), 1e-4, 1e-6)
    np.testing.assert_allclose(above, special.betaincc(a, b, special.expit(log_odds)), 1e-4, 1e-6)


@pytest.mark.parametrize("freedom", [FREEDOM, (3.0, 30.0, 30.0, 30.0)])
def test_real_numbers_far_into_the_tails(freedom):
    points = np.array([-1e6, -30, -1, 0, 0.3, 8, 1e4])
    for parameters in random_parameters("real", 5):
        ours = distribution_of("real", np.tile(parameters, (7, 1)), freedom=freedom)
        weight, theirs = components("real", parameters, freedom)
        for found, wanted in (
            (np.exp(ours.log_prob(points[:, None])), theirs.pdf),
            (ours.cdf(points[:, None]), theirs.cdf),
            (ours.chance_above(points[:, None]), theirs.sf),
        ):
            np.testing.assert_allclose(found[:, 0], (weight * wanted(points)).sum(0), rtol=1e-6)


def test_a_positive_amount_has_a_mass_at_zero():
    parameters = random_parameters("positive", 20)
    ours, uncensored = (distribution_of(kind, parameters) for kind in ("positive", "real"))
    np.testing.assert_allclose(np.exp(ours.log_prob(0)), uncensored.cdf(0))
    np.testing.assert_allclose(ours.log_prob(0.5), uncensored.log_prob(0.5))
    assert (ours.cdf(-0.1) == 0).all() and (ours.chance_above(-0.1) == 1).all()
    np.testing.assert_array_equal(ours.quantile(0.4) == 0, uncensored.cdf(0) >= 0.4)


@pytest.mark.parametrize("kind", ["capped", "between"])
def test_a_ceiling_has_all_the_chance_above_it(kind):
    parameters, ceiling = random_parameters(kind, 50), COLUMNS[kind].ceiling
    ours, uncensored = (distribution_of(each, parameters) for each in (kind, "real"))
    mass = uncensored.chance_above(ceiling)
    for on_or_beyond in (ceiling, ceiling + 7):
        np.testing.assert_allclose(np.exp(ours.log_prob(on_or_beyond)), mass)
        np.testing.assert_allclose(ours.tail_chance(on_or_beyond), np.minimum(2 * mass, 1))
        assert (ours.cdf(on_or_beyond) == 1).all() and (ours.chance_above(on_or_beyond) == 0).all()
    np.testing.assert_allclose(ours.log_prob(0.2), uncensored.log_prob(0.2))
    np.testing.assert_array_equal(ours.quantile(0.6) == ceiling, mass > 0.4)
    assert ours.quantile(1 - 1e-9).max() == ceiling


def test_counts():
    points = np.array([0, 1, 2, 7, 40, 300, 5000])
    for parameters in random_parameters("count", 10):
        ours = distribution_of("count", np.tile(parameters, (7, 1)))
        weight, theirs = components("count", parameters)
        for found, wanted in (
            (np.exp(ours.log_prob(points[:, None])), theirs.pmf),
            (ours.cdf(points[:, None] + 0.5), theirs.cdf),
            (ours.chance_above(points[:, None]), theirs.sf),
        ):
            expected = (weight * wanted(points)).sum(0)
            np.testing.assert_allclose(found[:, 0], expected, rtol=1e-5, atol=1e-200)


def test_angles():
    points = np.array([0.0, 10, 95, 180, 300, 359])
    for parameters in random_parameters("angle", 10):
        ours = distribution_of("angle", np.tile(parameters, (6, 1)))
        weight, theirs = components("angle", parameters)
        density = (weight * theirs.pdf(np.radians(points))).sum(0) * np.pi / 180
        above = (weight * (theirs.cdf(2 * np.pi) - theirs.cdf(np.radians(points)))).sum(0)
        np.testing.assert_allclose(np.exp(ours.log_prob(points[:, None]))[:, 0], density, 1e-6)
        np.testing.assert_allclose(ours.chance_above(points[:, None])[:, 0], above, atol=1e-5)


def test_frames_are_normal_far_into_the_tails():
    points, ones = np.array([[-35.0, -6, -0.3, 0, 2, 9, 35]]), np.ones((1, 7))
    ours = Distribution.of_frames(Schema(target=Signal((7,)), history=1), 3 * ones, 2 * ones)
    np.testing.assert_allclose(ours.cdf(3 + 2 * points), stats.norm.cdf(points), 1e-9)
    np.testing.assert_allclose(ours.chance_above(3 + 2 * points), stats.norm.sf(points), 1e-9)
    np.testing.assert_allclose(ours.log_prob(points), stats.norm.logpdf(points, 3, 2))
    np.testing.assert_allclose(ours.quantile(1e-9), stats.norm.ppf(1e-9 * ones, 3, 2))


@pytest.mark.parametrize("kind", ["real", "count"])
def test_a_quantile_of_any_level_has_that_tail(kind):
    forecast = distribution_of(kind, random_parameters(kind, 50))
    low, high = forecast.quantile([1e-100, 1 - 2.0**-50])
    step = 1 if kind == "count" else 1e-6 * np.abs([low, high]).min(0)
    assert (forecast.chance_above(high + step) < 2.0**-50).all()
    assert (forecast.chance_above(high - step) > 2.0**-50).all()
    assert (forecast.cdf(low * (1 - 1e-6)) > 1e-100).all()
    assert (forecast.cdf(low * (1 + 1e-6) - step) < 1e-100).all()


def test_an_angles_band_goes_through_north():
    north = distribution_of("angle", np.array([1, 0, 0, 360, 0, 0, 20, 1, 1.0]))
    half_width = np.degrees(stats.vonmises(20).ppf(0.95))
    np.testing.assert_allclose(
        north.quantile([0.05, 0.95]), [[360 - half_width], [half_width]], 1e-5
    )


@KINDS
@pytest.mark.parametrize("level", [1e-6, 0.05, 0.5, 0.999])
def test_a_quantile_is_the_least_value_that_reaches_its_level(kind, level):
    forecast = distribution_of(kind, random_parameters(kind, 200))
    quantile = forecast.quantile(level)
    assert (forecast.cdf(quantile) >= level * (1 - 1e-6)).all()
    below = quantile - (1 if kind in ("count", "class") else 1e-9)
    assert (forecast.cdf(below) <= level * (1 + 1e-6)).all()


def exact_divergence(kind, first, second):
    """By brute force, on every count or on a fine grid round each component."""
    if kind == "class":
        return stats.entropy(first, second)
    sides = [components(kind, parameters) for parameters in (first, second)]
    if kind == "count":
        ours, theirs = (special.logsumexp(c.logpmf(np.arange(60_000)), 0, w) for w, c in sides)
        return np.exp(ours) @ (ours - theirs)
    _, centres, spreads = np.hstack([first.reshape(3, -1), second.reshape(3, -1)])[..., None]
    offsets = np.sinh(np.linspace(-9, 9, 6000))
    if kind == "angle":
        points = (np.radians(centres) + offsets / np.sqrt(spreads)) % (2 * np.pi)
        points = np.unique([0, 2 * np.pi, *points.flat])
    else:
        points = np.unique((centres + spreads * offsets).clip(*COLUMNS[kind].bounds))
    ours, theirs = (special.logsumexp(c.logpdf(points), 0, w) for w, c in sides)
    floor, ceiling = COLUMNS[kind].bounds
    beyond = [[(w * c.cdf(floor)).sum(), (w * c.sf(ceiling)).sum()] for w, c in sides]
    at_bounds = 0 if kind == "angle" else special.rel_entr(*beyond).sum()
    return np.trapezoid(np.exp(ours) * (ours - theirs), points) + at_bounds


def step_of(kinds, parameters, outcomes):
    scores = np.zeros(len(parameters))
    outputs = {"kl": scores, "distribution": parameters, "last_distribution": parameters}
    return Step.of(info_of(*kinds), outputs, outcomes)


@pytest.mark.parametrize(
    "kinds", [*([kind] for kind in COLUMNS), ["real", "angle", "real", "capped"]]
)
def test_surprise_is_as_rare_as_it_says(kinds):
    rng = np.random.default_rng(0)
    parameters = [random_parameters(kind, 20_000, seed) for seed, kind in enumerate(kinds)]
    outcomes = [sample(*pair, rng) for pair in zip(kinds, parameters, strict=True)]
    surprise = step_of(kinds, np.hstack(parameters), np.column_stack(outcomes)).surprise
    assert surprise.min() >= 0
    for chance in (0.3, 0.05):
        share = (surprise > -np.log(chance)).mean()
        # An outcome with a mass of its own can only make the tail chance larger.
        least = 0.85 if kinds[0] in ("real", "angle") else 0.05
        assert least * chance < share < 1.15 * chance


def test_mixed_targets_over_leading_axes_with_undefined_entries():
    kinds = ["count", "real", "class", "real", "angle", "positive"]
    parts = [random_parameters(kind, 6, seed) for seed, kind in enumerate(kinds)]
    parameters = np.hstack(parts).reshape(2, 3, -1)
    parameters[0, 0] = np.nan
    mixed = Distribution.of_table(info_of(*kinds), parameters)
    outcomes = np.ones(mixed.shape)
    outcomes[1, 2, 3] = np.nan
    alone = [distribution_of(*pair).log_prob(1) for pair in zip(kinds, parts, strict=True)]
    expected = np.hstack(alone).reshape(2, 3, 6)
    expected[0, 0] = expected[1, 2, 3] = np.nan
    np.testing.assert_allclose(mixed.log_prob(outcomes), expected)
    assert mixed.quantile([0.1, 0.9]).shape == (2, 2, 3, 6)


@pytest.mark.parametrize("level", [0, 1, 95, np.nan, "high", None])
def test_a_level_that_is_no_chance_is_refused(level):
    with pytest.raises(TebError, match=r"between 0 and 1|Pass a number"):
        distribution_of("real", random_parameters("real", 1)).quantile(level)


@pytest.mark.parametrize(
    "kinds", [("real",), ("positive",), ("positive", "real"), ("capped", "between")]
)
def test_a_lone_step_gets_the_scores_that_it_has_in_a_batch(kinds):
    informed, blind, last = (
        np.hstack([random_parameters(kind, 200, seed + at) for at, kind in enumerate(kinds)])
        for seed in (0, 10, 20)
    )
    target = np.random.default_rng(0).standard_cauchy((200, len(kinds)))
    informed[0] = blind[0] = last[1] = target[2] = np.nan
    target[3], target[4] = 0, 1e200
    parameters = np.stack([informed, blind], 1)[:, :, None]
    rest = {"parameters": parameters, "last_parameters": last, "target": target}
    steps = Step(None, None, None, np.zeros(200), None, None, info=info_of(*kinds), **rest)
    for score, tolerance in (("surprise", 1e-9), ("expected_gain", 1e-3)):
        alone = [getattr(steps.take(row), score) for row in range(200)]
        np.testing.assert_allclose(alone, getattr(steps, score), tolerance, tolerance / 10)
