"""A Hub that is busy, silent or refusing, at each request of a push and a pull."""

# ruff: noqa: F811  (imported fixtures)

import json
import re
import threading
import time
from collections import Counter
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from hub_server import TOKEN, Refusal
from huggingface_hub import close_session, get_session
from registry_support import hub, machine, make, run  # noqa: F401

from teb_deploy.errors import TebError
from teb_deploy.registry import api, hub_client

TAG = "hf://org/river@v1"


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that the product means to wait. No test sits them out."""
    seconds = []
    monkeypatch.setattr(hub_client, "time", SimpleNamespace(sleep=seconds.append, time=time.time))
    return seconds


@pytest.fixture
def old(hub):
    make("new", 2)
    return api.push(make("old", 1), TAG)


def refuse(hub, pattern, refusal, times=1000):
    """Refuse each request that matches `pattern`, the first so many `times` that it is made."""
    made = Counter()

    def interfere(request):
        made[request] += 1
        if re.search(pattern, request) and made[request] <= times:
            raise refusal

    hub.interfere = interfere


@pytest.mark.parametrize("annotated", [True, False])
def test_a_tag_is_made_once_and_listed_at_its_commit(hub, annotated):
    hub.annotated_tags = annotated
    for seed, deletions in ((1, 0), (1, 0), (2, 1)):
        pushed = api.push(make("prior", seed, force=True), TAG)
        assert api.resolve(TAG).reference == pushed.reference
        assert sum(method == "DELETE" for method, _, _ in hub.seen) == deletions
    listed = json.loads(run("list", "hf://org/river", "--json").stdout)["artifacts"]
    assert [row["version"] for row in listed] == [pushed.reference[-40:]] * 2


def test_a_branch_is_not_taken_for_a_tag(hub, old):
    repo = hub.repos["org/river"]
    repo.branches += ("v1",)
    with pytest.raises(TebError, match="is a branch"):
        api.push("new", TAG)
    assert len(repo.commits) == 2


@pytest.mark.parametrize("status", [403, 429, 500, 503])
def test_a_tag_that_is_left_missing_comes_with_the_command_to_restore_it(hub, old, status):
    refuse(hub, "POST .*/tag/", Refusal(status))
    failure = run("push", "new", TAG).stderr.splitlines()[-1]
    assert "v1" not in hub.repos["org/river"].refs and "MISSING" in failure

    hub.interfere = lambda request: None
    command = re.search(r"restore it with `teb-deploy (.*?)`", failure)[1]
    assert run(*command.split()).exit_code == 0
    assert api.resolve(TAG).digest == old.digest


@pytest.mark.parametrize("refused", ["DELETE", "POST .*/tag/(?!{old})"])
def test_a_tag_that_cannot_move_is_put_back(hub, old, refused):
    refuse(hub, refused.format(old=old.reference[-40:]), Refusal(500))
    with pytest.raises(TebError, match=r"tagging it failed.*v1 is still there"):
        api.push("new", TAG)
    assert api.resolve(TAG).reference == old.reference


def test_an_interrupted_push_puts_the_tag_back(hub, old, capsys):
    def interrupt(seconds):
        # By now a user who is killed outright has been told what to do.
        assert f"push --force {old.reference} {TAG}" in capsys.readouterr().err
        raise KeyboardInterrupt

    hub_client.time.sleep = interrupt
    refuse(hub, f"POST .*/tag/(?!{old.reference[-40:]})", Refusal(429))
    with pytest.raises(KeyboardInterrupt):
        api.push("new", TAG)
    assert api.resolve(TAG).reference == old.reference


@pytest.mark.parametrize("status", [429, 503])
def test_every_request_is_retried(hub, old, machine, waits, status):
    refuse(hub, "", Refusal(status, headers={"Retry-After": 7}), times=2)
    hub.seen.clear()
    new = api.push("new", TAG)
    machine("second")
    assert api.pull(TAG).digest == new.digest
    assert waits == [7] * 2 * len({(method, path) for method, path, _ in hub.seen})


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, [1, 2, 4, 8]),
        ({"Retry-After": "soon"}, [1, 2, 4, 8]),
        ({"RateLimit": '"api";r=9;t=55', "Retry-After": 3}, [3] * 4),
        ({"RateLimit": '"api";r=0;t=299'}, [300]),
        ({"Retry-After": formatdate(0, usegmt=True)}, [0] * 4),
        ({"Retry-After": 86400}, []),
    ],
)
def test_waiting_is_as_asked_and_has_an_end(hub, old, waits, headers, expected):
    api.resolve(TAG)
    refuse(hub, "", Refusal(429, headers=headers))
    with pytest.raises(TebError, match=r"busy \(HTTP 429\)"):
        api.pull(TAG, update=True)
    assert waits == expected
    assert api.resolve(TAG).digest == old.digest


@pytest.mark.parametrize(
    "silent", ["/refs", "/revision/", "HEAD", "/create", "/validate", "/commit/", "DELETE", "/tag/"]
)
def test_a_silent_hub_is_given_up(hub, old, monkeypatch, silent):
    released = threading.Event()
    hub.interfere = lambda request: silent in request and released.wait(30)
    limit = "READ" if silent in ("/refs", "/revision/", "HEAD") else "WRITE"
    monkeypatch.setattr(hub_client, f"{limit}_TIMEOUT_SECONDS", 0.3)
    with pytest.raises(TebError, match="timed out"):
        api.push("new", TAG)
    released.set()


def test_no_request_goes_without_a_time_out_and_the_session_is_left_as_it_was(hub, old, machine):
    hooks, limits = get_session().event_hooks, []

    def record(response):
        limits.extend(response.request.extensions["timeout"].values())

    hooks["response"].append(record)
    before = {event: list(hooks[event]) for event in hooks}
    hub.seen.clear()
    api.push("new", TAG)
    machine("second")
    api.pull(TAG)
    assert hooks == before
    hooks["response"].remove(record)
    assert len(limits) == 4 * len(hub.seen) and all(limits)


def test_a_session_that_is_made_anew_keeps_the_time_outs(hub, old, monkeypatch):
    """The client closes its session after a refused connection, and goes on with a new one."""
    released = threading.Event()
    hub.interfere = lambda request: "/refs" in request and released.wait(10)
    monkeypatch.setattr(hub_client, "READ_TIMEOUT_SECONDS", 0.3)
    with pytest.raises(TebError, match="timed out"):
        hub_client.call(TAG, lambda client: close_session() or client.list_repo_refs("org/river"))
    released.set()
    after_the_call = get_session().event_hooks
    close_session()
    assert after_the_call == get_session().event_hooks


@pytest.mark.parametrize("refused", ["/revision/", "HEAD", "GET .*/resolve/", "PUT", "/commit/"])
def test_the_reason_for_a_403_is_passed_on(hub, old, refused):
    reason = {"X-Error-Message": f"Storage limit reached for {TOKEN}"}
    refuse(hub, refused, Refusal(403, headers=reason))
    failure = run("push", "new", TAG).stderr
    assert "(HTTP 403: 'Storage limit reached for ***')" in failure
    assert failure.count("\n") == 1 and "connection" not in failure
