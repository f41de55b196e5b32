"""`make test-gpu`, with a stand-in for `nvidia-smi`."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import real_gpu

ROOT = Path(__file__).parents[1]


def make(*arguments, folder, gpus="GPU 0: Stand-in (UUID: GPU-0)", **variables):
    smi = folder / "nvidia-smi"
    smi.write_text(f"#!/bin/sh\necho '{gpus}'\n")
    smi.chmod(0o755)
    env = os.environ | variables | {"PATH": f"{folder}:{os.environ['PATH']}", "MAKEFLAGS": ""}
    return subprocess.run(["make", *arguments], cwd=ROOT, env=env, capture_output=True, text=True)


def test_it_skips_without_a_gpu(tmp_path):
    made = make("test-gpu", folder=tmp_path, gpus="No devices were found")
    assert (made.returncode, "Skipped: there is no NVIDIA GPU" in made.stdout) == (0, True)


@pytest.mark.skipif(real_gpu.ONNX_HAS_CUDA, reason="needs a machine without the CUDA provider")
def test_it_fails_where_there_is_a_gpu_but_no_provider(tmp_path):
    in_this_environment = "--assume-old=setup-gpu", f"GPU_VENV={sys.prefix}"
    only = "-k test_a_real_gpu_starts -p no:cacheprovider"
    made = make("test-gpu", *in_this_environment, folder=tmp_path, PYTEST_ADDOPTS=only)
    assert made.returncode and "1 failed" in made.stdout and "Use the device 'cpu'" in made.stdout


@pytest.mark.parametrize("wheels", ["", "brought"])
def test_it_asks_no_index_when_it_is_given_wheels(tmp_path, wheels):
    lines = make("--dry-run", "test-gpu", f"WHEELS={wheels}", folder=tmp_path).stdout.splitlines()
    [install] = (line for line in lines if "pip install" in line)
    assert ('--no-index --find-links "brought"' in install) == bool(wheels)


@pytest.mark.parametrize(
    ("packages", "is_lent"),
    [
        (["torch-2.11.0+cu130"], True),
        (["torch-2.15.0"], False),
        (["torch-2.14.1", "onnxruntime-1.32.0"], False),
    ],
)
def test_it_uses_an_installed_torch_that_will_do(tmp_path, packages, is_lent):
    venv.create(tmp_path / "host", symlinks=True)
    [installed] = (tmp_path / "host").glob("lib/*/site-packages")
    for package in packages:
        name, version = package.split("-")
        (installed / f"{name}.py").touch()
        (installed / f"{package}.dist-info").mkdir()
        metadata = f"Name: {name}\nVersion: {version}\n"
        (installed / f"{package}.dist-info/METADATA").write_text(metadata)

    line = [tmp_path / "host/bin/python", ROOT / ".ci/gpu_venv.py", tmp_path / "gpu"]
    constraints = subprocess.check_output(line, text=True).split()
    imported = subprocess.run([tmp_path / "gpu/bin/python", "-c", "import torch"])
    assert constraints == ([packages[0].replace("-", "==")] if is_lent else [])
    assert (imported.returncode == 0) == is_lent
