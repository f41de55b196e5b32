"""The mathematics of the latent and the likelihoods, and what freezing means."""

import math

import pytest
import torch
from task_samples import windows_of
from torch import distributions, nn

from teb_deploy.data.table.reading import read_as, read_recording
from teb_deploy.nn.belief import Gaussian
from teb_deploy.nn.layers import freeze
from teb_deploy.nn.outputs import Bernoulli, Categorical, FixedGaussian
from teb_deploy.paper.tasks import get_task
from teb_deploy.registry.api import resolve
from teb_deploy.train.table.rows.examples import recall
from teb_deploy.workflow.inputs.arguments import Settings
from teb_deploy.workflow.learning.planning import plan, plan_table
from teb_deploy.workflow.learning.variants import Variant
from teb_deploy.workflow.stored.priors import load_model
from teb_deploy.workflow.stored.storage import load_head, load_prior


def normal(gaussian):
    return distributions.Normal(gaussian.mean, gaussian.log_scale.exp())


def tensors(module):
    return {name: value.numpy().tobytes() for name, value in module.state_dict().items()}


@pytest.mark.parametrize("seed", range(3))
def test_kl_agrees_with_torch_distributions(seed):
    torch.manual_seed(seed)
    q, p = (Gaussian(*torch.randn(2, 50, 7, dtype=torch.float64)) for _ in range(2))
    expected = distributions.kl_divergence(normal(q), normal(p)).sum(-1)
    torch.testing.assert_close(q.relative_to(p).kl(), expected)


@torch.no_grad()
def test_a_models_kl_is_that_between_its_posterior_and_its_priors_latent(frame_head):
    model = load_model(frame_head)
    windows = windows_of("rotmnist", 20)
    belief = model.blind.read(windows)
    shift = model.head(model.head.embed(windows).flatten(1), belief)
    posterior = Gaussian(belief.latent.at(shift.mean), belief.latent.log_scale + shift.log_scale)
    expected = distributions.kl_divergence(normal(posterior), normal(belief.latent)).sum(-1)
    assert expected.min() > 0.01
    torch.testing.assert_close(model(windows).kl, expected, rtol=1e-4, atol=1e-4)


def test_fixed_gaussian_is_the_papers():
    mean, outcome = torch.rand(2, 4, 784)
    expected = distributions.Normal(mean, math.sqrt(0.1)).log_prob(outcome)
    torch.testing.assert_close(FixedGaussian(1, 784).log_prob((mean,), outcome), expected)


def test_bernoulli_agrees_with_torch_distributions_and_skips_the_unscored():
    logits, outcome = 8 * torch.randn(1, 5, 6), torch.rand(5, 6)
    expected = distributions.Bernoulli(logits=logits.double(), validate_args=False)
    likelihood, close = (
        Bernoulli(1, 6, unscored=(2,)),
        {"check_dtype": False, "atol": 1e-5, "rtol": 0},
    )
    scored = expected.log_prob(outcome.double()) * (torch.arange(6) != 2)
    torch.testing.assert_close(likelihood.log_prob((logits,), outcome), scored, **close)
    torch.testing.assert_close(
        likelihood.moments((logits,)), (expected.mean, expected.stddev), **close
    )


def test_categorical_agrees_with_torch_distributions():
    logits, outcome, likelihood = (
        torch.randn(1, 5, 2, 4),
        torch.randint(4, (5, 2)),
        Categorical(2, 4),
    )
    forecast = likelihood.resolve(logits.flatten(2), None)
    expected = distributions.Categorical(logits=logits)
    torch.testing.assert_close(
        likelihood.log_prob(forecast, outcome.float()), expected.log_prob(outcome)
    )
    torch.testing.assert_close(likelihood.moments(forecast)[0], expected.probs.flatten(2))


def test_a_tasks_prior_is_bit_identical_after_a_head_is_trained():
    frozen = load_prior(resolve("rotmnist-prior"))
    prior = frozen.network
    prior.body = freeze(nn.Sequential(nn.BatchNorm1d(prior.encoder.size)))
    before = tensors(prior)
    trainer = plan(get_task("rotmnist"), Settings.of(), Variant(steps=10))
    trained = trainer.head(trainer.baseline(frozen))
    assert trained.network.blind is prior
    assert "body.0.running_mean" in before
    assert tensors(prior) == before
    assert tensors(trained.network.head.decoder.copy) != tensors(prior.decoder)


def test_a_tables_prior_is_bit_identical_after_a_head_is_trained(table, table_fit):
    frozen = load_prior(resolve(table_fit.folder / "prior"))
    before = tensors(frozen.network)
    other_units = table.assign(flow=1000 * table.flow)
    recording = read_recording(other_units, source=["rain"], target=["flow"])
    learner = plan_table(recording, Settings.of(history=3), Variant())
    baseline = learner.baseline(frozen)
    control = tensors(baseline.control)
    _, model = learner.head(baseline, beta=30)
    assert model.control.prior is frozen.network
    assert (tensors(frozen.network), tensors(model.control)) == (before, control)


def stored_model_and_features(table, fitted):
    model = load_model(resolve(fitted.folder / "head"))
    past = recall(model.memory, read_as(table, model.memory.schema))
    return model, model.read(model.standardiser(past.take(torch.arange(10, 60))))


@torch.no_grad()
def test_a_control_starts_at_its_priors_whole_forecast(table, table_fit):
    """Only the length is its own, which it measures from the errors."""
    head = resolve(table_fit.folder / "head")
    trained = load_head(head, load_prior(resolve(table_fit.folder / "prior")))
    control = trained.architecture.control(trained.schema, trained.prior)
    _, features = stored_model_and_features(table, table_fit)
    found, expected = control(features), trained.prior.network(features.prior)
    assert expected.move.any() and expected.raw.std(1).any()
    torch.testing.assert_close((found.move, found.raw), (expected.move, expected.raw))


@torch.no_grad()
def test_a_head_that_pays_no_kl_passes_on_nothing_of_the_source(table, table_fit):
    model, features = stored_model_and_features(table, table_fit)
    baseline = model.control(features)
    informed, kl = model.head(features.blind, features.source, baseline)
    assert kl.min() > 0.1 and not torch.allclose(informed.move, baseline.move)

    model.head.posterior.bias.zero_()
    model.head.rest()
    model.head.kept.zero_()
    model.head.gates.register_forward_hook(lambda _, __, gates: torch.full_like(gates, -1))
    informed, kl = model.head(features.blind, features.source, baseline)
    assert not kl.any()
    # Only the spread may still differ from the baseline's, by the source-blind context.
    torch.testing.assert_close(informed._replace(length=baseline.length), baseline)
    other_source = type(features.source)(*(each.flip(0) for each in features.source))
    unmoved, _ = model.head(features.blind, other_source, baseline)
    torch.testing.assert_close(unmoved, informed, rtol=1e-5, atol=1e-6)
