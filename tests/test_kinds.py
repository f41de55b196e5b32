"""Each kind's likelihood against SciPy, and how a column's kind is found."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, stats

import teb_deploy as teb
from teb_deploy.nn.kinds.real import FREEDOM
from teb_deploy.nn.kinds.table import TableLikelihood
from teb_deploy.nn.likelihoods import OutcomeUnits
from teb_deploy.schema import Column
from teb_deploy.workflow.inputs.arguments import Selection
from teb_deploy.workflow.inputs.loading import note_kinds, read_table

COLUMNS = {
    "real": Column("real"),
    "positive": Column("positive", kind="positive"),
    "capped": Column("capped", ceiling=1.1),
    "floored": Column("floored", floor=-0.3),
    "between": Column("between", floor=-0.3, ceiling=1.1),
    "share": Column("share", kind="positive", ceiling=1.0),
    "count": Column("count", kind="count"),
    "bit": Column("bit", kind="class"),
    "class": Column("class", ("a", "b", "c"), kind="class"),
    "degrees": Column("degrees", kind="angle", turn=(0.0, 360.0)),
    "radians": Column("radians", kind="angle", turn=(-math.pi, math.pi)),
}
OUTCOMES = {
    "real": [-1e9, -40, -1, 0, 0.3, 1e4],
    "positive": [0, 1e-9, 0.5, 3, 1e6],
    "capped": [-1e6, 0, 1.0999, 1.1, 1e9],
    "floored": [-1e9, -0.3, 0, 40],
    "between": [-5, -0.3, -0.2, 0.4, 1, 1.1, 5],
    "share": [0, 0.5, 1],
    "count": [0, 1, 2, 7, 40],
    "bit": [0, 1],
    "class": [0, 1, 2],
    "degrees": [0, 1, 90, 181, 359.9, 360],
    "radians": [-math.pi, -1, 0, 3],
}


def forecast_of(names, seed=0, horizon=1, origin=0.7, wildness=0.7):
    """A likelihood, and one random forecast of it in two variants."""
    likelihood = TableLikelihood(horizon, [COLUMNS[name] for name in names], FREEDOM)
    likelihood.unit.copy_(
        torch.tensor([30.0 if name == "degrees" else 1.0 for name in names] * horizon)
    )
    raw = wildness * np.random.default_rng(seed).standard_normal((2, 1, likelihood.size))
    origins = torch.full((1, horizon * len(names)), float(origin), dtype=torch.float64)
    return likelihood, likelihood.resolve(torch.tensor(raw, dtype=torch.float32), origins)


def packed(likelihood, forecast):
    return likelihood.report(forecast, None).distribution[0, 0, 0].numpy()


def log_prob(likelihood, forecast, outcomes):
    column = torch.tensor(outcomes, dtype=torch.float64)[:, None]
    return likelihood.log_prob(forecast, column)[0, :, 0].numpy()


def exact_chance(name, numbers, outcome):
    """The density or mass that the packed numbers stand for, by SciPy."""
    column = COLUMNS[name]
    if column.kind == "class":
        return numbers[int(outcome)]
    weight, location, spread = numbers.reshape(3, -1)
    if column.kind == "count":
        return weight @ stats.nbinom.pmf(outcome, spread, spread / (spread + location))
    if column.turn:
        radians = 2 * math.pi / np.ptp(column.turn)
        return weight @ stats.vonmises.pdf((outcome - location) * radians, spread) * radians
    (floor, ceiling), components = column.bounds, stats.t(FREEDOM, location, spread)
    if outcome <= floor:
        return weight @ components.cdf(floor)
    return weight @ (components.sf(ceiling) if outcome >= ceiling else components.pdf(outcome))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", COLUMNS)
def test_log_prob_is_that_of_the_packed_distribution(name, seed):
    likelihood, forecast = forecast_of([name], seed)
    exact = [exact_chance(name, packed(likelihood, forecast), each) for each in OUTCOMES[name]]
    # The Bessel function is approximated, within 0.01%.
    tolerance = 1e-4 if COLUMNS[name].turn else 1e-5
    found = log_prob(likelihood, forecast, OUTCOMES[name])
    np.testing.assert_allclose(found, np.log(exact), atol=tolerance)


@pytest.mark.parametrize("origin", [-300, -3, 0, 8, 1e5])
def test_the_chance_of_zero_is_exact_however_far_off_it_is(origin):
    likelihood, forecast = forecast_of(["positive"], origin=origin)
    exact = exact_chance("positive", packed(likelihood, forecast), 0)
    assert log_prob(likelihood, forecast, [0]) == pytest.approx(math.log(exact), abs=1e-8)


@pytest.mark.parametrize(
    ("name", "origin"),
    [("real", 2), *product(["positive", "capped", "floored", "between"], [-6, 0, 25])],
)
def test_moments_of_numbers_are_their_integrals(name, origin):
    likelihood, forecast = forecast_of([name], origin=origin)
    weight, location, scale = packed(likelihood, forecast).reshape(3, -1)
    # These points are close together near the origin, and reach far into the tails.
    points = origin + np.sinh(np.linspace(-16, 16, 200_001))
    density = stats.t.pdf(points[:, None], FREEDOM, location, scale) @ weight
    values = points.clip(*COLUMNS[name].bounds)
    first, second = (integrate.simpson(density * values**power, x=points) for power in (1, 2))
    mean, deviation = (each[0].item() for each in likelihood.moments(forecast))
    assert (mean, deviation) == pytest.approx((first, math.sqrt(second - first**2)), rel=1e-5)


def test_a_narrow_forecast_far_above_zero_has_the_moments_of_an_uncensored_one():
    censored, free = (
        likelihood.moments(forecast)
        for likelihood, forecast in (forecast_of([n], origin=1e9) for n in ("positive", "real"))
    )
    torch.testing.assert_close(censored, free, rtol=1e-9, atol=0)


@pytest.mark.parametrize("origin", [-1e4, -1e12])
def test_a_forecast_far_below_zero_is_all_zero_and_can_still_be_trained(origin):
    likelihood, (parameters,) = forecast_of(["positive"], origin=origin)
    forecast = (tuple(each.requires_grad_() for each in parameters),)
    assert max(each.max() for each in likelihood.moments(forecast)) < 1e-6 * -origin
    found = likelihood.log_prob(forecast, torch.tensor([[0.0], [1.0]], dtype=torch.float64))
    assert found[0, 0].item() == pytest.approx(0, abs=1e-9)
    assert all(each.isfinite().all() for each in torch.autograd.grad(found.sum(), parameters))


@pytest.mark.parametrize("origin", [-5, 0.7, 80])
def test_chances_of_counts_sum_to_one_and_give_their_moments(origin):
    likelihood, forecast = forecast_of(["count"], origin=origin)
    counts = np.arange(20_000)
    chance = np.exp(log_prob(likelihood, forecast, counts))
    mean, deviation = (each[0].item() for each in likelihood.moments(forecast))
    found = (chance.sum(), chance @ counts, chance @ (counts - mean) ** 2)
    assert found == pytest.approx((1, mean, deviation**2), rel=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["degrees", "radians"])
def test_an_angles_moments_go_round_the_circle(name, seed):
    start, end = COLUMNS[name].turn
    likelihood, forecast = forecast_of([name], seed, origin=end - 0.01)
    points, radians = np.linspace(start, end, 4000, endpoint=False), 2 * math.pi / (end - start)
    mass = np.exp(log_prob(likelihood, forecast, points)) * (points[1] - points[0])
    resultant = mass @ np.exp(1j * points * radians)
    mean, deviation = (each[0].item() for each in likelihood.moments(forecast))
    assert mass.sum() == pytest.approx(1, abs=1e-4)
    assert start <= mean <= end
    # The mean and the deviation give the resultant back, but for the slack in Amos's bound.
    length = 1 - (deviation * radians) ** 2 / 2
    assert abs(length * np.exp(1j * mean * radians) - resultant) < 0.035


def test_a_bit_is_forecast_by_its_chance_and_a_class_by_the_likeliest():
    likelihood, forecast = forecast_of(["bit", "class"])
    bit, classes = np.split(packed(likelihood, forecast), [2])
    assert (bit.sum(), classes.sum()) == pytest.approx((1, 1))
    assert likelihood.moments(forecast)[0][0, 0].tolist() == [bit[1], classes.argmax()]


def test_a_mixed_table_packs_each_lead_and_target_in_place():
    names = ["real", "real", "count", "class", "positive", "degrees", "bit", "capped"]
    likelihood, forecast = forecast_of(names, horizon=2)
    outcomes = np.array([[-1, 2, 3, 2, 0, 350, 1, 1.1], [4, 0.5, 0, 1, 2.5, 20, 0, 1]])
    distribution = likelihood.report(forecast, None).distribution
    ends = np.cumsum([COLUMNS[name].parameters for name in names])[:-1]
    exact = np.log(
        [
            [
                list(map(exact_chance, names, np.split(numbers, ends), outcome))
                for numbers, outcome in zip(variant, outcomes, strict=True)
            ]
            for variant in distribution[0].numpy()
        ]
    )
    found = likelihood.log_prob(forecast, torch.tensor(outcomes).reshape(1, -1))
    np.testing.assert_allclose(found.reshape(exact.shape), exact, atol=1e-4)
    gain = likelihood.gain(distribution[:, :, 0].flatten(1), torch.tensor(outcomes[:1]), None)
    assert gain.item() == pytest.approx((exact[0, 0] - exact[1, 0]).sum(), abs=2e-4)


def test_a_report_is_in_the_datas_units():
    likelihood, forecast = forecast_of(["real", "positive"])
    centre, spread = torch.tensor([[-50.0, 0], [3, 1000]], dtype=torch.float64)
    plain, scaled = (likelihood.report(forecast, u) for u in (None, OutcomeUnits(centre, spread)))
    torch.testing.assert_close(scaled.mean, plain.mean * spread + centre)
    torch.testing.assert_close(scaled.deviation, plain.deviation * spread)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_wild_decoder_stays_finite_and_in_range(name):
    ranges = {"count": (0, math.inf), "bit": (0, 1), "class": (0, 2)}
    low, high = COLUMNS[name].turn or ranges.get(name, COLUMNS[name].bounds)
    for seed in range(30):
        likelihood, forecast = forecast_of([name], seed, wildness=30)
        mean, deviation = likelihood.moments(forecast)
        assert ((low <= mean) & (mean <= high)).all() and deviation.isfinite().all()
        assert np.isfinite(log_prob(likelihood, forecast, OUTCOMES[name])).all()


def measurements(rows=1500):
    rng = np.random.default_rng(0)
    smooth = pd.Series(rng.standard_normal(rows)).ewm(alpha=0.3).mean().to_numpy() / 0.42
    heading = rng.normal(0, 25, rows).cumsum()
    return pd.DataFrame(
        {
            "rain": (rng.exponential(4, rows) * (rng.random(rows) < 0.4)).round(1),
            "flow": np.exp(smooth),
            "litres": (2000 * np.exp(smooth)).round(),
            "calls": rng.poisson(3 * np.exp(0.3 * smooth)),
            "rare": rng.poisson(0.2, rows),
            "rounded": (18 + 3 * smooth).round(),
            "summer": 22 + 3 * smooth,
            "winter": 2 + 3 * smooth,
            "price": 100 + rng.standard_normal(rows).cumsum(),
            "uniform": rng.uniform(0, 360, rows),
            "hour": np.arange(rows) % 24,
            "on": (smooth > 0).astype(int),
            "state": np.array(["idle", "run", "trip"])[rng.integers(3, size=rows)],
            "degrees": heading.round() % 360,
            "signed": (heading + 180) % 360 - 180,
            "radians": (np.radians(heading) % (2 * math.pi)).round(3),
            "atan2": np.angle(np.exp(1j * np.radians(heading))).round(3),
            "westerly": (255 + 50 * smooth).round() % 360,
            "windDir": (200 + 80 * rng.standard_normal(rows)).round() % 360,
            "at_rest_or_running": np.where(smooth > -0.5, rng.normal(335, 6, rows), 0),
            "two_levels": 165 * np.sign(smooth) + rng.normal(0, 3, rows),
            "pulse": (75 + 12 * smooth).round(),
            "cloud": np.clip(50 + 60 * smooth, 0, 100).round(),
            "temp_c": np.abs(15 + 4 * rng.standard_normal(rows)).round(),
            "compass": (heading / 45).round() % 8 * 45,
        }
    )


def read(table, target, source=None, **keywords):
    return read_table(Selection.of(table, source, target, None, None, {"time": 0, **keywords}))


@pytest.mark.parametrize(
    ("kind", "turn", "names"),
    [
        ("positive", None, ["rain", "flow", "litres", "at_rest_or_running", "cloud"]),
        ("count", None, ["calls", "rare"]),
        ("real", None, ["rounded", "summer", "winter", "price", "uniform"]),
        ("real", None, ["two_levels", "pulse", "temp_c"]),
        ("class", None, ["on", "state"]),
        ("angle", (0, 360), ["degrees", "compass", "westerly", "windDir"]),
        ("angle", (-180, 180), ["signed"]),
        ("angle", (0, 2 * math.pi), ["radians"]),
        ("angle", (-math.pi, math.pi), ["atan2"]),
    ],
)
def test_kinds_are_found(kind, turn, names):
    columns = read(measurements(), names).layout.target.columns
    assert {c.name: (c.kind, c.turn) for c in columns} == dict.fromkeys(names, (kind, turn))


def test_one_warm_site_does_not_make_temperatures_an_amount():
    table = measurements().assign(site=np.arange(1500) // 300)
    table["summer"] += 25 * (table.site == 2)
    table["flow"] *= 10.0**table.site
    columns = read(table, ["summer", "flow"], by="site").layout.target.columns
    assert [column.kind for column in columns] == ["real", "positive"]


def test_a_chosen_kind_wins():
    chosen = ["RAIN=real", "s*=real", "uniform=angle", "hour=class"]
    table = measurements().assign(hour=lambda rows: 2 * rows.hour)
    recording = read(table, ["rain", "signed", "uniform", "hour"], kind=chosen)
    columns = recording.layout.target.columns
    assert [column.kind for column in columns] == ["real", "real", "angle", "class"]
    assert [int(columns[3].classes[int(i)]) for i in recording.values["target"][:, 3]] == [
        *table.hour
    ]


@pytest.mark.parametrize(
    ("target", "kind", "cause"),
    [
        ("winter", "winter=positive", "negative value"),
        ("rain", "rain=count", "no whole number"),
        ("flow", "flow=class", "more than 64"),
        ("litres", "litres=angle", "0 to 360"),
        ("state", "state=real", "holds classes"),
        ("rain", "rain=wet", "one of real"),
        ("rain", "positive", "takes a column"),
        ("rain", "snow=real", "'snow', which is not"),
    ],
)
def test_a_kind_that_cannot_be_is_refused(target, kind, cause):
    with pytest.raises(teb.TebError, match=cause):
        read(measurements(), target, kind=kind)


def test_the_note_names_the_targets_kinds_and_any_angle(capsys):
    note_kinds(read(measurements(), ["rain", "calls"], source=["degrees", "flow"]).layout)
    notes = capsys.readouterr().err
    for words in ("'rain' as positive", "'calls' as a count", "source 'degrees' as an angle"):
        assert words in notes
    assert "flow" not in notes
