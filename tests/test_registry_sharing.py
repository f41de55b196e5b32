"""One suite for both kinds of registry: a directory, and the real Hub client on loopback."""

# ruff: noqa: F811  (imported fixtures)

import json
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import onnx
import pytest
from onnx import helper
from registry_support import SCHEMA, hub, machine, make, registry, run  # noqa: F401

from teb_deploy.checksum import CHECKSUM_KEY, PLACEHOLDER, sealed
from teb_deploy.errors import TebError
from teb_deploy.registry import api, cache
from teb_deploy.registry.artifact import CARD, CONFIG
from teb_deploy.registry.reference import parse
from teb_deploy.schema import METADATA_KEY, Column, ModelInfo, Signal, Thresholds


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
    stored = {METADATA_KEY: msgspec.json.encode(info).decode(), CHECKSUM_KEY: PLACEHOLDER}
    helper.set_model_props(model, stored)
    Path(path).write_bytes(sealed(model.SerializeToString()))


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


def test_a_push_says_which_tags_moved(registry):
    make("old", 1)
    new = make("new", 2, schema=replace(SCHEMA, history=9))
    first = run("push", "old", registry / "river@v1")
    assert first.stderr == run("push", "old", registry / "river@v1").stderr == ""
    second = run("push", "new", registry / "river@v1")
    for tag in ("v1", "main"):
        assert f"Moved {tag} from {first.stdout.strip()} to {new.digest[:19]}." in second.stderr


FLOW, LEVEL = Column("flow"), Column("level")


@pytest.mark.parametrize("tag", ["", "@v1", "@v2"])
@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"target": Signal.of(FLOW)}, "target 'flow', 'level' becomes 'flow'"),
        ({"target": Signal.of(LEVEL, FLOW)}, "becomes 'level', 'flow'"),
        ({"given": Signal.of(Column("valve", ("a", "b")))}, "'valve' of classes ['a', 'b']"),
    ],
)
def test_other_columns_move_a_tag_only_by_force(registry, tag, change, said):
    schema = replace(SCHEMA, target=Signal.of(FLOW, LEVEL))
    api.push(make("old", 1, schema=schema), registry / "river@v1")
    new = make("new", 2, schema=replace(schema, **change))
    before = run("list", registry / "river").stdout

    refusal = run("push", "new", registry / f"river{tag}")
    assert refusal.exit_code == 1 and said in refusal.stderr and "--force" in refusal.stderr
    assert run("list", registry / "river").stdout == before

    assert said in run("push", "new", registry / f"river{tag}", "--force").stderr
    assert api.resolve(registry / f"river{tag}").digest == new.digest


def test_a_column_that_is_known_further_ahead_is_another_column(registry):
    schema = replace(SCHEMA, given=Signal.of(Column("sun", ahead=True)), horizon=2)
    api.push(make("old", 1, schema=schema), registry / "river")
    with pytest.raises(TebError, match="known 2 ahead becomes 'sun' known 3 ahead"):
        api.push(make("new", 2, schema=replace(schema, horizon=3)), registry / "river")


@pytest.mark.parametrize("config", [b'{"format_version": 99}', b'{"format_ver'])
def test_a_tag_whose_columns_cannot_be_read_moves_only_by_force(registry, config):
    old = api.push(make("old", 1), registry / "river")
    if registry.hub:
        [repository] = registry.hub.repos.values()
        repository.commits[repository.refs["main"]][CONFIG] = config
    else:
        (parse(old.reference).open().path / CONFIG).write_bytes(config)
    make("new", 2)
    refusal = run("push", "new", registry / "river")
    assert refusal.exit_code == 1 and "columns may differ" in refusal.stderr
    forced = run("push", "new", registry / "river", "--force")
    assert f"Moved main from {old.reference}" in forced.stderr


def test_a_directory_cannot_be_made_public(machine):
    with pytest.raises(TebError, match="only for the Hub"):
        api.push(make("prior"), "./river", public=True)
    assert not Path("river").exists()


def test_a_head_does_not_take_the_place_of_a_prior(registry):
    prior = api.push(make("prior"), registry / "river")
    with pytest.raises(TebError, match=r"kind prior becomes head.*force=True"):
        api.push(make("head", prior=prior), registry / "river")


@pytest.mark.parametrize("text", [b"", b"\xff\x00", b"sha256:" + b"0" * 64, None])
def test_a_damaged_tag_harms_no_other(registry, text):
    prior = api.push(make("prior"), registry / "river@good")
    if registry.hub:
        registry.hub.repos["org/river"].refs["bad"] = "f" * 40
    elif text is None:
        Path(registry / "river/tags/bad").symlink_to("nowhere")
    else:
        Path(registry / "river/tags/bad").write_bytes(text)

    listed = json.loads(run("list", registry / "river", "--json").stdout)["artifacts"]
    notes = {row["reference"].removeprefix(registry / "river"): row["note"] for row in listed}
    assert notes == {"": "", "@good": "", "@bad": "unreadable"}
    assert api.resolve(registry / "river@good").digest == prior.digest
    if not registry.hub:
        api.push("prior", registry / "river@bad")
        assert api.resolve(registry / "river@bad").digest == prior.digest


def test_the_folder_of_a_fit_offers_its_model(registry):
    export("model.onnx", make("river/head", prior=make("river/prior")))
    Path("model.onnx").rename("river/model.onnx")
    refusal = run("push", "river", registry / "live")
    assert "Give ./river/model.onnx or ./river/head or ./river/prior." in refusal.stderr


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
