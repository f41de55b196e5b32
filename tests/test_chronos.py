"""Chronos-Bolt as the prior: a tiny random one, saved by its library and read by our loader."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hub_server import Repo
from registry_support import cached_files, hub, machine, make, run  # noqa: F401

import teb_deploy as teb
from teb_deploy import TebError
from teb_deploy.registry.api import find_prior, link_prior, resolve_prior
from teb_deploy.registry.catalog import clear_cache
from teb_deploy.schema import Column, Schema, Signal
from teb_deploy.workflow.stored.priors import open_prior

BOLT = "hf://lab/bolt"
WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, transformers=None, chronos=None)
import teb_deploy.cli
teb_deploy.cli.main()
"""


@pytest.fixture(scope="module")
def network():
    from chronos.chronos_bolt import ChronosBoltModelForForecasting
    from transformers import T5Config

    patching = {
        "context_length": 16,
        "prediction_length": 4,
        "input_patch_size": 8,
        "input_patch_stride": 8,
        "quantiles": [0.1, 0.5, 0.9],
        "use_reg_token": True,
    }
    sizes = {"d_model": 8, "d_ff": 12, "d_kv": 3, "num_heads": 2, "num_layers": 1}
    torch.manual_seed(0)
    config = T5Config(**sizes, chronos_config=patching, decoder_start_token_id=0)
    return ChronosBoltModelForForecasting(config).eval()


@pytest.fixture(scope="module")
def saved(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bolt")
    network.save_pretrained(folder)
    return folder


@pytest.fixture
def folder(saved):
    return shutil.copytree(saved, Path("bolt"))


@pytest.fixture
def repo(hub, saved):  # noqa: F811
    repo = hub.repos["lab/bolt"] = Repo(private=False)
    repo.commit({path.name: path.read_bytes() for path in saved.iterdir()})
    repo.commit({"pytorch_model.bin": b"a pickle", "modeling.py": b"code"})
    return repo


def adviser(reference, targets="a", given="", history=16, horizon=1):
    roles = {"target": targets, "given": given}
    signals = {role: Signal.of(*map(Column, names)) for role, names in roles.items() if names}
    return open_prior(reference).frozen(Schema(**signals, history=history, horizon=horizon)).network


def configure(**fields):
    def change(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))

    return change


def retensor(change):
    def apply(folder):
        tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
        change(tensors)
        safetensors.torch.save_file(tensors, folder / "model.safetensors")

    return apply


def walks(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1)).double().cumsum(1)


@pytest.mark.parametrize("history", [16, 11])
def test_each_target_gets_the_librarys_median(network, saved, history):
    windows = walks(7, history, 3)
    found = (
        adviser(saved, "ab", "c", history, horizon=3)
        .opinion({"target": windows[..., :2], "given": windows[..., 2:]})
        .forecast
    )
    with torch.no_grad():
        medians = [network(windows[..., i].float()).quantile_preds[:, 1, :3] for i in range(2)]
    torch.testing.assert_close(found.float(), torch.stack(medians, 2).flatten(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e-30), (-1e36, 1e30)])
def test_offsets_and_units_do_not_matter(saved, offset, unit):
    prior, windows = adviser(saved), walks(7, 16)

    def advise(flat):
        return prior.advise({"target": flat[..., None]}).numbers

    advice = advise(offset + unit * windows)
    advice[:, 0] -= offset
    torch.testing.assert_close(advice / unit, advise(windows), atol=1e-4, rtol=0)


def test_a_flat_window_is_forecast_to_stay(saved):
    levels = torch.tensor([[0.0], [0.1], [-1e12]], dtype=torch.float64)
    advice = adviser(saved).advise({"target": levels.expand(3, 16)[..., None]}).numbers
    assert advice.tolist() == [[level, 0, 0] for level in levels.flatten().tolist()]


def test_fit_gives_one_file_that_runs_without_torch(repo, table):
    table[:300].to_csv("t.csv", index=False)
    options = "--source rain --target flow --beta 1 --history 8 --json"
    result = run("fit", "t.csv", *options.split(), "--prior", BOLT)
    figures = json.loads(result.stdout)
    assert (figures["verdict"], figures["history"]) == ("transfer", 8)
    rmse = figures["rmse"]
    assert rmse["model"] < rmse["baseline"] < rmse["prior"]
    assert {path.name for path in Path("t").iterdir()} == {"head", "model.onnx", "report.html"}

    table[:8].to_csv("t.csv", index=False)
    for line in (["pull", BOLT], ["monitor", "t/model.onnx", "t.csv"]):
        command = [sys.executable, "-c", WITHOUT_TORCH, *line]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert [json.loads(line)["ready"] for line in printed.splitlines()] == [False] * 2 + [True] * 6


def test_a_head_travels_and_exports_offline(hub, repo, machine, table):  # noqa: F811
    pulled = teb.pull(BOLT)
    head = teb.train_head(
        table[:200], source="rain", target=["flow", "level"], given="hour", beta=1
    )
    assert head.config.schema.history == 16
    assert head.config.architecture["lags"]["target"][-1] < 15  # The head reads fewer lags.
    assert head.config.prior.reference == f"{BOLT}@{repo.refs['main']}"
    teb.push(head, "hf://org/head")

    machine("second")
    repo.commit({"model.safetensors": b"retrained since"})
    teb.pull("hf://org/head")
    hub.stop()
    assert teb.load(teb.export_model(format="torchscript")).info.prior_digest == pulled.digest


def test_a_head_outlives_a_local_folder_and_refuses_a_changed_one(folder):
    head = make("head", prior=resolve_prior(folder))
    assert head.config.prior.reference is None
    retensor(lambda tensors: tensors["shared.weight"].add_(1))(folder)
    with pytest.raises(TebError, match="was trained on the prior"):
        teb.export_model(head, prior=folder)
    assert [row.digest for row in clear_cache()[1]] == [head.config.prior.digest]
    assert link_prior(find_prior(head)).digest == head.config.prior.digest


def test_a_pin_holds_and_needs_no_connection(hub, repo, folder, machine):  # noqa: F811
    assert run("pull", BOLT).exit_code == 0
    first, lock = open_prior(None).link.digest, Path("teb.lock").read_text()
    assert {path.name for path in teb.pull(BOLT).path.iterdir()} == {
        "config.json",
        "model.safetensors",
    }
    retensor(lambda tensors: tensors["shared.weight"].add_(1))(folder)
    repo.commit({"model.safetensors": (folder / "model.safetensors").read_bytes()})

    machine("second")
    Path("teb.lock").write_text(lock)
    assert json.loads(run("pull", "--json").stdout)["pulled"][0]["digest"] == first
    hub.seen.clear()
    assert json.loads(run("show", BOLT, "--json").stdout)["digest"] == first
    assert (open_prior(BOLT).link.digest, hub.seen) == (first, [])
    assert teb.pull(BOLT, update=True).digest != first
    hub.stop()
    with pytest.raises(TebError, match="Check the connection"):
        teb.pull(BOLT, update=True)


def test_a_pinned_folder_must_not_change(folder):
    teb.pull(folder)
    configure(layer_norm_epsilon=0.1)(folder)
    with pytest.raises(TebError, match="pull it again with update=True"):
        open_prior(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (configure(num_layers=10**9), "asks for too much.*num_layers"),
        (configure(d_model=16_000), "is not as config.json implies"),
        (configure(feed_forward_proj="gated-gelu"), "feed_forward_proj"),
        (retensor(lambda tensors: tensors.pop("shared.weight")), "'shared.weight' is missing"),
        (retensor(lambda tensors: tensors.update(extra=torch.ones(1))), "'extra'"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "not a valid"),
        (lambda folder: (folder / "model.safetensors").unlink(), "model.safetensors is missing"),
    ],
)
def test_an_unsound_checkpoint_is_refused(folder, change, message):
    change(folder)
    with pytest.raises(TebError, match=message):
        teb.pull(folder)
    assert cached_files() == []
    assert not Path("teb.lock").exists()


def test_another_model_is_refused_before_its_weights_are_fetched(hub, repo):  # noqa: F811
    repo.commit({"config.json": b'{"architectures": ["BertModel"]}'})
    with pytest.raises(TebError, match="not a teb-deploy prior, head or model, nor Chronos-Bolt"):
        open_prior(BOLT)
    assert not any("safetensors" in path for _, path, _ in hub.seen)
    assert cached_files() == []


def test_keys_that_name_code_do_not_reach_the_library(folder):
    configure(auto_map={"AutoModel": "modeling.Model"}, attn_implementation="other")(folder)
    config = adviser(folder).module.network.config
    assert config._attn_implementation == "eager"
    assert not hasattr(config, "auto_map")


@pytest.mark.parametrize(("name", "most"), [("history", 16), ("horizon", 4)])
def test_more_than_it_was_made_for_is_refused(saved, name, most):
    with pytest.raises(TebError, match=f"its {name} is at most {most}, and here it is 17"):
        adviser(saved, **{name: 17})


def test_a_missing_extra_is_named(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "chronos.chronos_bolt", None)
    with pytest.raises(TebError, match=r'^.*pip install "\.\[chronos\]"$'):
        open_prior(saved)
