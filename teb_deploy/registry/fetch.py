"""Getting from a place to verified files, through the cache, with or without a connection."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from typing import TypeVar

from teb_deploy.console import note
from teb_deploy.registry import cache, foreign
from teb_deploy.registry.artifact import CONFIG, Artifact, NotAnArtifact, refusing
from teb_deploy.registry.cache import LastFetch
from teb_deploy.registry.directory import Entry
from teb_deploy.registry.foreign import Foreign
from teb_deploy.registry.hub import Repository
from teb_deploy.registry.hub_client import endpoint
from teb_deploy.registry.reference import Folder, Place, parse
from teb_deploy.registry.store import BUNDLED, Unreachable, Version

Found = TypeVar("Found", Artifact, Foreign)


class _Content(Enum):
    """What was fetched from a place. Each value ends a key in users' caches, so it must stay."""

    ARTIFACT = ""
    BUNDLED_PRIOR = " prior"
    FOREIGN = " foreign"


def fetch(place: Place, digest: str | None = None) -> Artifact:
    """Cache what `place` holds now, which must have `digest` where one is given."""
    version = _open_artifact(place)
    artifact = cache.add(version, digest)
    _remember(place, _Content.ARTIFACT, version, artifact.digest)
    is_local = isinstance(place, Folder) and not place.builtin
    return replace(artifact, reference=None if is_local else version.reference)


def fetch_latest(place: Entry | Repository) -> Artifact:
    """As `fetch`, but the cache answers for a commit, and for a store that is out of reach."""

    def from_cache(origin: LastFetch) -> Artifact | None:
        artifact = cache.get(origin.digest)
        return replace(artifact, reference=origin.source) if artifact else None

    return _download_or_recall(place, _Content.ARTIFACT, lambda: fetch(place), from_cache)


def fetch_bundled(head: Place, digest: str) -> Artifact | None:
    """The prior that was pushed along with a head, if there is one."""
    version = head.open()
    if not version.has(f"{BUNDLED}/{CONFIG}"):
        return None
    prior = cache.add(version, digest, within=f"{BUNDLED}/")
    _remember(head, _Content.BUNDLED_PRIOR, version, digest)
    return prior


def fetch_foreign(place: Place, digest: str | None = None) -> Foreign:
    """Cache the other library's model at `place`, which must have `digest` where one is given."""

    def from_cache(origin: LastFetch | None) -> Foreign | None:
        if origin is None or digest not in (None, origin.digest):
            return None
        return foreign.cached(origin.digest, origin.source)

    def download() -> Foreign:
        version = place.open()
        if isinstance(version, Repository):
            # A tag usually still names the commit that is cached, which saves the download.
            known = from_cache(_recall(version, _Content.FOREIGN))
            model = known or foreign.add(version, version.reference, digest)
        else:
            model = foreign.add(version, None, digest)
        _remember(place, _Content.FOREIGN, version, model.digest)
        return model

    return _download_or_recall(place, _Content.FOREIGN, download, from_cache)


def _open_artifact(place: Place) -> Version:
    """Open `place`. Even offline, callers must learn that it holds another library's model."""
    was_foreign = _recall(place, _Content.FOREIGN) is not None
    if not (was_foreign and _never_changes(place)):
        try:
            return place.open()
        except Unreachable:
            if not was_foreign:
                raise
    with refusing(place):
        raise NotAnArtifact


def _download_or_recall(
    place: Place,
    content: _Content,
    download: Callable[[], Found],
    from_cache: Callable[[LastFetch], Found | None],
) -> Found:
    """Download, unless the place cannot have changed or cannot be reached."""
    origin = _recall(place, content)
    if origin and _never_changes(place) and (found := from_cache(origin)):
        return found
    try:
        return download()
    except Unreachable:
        if origin and (found := from_cache(origin)):
            note(f"{place} is out of reach, so this is the cached {origin.source}.")
            return found
        raise


def _never_changes(place: Place) -> bool:
    return isinstance(place, Repository) and place.is_commit


def _remember(place: Place, content: _Content, version: Version, digest: str) -> None:
    """Record what was fetched, both under the name that was asked for and under the exact one."""
    exact = _absolute(place if isinstance(place, Folder) else parse(version.reference))
    for name in {place, exact}:
        cache.remember(_key(name, content), LastFetch(digest, str(exact)))


def _recall(place: Place, content: _Content) -> LastFetch | None:
    return cache.recall(_key(place, content))


def _key(place: Place, content: _Content) -> str:
    """The same reference means other files on another endpoint, or from another folder."""
    where = f"{endpoint()} {place}" if isinstance(place, Repository) else str(_absolute(place))
    return where + content.value


def _absolute(place: Place) -> Place:
    return place if isinstance(place, Repository) else replace(place, path=place.path.resolve())
