"""The live page's files and its charting library. They hold no data, so they need no token."""

import gzip
import hashlib
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import PurePath

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from teb_deploy.charting import chart_library

_FOLDER = files(__package__).joinpath("static")
_INDEX, _LIBRARY = "index.html", "plotly.js"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_FOR_A_YEAR = "max-age=31536000, immutable"
_COMPRESSION = 6
"""Higher levels of gzip take far longer, and save under 1%."""

PATHS = {"/": _INDEX} | {
    f"/page/{name}": name
    for name in (_LIBRARY, *(file.name for file in _FOLDER.iterdir()))
    if name.endswith((".css", ".js"))
}


@dataclass(frozen=True)
class _Asset:
    content: bytes
    compressed: bytes
    digest: str


def asset(request: Request) -> Response:
    """Not async, so that Starlette runs it in a thread, and no stream waits for gzip."""
    name = PATHS[request.scope["path"]]
    found = _load(name)
    headers = {
        "Content-Security-Policy": _POLICY,
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": _FOR_A_YEAR if request.url.query == found.digest else "no-cache",
        "ETag": f'W/"{found.digest}"',
        "Vary": "Accept-Encoding",
    }
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    content = found.content
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        content, headers["Content-Encoding"] = found.compressed, "gzip"
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[PurePath(name).suffix])


@cache
def _load(name: str) -> _Asset:
    content = chart_library("serve") if name == _LIBRARY else _FOLDER.joinpath(name).read_bytes()
    if name == _INDEX:
        content = _naming_the_library(content)
    digest = hashlib.sha256(content).hexdigest()[:16]
    return _Asset(content, gzip.compress(content, _COMPRESSION, mtime=0), digest)


def _naming_the_library(index: bytes) -> bytes:
    """The page, with the library's digest in its address, so that browsers can keep it.

    The library would add inline styles for maps, which the policy forbids and no chart here needs.
    It leaves each of them out if the page already has an element with that style's id.
    """
    library = _load(_LIBRARY)
    style_ids = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', library.content)
    stand_ins = b"".join(b'<template id="%b"></template>' % each for each in style_ids)
    return index.replace(b"{digest}", library.digest.encode()).replace(b"{stand-ins}", stand_ins)


ROUTES = [Route(path, asset) for path in PATHS]
