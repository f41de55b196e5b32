"""The band and the scores, as formulas in NumPy, in ONNX Runtime and in torch."""

from types import SimpleNamespace

import numpy as np
import pytest
from test_distributions import COLUMNS, info_of, random_parameters, sample
from tracing_support import in_numpy, in_onnx_runtime, in_torch

from teb_deploy.answers import scores
from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.schema import Column, Schema, Signal

EVERYWHERE = pytest.mark.parametrize("run", [in_numpy, in_onnx_runtime, in_torch])
BAND = (0.05, 0.5, 0.95)


@EVERYWHERE
@pytest.mark.parametrize("kinds", [*([kind] for kind in COLUMNS), [*COLUMNS, "real", "count"]])
def test_a_table_has_each_target_and_lead_in_place_and_nan_where_it_is_not_ready(run, kinds):
    info, rng = info_of(*kinds), np.random.default_rng(0)
    parts = [random_parameters(kind, 5 * 2 * 3, seed) for seed, kind in enumerate(kinds)]
    both = np.hstack(parts).reshape(5, 2, 3, -1)
    target = np.column_stack([sample(*pair, rng) for pair in zip(kinds, parts, strict=True)])
    target = target.reshape(5, 2, 3, -1)[:, :, 0].astype(float)
    both[1], target[2, :, 0] = np.nan, np.nan
    informed, blind = (Distribution.of_table(info, both[:, side]) for side in (0, 1))

    band = run(lambda x: scores.quantiles(info, {"distribution": x}, BAND), both)
    np.testing.assert_allclose(band, informed.quantile(BAND).swapaxes(0, 1), atol=5)
    gain = run(lambda x: scores.expected_gain(info, {"distribution": 0 * x, "stages": x}), both)
    np.testing.assert_allclose(gain, informed.divergence(blind)[:, 0].sum(1), 1e-4, 1e-5)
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
    informed, blind = (
        Distribution.of_frames(schema, prediction, scale, b) for b in (None, baseline)
    )

    def traced(score, *options):
        names = "prediction", "scale", "baseline"
        return run(
            lambda *x: score(info, dict(zip(names, x, strict=True)), *options),
            *(prediction, scale, baseline),
        )

    np.testing.assert_allclose(
        traced(scores.quantiles, BAND), informed.quantile(BAND).swapaxes(0, 1)
    )
    gain = informed.divergence(blind)[:, 0].reshape(5, -1).sum(1)
    np.testing.assert_allclose(traced(scores.expected_gain), gain, 1e-5)


@EVERYWHERE
def test_the_surprise_of_several_targets_keeps_its_precision(run):
    by_target = np.array([[0, 0, 0], [0.1, 2, 1], [1, 40, 3], [690.0, 0, 0], [1, np.nan, 2]])
    with np.errstate(divide="ignore"):
        exact = -np.log(-np.expm1(3 * np.log1p(-np.exp(-by_target.max(1)))))
    np.testing.assert_allclose(run(scores.overall_surprise, by_target), exact, 1e-12, 1e-15)
