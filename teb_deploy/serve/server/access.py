"""Who may speak to the server."""

import hmac
import ipaddress
import re
from dataclasses import dataclass, field

from starlette.types import Scope

from teb_deploy.errors import TebError, option
from teb_deploy.serve.server.limits import Refusal
from teb_deploy.serve.server.page import assets

_OPEN_PATHS = frozenset(
    (*assets.PATHS, "/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")
)
"""These hold no data, and neither a probe nor a browser's first request can bring a token."""
_HOST = re.compile(r"\[(.+)\](?::\d+)?|([^:]+)(?::\d+)?")


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)
    other_names: tuple[str, ...] = ()
    """What a proxy in front of a loopback server may put in the Host header."""

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch("[!-~]+", self.token):
            raise TebError("A token is one word of visible ASCII characters. Choose another.")
        if self.token is None and not _is_loopback(self.host):
            raise TebError(
                f"Other machines could reach {self.host!r}, so it needs a token. "
                f"Set TEB_TOKEN or pass {option('token_file')}, or leave out {option('host')}."
            )

    def check(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"").decode("latin-1").lower()
        # Another site can point its own name at 127.0.0.1, and then has the same origin.
        if _is_loopback(self.host) and not self._is_ours(host):
            remedy = f"Use localhost, or {option('allow_host')}."
            raise Refusal(403, f"This Host is not this server's. {remedy}")
        origin = headers.get(b"origin")
        if origin is not None and origin.decode("latin-1").lower().partition("://")[2] != host:
            raise Refusal(403, "Pages of other origins may not use this server.")
        if self.token and scope["path"] not in _OPEN_PATHS:
            scheme, _, offered = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(offered, self.token.encode()):
                raise Refusal(401, "This needs the header `Authorization: Bearer TOKEN`.")

    def _is_ours(self, host: str) -> bool:
        match = _HOST.fullmatch(host)
        name = (match[1] or match[2]) if match else ""
        return _is_loopback(name) or name in self.other_names


def _is_loopback(host: str) -> bool:
    try:
        return host in ("127.0.0.1", "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
