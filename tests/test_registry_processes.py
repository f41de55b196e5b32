"""Pulls and pushes at the same time, and killed at every step."""

# ruff: noqa: F811  (imported fixtures)

import itertools
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import pytest
from registry_support import hub, machine, make, registry  # noqa: F401
from registry_worker import work

from teb_deploy.registry import api, cache, catalog
from teb_deploy.registry.lockfile import read_pins

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["pytest", "numpy", "teb_deploy.registry.api", "huggingface_hub.hf_api"]
    )
    return context


def start(processes, action, *arguments, **options):
    process = processes.Process(
        target=work, args=(dict(os.environ), action, arguments), kwargs=options
    )
    process.start()
    return process


def finish(process):
    process.join(120)
    return process.exitcode


def at_once(processes, calls):
    barrier = processes.Barrier(len(calls))
    started = [start(processes, *call, barrier=barrier) for call in calls]
    assert [finish(process) for process in started] == [0] * len(calls)


def steps_to_die_at(registry):
    """Every step on a disk. The Hub's client takes many more, and far longer to start."""
    return itertools.count(1, 9 if registry.hub else 1)


def test_eight_pulls_at_once(processes, registry):
    digests = {registry / f"p{n}": make(f"p{n}", n).digest for n in range(4)}
    for n, reference in enumerate(digests):
        api.push(f"p{n}", reference)

    at_once(processes, [("pull", reference) for reference in [*digests, *digests]])

    assert {reference: pin.digest for reference, pin in read_pins().items()} == digests
    assert cache.digests() == sorted(digests.values())
    assert all(map(cache.get, cache.digests()))
    if registry.hub:
        downloads = [path for method, path, _ in registry.hub.seen if method == "GET"]
        assert sum(path.endswith(".safetensors") for path in downloads) == 4


@pytest.mark.parametrize("seeds", [(1, 2), (1, 1)], ids=["different", "equal"])
def test_two_pushes_at_once(processes, registry, seeds):
    digests = [make(f"{n}/prior", seed).digest for n, seed in enumerate(seeds)]

    at_once(processes, [("push", f"{n}/prior", registry / f"river@v{n}") for n in (0, 1)])
    assert [api.resolve(registry / f"river@v{n}").digest for n in (0, 1)] == digests

    at_once(processes, [("push", f"{n}/prior", registry / "river@best") for n in (0, 1)])
    assert api.resolve(registry / "river@best").digest in digests
    assert api.resolve(registry / "river").digest in digests


def test_a_killed_pull_leaves_cache_and_lock_valid(processes, registry, machine):
    prior = api.push(make("prior"), registry / "river")
    for step in steps_to_die_at(registry):
        machine(f"step-{step}")
        status = finish(start(processes, "pull", registry / "river", die_at=step))
        assert all(map(cache.get, cache.digests()))
        assert {pin.digest for pin in read_pins().values()} <= set(cache.digests())
        assert api.pull(registry / "river").digest == prior.digest
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert step > 15


def test_a_killed_push_leaves_the_registry_valid(processes, registry):
    old, new = make("old", 1), make("new", 2)
    for step in steps_to_die_at(registry):
        name = registry / f"river-{step}"
        api.push(old, name)
        status = finish(start(processes, "push", "new", f"{name}@v1", die_at=step))
        shutil.rmtree(cache.root(), ignore_errors=True)
        for row in catalog.list_registry(name):
            assert api.resolve(row.reference).digest in (old.digest, new.digest)
        assert api.push(Path("new"), f"{name}@v1").digest == api.resolve(f"{name}@v1").digest
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert step > 15
