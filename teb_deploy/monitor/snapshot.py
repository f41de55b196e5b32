"""What a monitored stream remembers, as bytes that every later release must open.

A snapshot is the mark, a CRC-32 of all that follows it, the format version, the model's sha256,
and a MessagePack body. The envelope never changes; a body gains only fields that have defaults.
"""

import struct
import zlib
from typing import Self, TypeVar

import msgspec

from teb_deploy.errors import TebError

SNAPSHOT_VERSION = 1

_MARK = b"TEBSNAP\n"
_ENVELOPE = struct.Struct("<8sI")
_ORIGIN = struct.Struct("<H32s")

Body = TypeVar("Body")


class SavedStream(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """One stream. It names its own fields, so that no change to the runtime alters the format."""

    state: bytes
    """The model's state: little-endian numbers of its dtype."""
    steps: int
    last_time: int | None
    """In microseconds since 1970."""
    cusum: float
    link_lost: bool
    surge_left: int
    # Format 1 ends here. `Alarms` and `LinkStates` say what the rest mean.
    last_values: tuple[float | None, ...] = ()
    repeats: tuple[int, ...] = ()
    surprise_cusums: tuple[float, ...] = ()
    is_surprising: tuple[bool, ...] = ()
    running_means: tuple[float | None, ...] = ()
    is_outside: tuple[bool, ...] = ()
    settling: int = 0
    active: dict[str, tuple[str, ...]] = {}
    last_misses: tuple[tuple[float, ...], ...] = ()
    roughness: tuple[float, ...] = ()
    source_links: tuple[tuple[float, bool, float], ...] = ()
    """For each source: its CUSUM, whether its link is lost, and its harm."""


class SavedMonitor(SavedStream, frozen=True, omit_defaults=True):
    """A monitor's own stream, and those of any other series."""

    series: str | None = None
    others: dict[str, SavedStream] = {}

    @classmethod
    def of(cls, own: SavedStream, series: str | None, others: dict[str, SavedStream]) -> Self:
        return cls(**msgspec.structs.asdict(own), series=series, others=others)


def seal(body: object, digest: str) -> bytes:
    """`body` as a snapshot that belongs to the model with this digest."""
    content = _ORIGIN.pack(SNAPSHOT_VERSION, bytes.fromhex(digest)) + msgspec.msgpack.encode(body)
    return _ENVELOPE.pack(_MARK, zlib.crc32(content)) + content


def unseal(snapshot: bytes, kind: type[Body], digest: str) -> Body:
    """The body of `snapshot`, unless it is damaged, newer or another model's."""
    if not isinstance(snapshot, bytes | bytearray | memoryview) or snapshot[: len(_MARK)] != _MARK:
        raise TebError("This is not a teb-deploy snapshot. Pass the bytes that one was saved as.")
    content = memoryview(snapshot)[_ENVELOPE.size :]
    if len(content) < _ORIGIN.size or _ENVELOPE.unpack_from(snapshot)[1] != zlib.crc32(content):
        raise TebError("This snapshot is damaged or cut short. Use an earlier one, or start anew.")
    version, owner = _ORIGIN.unpack_from(content)
    if version > SNAPSHOT_VERSION:
        raise TebError(
            f"This snapshot has format {version}, and this release reads up to "
            f"{SNAPSHOT_VERSION}. Upgrade teb-deploy."
        )
    if owner.hex() != digest:
        raise TebError(
            f"This snapshot is of the model {owner.hex()[:12]}, not of {digest[:12]}. "
            "Load the file that it was taken with, or start anew."
        )
    try:
        return msgspec.msgpack.decode(content[_ORIGIN.size :], type=kind)
    except msgspec.DecodeError as error:
        raise TebError(
            "This is another kind of snapshot. Restore a monitor's in a monitor, "
            "and a server's in a server."
        ) from error
