"""Built-in priors, folders, the lock and the cache: all that needs no registry."""

# ruff: noqa: F811  (imported fixtures)

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from registry_support import machine, make, run  # noqa: F401

import teb_deploy as teb
from teb_deploy.errors import TebError
from teb_deploy.registry import api, cache, reference
from teb_deploy.registry.artifact import CARD, PriorLink
from teb_deploy.registry.lockfile import read_pins
from teb_deploy.schema import FORMAT_VERSION

RIVER_HEAD_OF_FORMAT_2 = "sha256:4a03e8336a65fbb16c5f0d13da495f6811778817102b47c03ae53c6ac3dd5df5"


@pytest.fixture
def builtin(tmp_path, monkeypatch):
    monkeypatch.setattr(reference, "files", lambda package: tmp_path / "builtin")
    return make(tmp_path / "builtin/tiny-prior")


@pytest.mark.parametrize("name", reference.builtins())
def test_every_built_in_artifact(name):
    assert run("pull", name).exit_code == 0
    artifact = api.resolve(name)
    assert name.endswith(f"-{artifact.kind}")
    assert read_pins()[name].digest == artifact.digest
    card = (artifact.path / CARD).read_text("utf-8")
    if name.startswith("river-"):
        # These were trained on public data, which keeps its credit.
        assert "CAMELS-FR" in card and "cc-by-4.0" in card
    else:
        assert artifact.config.recipe["command"] in card
    assert name in run("list").stdout
    assert artifact.digest in run("show", name).stdout
    if artifact.kind == "head":
        assert api.find_prior(artifact).reference in reference.builtins()


def test_a_builtin_prior_is_linked_by_name(builtin, machine):
    head = make("head", 1, prior=api.pull("tiny-prior"))
    assert head.config.prior == PriorLink(builtin.digest, "tiny-prior")
    assert api.pinned("prior") == ["tiny-prior"]
    machine("second")
    assert api.find_prior(api.resolve("../first/head")).digest == builtin.digest


def test_a_pin_outlasts_an_upgrade(builtin):
    api.pull("tiny-prior")
    newer = make(builtin.path, 1, force=True)
    run("cache", "clear")
    assert api.resolve("tiny-prior").digest == builtin.digest
    run("cache", "clear", "--all")
    with pytest.raises(TebError, match="update=True"):
        api.resolve("tiny-prior")
    assert api.pull("tiny-prior", update=True).digest == newer.digest


def test_the_lock_file_of_an_earlier_release_finds_its_river_head():
    pin = {"kind": "head", "digest": RIVER_HEAD_OF_FORMAT_2, "source": "river-head"}
    Path("teb.lock").write_text(json.dumps({"format_version": 2, "pins": {"river-head": pin}}))
    for head in (api.resolve("river-head"), api.pull("river-head")):
        assert (head.digest, head.reference) == (RIVER_HEAD_OF_FORMAT_2, "river-head")
        assert api.find_prior(head).reference == "river-prior"
    exported = teb.load(teb.export_model("river-head", "model.pt"))
    assert exported.info.head_digest == RIVER_HEAD_OF_FORMAT_2
    assert exported.run([2.0] * 13, [1.0] * 13).ready.tolist() == [False] * 11 + [True] * 2
    assert api.pull("river-head", update=True).config.format_version == FORMAT_VERSION


def test_a_head_finds_the_builtin_prior_of_an_earlier_release(builtin, machine):
    make("head", 1, prior=api.pull("tiny-prior"))
    shutil.copytree(builtin.path, builtin.path.parent / "earlier/tiny-prior")
    newer = make(builtin.path, 1, force=True)
    machine("second")
    assert api.find_prior(api.resolve("../first/head")).digest == builtin.digest
    assert api.resolve("tiny-prior").digest == newer.digest
    assert list(reference.builtins()) == ["tiny-prior"]


def test_a_folder_does_not_shadow_a_builtin(builtin):
    mine = make("tiny-prior", 1)
    assert api.resolve("tiny-prior").digest == builtin.digest
    assert api.resolve("./tiny-prior").digest == mine.digest
    assert api.resolve(Path("tiny-prior")).digest == mine.digest


def test_a_mistyped_name_suggests_the_nearest(builtin):
    Path("shared").mkdir()
    api.push(make("river/prior"), "shared/flow@stable")
    for typed, meant in {
        "tiny-prio": "tiny-prior",
        "river/priro": "river/prior",
        "shared/flwo": "shared/flow",
        "shared/flwo@stable": "shared/flow",
        "shared/flow@stabel": "stable",
    }.items():
        with pytest.raises(TebError, match=f"Did you mean '{meant}'"):
            api.pull(typed)
    with pytest.raises(TebError, match=r"Give \./river/prior"):
        api.pull("river")


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("modle.onnx", r"Did you mean 'model\.onnx'"),
        ("head", "is a head, and this needs a model"),
        ("model.c", r"host program in C.* model\.onnx with compile=True"),
    ],
)
def test_load_names_what_it_was_given_in_place_of_a_model(typed, cause, compile):
    make("head", prior=make("prior"))
    Path("model.onnx").touch()
    Path("model.c").touch()
    with pytest.raises(TebError, match=cause):
        teb.load(typed, compile=compile)


def test_a_pinned_folder_never_gives_stale_bytes():
    api.pull(make("prior").path)
    newer = make("prior", 1, force=True)
    with pytest.raises(TebError, match="changed since it was pinned"):
        api.resolve("prior")
    api.pull("./prior/", update=True)
    shutil.rmtree("prior")
    assert api.resolve("prior").digest == newer.digest


def test_clearing_keeps_the_only_copy_of_a_prior():
    prior = make("mine")
    head = make("head", 1, prior=prior)
    make("mine", 2, force=True)
    api.pull(make("other", 3).path)

    assert "only copy" in run("cache", "clear").stderr
    assert cache.digests() == [prior.digest]
    assert api.find_prior(head).digest == prior.digest

    run("cache", "clear", "--all")
    with pytest.raises(TebError, match="`prior`"):
        api.find_prior(head)


def test_a_cached_folder_is_not_its_own_other_copy():
    prior = api.pull(make("mine").path)
    api.pull(prior.path)
    shutil.rmtree("mine")
    run("cache", "clear")
    assert cache.digests() == [prior.digest]


def test_an_unfinished_training_is_private_listed_and_cleared_only_with_all():
    progress = cache.checkpoints() / f"{'a' * 64}.pt"
    progress.parent.mkdir(parents=True)
    progress.write_bytes(b"weights")
    assert cache.root().stat().st_mode & 0o077 == 0

    (row,) = json.loads(run("cache", "list", "--json").stdout)["cached"]
    assert (row["kind"], row["bytes"]) == ("unfinished training", 7)
    assert "Kept the unfinished training" in run("cache", "clear").stderr
    assert progress.exists()
    run("cache", "clear", "--all")
    assert not progress.exists()


def test_only_the_prior_with_the_digest_is_found(machine):
    prior = make("river/prior")
    head = make("river/head", 1, prior=prior)
    run("cache", "clear", "--all")
    assert api.find_prior(head).path.samefile("river/prior")

    Path("shared").mkdir()
    api.push(prior, "shared/flow")
    make("river/prior", 2, force=True)
    with pytest.raises(TebError, match="`prior`"):
        api.find_prior(head)

    api.pull("shared/flow")
    run("cache", "clear")
    assert api.find_prior(head).digest == prior.digest


@pytest.mark.parametrize(
    "text", ["<<<<<<< HEAD", json.dumps({"format_version": FORMAT_VERSION + 1, "pins": {}})]
)
def test_an_unreadable_lock_is_not_written_over(text):
    Path("teb.lock").write_text(text)
    with pytest.raises(TebError, match=r"teb\.lock is damaged, or from a newer"):
        api.pull(make("prior").path)
    assert Path("teb.lock").read_text() == text


def test_a_push_goes_only_to_a_registry():
    prior = make("prior")
    with pytest.raises(TebError, match="hf://org/name"):
        api.push(prior, "org/name")
    with pytest.raises(TebError, match="holds other files"):
        api.push(prior, "prior")


def test_a_push_mends_a_damaged_version():
    prior = api.push(make("prior"), "flow")
    next(Path("flow").rglob(CARD)).write_text("damaged")
    api.push("prior", "flow")
    assert api.resolve("flow").digest == prior.digest


def test_pulling_a_folder_imports_neither_torch_nor_the_hub_client():
    make("prior")
    script = "import sys, teb_deploy; teb_deploy.pull('prior'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "teb_deploy.registry.api" in loaded
    assert not {"torch", "huggingface_hub", "onnxruntime", "pandas"} & set(loaded)
