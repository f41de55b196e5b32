"""Opening files, good and bad."""

import hashlib
import json
import os
import subprocess
import sys
from decimal import Decimal

import onnx
import pytest
import torch

from teb_deploy import TebError, load
from teb_deploy.checksum import sealed
from teb_deploy.runtime.backends import onnx as backend
from teb_deploy.schema import METADATA_KEY


def test_digest(table_model):
    assert load(table_model).digest == hashlib.sha256(table_model.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: "", "not a teb-deploy model"),
        (lambda _: "{", "Cannot load"),
        (lambda _: '{"format_version": 999}', "format 999.*Upgrade"),
        (lambda info: json.dumps(info | {"state_size": info["state_size"] + 1}), "Cannot load"),
    ],
)
def test_wrong_metadata(table_model, tmp_path, change, message):
    graph = onnx.load(table_model)
    entry = next(entry for entry in graph.metadata_props if entry.key == METADATA_KEY)
    entry.value = change(json.loads(entry.value))
    (tmp_path / "model.onnx").write_bytes(sealed(graph.SerializeToString()))
    with pytest.raises(TebError, match=message):
        load(tmp_path / "model.onnx")


@pytest.mark.parametrize("fixture", ["table_model", "table_torchscript"])
@pytest.mark.parametrize("size", [0, 2000])
def test_a_cut_file_is_refused_in_one_line(request, tmp_path, capfd, fixture, size):
    whole = request.getfixturevalue(fixture)
    (tmp_path / whole.name).write_bytes(whole.read_bytes()[:size])
    capfd.readouterr()
    with pytest.raises(TebError, match="Cannot load") as refusal:
        load(tmp_path / whole.name)
    assert "\n" not in str(refusal.value) and refusal.value.remedy.startswith("Pass a file")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("options", [{"device": "gpu"}, {"threads": 0}])
def test_wrong_options(table_model, options):
    with pytest.raises(TebError, match=next(iter(options))):
        load(table_model, **options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("fixture", ["table_model", "table_torchscript"])
def test_cuda_without_a_gpu_is_refused(request, fixture):
    path = request.getfixturevalue(fixture)
    with pytest.raises(TebError, match="'cpu'"):
        load(path, device="cuda")


def test_a_missing_runtime_names_its_extra(table_model, monkeypatch):
    backend.import_runtime.cache_clear()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(TebError, match=r"\.\[cpu\]"):
        load(table_model)


def test_both_wheels_are_named(table_model, tmp_path, monkeypatch):
    backend.import_runtime.cache_clear()
    for wheel in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{wheel}-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TebError, match="both installed"):
        load(table_model)


def test_a_step_imports_nothing_heavy_and_telemetry_is_off(table_model):
    program = (
        "import os, sys, teb_deploy; teb_deploy.Monitor(sys.argv[1]).step(1.0, 1.0);"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], *{'torch', 'pandas', 'rich'} & {*sys.modules})"
    )
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", program, table_model], env=env) == b"1\n"


def test_a_file_is_found_under_a_tilde_and_suggested_when_mistyped(table_torchscript, monkeypatch):
    monkeypatch.setenv("HOME", str(table_torchscript.parent))
    assert load(f"~/{table_torchscript.name}").digest == load(table_torchscript).digest
    with pytest.raises(TebError, match=f"Did you mean '{table_torchscript}'"):
        load(f"{table_torchscript}t")


def test_a_decimal_is_a_number(table_model):
    model, rows = load(table_model), range(20)
    found = model.run([Decimal(row) / 4 for row in rows], rows)
    assert found.kl[-1] == model.run([row / 4 for row in rows], rows).kl[-1]


def test_the_host_s_autocast_does_not_reach_torchscript(table_torchscript):
    model, rows = load(table_torchscript), range(20)
    with torch.autocast("cpu"):
        found = model.run(rows, rows)
    assert found.kl[-1] == pytest.approx(model.run(rows, rows).kl[-1], rel=1e-5)
