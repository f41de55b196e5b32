"""Unsound artifacts get a clear refusal, and leave nothing in the cache."""

# ruff: noqa: F811  (imported fixtures)

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from registry_support import SCHEMA, cached_files, hub, machine, make, registry  # noqa: F401
from safetensors.numpy import save

from teb_deploy.errors import TebError
from teb_deploy.registry import api
from teb_deploy.registry.artifact import CONFIG, WEIGHTS, read_artifact


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def configure(**fields):
    return rewrite(CONFIG, lambda text: json.dumps(json.loads(text) | fields).encode())


def reweigh(data):
    """Other weights, under a sha256 that matches them."""

    def change(folder):
        (folder / WEIGHTS).write_bytes(data)
        configure(files={WEIGHTS: hashlib.sha256(data).hexdigest()})(folder)

    return change


def schema(history=3, outcome=None, **target):
    target = {"shape": [1], **target}
    return configure(schema={"history": history, "outcome": outcome, "target": target})


def beside_columns(**fields):
    target = {"shape": [1], "columns": [{"name": "a"}]}
    return configure(schema={"history": 3, "target": target, **fields})


def cycle(seconds=60, harmonics=(1,), count=1):
    return beside_columns(
        calendar=[{"name": "c", "seconds": seconds, "harmonics": harmonics}] * count
    )


def scaling(**units):
    return configure(architecture={"scaling": {"target": {"centre": [0], "spread": [1], **units}}})


SHARED = {
    "flipped byte": (rewrite(WEIGHTS, lambda b: b[:-1] + bytes([b[-1] ^ 1])), "is damaged"),
    "truncated": (rewrite(WEIGHTS, lambda data: data[:-9]), "cut short"),
    "missing tensor": (reweigh(save({"weight": np.zeros((8, 3))})), "'bias' is missing"),
    "newer format": (configure(format_version=99, kind="new"), "version 99.*Upgrade"),
    "outside": (configure(files={"../x.json": "0"}), "outside its folder"),
    "absurd size": (configure(architecture={"a": [{"width": 10**9}]}), "a.width' is 1000000000"),
    "torchscript": (configure(files={"model.pt": "0"}), "unsafe format"),
}
LOCAL = {
    "no weights": (lambda folder: (folder / WEIGHTS).unlink(), "safetensors is missing"),
    "no config": (lambda folder: (folder / CONFIG).unlink(), "no config.json"),
    "cut config": (rewrite(CONFIG, lambda text: text[:40]), "malformed"),
    "binary config": (rewrite(CONFIG, lambda text: b'"\xff"'), "malformed"),
    "deep config": (rewrite(CONFIG, lambda text: b"[" * 100_000), "malformed"),
    "huge config": (lambda folder: os.truncate(folder / CONFIG, 2**27), "over the limit"),
    "huge weights": (lambda folder: os.truncate(folder / WEIGHTS, 2**32), "over the limit"),
    "wrong type": (configure(kind=3), "malformed"),
    "odd version": (configure(format_version="1"), "format version"),
    "absolute name": (configure(files={"/x.json": "0"}), "outside its folder"),
    "windows name": (configure(files={"..\\x.json": "0"}), "outside its folder"),
    "pickle": (reweigh(b"\x80\x04N."), "not a valid safetensors"),
    "wrong shape": (reweigh(save({"weight": np.zeros(3), "bias": np.zeros(8)})), "'weight'"),
    "unlisted weights": (configure(files={}), "is missing from"),
    "history": (schema(history=1025), "history is 1025"),
    "no history": (schema(history=0), "history is 0"),
    "frame": (schema(shape=[4096, 4096]), "size is 16777216"),
    "negative axes": (schema(shape=[-2, -2]), "size is -2"),
    "outcome": (schema(outcome=[4096, 4096]), "outcome's size is 16777216"),
    "negative outcome": (schema(outcome=[-2, -2]), "outcome's size is -2"),
    "targets": (schema(shape=[257], columns=[{"name": "a"}] * 257), "columns is 257"),
    "classes": (schema(columns=[{"name": "a", "classes": ["x"] * 65}]), "is 65"),
    "columns": (schema(shape=[2], columns=[{"name": "a"}]), "does not match"),
    "window": (schema(1024, columns=[{"name": "a", "classes": ["x"] * 64}]), "window is 65536"),
    "no turn": (schema(columns=[{"name": "a", "kind": "angle"}]), "needs a turn"),
    "empty turn": (schema(columns=[{"name": "a", "kind": "angle", "turn": [1, 1]}]), "the turn"),
    "target ahead": (schema(columns=[{"name": "a", "ahead": True}]), "known ahead"),
    "series": (beside_columns(known_series=["a"] * 129), "known series is 129"),
    "cycles": (cycle(count=9), "cycles is 9"),
    "harmonics": (cycle(harmonics=[1] * 65), "is 65"),
    "zero harmonic": (cycle(harmonics=[0]), "harmonic of the cycle 'c' is 0"),
    "no period": (cycle(seconds=0), "lasts 0"),
    "centres": (scaling(centre=[0, 0]), "2 numbers as 'centre'"),
    "no spread": (scaling(spread=[0]), "not positive"),
    "units of series": (scaling(known=[{"centre": [0], "spread": [1]}]), "units for 1 series"),
    "sizing": (scaling(sizing={"follow": []}), "0 numbers as 'follow'"),
    "negative size": (configure(architecture={"latent": -1}), "is -1"),
    "freedom": (configure(architecture={"a": {"name": "kinds", "freedom": [2]}}), "freedom"),
}


def assert_refused(reference, cause):
    with pytest.raises(TebError, match=cause) as refusal:
        api.pull(reference)
    assert reference in str(refusal.value)
    assert "\n" not in str(refusal.value)
    assert cached_files() == []
    assert not Path("teb.lock").exists()


@pytest.mark.parametrize("case", [*SHARED, *LOCAL])
def test_in_a_folder(case):
    damage, cause = (SHARED | LOCAL)[case]
    damage(make("prior").path)
    assert_refused("prior", cause)


@pytest.mark.parametrize("case", SHARED)
def test_in_a_registry(registry, case):
    damage, cause = SHARED[case]
    api.push(make("prior"), registry / "river")
    registry.edit("river", damage)
    # A directory names each version by its digest, so it notices any change of config.json.
    assert_refused(registry / "river", cause if registry.hub else f"{cause}|not the expected")


def test_a_pin_refuses_other_bytes(registry, machine):
    api.push(make("prior"), registry / "river")
    api.pull(registry / "river", lock="../teb.lock")
    registry.edit("river", configure(architecture={"width": 9}))
    machine("second")
    with pytest.raises(TebError, match="not the expected"):
        api.pull(registry / "river", lock="../teb.lock")
    assert cached_files() == []


def test_a_link_out_of_the_folder():
    (make("prior").path / WEIGHTS).rename("outside")
    Path("prior", WEIGHTS).symlink_to("../outside")
    assert_refused("prior", "link that points outside")


def test_no_flipped_bit_goes_unnoticed():
    prior, random = make("prior"), np.random.default_rng(0)
    for name in prior.names * 60:
        sound = (prior.path / name).read_bytes()
        flipped = bytearray(sound)
        flipped[random.integers(len(sound))] ^= 1 << random.integers(8)
        (prior.path / name).write_bytes(flipped)
        try:
            digest = read_artifact(prior.path).digest
        except TebError:
            digest = None
        assert digest != prior.digest
        (prior.path / name).write_bytes(sound)


@pytest.mark.parametrize(
    "fields",
    [
        {"architecture": {"spread": [float("nan")]}},
        {"architecture": {"width": 65_537}},
        {"schema": replace(SCHEMA, horizon=257)},
    ],
)
def test_what_could_not_be_read_is_not_written(fields):
    kept = make("prior", architecture={"width": 65_536, "centre": [1e300]})
    with pytest.raises(TebError, match="Nothing was written"):
        make("prior", force=True, **fields)
    assert read_artifact(kept.path).digest == kept.digest


def test_a_linear_map_may_read_many_columns_known_far_ahead():
    encoder = {"name": "lags", "inputs": 200_000}
    assert (
        make("prior", architecture={"encoder": encoder}).config.architecture["encoder"] == encoder
    )


def test_force_replaces_only_an_artifact():
    (make("prior").path / "notes.txt").write_text("mine")
    Path("theirs").mkdir()
    Path("theirs", CONFIG).write_text("{}")
    for folder in ("prior", "theirs"):
        with pytest.raises(TebError, match="not a prior or head"):
            make(folder, force=True)
