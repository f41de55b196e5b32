"""With no room to write, a command ends with one clear line, and what was there stays."""

# ruff: noqa: F811  (imported fixtures)

import errno
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from registry_support import hub, machine, make, registry, run  # noqa: F401

from teb_deploy.errors import TebError
from teb_deploy.files import staged
from teb_deploy.registry import api, cache
from teb_deploy.train.tasks.checkpoint import Checkpoint
from teb_deploy.workflow.commands.fitting import _deliver

resource = pytest.importorskip("resource")
STORED = Path(__file__).parent / "fixtures/format-1/table"


@contextmanager
def room_for(size):
    """A limit on the size of files fails a write as a full disk does, and needs no privilege."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_fails_clearly(size, *command):
    with room_for(size):
        result = run(*command)
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: Cannot write ") and result.stderr.count("\n") == 1
    assert "Make room" in result.stderr


@pytest.mark.parametrize("size", [0, 5000])
def test_pull(registry, machine, size):
    api.push(make("old"), registry / "river")
    api.push(STORED / "head", registry / "rain")
    machine("second")
    api.pull(registry / "river")
    before = contents(".") | contents(cache.root())
    assert_fails_clearly(size, "pull", registry / "rain")
    assert contents(".") | contents(cache.root()) == before
    assert run("pull", registry / "rain").exit_code == 0


def test_a_head_is_not_pinned_without_room_for_its_prior(registry, machine):
    prior = make("prior", recipe={"padding": "x" * 9000})
    api.push(make("head", prior=prior), registry / "rain")
    machine("second")
    assert_fails_clearly(5000, "pull", registry / "rain")
    assert not Path("teb.lock").exists()


@pytest.mark.parametrize("size", [0, 5000])
@pytest.mark.parametrize("pushed", ["prior", "model.onnx"])
def test_push(size, pushed):
    api.push(make("old"), "river@v1")
    before = contents("river")
    assert_fails_clearly(size, "push", "--force", STORED / pushed, "river@v1")
    assert contents("river") == before


@pytest.mark.parametrize("name", ["model.onnx", "model.pt"])
def test_export(name):
    Path(name).write_text("an earlier export")
    assert_fails_clearly(5000, "export", STORED / "head", "--output", name, "--force")
    assert contents(".") == {Path(name): b"an earlier export"}


def test_a_folder_that_does_not_fit_leaves_the_earlier_one():
    make("head")
    before = contents(".")
    with (
        pytest.raises(TebError, match=r"^Cannot write head: [a-z ]+\. Make room") as failure,
        room_for(5000),
        staged(Path("head"), force=True) as draft,
    ):
        shutil.copytree(STORED / "head", draft)
    assert isinstance(failure.value, OSError) and failure.value.errno == errno.EFBIG
    assert contents(".") == before


def test_a_fit_that_cannot_be_delivered_keeps_both_the_old_results_and_the_new():
    make("river/head")
    before = contents("river")
    draft = shutil.copytree(STORED, Path("draft"))
    with pytest.raises(TebError, match="kept in teb-fit-draft"), room_for(5000):
        _deliver(draft, Path("river"), force=True)
    assert contents("river") == before
    assert sorted(contents("teb-fit-draft").values()) == sorted(contents(STORED).values())


def test_a_checkpoint_that_does_not_fit_leaves_the_earlier_one():
    checkpoint = Checkpoint("settings", [])
    checkpoint.save({"step": 1})
    with pytest.raises(TebError, match="Make room"), room_for(5000):
        checkpoint.save({"step": 2, "weights": torch.zeros(9000)})
    assert checkpoint.load() == {"step": 1}


def test_the_cache_can_be_cleared_with_no_room_for_a_folder(monkeypatch):
    api.pull(make("prior").path)
    make_folder = Path.mkdir

    def only_if_it_exists(path, *args, **kwargs):
        if not path.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        make_folder(path, *args, **kwargs)

    monkeypatch.setattr(Path, "mkdir", only_if_it_exists)
    assert run("cache", "clear").exit_code == 0
    assert cache.digests() == []
