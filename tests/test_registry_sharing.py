"""One suite for both kinds of registry: a directory, and the real Hub client on loopback."""

# ruff: noqa: F811  (imported fixtures)

import json
import shutil
from pathlib import Path

import msgspec
import onnx
import pytest
from onnx import helper
from registry_support import SCHEMA, hub, machine, make, registry, run  # noqa: F401

from teb_deploy.errors import TebError
from teb_deploy.registry import api, cache
from teb_deploy.registry.artifact import CARD
from teb_deploy.schema import METADATA_KEY, ModelInfo, Thresholds


def export(path, head):
    info = ModelInfo(
        beta=1.0,
        calibrated=True,
        thresholds=Thresholds(None, 1.0, 2.0, 1.0),
        schema=SCHEMA,
        state_size=1,
        prior_digest=head.config.prior.digest,
        head_digest=head.digest,
        centre={},
        spread={},
    )
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1])] for name in "ab"]
    graph = helper.make_graph([helper.make_node("Identity", ["a"], ["b"])], "step", *ends)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(info).decode()})
    onnx.save(model, path)


def test_a_prior_and_its_head_travel_between_machines(registry, machine):
    prior = make("prior")
    api.push("prior", registry / "river@v1")

    machine("second")
    pulled = api.pull(registry / "river@v1")
    for name in prior.names:
        assert (pulled.path / name).read_bytes() == Path("../first/prior", name).read_bytes()
    head = make("head", 1, prior=api.resolve(*api.pinned("prior"), "prior"))
    assert head.config.prior.reference == (pulled.reference if registry.hub else None)
    api.push("head", registry / "rain")

    machine("third")
    assert api.pull(registry / "rain").digest == head.digest
    registry.go_offline()
    assert api.find_prior(api.resolve(registry / "rain", "head")).digest == prior.digest
    assert (api.pinned("head"), api.pinned("prior")) == ([registry / "rain"], [])


def test_a_head_brings_a_local_prior_along(registry, machine):
    prior = make("elsewhere/mine")
    make("head", 1, prior=prior)
    shutil.rmtree("elsewhere")
    api.push("head", registry / "rain")

    machine("second")
    assert api.find_prior(api.resolve(registry / "rain")).digest == prior.digest
    assert "Kept" not in run("cache", "clear").stderr
    assert cache.digests() == []


def test_tags_move_while_versions_and_pins_stay(registry, machine):
    old = api.push(make("old", 1), registry / "river@stable")
    api.pull(registry / "river@stable")
    lock = Path("teb.lock").read_bytes()
    new = api.push(make("new", 2), registry / "river@stable")

    assert api.pull(registry / "river@stable").digest == old.digest
    assert api.resolve(registry / "river@stable").digest == old.digest
    assert Path("teb.lock").read_bytes() == lock

    machine("second")
    assert api.resolve(registry / "river@stable").digest == new.digest
    assert api.resolve(old.reference).digest == old.digest
    assert not Path("teb.lock").exists()

    machine("third")
    Path("teb.lock").write_bytes(lock)
    assert old.digest in run("pull").stdout
    assert cache.digests() == [old.digest]
    assert new.digest in run("pull", "--update").stdout
    assert api.resolve(registry / "river@stable").digest == new.digest


def test_a_version_cannot_be_pushed_over(registry):
    old = api.push(make("old", 1), registry / "river")
    with pytest.raises(TebError, match="versions never change"):
        api.push(make("new", 2), old.reference)
    assert api.push("old", registry / "river").reference == old.reference


def test_what_was_pulled_works_offline(registry, capsys):
    prior = api.push(make("prior"), registry / "river@v1")
    api.pull(registry / "river@v1")
    registry.go_offline()
    assert api.pull(registry / "river@v1").digest == prior.digest
    assert capsys.readouterr().err == ""
    with pytest.raises(TebError, match=r"mounted|connection"):
        api.pull(registry / "river@v1", update=True)

    Path("teb.lock").unlink()
    assert api.resolve(registry / "river@v1").reference == prior.reference
    assert "out of reach" in capsys.readouterr().err
    assert api.resolve(prior.reference).digest == prior.digest
    with pytest.raises(TebError, match=r"mounted|connection"):
        api.resolve(registry / "river@v2")


def test_a_damaged_cache_is_fetched_again(registry):
    api.push(make("prior"), registry / "river")
    weights = api.pull(registry / "river").path / "model.safetensors"
    sound = weights.read_bytes()
    weights.write_bytes(sound[:-1])
    api.resolve(registry / "river")
    assert weights.read_bytes() == sound


def test_an_exported_model_is_shared_with_a_card(registry, machine):
    export("model.onnx", make("head", prior=make("prior"), figures={"rmse": {"model": 0.25}}))
    graph = Path("model.onnx").read_bytes()
    assert api.resolve_model("model.onnx") == Path("model.onnx")
    assert api.push("model.onnx", registry / "live").path.is_dir()

    machine("second")
    file = api.resolve_model(registry / "live")
    assert file.read_bytes() == graph
    assert "| rmse.model | 0.25 |" in file.with_name(CARD).read_text()
    with pytest.raises(TebError, match="is a model, and this needs a prior"):
        api.resolve(registry / "live", "prior")


@pytest.mark.parametrize(("name", "cause"), [("a.pt", "TorchScript"), ("a.onnx", "damaged")])
def test_other_files_are_not_pushed(registry, name, cause):
    Path(name).write_bytes(b"PK\3\4")
    with pytest.raises(TebError, match=cause):
        api.push(name, registry / "live")


def test_commands(registry):
    prior = make("prior", figures={"rmse": 0.5})
    exact = run("push", "prior", registry / "river@v1").stdout.strip()
    assert json.loads(run("show", exact, "--json").stdout)["digest"] == prior.digest
    assert "figures.rmse" in run("show", registry / "river").stdout
    listed = json.loads(run("list", registry / "river", "--json").stdout)["artifacts"]
    assert [row["reference"] for row in listed] == [registry / "river", registry / "river@v1"]
    assert exact in run("cache", "list").stdout

    mistake = run("pull", registry / "river@v11")
    assert (mistake.exit_code, mistake.stdout, mistake.stderr.count("\n")) == (1, "", 1)
    assert "v11" in mistake.stderr
