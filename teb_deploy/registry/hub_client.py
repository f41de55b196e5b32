"""Calls to the Hub: where they go, with which token, how long they wait, and why they failed."""

import os
import re
import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from teb_deploy.console import note
from teb_deploy.errors import TebError
from teb_deploy.registry.store import Unreachable

if TYPE_CHECKING:
    from huggingface_hub import HfApi

Answer = TypeVar("Answer")

PUBLIC_HUB = "https://huggingface.co"

READ_TIMEOUT_SECONDS = 20
WRITE_TIMEOUT_SECONDS = 60
"""The longest silences. A commit is answered only once it is stored, so a write gets longer."""

RETRIES = 4
"""Of one request that is answered with 429 or 503."""
LONGEST_WAIT_SECONDS = 310
"""For all the retries of one call. It outlasts the five-minute window of the Hub's rate limits."""

_supervisors: list[Callable[[Any], None]] = []
"""For each call that is under way, what puts its hooks on a session."""


class Absent(TebError):
    """There is no such repository or revision, or none that this token may see."""


class NoRevision(Absent):
    """The repository is there, without this tag or commit."""


class Conflict(TebError):
    """Another push got in first, so the caller looks again."""


class _Busy(Exception):
    """A 429 or 503. The client does not know this exception, so it never retries on its own."""

    def __init__(self, response: Any) -> None:
        super().__init__()
        self.status = response.status_code
        self.request = (response.request.method, response.request.url.path)
        self.seconds = _wait_asked_for(response.headers)


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or PUBLIC_HUB).rstrip("/")


def host() -> str:
    """The endpoint, less any password in it."""
    parts = urlsplit(endpoint())
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def token_for(url: str) -> str | None:
    """The token given for this endpoint. The Hub's own login is for the public Hub alone."""
    for pair in os.environ.get("TEB_HUB_TOKENS", "").split():
        given_for, _, token = pair.partition("=")
        if given_for.rstrip("/") == url:
            return token
    if url != PUBLIC_HUB:
        return None
    from huggingface_hub import constants, get_token

    return None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()


def how_to_log_in() -> str:
    if endpoint() == PUBLIC_HUB:
        return "To log in, run `hf auth login` or set HF_TOKEN."
    return f"To log in, set TEB_HUB_TOKENS={host()}=TOKEN."


def call(subject: object, action: Callable[["HfApi"], Answer], *, retry: bool = True) -> Answer:
    """Run `action` with the Hub's client, and again from its start whenever the Hub is busy.

    Every failure of the Hub becomes a `TebError` about `subject`.
    """
    refusals: Counter[tuple[str, str]] = Counter()
    waited = 0.0
    while True:
        try:
            return _call_once(subject, action)
        except _Busy as busy:
            refusals[busy.request] += 1
            count = refusals[busy.request]
            wait = 2.0 ** (count - 1) if busy.seconds is None else busy.seconds
            state = f"{host()} is busy (HTTP {busy.status})"
            if not retry or count > RETRIES or waited + wait > LONGEST_WAIT_SECONDS:
                when = f"in {busy.seconds:,.0f} s" if busy.seconds else "later"
                raise Unreachable(
                    f"{state}, and failed for {subject}.", f"Try again {when}."
                ) from None
            note(f"{state}. Trying again in {wait:.0f} s.")
            time.sleep(wait)
            waited += wait


def _call_once(subject: object, action: Callable[["HfApi"], Answer]) -> Answer:
    from huggingface_hub import HfApi

    url = endpoint()
    token = token_for(url)
    try:
        with _confined(url), _supervised(), _quiet():
            return action(HfApi(url, token or False, library_name="teb-deploy"))
    except Exception as error:  # the client's releases differ in their HTTP library
        if isinstance(error, OSError) and error.errno:
            raise  # This machine's disk failed. The HTTP library wraps the network's errors.
        raise _explain(subject, error, token) from None  # the cause may quote a header


def _explain(subject: object, error: Exception, token: str | None) -> Exception:
    from huggingface_hub import errors

    def quoted(text: str) -> str:
        text = " ".join(text.split()).replace(endpoint(), host())
        return repr((text.replace(token, "***") if token else text)[:300])

    # The client wraps the Hub's answer to an upload or a download in an error of its own.
    answer: BaseException | None = error
    while answer and not isinstance(answer, _Busy | errors.HfHubHTTPError):
        answer = answer.__cause__
    if isinstance(answer, _Busy):
        return answer
    if not isinstance(answer, errors.HfHubHTTPError):
        return Unreachable(
            f"{host()} failed for {subject}: {quoted(str(error) or type(error).__name__)}.",
            "Check the connection and HF_ENDPOINT, then try again.",
        )

    status = answer.response.status_code
    reason = f"HTTP {status}"
    if answer.server_message:
        reason += f": {quoted(answer.server_message)}"
    refusal = f"{host()} refused {subject} ({reason})."
    if isinstance(answer, errors.RevisionNotFoundError):
        return NoRevision(refusal)
    if status in (401, 404):
        return Absent(
            f"{subject} is not on {host()}, or you lack access to it ({reason}).",
            f"Check the name. {how_to_log_in()}",
        )
    if status == 403:
        return TebError(f"{refusal} Check what your token may do. {how_to_log_in()}")
    if status in (409, 412):
        return Conflict(refusal)
    if status >= 500 or status in (408, 429):
        return Unreachable(f"{host()} failed for {subject} ({reason}).", "Try again later.")
    return TebError(refusal)


def _wait_asked_for(headers: Mapping[str, str]) -> float | None:
    """In seconds: until a spent rate limit resets, or else as `Retry-After` says."""
    if spent := re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", "")):
        return float(spent[1]) + 1  # The Hub counts whole seconds.
    retry_after = headers.get("Retry-After", "")
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError):
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    return None


@contextmanager
def _supervised() -> Iterator[None]:
    """Give each request a time-out, and raise `_Busy` for a busy Hub.

    Most of the client's calls take no time-out, and its defaults and retries vary by release.
    Hooks on its session reach them all, and keep the proxies that a user has set on it. After a
    refused connection the client makes a new session, so that gets them too.
    """
    from huggingface_hub import get_session
    from huggingface_hub.utils import _http

    caller = threading.current_thread()

    def limit_silence(request: Any) -> None:
        is_read = request.method in ("GET", "HEAD")
        limit = READ_TIMEOUT_SECONDS if is_read else WRITE_TIMEOUT_SECONDS
        request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"), limit)

    def raise_if_busy(response: Any) -> None:
        # Other threads share the session, and keep the client's own retries.
        if response.status_code in (429, 503) and threading.current_thread() is caller:
            raise _Busy(response)

    def supervise(session: Any) -> None:
        for event, hook in (("request", limit_silence), ("response", raise_if_busy)):
            session.event_hooks[event].append(hook)
            undo.callback(session.event_hooks[event].remove, hook)

    # The public setter would close the session, and has no getter for a user's own factory.
    if getattr(_http._GLOBAL_CLIENT_FACTORY, "func", None) is not _new_session:
        _http._GLOBAL_CLIENT_FACTORY = partial(_new_session, _http._GLOBAL_CLIENT_FACTORY)
    with ExitStack() as undo:
        supervise(get_session())
        _supervisors.append(supervise)
        undo.callback(_supervisors.remove, supervise)
        yield


def _new_session(make_session: Callable[[], Any]) -> Any:
    session = make_session()
    for supervise in list(_supervisors):
        supervise(session)
    return session


@contextmanager
def _confined(url: str) -> Iterator[None]:
    """Keep the client to `url`.

    Left alone, it adds the public Hub's login to some requests, and expects Xet of every server.
    """
    from huggingface_hub import constants

    switches = ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY")
    before = {name: getattr(constants, name) for name in switches if url != PUBLIC_HUB}
    vars(constants).update(dict.fromkeys(before, True))
    try:
        yield
    finally:
        vars(constants).update(before)


@contextmanager
def _quiet() -> Iterator[None]:
    """The client draws its progress bars into logs, and warns of a full disk before it fails."""
    from huggingface_hub import constants
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    chosen = constants.HF_HUB_DISABLE_PROGRESS_BARS is not None or are_progress_bars_disabled()
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Not enough free disk space")
        if not (chosen or sys.stderr.isatty()):
            disable_progress_bars()
            stack.callback(enable_progress_bars)
        yield
