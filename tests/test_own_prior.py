"""A module of the user's own as the prior, and trained artifacts passing through a registry."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import coupled_table
from registry_support import hub, machine, registry  # noqa: F401
from torch import nn

import teb_deploy as teb
from teb_deploy import TebError
from teb_deploy.data.table.reading import read_as
from teb_deploy.evidence.trace import observe
from teb_deploy.nn.borrowed import Borrowed, Remembering
from teb_deploy.registry.api import resolve
from teb_deploy.schema import Column, Schema, Signal
from teb_deploy.train.scoring import scorer_of_network
from teb_deploy.workflow.stored.priors import prior_of
from teb_deploy.workflow.stored.storage import load_head

SCHEMA = Schema(target=Signal.of(Column("flow")), history=4)
PAIR = {"source": "rain", "target": "flow", "beta": 1}


class Recurrent(nn.Module):
    """A forecaster and an encoder, with every layer that acts differently in training."""

    history = 4

    def __init__(self, batch_first=True):
        super().__init__()
        torch.manual_seed(0)
        self.lstm = nn.LSTM(1, 6, batch_first=batch_first)
        self.norm, self.dropout, self.out = nn.BatchNorm1d(6), nn.Dropout(0.5), nn.Linear(6, 1)

    def forward(self, window):
        features = self.dropout(self.norm(self.lstm(window - 10)[0][:, -1]))
        return window[:, -1:] + self.out(features)[..., None], features


class Function(nn.Module):
    def __init__(self, function, **attributes):
        super().__init__()
        vars(self).update(forward=function, **attributes)


def refuse_to_train(*_):
    raise AssertionError("training began")


def trace_of(head, table, prior):
    """By the stored head in PyTorch."""
    trained = load_head(head, prior_of(head, prior).frozen(head.config.schema))
    return observe(scorer_of_network(trained), trained.info, read_as(table, trained.schema))


def assert_forecasts_as_its_head(exported, head, table, prior=None):
    trace = trace_of(head, table, prior)
    found = exported.run(table).prediction[trace.row - 1, 0]
    np.testing.assert_allclose(found, trace.prediction, atol=1e-4)


def test_fit_leaves_the_module_as_it_was(table):
    module = Recurrent()
    module.norm.eval()
    before, modes = copy.deepcopy(module.state_dict()), [m.training for m in module.modules()]
    result = teb.fit(table, **PAIR, prior=module, output="out")

    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert [m.training for m in module.modules()] == modes
    assert all(p.requires_grad and p.grad is None for p in module.parameters())
    assert (result.verdict, result.history) == ("transfer", 4)
    assert not Path("out/prior").exists()

    flow, first = table["flow"].to_numpy(), 720
    windows = torch.tensor(flow).unfold(0, 4, 1)[first - 4 : -1, :, None].float()
    errors = module.eval()(windows)[0].detach().numpy().ravel() - flow[first:]
    assert result.rmse["prior"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    assert_forecasts_as_its_head(teb.load(result.model), resolve("out/head"), table, module)


def test_an_encoder_is_passed_again_and_checked_by_digest(table):
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(6, 5), nn.BatchNorm1d(5), nn.Tanh())
    head = teb.train_head(table, **PAIR, given="hour", history=3, horizon=2, prior=encoder)
    figures = head.config.figures
    assert figures["verdict"] == "transfer"
    assert "prior" not in figures["rmse"]  # it forecasts nothing

    with pytest.raises(TebError, match="A module of your own is passed from Python"):
        teb.export_model(head)
    for name in ("1.weight", "2.running_var"):
        changed = copy.deepcopy(encoder)
        changed.state_dict()[name].view(-1)[0] += 1e-6
        with pytest.raises(TebError, match=f"trained on the prior {head.config.prior.digest[:19]}"):
            teb.export_model(head, prior=changed)
    path = teb.export_model(head, "model.pt", prior=copy.deepcopy(encoder))
    assert teb.load(path).info.prior_digest == head.config.prior.digest


def test_repairing_a_weak_forecaster_is_no_transfer():
    table = coupled_table(2000)
    weak = Function(lambda window: 0.5 * window[:, :1], history=3)
    figures = teb.train_head(table, source="wind", target="flow", prior=weak).config.figures
    assert figures["verdict"] == "none", figures["reason"]
    assert figures["rmse"]["baseline"] < 1.05 * figures["rmse"]["ar"] < figures["rmse"]["prior"] / 2


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (nn.Linear(2, 1), r"windows, \(batch, 4, 1\): .*20x1 and 2x1"),
        (nn.Linear(1, 3), r"forecast \(batch, 2, 1\).* gave \(5, 4, 3\)"),
        (Function(lambda w: w[:, -1:]), r"forecast \(batch, 2, 1\).* gave \(5, 1, 1\)"),
        (Function(lambda w: w[:, 0, 0]), r"gave \(5,\)"),
        (Function(lambda w: (w[:, 0], w)), r"gave \(5, 1\) and \(5, 4, 1\)"),
        (Function(lambda w: {"forecast": w}), "gave dict"),
        (Function(lambda w: w[:, 0].repeat(1, 2049)), r"at most 2048.* gave \(5, 2049\)"),
        (Function(lambda w: w, history=5), "its history is 5, and here it is 4"),
        (Function(lambda w: w + torch.randn_like(w)), "two answers"),
        (Function(lambda w: w - w.mean(0)), "two answers"),
        (Function(lambda w: (10 - w).sqrt()), "NaN or infinity"),
        (lambda window: window, "not a function"),
    ],
)
def test_a_misfit_is_refused_before_training(table, monkeypatch, prior, message):
    monkeypatch.setattr("teb_deploy.train.table.learner.train_networks", refuse_to_train)
    with pytest.raises(TebError, match=message):
        teb.fit(table, **PAIR, history=4, horizon=2, prior=prior, output="out")
    assert not Path("out").exists()


def test_a_recurrence_along_the_batch_is_refused():
    with pytest.raises(TebError, match="batch_first"):
        Borrowed(Recurrent(batch_first=False), SCHEMA)


def test_training_mode_does_not_reach_the_module():
    adviser, windows = Borrowed(Recurrent(), SCHEMA), {"target": 10 + torch.randn(8, 4, 1).double()}
    advice = adviser.advise(windows).numbers
    nn.Sequential(adviser).train()
    assert torch.equal(adviser.advise(windows).numbers, advice)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_awkward_modules_are_taken():
    normed = nn.utils.weight_norm(nn.Linear(1, 1))
    normed.history = {"loss": [0.3]}
    windows = {"target": torch.ones(2, 4, 1).double()}
    assert Borrowed(normed, SCHEMA).opinion(windows).forecast[0] == normed(torch.ones(1))
    Borrowed(Function(lambda window: window.zero_()), SCHEMA).advise(windows)
    assert windows["target"].eq(1).all()


def test_each_window_is_asked_about_once():
    asked = []
    module = Function(lambda window: asked.append(len(window)) or window.sum(1))
    adviser, windows = Remembering(module, SCHEMA), torch.randn(600, 4).double()
    asked.clear()
    for rows in (torch.randint(600, (700,)), torch.arange(600)):
        torch.testing.assert_close(
            adviser.advise({"target": windows[rows, :, None]}).numbers, windows[rows].sum(1, True)
        )
    assert sum(asked) == 600


@pytest.mark.parametrize("weights", [(0, 0, 0, 1), (0.1, 0.2, 0.3, 0.4)])
def test_a_linear_forecasters_rounding_is_not_amplified(table, weights):
    high = table[:300].assign(flow=100 + table["flow"])
    linear = Function(lambda w: torch.tensor([weights]).float() @ w, input_dtype=torch.float32)
    head = teb.train_head(high, source="rain", target="flow", history=4, beta=30, prior=linear)
    # This is float32's step near 110. Both modules lack weights, so they have one digest.
    rounded = Function(lambda w: linear(w) + 1e-5, input_dtype=torch.float32)
    first, second = (trace_of(head, high, prior) for prior in (linear, rounded))
    assert not np.array_equal(first.prediction, second.prediction)
    np.testing.assert_allclose(first.prediction, second.prediction, rtol=0, atol=1e-4)


def test_trained_artifacts_travel_through_a_registry(registry, machine, table, table_fit):  # noqa: F811
    prior = teb.push(table_fit.folder / "prior", registry / "prior@v1")
    teb.push(table_fit.model, registry / "model")

    machine("second")
    assert teb.pull(registry / "prior@v1").digest == prior.digest
    head = teb.train_head(table, source="rain", beta=1)
    teb.push(head, registry / "head")

    machine("third")
    pulled_head = teb.pull(registry / "head")
    assert pulled_head.digest == head.digest
    teb.pull(registry / "model")
    registry.go_offline()
    exported = teb.load(teb.export_model(format="torchscript"))
    assert (exported.info.prior_digest, exported.info.head_digest) == (prior.digest, head.digest)
    assert_forecasts_as_its_head(exported, pulled_head, table)
    pulled, original = (teb.load(path).run(table) for path in (registry / "model", table_fit.model))
    np.testing.assert_array_equal(pulled.prediction, original.prediction)
