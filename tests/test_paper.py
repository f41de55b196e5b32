"""The paper's decoders, losses and baselines, and what long trainings need."""

import numpy as np
import pytest
import torch
from task_samples import windows_of

import teb_deploy as teb
from teb_deploy.export.decoders import solver_gap
from teb_deploy.paper.broadcast import BroadcastDecoder
from teb_deploy.registry import cache
from teb_deploy.registry.api import resolve
from teb_deploy.train.tasks import checkpoint, loop
from teb_deploy.train.tasks.objectives import TransferBottleneck
from teb_deploy.workflow.commands.sweeping import crossing
from teb_deploy.workflow.stored.priors import load_model
from teb_deploy.workflow.stored.storage import load_prior


@pytest.fixture
def digits_prior(tmp_path):
    def train(**options):
        return load_prior(teb.train_prior("rotmnist", **options, output=tmp_path / "p", force=True))

    return lambda **options: train(**options).network


@torch.no_grad()
def test_folding_the_broadcast_decoder_changes_nothing():
    decoder = BroadcastDecoder(16, ((8, 7, True), (4, 3, False)), (3, 12, 10))
    latent = torch.randn(5, 16)
    assert decoder(latent).shape == (5, 360)  # and its normalisation has seen a batch
    torch.testing.assert_close(decoder.eval().folded()(latent), decoder(latent), atol=1e-5, rtol=0)


@torch.no_grad()
def test_the_trained_ode_decoder_agrees_with_dopri5():
    prior = load_prior(resolve("sinusoids-prior")).network
    windows = windows_of("sinusoids", 50)
    latent = prior(prior.embed(windows).flatten(1)).latent.mean
    assert 0 < solver_gap(prior.decoder, latent) < 1e-3


def test_a_table_takes_the_ode_decoder(table, tmp_path):
    roles = {"target": "flow", "history": 1, "horizon": 2, "decoder": "ode"}
    prior = teb.train_prior(table[:400], **roles, output=tmp_path / "prior")
    head = teb.train_head(
        table[:400], source="rain", **roles, prior=prior, beta=30, output=tmp_path / "head"
    )
    assert head.config.architecture["sizes"]["ode"] and prior.config.architecture["sizes"]["ode"]
    assert head.config.figures["rmse"]["model"] < 0.7 * head.config.figures["rmse"]["baseline"]
    assert teb.load(teb.export_model(head, tmp_path / "m.pt")).run(table).prediction.shape[1] == 2


def test_the_papers_architecture_trains_exports_and_streams(tmp_path):
    rng = np.random.default_rng(0)
    frames = {role: rng.random((60, 1, 6, 6), np.float32) for role in ("source", "target")}
    frames["source"] = rng.integers(3, size=60)
    head = teb.train_end_to_end(**frames, arch="paper", steps=2, output=tmp_path)
    names = {
        part["name"]
        for part in resolve(tmp_path / "prior").config.architecture.values()
        if isinstance(part, dict) and "name" in part
    }
    assert names == {"resnet18", "lstm", "broadcast", "gaussian"}
    scores = teb.load(teb.export_model(head, tmp_path / "model.pt")).run(**frames)
    assert np.isfinite(scores.gain[2:]).all() and scores.prediction.shape == (60, 1, 1, 6, 6)


def test_end_to_end_training_moves_the_prior_and_shares_its_decoder(tmp_path):
    heads = [teb.train_end_to_end("rotmnist", steps=n, output=tmp_path / str(n)) for n in (2, 4)]
    briefly, longer = map(load_model, heads)
    assert not torch.equal(briefly.blind.mean.weight, longer.blind.mean.weight)
    assert not list(longer.head.decoder.parameters())


@pytest.mark.parametrize("loss", ["ceb", "vib", "deterministic"])
def test_a_joint_baseline_reads_the_source(digits_prior, loss):
    prior, windows = digits_prior(steps=3, joint=True, loss=loss), windows_of("rotmnist", 20)
    other = windows | {"source": windows["source"].flip(0)}
    first, second = (prior.forecast(w)[0] for w in (windows, other))
    assert not torch.equal(first, second)


def test_beta_moves_geometrically_over_the_first_half():
    schedule = TransferBottleneck(None, beta=10, start=1000).beta_at
    assert [schedule(done) for done in (0, 0.25, 0.5, 1)] == pytest.approx([1000, 100, 10, 10])


def test_a_killed_training_resumes_to_the_same_weights(digits_prior, monkeypatch, capsys):
    expected = digits_prior(steps=12).state_dict()
    advance, steps = loop._Run.advance, []

    def dying(run):
        steps.append(run.step)
        if len(steps) == 8:
            raise KeyboardInterrupt
        advance(run)

    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop._Run, "advance", dying)
    with pytest.raises(KeyboardInterrupt):
        digits_prior(steps=12)
    digits_prior(steps=12, gamma=3)
    assert "Resuming" not in capsys.readouterr().err
    found = digits_prior(steps=12).state_dict()
    assert "Resuming the prior at step 7 of 12" in capsys.readouterr().err
    assert steps[20:] == list(range(7, 12))
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
    assert not any(cache.checkpoints().iterdir())


def test_a_sweep_collapses_at_small_beta(tmp_path):
    result = teb.sweep(prior="rotmnist-prior", betas=[10, 0.001], steps=150, output=tmp_path)
    low, high = result.points
    assert low["kl"] < 0.05 and high["kl"] > result.true_transfer_entropy
    assert low["log_likelihood"] < result.crossing["log_likelihood"] < high["log_likelihood"]
    assert {path.name for path in tmp_path.iterdir()} == {"beta-0.001", "beta-10", "sweep.png"}


def test_a_sweep_takes_a_data_frame_and_an_array_of_betas(table, tmp_path):
    prior = teb.train_prior(table[:300], target="flow", history=1, output=tmp_path / "prior")
    result = teb.sweep(
        table[:300], source="rain", prior=prior, betas=np.array([100, 30]), output=tmp_path
    )
    assert [point["beta"] for point in result.points] == [30, 100]
    assert all(point["transfer_entropy"] > 0.5 for point in result.points)


def test_the_crossing_is_interpolated_in_log_beta():
    points = [{"beta": 0.1, "kl": 1, "fit": 0}, {"beta": 10, "kl": 3, "fit": 8}]
    assert crossing(points, 2) == pytest.approx({"beta": 1, "kl": 2, "fit": 4})
    assert crossing(points, 5) is None
