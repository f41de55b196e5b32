"""The tags that a push moves, and whether their users could carry on with the new version."""

from dataclasses import dataclass, replace

from teb_deploy.errors import TebError, option
from teb_deploy.registry.artifact import CONFIG, Artifact, Config, NotAnArtifact, short_digest
from teb_deploy.registry.card import printable
from teb_deploy.registry.directory import Entry
from teb_deploy.registry.hub import Repository
from teb_deploy.registry.store import MAIN, stored_config

_NOT_COMPARED = "the former version is damaged or of a newer format, so its columns may differ"


@dataclass(frozen=True)
class Move:
    """A tag that names another version before the push."""

    tag: str
    former: str
    """The exact reference of that version."""
    changes: tuple[str, ...]
    """What the tag's users would have to change; empty where they can carry on."""

    def announcement(self, digest: str) -> str:
        moved = f"Moved {self.tag} from {self.former} to {short_digest(digest)}"
        return f"{moved}: {'; '.join(self.changes)}." if self.changes else f"{moved}."


def plan_moves(destination: Entry | Repository, artifact: Artifact, *, force: bool) -> list[Move]:
    """What pushing `artifact` would move. Without `force`, refuses to break a tag's users."""
    moves = []
    for tag in dict.fromkeys([destination.revision, MAIN]):
        version = replace(destination, revision=tag).current()
        try:
            stored = stored_config(version) if version else None
        except NotAnArtifact:
            raise TebError(
                f"{destination} holds another kind of model.", "Push to a new name."
            ) from None
        if version is None or artifact.digest == (stored.digest if stored else version.digest):
            continue
        if stored:
            moves.append(Move(tag, version.reference, _changes(stored.config, artifact.config)))
        elif version.has(CONFIG):  # A new repository has a version too, which is empty.
            moves.append(Move(tag, version.reference, (_NOT_COMPARED,)))

    for move in moves:
        if move.changes and not force:
            why = "" if move.tag == destination.revision else ", which follows every push,"
            raise TebError(
                f"Pushing to {destination} would move the tag {move.tag}{why} to a version that "
                f"its users may not be able to run as they do now: {'; '.join(move.changes)}.",
                f"Push to a new name, or pass {option('force', True)}.",
            )
    return moves


def _changes(before: Config, after: Config) -> tuple[str, ...]:
    old, new = _interface(before), _interface(after)
    return tuple(
        printable(f"{part} {old.get(part, 'none')} becomes {new.get(part, 'none')}")
        for part in old | new
        if old.get(part) != new.get(part)
    )


def _interface(config: Config) -> dict[str, str]:
    """What a user must supply, in order. History, scaling and weights may change freely."""
    schema = config.schema
    parts = {"kind": config.kind, "series column": schema.by or "none"}
    for role, signal in schema.signals.items():
        columns = [
            repr(column.name)
            + (f" of classes {list(column.classes)}" if column.classes else "")
            + (f" known {schema.horizon} ahead" if column.ahead else "")
            for column in signal.columns
        ]
        parts[role] = ", ".join(columns) or f"of shape {signal.shape}"
    if schema.calendar:
        parts["calendar"] = "from the time column"
    return parts
