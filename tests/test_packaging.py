"""The package as users get it: a wheel, outside the checkout, with no network or no torch."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

OFFLINE = """
import sys
def audit(event, _):
    assert not event.startswith(("socket.connect", "socket.getaddr")), "used the network"
sys.addaudithook(audit)
sys.modules.update(dict.fromkeys({absent}))
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
import teb_deploy.cli
teb_deploy.cli.main()
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in ("teb_deploy", "registry"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    return next(source.glob("dist/*.whl"))


@pytest.fixture
def installed(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")

    def run(*line, absent=()):
        return subprocess.run(
            [sys.executable, "-c", OFFLINE.format(absent=absent), *line],
            cwd=tmp_path,
            env=os.environ
            | {"PYTHONPATH": str(tmp_path / "site"), "TEB_CACHE": str(tmp_path / "c")},
            capture_output=True,
            text=True,
        )

    return run


def test_the_wheel_is_whole_and_small(wheel):
    shipped = set(zipfile.ZipFile(wheel).namelist())
    files = (path for path in (ROOT / "teb_deploy").rglob("*.*") if path.suffix != ".pyc")
    assert {path.relative_to(ROOT).as_posix() for path in files} <= shipped
    built_in = (path.relative_to(ROOT / "registry") for path in ROOT.glob("registry/**/*.*"))
    artifacts = (path for path in built_in if path.suffix in (".json", ".md", ".safetensors"))
    assert {f"teb_deploy/builtin/{path.as_posix()}" for path in artifacts} <= shipped
    assert wheel.stat().st_size < 15e6
    assert sum(path.stat().st_size for path in ROOT.glob("registry/rotmnist-prior/*")) < 4e6


def test_the_first_path_runs_from_the_wheel_with_no_network(installed):
    for line in ("pull rotmnist-prior", "train-head --beta 1 --steps 4", "export"):
        done = installed(*line.split())
        assert done.returncode == 0, done.stderr
    lines = installed("monitor", "model.onnx", "--steps", "3").stdout.splitlines()
    assert [json.loads(line)["ready"] for line in lines] == [False, True, True]


def test_pulling_and_monitoring_need_no_training_extra(installed, table, table_model, tmp_path):
    absent = ("torch", "scipy", "matplotlib", "mlxtend", "onnxscript", "jinja2")
    table[:9].to_csv(tmp_path / "today.csv", index=False)
    assert installed("pull", "rotmnist-prior", absent=absent).returncode == 0
    assert (
        len(installed("monitor", table_model, "today.csv", absent=absent).stdout.splitlines()) == 9
    )
    refusal = installed("train-head", absent=absent)
    assert refusal.returncode == 1
    assert refusal.stderr.count("\n") == 1 and 'pip install ".[train]"' in refusal.stderr
