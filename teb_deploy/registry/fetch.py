"""Getting from a place to verified files, through the cache, with or without a connection."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, TypeVar

from teb_deploy.console import note
from teb_deploy.errors import TebError
from teb_deploy.files import StrPath
from teb_deploy.registry import bolt, cache
from teb_deploy.registry.artifact import (
    CONFIG,
    Artifact,
    Kind,
    NotAnArtifact,
    check_digest,
    plain_file,
    refusing,
    sha256,
)
from teb_deploy.registry.cache import Origin
from teb_deploy.registry.directory import Entry
from teb_deploy.registry.hub import Repository, endpoint
from teb_deploy.registry.reference import Folder, Place, parse
from teb_deploy.registry.store import BUNDLED, DIGEST, FolderVersion, Unreachable, Version

T = TypeVar("T")

_FOREIGN = " foreign"
"""Marks, among the cache's origins, a place from which another library's model was fetched."""


@dataclass(frozen=True)
class Foreign:
    """Some files of another library's model."""

    path: Path
    """A cached folder that holds just these files."""
    digest: str
    reference: str | None
    """Pinned to the commit; None for a local folder."""
    kind: ClassVar[Kind] = "prior"

    def __fspath__(self) -> str:
        return str(self.path)


def fetch(place: Place, digest: str | None = None) -> Artifact:
    """Cache what `place` holds now, which must have `digest` where one is given."""
    version = _open(place)
    artifact = cache.add(version, digest)
    _remember(place, version, artifact.digest)
    is_local = isinstance(place, Folder) and not place.builtin
    return replace(artifact, reference=None if is_local else version.reference)


def fetch_latest(place: Entry | Repository) -> Artifact:
    """As `fetch`, but the cache answers for a commit, and for a store that is out of reach."""

    def cached(origin: Origin) -> Artifact | None:
        artifact = cache.get(origin.digest)
        return artifact and replace(artifact, reference=origin.source)

    return _or_cached(place, "", lambda: fetch(place), cached)


def fetch_bundled(head: Place, digest: str) -> Artifact | None:
    """The prior that was pushed along with a head, if there is one."""
    version = head.open()
    if not version.has(f"{BUNDLED}/{CONFIG}"):
        return None
    prior = cache.add(version, digest, within=f"{BUNDLED}/")
    _remember(head, version, digest, f" {BUNDLED}")
    return prior


def fetch_foreign(
    reference: StrPath,
    files: Sequence[str],
    digest: str | None = None,
    check: Callable[[Path], None] = lambda folder: None,
) -> Foreign:
    """Cache just `files` of a Hub repository or local folder that is not an artifact.

    They must have `digest` where one is given. `check` may refuse them as each arrives.
    """
    place = parse(reference)
    aspect = "".join(f" {name}" for name in sorted(files))

    def download() -> Foreign:
        version = place.open()
        source = version.reference if isinstance(place, Repository) else None
        known = source and cache.recall(_key(parse(source)) + aspect)
        foreign = (known and cached(known)) or _add_foreign(version, files, source, digest, check)
        for each in (aspect, _FOREIGN):
            _remember(place, version, foreign.digest, each)
        return foreign

    def cached(origin: Origin) -> Foreign | None:
        path = cache.folder(origin.digest)
        sound = digest in (None, origin.digest) and holds(path, files, origin.digest)
        return Foreign(path, origin.digest, origin.source) if sound else None

    return _or_cached(place, aspect, download, cached)


def cached_bolt(digest: str, reference: str | None) -> Foreign | None:
    """The cached Chronos-Bolt with this digest, verified."""
    path = cache.folder(digest)
    sound = DIGEST.fullmatch(digest) and holds(path, bolt.FILES, digest)
    return Foreign(path, digest, reference) if sound else None


def holds(folder: Path, files: Sequence[str], digest: str) -> bool:
    """Whether these files of another library's model are there, and have this digest."""
    return all((folder / name).is_file() for name in files) and _digest_of(folder, files) == digest


def _open(place: Place) -> Version:
    """Offline too, callers must learn that a place holds another library's model."""
    foreign = cache.recall(_key(place) + _FOREIGN)
    if not (foreign and isinstance(place, Repository) and place.is_commit):
        try:
            return place.open()
        except Unreachable:
            if not foreign:
                raise
    with refusing(place):
        raise NotAnArtifact


def _add_foreign(
    version: Version,
    files: Sequence[str],
    source: str | None,
    expected: str | None,
    check: Callable[[Path], None],
) -> Foreign:
    remedy = "Check that it is the model you meant."
    with cache.drafting() as draft, refusing(version.reference, remedy):
        for name in files:
            if Path(name).name != name:
                raise TebError(f"{name!r} is not a plain file name.")
            if isinstance(version, FolderVersion):  # the Hub client's own folders hold links
                shutil.copyfile(plain_file(version.path / name), draft / name)
            else:
                version.copy(name, draft / name)
            check(draft)
        digest = _digest_of(draft, files)
        check_digest(digest, expected)
        path = cache.folder(digest)
        if not holds(path, files, digest):
            cache.keep(draft, digest)
    return Foreign(path, digest, source)


def _digest_of(folder: Path, files: Sequence[str]) -> str:
    """The sha256 of what `sha256sum` prints for these files, in order of name."""
    listing = "".join(f"{sha256(folder / name)}  {name}\n" for name in sorted(files))
    return f"sha256:{hashlib.sha256(listing.encode()).hexdigest()}"


def _or_cached(
    place: Place, aspect: str, download: Callable[[], T], cached: Callable[[Origin], T | None]
) -> T:
    origin = cache.recall(_key(place) + aspect)
    if origin and isinstance(place, Repository) and place.is_commit and (found := cached(origin)):
        return found
    try:
        return download()
    except Unreachable:
        if not (origin and (found := cached(origin))):
            raise
        note(f"{place} is out of reach, so this is the cached {origin.source}.")
        return found


def _remember(place: Place, version: Version, digest: str, aspect: str = "") -> None:
    exact = _absolute(place if isinstance(place, Folder) else parse(version.reference))
    for name in {place, exact}:
        cache.remember(_key(name) + aspect, Origin(digest, str(exact)))


def _key(place: Place) -> str:
    """The same reference means other files on another endpoint, or from another folder."""
    return f"{endpoint()} {place}" if isinstance(place, Repository) else str(_absolute(place))


def _absolute(place: Place) -> Place:
    return place if isinstance(place, Repository) else replace(place, path=place.path.resolve())
