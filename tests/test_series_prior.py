"""`series-prior` by itself: what it makes of a series with no training at all."""

import numpy as np
import pytest
import torch

import teb_deploy as teb
from teb_deploy.nn.table.series import MASKED, WINDOW, Glimpse, periods_read, season_lags
from teb_deploy.registry.api import resolve
from teb_deploy.workflow.stored.storage import load_prior

ORIGINS = np.arange(600, 900)


def next_values(values, periods=(), prior="series-prior"):
    """Its forecast of the row after each origin, and the length of its error."""

    def at(lags):
        rows = ORIGINS.reshape(-1, *[1] * np.ndim(lags)) - lags
        apart = np.where(rows >= 0, values[rows.clip(min=0)], np.nan).T - values[ORIGINS]
        return torch.tensor(apart.T, dtype=torch.float32)

    seasons = np.array([season_lags(period, 1, [1]) for period in periods_read(periods)])
    glimpse = Glimpse(at(np.arange(WINDOW)), torch.zeros(len(ORIGINS), MASKED), at(seasons))
    move, length, _ = load_prior(resolve(prior)).network(glimpse, torch.ones(1, 1), torch.ones(1))
    return values[ORIGINS] + move[:, 0].numpy(), length[:, 0].numpy()


def error_over_persistence(values, periods=()):
    forecasts, _ = next_values(values, periods)
    return abs(forecasts - values[ORIGINS + 1]).mean() / abs(np.diff(values)[ORIGINS]).mean()


def noise(seed):
    return np.random.default_rng(seed).standard_normal(1000)


def test_it_finds_the_best_forecast_of_noise_and_of_a_random_walk():
    assert error_over_persistence(noise(0)) == pytest.approx(0.5**0.5, abs=0.05)
    assert error_over_persistence(noise(1).cumsum()) == pytest.approx(1, abs=0.03)


def test_it_uses_a_true_season_and_ignores_a_false_one():
    seasonal = np.tile(noise(2)[:144], 7)[:1000] + 0.3 * noise(3)
    assert error_over_persistence(seasonal, [144]) < 0.7 * error_over_persistence(seasonal)
    walk = noise(4).cumsum()
    assert error_over_persistence(walk, [24, 168]) < 1.03 * error_over_persistence(walk)


def test_its_spread_follows_a_series_that_has_grown():
    _, usual = next_values(noise(5))
    _, grown = next_values(20 * noise(5))
    assert np.median(grown / usual) == pytest.approx(20, rel=0.2)


def test_one_command_trains_it(tmp_path):
    prior = teb.train_prior("series", steps=150, output=tmp_path / "prior")
    errors = prior.config.figures["mean_error"]
    assert errors["prior"] < errors["persistence"]
    assert np.isfinite(next_values(noise(6), prior=prior.path)).all()
    with pytest.raises(teb.TebError, match="no source"):
        teb.train_head("series", prior=prior.path, output=tmp_path / "head")
