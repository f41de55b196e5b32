"""What format version 1 stored must open, whole, in every release. Never remake these files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import teb_deploy as teb
from teb_deploy.registry.api import pinned, resolve

STORED = Path(__file__).parent / "fixtures/format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
"""Each field's values from the third step on."""
ROWS = pd.read_csv(STORED / "rows.csv", parse_dates=["time"])


def assert_as_stored(result, name):
    for field, values in EXPECTED[name].items():
        np.testing.assert_allclose(getattr(result, field)[2:].ravel(), values, atol=1e-3)


def test_an_exported_model():
    assert_as_stored(teb.load(STORED / "table/model.onnx").run(ROWS), "table")


@pytest.mark.parametrize(
    ("name", "inputs"), [("table", [ROWS]), ("classes", [[0, 2, 1, 1], [1, 0, 2, 1]])]
)
def test_a_prior_and_its_head(name, inputs, tmp_path):
    exported = teb.export_model(STORED / name / "head", tmp_path / "model.pt")
    assert_as_stored(teb.load(exported).run(*inputs), name)


def test_a_snapshot():
    monitor = teb.Monitor(STORED / "table/model.onnx")
    monitor.restore((STORED / "stream.snapshot").read_bytes())
    rest = monitor.run(ROWS[6:])
    assert rest.step[0] == 6
    np.testing.assert_allclose(rest.gain, EXPECTED["table"]["gain"][4:], atol=1e-3)


def test_a_lock_file(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))
    (reference,) = pinned("prior")
    assert resolve(reference).digest == teb.load("table/model.onnx").info.prior_digest
