"""What is particular to the Hub: tokens, privacy, damage on the way, other libraries' models."""

# ruff: noqa: F811  (imported fixtures)

import hashlib
import json
import logging
import os
from pathlib import Path

import pytest
from hub_server import TOKEN, Hub, Repo
from huggingface_hub import constants
from registry_support import cached_files, hub, machine, make, run  # noqa: F401

from teb_deploy.errors import TebError
from teb_deploy.registry import api, catalog
from teb_deploy.registry.artifact import Flaw, NotAnArtifact
from teb_deploy.registry.foreign import PROVIDERS
from teb_deploy.registry.hub_client import PUBLIC_HUB, token_for

FILES = {"config.json": b'{"lags": 1}', "weights.json": b"[0.5]"}
FORECASTER = "hf://lab/forecaster"


class Autoregression:
    """A second provider, whose weights are a list of coefficients."""

    name, title, weight_files = "autoregression", "Autoregression", ("weights.json",)

    def recognises(self, config):
        return b'"lags"' in config

    def settings(self, folder):
        return json.loads((folder / "config.json").read_text())

    def check_weights(self, folder):
        if len(json.loads((folder / "weights.json").read_text())) != self.settings(folder)["lags"]:
            raise Flaw("it needs one coefficient for each lag")


@pytest.fixture(autouse=True)
def second_provider(monkeypatch):
    monkeypatch.setitem(PROVIDERS, Autoregression.name, Autoregression())


@pytest.fixture(autouse=True)
def login(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "login-for-the-public-hub")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)


@pytest.fixture
def other():
    server = Hub()
    yield server
    server.stop()


@pytest.fixture
def foreign(hub):
    repo = hub.repos["lab/forecaster"] = Repo(private=False)
    repo.commit(FILES | {"pytorch_model.bin": b"pickle"})
    return repo


def tokens_seen(server):
    return {header for _, _, header in server.seen}


def test_each_endpoint_has_its_own_token(monkeypatch):
    monkeypatch.setenv("TEB_HUB_TOKENS", "https://a.example/=one https://b.example=two=")
    urls = ["https://a.example", "https://b.example", "http://a.example", "https://a.example.org"]
    assert [token_for(url) for url in urls] == ["one", "two=", None, None]
    assert token_for(PUBLIC_HUB) == "login-for-the-public-hub"


@pytest.mark.parametrize("xet_disabled", [False, True])
def test_a_token_reaches_only_its_endpoint(hub, other, monkeypatch, caplog, xet_disabled):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", xet_disabled)
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "huggingface_hub")
    hub.cdn = other
    make("prior")
    results = [run("push", "prior", "hf://org/river"), run("pull", "hf://org/river")]
    assert [result.exit_code for result in results] == [0, 0]
    assert tokens_seen(hub) - {None} == {f"Bearer {TOKEN}"}
    assert tokens_seen(other) == {None}
    assert xet_disabled == constants.HF_HUB_DISABLE_XET

    monkeypatch.setenv("HF_ENDPOINT", other.url)
    results += [run("push", "prior", "hf://org/river"), run("pull", "--update", "hf://org/river")]
    assert all("TEB_HUB_TOKENS" in result.stderr for result in results[2:])
    assert tokens_seen(other) == {None}

    stored = [path.read_bytes() for path in [*cached_files(), Path("teb.lock")]]
    assert not any(TOKEN.encode() in data for data in stored)
    assert TOKEN not in caplog.text + "".join(result.output for result in results)


def test_new_repositories_are_private(hub, monkeypatch):
    prior = make("prior")
    api.push(prior, "hf://org/closed")
    api.push(prior, "hf://org/open", public=True)
    monkeypatch.delenv("TEB_HUB_TOKENS")
    assert api.pull("hf://org/open").digest == prior.digest
    with pytest.raises(TebError, match="lack access"):
        api.pull("hf://org/closed")


def test_a_push_never_hides_who_can_read_it(hub):
    make("old", 1), make("new", 2)
    run("push", "old", "hf://org/closed")
    refusal = run("push", "new", "hf://org/closed", "--public")
    assert refusal.exit_code == 1 and "is private, and --public is only" in refusal.stderr
    assert hub.repos["org/closed"].private and len(hub.repos["org/closed"].commits) == 2

    assert "is public" not in run("push", "old", "hf://org/open", "--public").stderr
    assert "is public, so anyone" in run("push", "new", "hf://org/open").stderr


def test_a_pin_or_a_commit_needs_no_request(hub):
    exact = api.push(make("prior"), "hf://org/river").reference
    api.pull("hf://org/river")
    hub.seen.clear()
    assert api.pull("hf://org/river@main").digest == api.resolve(exact).digest
    assert hub.seen == []


def test_a_foreign_model_is_fetched_by_file(hub, foreign):
    with pytest.raises(NotAnArtifact):
        api.resolve(FORECASTER)
    model = api.resolve_prior(FORECASTER)
    assert {path.name: path.read_bytes() for path in model.path.iterdir()} == FILES
    assert model.reference == f"hf://lab/forecaster@{foreign.refs['main']}"
    listing = "".join(f"{hashlib.sha256(FILES[name]).hexdigest()}  {name}\n" for name in FILES)
    assert model.digest == f"sha256:{hashlib.sha256(listing.encode()).hexdigest()}"

    foreign.commit({"weights.json": b"[0.9]"})
    newer = api.resolve_prior(FORECASTER)
    assert newer.digest != model.digest

    hub.stop()
    assert api.resolve_prior(FORECASTER) == newer
    assert api.resolve_prior(model.reference) == model
    with pytest.raises(NotAnArtifact):
        api.resolve(FORECASTER)


def test_a_foreign_model_in_a_folder(hub, foreign):
    Path("local").mkdir()
    for name, data in FILES.items():
        Path(name).write_bytes(data)
        Path("local", name).symlink_to(Path("..", name))
    with pytest.raises(NotAnArtifact):
        api.resolve("local")
    local = api.resolve_prior("local")
    assert local.reference is None
    assert local.digest == api.resolve_prior(FORECASTER).digest
    Path("local", "weights.json").unlink()
    with pytest.raises(TebError, match=r"weights\.json is missing"):
        api.resolve_prior("local")


def test_a_second_provider_needs_no_change_to_the_registry(hub, foreign, machine):
    prior = api.pull(FORECASTER)
    assert (prior.provider, api.pinned("prior")) == ("autoregression", [FORECASTER])
    shown = json.loads(run("show", FORECASTER, "--json").stdout)
    assert (shown["model"], shown["lags"]) == ("Autoregression", 1)
    with pytest.raises(TebError, match="is Autoregression"):
        api.push(FORECASTER, "hf://org/copy")
    api.push(make("head", prior=prior), "hf://org/head")

    machine("second")
    foreign.commit({"weights.json": b"[0.1, 0.2]"})
    with pytest.raises(TebError, match="one coefficient for each lag"):
        api.pull(FORECASTER)
    head = api.pull("hf://org/head")
    hub.stop()
    found = api.find_prior(head)
    assert (found.provider, found.digest) == ("autoregression", prior.digest)
    assert {row.digest for row in catalog.clear_cache()[0]} == {head.digest, prior.digest}


@pytest.mark.parametrize("damaged", FILES)
def test_damage_on_the_way_is_caught(hub, foreign, damaged):
    hub.garble = lambda name, data: data[:-1] + b"?" if name == damaged else data
    with pytest.raises(TebError, match=f"{damaged} was damaged on its way"):
        api.resolve_prior(FORECASTER)
    assert cached_files() == []


def test_a_push_leaves_a_foreign_model_alone(hub, foreign):
    with pytest.raises(TebError, match="another kind of model"):
        api.push(make("prior"), FORECASTER)
    assert len(foreign.commits) == 2


@pytest.mark.parametrize(
    "text", ["hf://name", "hf://a/b/c", "hf://a/b@../c", "s3://a/b", "hf:/a/b"]
)
def test_a_malformed_reference_is_refused(hub, text):
    with pytest.raises(TebError, match="hf://org/name"):
        api.push(make("prior"), text)
    assert (hub.seen, os.listdir()) == ([], ["prior"])  # noqa: PTH208
