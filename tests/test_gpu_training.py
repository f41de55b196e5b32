"""Training with `device="cuda"`: always on a fake GPU, and on a real one where there is one."""

import numpy as np
import pytest
import real_gpu
import torch
from conftest import coupled_table
from fake_torch_device import DeviceError, fake_device
from sites import FIT, sites_table

import teb_deploy as teb
from teb_deploy.schema import NARROW_TARGETS
from teb_deploy.train.table.learner import Learner
from teb_deploy.train.table.rows.examples import Examples

STEPS = 4


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(Learner, "steps", STEPS)


@pytest.fixture
def fake(monkeypatch):
    with fake_device(monkeypatch) as device:
        yield device


@pytest.fixture(params=["fake", pytest.param("real", marks=real_gpu.with_torch)])
def gpu(request):
    """The device's name. A test in which no gradient is taken on the fake one fails."""
    fake = request.getfixturevalue("fake") if request.param == "fake" else None
    yield "cuda"
    assert fake is None or {"grad", "backward"} & fake.calls_on_gpu


def every_kind():
    table = sites_table(150)
    table["humidity"] = (90 + 10 * table.level).clip(0, 100)
    table.loc[::17, ["rain", "level"]] = np.nan
    kinds = FIT["kind"] | {"humidity": "0..100"}
    return table, FIT | {"target": [*FIT["target"], "humidity"], "kind": kinds, "horizon": 6}


def test_a_table_with_every_kind_of_target_and_several_sources(gpu, tmp_path):
    table, options = every_kind()
    fitted = teb.fit(table, **options, prior="new", device=gpu, export=False, output=tmp_path)
    assert np.isfinite(fitted.transfer_entropy)


@pytest.mark.parametrize(
    "options",
    [
        {"prior": "series-prior", "horizon": 2},
        {"prior": "river-prior"},
        {"prior": "new", "horizon": 2, "decoder": "ode"},
    ],
    ids=lambda options: options["prior"],
)
def test_a_table_over_each_sort_of_prior_and_then_from_that_model(gpu, options, tmp_path):
    table = coupled_table(300).drop(columns="time")
    common = {"source": "rain", "target": "flow", "device": gpu, "export": False}
    first = teb.fit(table[:200], **common, **options, output=tmp_path / "first")
    second = teb.fit(table, **common, start_from=first.folder, output=tmp_path / "second")
    assert np.isfinite([first.transfer_entropy, second.transfer_entropy]).all()


def test_a_module_of_the_user_s_own_as_the_prior_stays_on_the_cpu(gpu, tmp_path):
    module, table = (
        torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 1)),
        coupled_table(200),
    )
    columns = {"source": "rain", "target": "flow", "history": 4}
    teb.fit(table, **columns, prior=module, device=gpu, export=False, output=tmp_path)
    assert {each.device.type for each in module.parameters()} == {"cpu"}


def test_a_wide_table(gpu, tmp_path):
    targets = np.random.default_rng(0).normal(size=(150, NARROW_TARGETS + 1))
    prior = teb.train_prior(target=targets, history=2, device=gpu, output=tmp_path / "prior")
    assert np.isfinite(prior.config.figures["rmse"]["prior"])


def test_the_heads_of_a_scan_train_side_by_side(gpu):
    table = coupled_table(300)[["rain", "wind", "level", "flow"]]
    assert teb.scan(table, target="flow", device=gpu).ranking[0].source == "rain"


def test_the_series_prior(gpu, tmp_path):
    prior = teb.train_prior("series", steps=STEPS, device=gpu, output=tmp_path / "prior")
    assert np.isfinite(prior.config.figures["mean_error"]["prior"])


@pytest.mark.parametrize("arch", ["compact", "paper"])
def test_frames(gpu, arch, tmp_path):
    row = np.random.default_rng(0).integers(6, size=60)
    frames = np.eye(6, dtype=np.float32)[np.roll(row, 1), None, :, None].repeat(6, 3)
    common = {"target": frames, "arch": arch, "steps": 2, "device": gpu}
    prior = teb.train_prior(**common, output=tmp_path / "prior")
    head = teb.train_head(source=row, **common, prior=prior.path, output=tmp_path / "head")
    pair = teb.train_end_to_end(source=row, **common, output=tmp_path / "pair")
    assert np.isfinite([each.config.figures["kl"] for each in (head, pair)]).all()


def test_a_task_whose_prior_has_an_ode_decoder(gpu, tmp_path):
    head = teb.train_head(
        prior="sinusoids-prior", steps=STEPS, device=gpu, output=tmp_path / "head"
    )
    assert np.isfinite(head.config.figures["kl"])


def test_examples_that_are_left_on_the_cpu_fail(fake, monkeypatch, tmp_path):
    monkeypatch.setattr(Examples, "to", lambda examples, device: examples)
    with pytest.raises(DeviceError):
        teb.train_prior(coupled_table(200), target="flow", device="cuda", output=tmp_path / "prior")


@pytest.mark.parametrize(
    "fault",
    [
        lambda there: there + torch.eye(2),
        lambda there: there @ torch.from_numpy(np.eye(2, dtype=np.float32)),
        lambda there: torch.cat([there[0], torch.zeros(1)]),
        lambda there: torch.stack([there.sum(), torch.zeros(())]),
        lambda there: there.index_select(0, torch.arange(1)),
        lambda there: torch.eye(2)[there > 0],
        lambda there: torch.zeros(()).add_(there.sum()),
        lambda there: torch.nn.Linear(2, 2)(there),
        lambda there: torch.nn.Linear(2, 2).to("cuda")(there.cpu()),
        lambda there: torch.zeros_like(there).numpy(),
        lambda there: np.asarray(there.T),
    ],
)
def test_the_fake_refuses_what_cuda_refuses(fake, fault):
    there = torch.eye(2, device="cuda")
    with pytest.raises(DeviceError):
        fault(there)
