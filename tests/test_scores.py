"""The band and the scores, as formulas in NumPy, in ONNX Runtime and in torch."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats
from test_distributions import (
    COLUMNS,
    FREEDOM,
    components,
    exact_divergence,
    info_of,
    random_parameters,
    sample,
)
from tracing_support import graph_of, in_numpy, in_onnx_runtime, in_torch

from teb_deploy.answers import scores
from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.schema import Column, Schema, Signal

EVERYWHERE = pytest.mark.parametrize("run", [in_numpy, in_onnx_runtime, in_torch])
BAND = (0.05, 0.5, 0.95)
LEVELS = pytest.mark.parametrize("levels", [(0.01, *BAND, 0.99), (0.001, 0.3, 0.999)])
OF_FORMAT_1 = (3.0, 30.0, 30.0, 30.0)
FREEDOMS = [FREEDOM, OF_FORMAT_1, (2.5, 7.0, 10.0, 200.0)]


def quantiles_of(run, kind, parameters, levels, **options):
    """(forecasts, levels)."""
    info, both = info_of(kind, **options), np.stack([parameters] * 2, 1)[:, :, None]
    return run(lambda x: scores.quantiles(info, {"distribution": x}, levels), both)[:, :, 0, 0]


def gains_of(run, kind, first, second, **options):
    info, both = info_of(kind, **options), np.stack([first, second], 1)[:, :, None]
    return run(lambda x: scores.expected_gain(info, {"distribution": x}), both)


def surprises_of(run, kind, parameters, outcomes, **options):
    info = info_of(kind, **options)
    return run(lambda *x: scores.surprise_by_target(info, *x), parameters, outcomes[:, None])[:, 0]


def in_scipy(kind, parameters, freedom=FREEDOM):
    """Many forecasts' weights and components, both (components, forecasts, 1)."""
    weight, location, spread = parameters.T.reshape(3, -1, len(parameters), 1)
    if kind == "count":
        return weight, stats.nbinom(spread, spread / (spread + location))
    return weight, stats.t(np.reshape(freedom, (-1, 1, 1)), location, spread)


def deviation_of(weight, each):
    apart = each.mean() - (weight * each.mean()).sum(0)
    return np.sqrt((weight * (apart**2 + each.var())).sum(0))


def hard_numbers(count):
    """Peaks up to a hundred of the widest scale apart, whose scales differ up to a hundredfold."""
    rng = np.random.default_rng(1)
    location = rng.normal(size=(count, 4)) * 10 ** rng.uniform(-1, 1.5, (count, 1))
    scale = 10 ** rng.uniform(-2, 0, (count, 4))
    return np.hstack([rng.dirichlet(np.ones(4), count), location, scale])


def hard_counts(count):
    rng = np.random.default_rng(1)
    mean = 10 ** (rng.uniform(-2, 6, (count, 1)) + rng.uniform(-1, 1, (count, 3)))
    size = 10 ** rng.uniform(np.log10(0.05), 4, (count, 3))
    return np.hstack([rng.dirichlet(np.ones(3), count), mean, size])


def assert_quantiles_within(margin, found, levels, weight, each):
    assert ((weight * each.cdf(found - margin)).sum(0) < levels).all()
    assert ((weight * each.cdf(found + margin)).sum(0) >= levels).all()


@EVERYWHERE
@LEVELS
@pytest.mark.parametrize("freedom", FREEDOMS)
def test_quantiles_of_hard_mixtures(run, levels, freedom):
    parameters = hard_numbers(2000 if freedom == FREEDOM else 200)
    found = quantiles_of(run, "real", parameters, levels, freedom=freedom)
    mixtures = in_scipy("real", parameters, freedom)
    assert_quantiles_within(1e-3 * deviation_of(*mixtures), found, levels, *mixtures)


@EVERYWHERE
@pytest.mark.parametrize("levels", [BAND, (1e-6, 1 - 1e-6)])
@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e7, 1), (0, 1e-40), (0, 1e40)])
def test_quantiles_of_usual_forecasts_in_any_unit(run, levels, offset, unit):
    rng = np.random.default_rng(0)
    location = offset + unit * rng.normal([0, -0.7, 0, 0.7], 0.3, (500, 4))
    scale = unit * rng.lognormal(np.log([1.1, 0.67, 0.55, 0.67]), 0.3, (500, 4))
    parameters = np.hstack([rng.dirichlet(np.full(4, 3), 500), location, scale])
    found = quantiles_of(run, "real", parameters, levels)
    assert_quantiles_within(1e-6 * unit, found, levels, *in_scipy("real", parameters))


@EVERYWHERE
def test_a_median_between_two_equal_peaks_lies_in_their_gap(run):
    parameters = np.array([[0, 0.5, 0.5, 0, 0, -50, 50, 0, 1, 1, 1, 1]])
    assert abs(quantiles_of(run, "real", parameters, (0.5,))) < 46


@EVERYWHERE
@pytest.mark.parametrize("kind", ["positive", "capped", "between"])
def test_quantiles_stop_at_the_bounds(run, kind):
    parameters = hard_numbers(100)
    found, free = (quantiles_of(run, each, parameters, BAND) for each in (kind, "real"))
    np.testing.assert_array_equal(found, free.clip(*COLUMNS[kind].bounds))


@EVERYWHERE
@LEVELS
def test_quantiles_of_counts_are_exact_unless_a_count_is_a_thousandth_of_a_scale(run, levels):
    parameters = hard_counts(1000)
    found, mixtures = quantiles_of(run, "count", parameters, levels), in_scipy("count", parameters)
    assert (found == found.round()).all() and 0.3 < (found < 256).mean() < 0.7
    margin = np.floor(1e-3 * deviation_of(*mixtures))
    assert_quantiles_within(margin + 0.5, found, levels, *mixtures)


@EVERYWHERE
@LEVELS
def test_quantiles_of_classes(run, levels):
    chances = random_parameters("class", 200)
    exact = [stats.rv_discrete(values=(range(3), each)).ppf(levels) for each in chances]
    np.testing.assert_array_equal(quantiles_of(run, "class", chances, levels), exact)


@EVERYWHERE
@LEVELS
def test_quantiles_of_angles_count_from_opposite_the_mean(run, levels):
    parameters = random_parameters("angle", 30)
    for own, found in zip(parameters, quantiles_of(run, "angle", parameters, levels), strict=True):
        weight, direction, concentration = own.reshape(3, 3)
        pull = weight * special.i1e(concentration) / special.i0e(concentration)
        resultant = pull @ np.exp(1j * np.radians(direction))
        start, each = np.angle(-resultant), components("angle", own)[1]
        angles = start + (np.radians(found) - start) % (2 * np.pi)
        margin = 1e-3 * np.sqrt(2 * (1 - abs(resultant)))
        under, over = (weight @ (each.cdf(angles + m) - each.cdf(start)) for m in (-margin, margin))
        assert (under < levels).all() and (over > levels).all()
        assert ((found >= 0) & (found <= 360)).all()


@pytest.mark.parametrize("kind", COLUMNS)
def test_expected_gain(kind):
    first, second = random_parameters(kind, 12, 3), random_parameters(kind, 12, 4)
    # Half of the baselines are near their forecasts, as a model's are.
    second[6:] = 0.9 * first[6:] + 0.1 * second[6:]
    exact = [exact_divergence(kind, *pair) for pair in zip(first, second, strict=True)]
    for run in (in_numpy, in_onnx_runtime, in_torch):
        np.testing.assert_allclose(gains_of(run, kind, first, second), exact, 1e-3, 1e-3)
    assert (gains_of(in_numpy, kind, first, first) == 0).all()


@EVERYWHERE
@pytest.mark.parametrize("kind", COLUMNS)
def test_like_forecasts_have_no_gain_and_never_a_negative_one(run, kind):
    parameters = hard_counts(200) if kind == "count" else random_parameters(kind, 200)
    assert gains_of(run, kind, parameters, parameters).max() < 1e-12
    gains = gains_of(run, kind, parameters, parameters * (1 + 1e-7))
    assert gains.min() >= 0 and gains.max() < 1e-5


@EVERYWHERE
@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e-40), (0, 1e40)])
def test_expected_gain_is_the_same_in_any_unit(run, offset, unit):
    pair = random_parameters("real", 50, 1), random_parameters("real", 50, 2)
    moved = (each * np.repeat([1, unit, unit], 4) + np.repeat([0, offset, 0], 4) for each in pair)
    np.testing.assert_allclose(gains_of(run, "real", *moved), gains_of(run, "real", *pair), 1e-4)


@EVERYWHERE
@pytest.mark.parametrize(
    ("kind", "freedom"), [*(("real", each) for each in FREEDOMS), ("count", FREEDOM)]
)
def test_surprise_far_into_the_tails(run, kind, freedom):
    rng = np.random.default_rng(0)
    if kind == "count":
        parameters = hard_counts(1000)
        outcomes = np.rint(parameters[:, 3] * 10 ** rng.uniform(-2, 3, 1000))
    else:
        parameters = hard_numbers(1000)
        outcomes = rng.choice([-1, 1], 1000) * 10 ** rng.uniform(-1, 30, 1000)
    weight, each = in_scipy(kind, parameters, freedom)
    points = outcomes[:, None]
    tails = (weight * [each.cdf(points), each.sf(points - (kind == "count"))]).sum(1)
    exact = -np.log((2 * tails.min(0)[:, 0]).clip(1e-300, 1))
    found = surprises_of(run, kind, parameters, outcomes, freedom=freedom)
    assert (exact > 100).sum() > 10
    np.testing.assert_allclose(found, exact, 1e-5, 1e-5)


@EVERYWHERE
@pytest.mark.parametrize("kind", ["real", "positive", "count"])
def test_surprise_stops_at_691(run, kind):
    outcomes = np.array([1e200, 1.7e308, np.inf])
    found = surprises_of(run, kind, random_parameters(kind, 3), outcomes)
    np.testing.assert_allclose(found, 690.8, atol=0.1)


@pytest.mark.parametrize(
    ("kind", "most"),
    [("real", (140, 75, 50)), ("positive", (140, 100, 50)), ("count", (260, 125, 110))],
)
def test_the_graphs_stay_small(kind, most):
    """In ONNX Runtime, one stream's time is about proportional to the number of nodes."""

    def nodes(formula, *arrays):
        found.append(len(graph_of(formula, *arrays).graph.node))
        return in_numpy(formula, *arrays)

    found, parameters = [], random_parameters(kind, 1)
    quantiles_of(nodes, kind, parameters, BAND)
    gains_of(nodes, kind, parameters, parameters)
    surprises_of(nodes, kind, parameters, np.ones(1))
    assert (np.array(found) <= most).all()


@EVERYWHERE
@pytest.mark.parametrize("kinds", [*([kind] for kind in COLUMNS), [*COLUMNS, "real", "count"]])
def test_a_table_has_each_target_and_lead_in_place_and_nan_where_it_is_not_ready(run, kinds):
    info, rng = info_of(*kinds), np.random.default_rng(0)
    parts = [random_parameters(kind, 5 * 2 * 3, seed) for seed, kind in enumerate(kinds)]
    both = np.hstack(parts).reshape(5, 2, 3, -1)
    target = np.column_stack([sample(*pair, rng) for pair in zip(kinds, parts, strict=True)])
    target = target.reshape(5, 2, 3, -1)[:, :, 0].astype(float)
    both[1], target[2, :, 0] = np.nan, np.nan
    informed = Distribution.of_table(info, both[:, 0])

    band = run(lambda x: scores.quantiles(info, {"distribution": x}, BAND), both)
    np.testing.assert_allclose(band, informed.quantile(BAND).swapaxes(0, 1), atol=1e-2)
    gain = run(lambda x: scores.expected_gain(info, {"distribution": 0 * x, "stages": x}), both)
    first_leads = (part.reshape(5, 2, 3, -1)[:, :, 0].swapaxes(0, 1) for part in parts)
    total = sum(
        gains_of(in_numpy, kind, *each) for kind, each in zip(kinds, first_leads, strict=True)
    )
    total[1] = np.nan
    np.testing.assert_allclose(gain, total, 1e-4, 1e-5)
    surprise = run(lambda *x: scores.surprise_by_target(info, *x), both[:, :, 0].copy(), target)
    chance = Distribution.of_table(info, both[:, :, 0]).tail_chance(target)
    np.testing.assert_allclose(surprise, -np.log(chance), atol=1e-9)


@EVERYWHERE
@pytest.mark.parametrize("form", ["normal", "bit", "class"])
def test_frames_have_the_band_and_the_gain_of_their_distribution(run, form):
    rng = np.random.default_rng(0)
    if form == "class":
        target = Signal.of(Column("digit", ("a", "b", "c", "d"), kind="class"))
        schema = Schema(target=target, history=1, horizon=2, outcome=(4,))
        prediction, baseline = rng.dirichlet(np.ones(4), (2, 5, 2)).astype(np.float32)
    else:
        schema = Schema(target=Signal((3, 4)), history=1, horizon=2)
        prediction, baseline = rng.random((2, 5, 2, 3, 4), np.float32)
    scale = prediction + 1 if form == "normal" else np.sqrt(prediction * (1 - prediction))
    prediction[1] = scale[1] = baseline[1] = np.nan
    info = SimpleNamespace(schema=SimpleNamespace(**vars(schema), is_table=False))
    informed = Distribution.of_frames(schema, prediction, scale)

    def traced(score, *options):
        names = "prediction", "scale", "baseline"
        return run(
            lambda *x: score(info, dict(zip(names, x, strict=True)), *options),
            *(prediction, scale, baseline),
        )

    np.testing.assert_allclose(
        traced(scores.quantiles, BAND), informed.quantile(BAND).swapaxes(0, 1)
    )
    ours, theirs = prediction.astype(float), baseline.astype(float)
    by_value = {
        "normal": ((ours - theirs) / scale) ** 2 / 2,
        "bit": special.rel_entr(ours, theirs) + special.rel_entr(1 - ours, 1 - theirs),
        "class": special.rel_entr(ours, theirs),
    }
    gain = by_value[form][:, 0].reshape(5, -1).sum(1)
    np.testing.assert_allclose(traced(scores.expected_gain), gain, 1e-5)


@EVERYWHERE
def test_the_surprise_of_several_targets_keeps_its_precision(run):
    by_target = np.array([[0, 0, 0], [0.1, 2, 1], [1, 40, 3], [690.0, 0, 0], [1, np.nan, 2]])
    with np.errstate(divide="ignore"):
        exact = -np.log(-np.expm1(3 * np.log1p(-np.exp(-by_target.max(1)))))
    np.testing.assert_allclose(run(scores.overall_surprise, by_target), exact, 1e-12, 1e-15)


@pytest.mark.parametrize("kind", COLUMNS)
def test_no_product_takes_a_transposed_operand(kind):
    """ONNX Runtime 1.22 fuses the two into an operator that it lacks in float64."""

    def checked(formula, *arrays):
        nodes = graph_of(formula, *arrays).graph.node
        transposed = {node.output[0] for node in nodes if node.op_type == "Transpose"}
        assert not any(transposed & {*node.input} for node in nodes if node.op_type == "MatMul")
        return in_numpy(formula, *arrays)

    parameters = random_parameters(kind, 1)
    quantiles_of(checked, kind, parameters, BAND)
    gains_of(checked, kind, parameters, parameters)
    surprises_of(checked, kind, parameters, np.ones(1))
