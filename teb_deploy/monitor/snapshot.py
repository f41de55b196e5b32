"""What a monitored stream remembers, as bytes that every later release must open.

A snapshot is the mark, a CRC-32 of all that follows it, the format version, the model's sha256,
and a MessagePack body. The envelope never changes; a body gains only fields that have defaults.
"""

import struct
import zlib
from typing import Any, Self, TypeVar

import msgspec
import numpy as np

from teb_deploy.answers.alarms.columns import blank_marker
from teb_deploy.answers.alarms.state import AlarmState, part_sizes
from teb_deploy.errors import TebError
from teb_deploy.runtime.last_rows import SavedRow
from teb_deploy.schema import LINK_LOST, SURGE, Layout

SNAPSHOT_VERSION = 2
"""From 2 on, the alarms are in `alarm_state`."""

_MARK = b"TEBSNAP\n"
_ENVELOPE = struct.Struct("<8sI")
_ORIGIN = struct.Struct("<H32s")

Body = TypeVar("Body")


class SavedStream(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """One stream. It names its own fields, so that no change to the runtime alters the format."""

    state: bytes
    """The bare step's state: little-endian numbers of its dtype."""
    steps: int
    last_time: int | None
    """In microseconds since 1970."""
    alarm_state: bytes = b""
    """An `AlarmState`, likewise."""
    active: dict[str, tuple[str, ...]] = {}

    # Version 1 has these in place of `alarm_state`. Format 1 wrote only the first three.
    cusum: float = 0.0
    link_lost: bool = False
    surge_left: int = 0
    last_values: tuple[float | None, ...] = ()
    repeats: tuple[int, ...] = ()
    surprise_cusums: tuple[float, ...] = ()
    is_surprising: tuple[bool, ...] = ()
    running_means: tuple[float | None, ...] = ()
    is_outside: tuple[bool, ...] = ()
    settling: int = 0

    def up_to_date(self, layout: Layout) -> Self:
        """With `alarm_state` and `active`, whichever version it was saved in."""
        if self.alarm_state:
            return self
        state = AlarmState(*(np.zeros((1, size)) for size in part_sizes(layout).values()))
        for part, numbers in (
            (state.link_cusum, [self.cusum]),
            (state.is_link_lost, [self.link_lost]),
            (state.surge_left, [self.surge_left]),
            (
                state.last_values,
                [blank_marker(layout) if v is None else v for v in self.last_values],
            ),
            (state.repeats, self.repeats),
            (state.surprise_cusums, self.surprise_cusums),
            (state.is_surprising, self.is_surprising),
            (state.running_means, [mean or 0 for mean in self.running_means]),
            (state.is_outside, self.is_outside),
            (state.settling, [self.settling]),
        ):
            part[0, : len(numbers)] = numbers
        # Format 1 named no columns. They are filled in at the next row.
        unnamed = {LINK_LOST: self.link_lost, SURGE: self.surge_left}
        active = self.active or {alarm: () for alarm, is_raised in unnamed.items() if is_raised}
        alarm_state = state.packed(layout).tobytes()
        return msgspec.structs.replace(self, alarm_state=alarm_state, active=active)


class SavedMonitor(SavedStream, frozen=True, omit_defaults=True):
    """A monitor's own stream, and those of any other series."""

    series: str | None = None
    others: dict[str, SavedStream] = {}
    last_rows: tuple[SavedRow, ...] = ()

    @classmethod
    def of(cls, own: SavedStream, **more: Any) -> Self:
        return cls(**msgspec.structs.asdict(own), **more)


def seal(body: object, digest: str) -> bytes:
    """`body` as a snapshot that belongs to the model with this digest."""
    content = _ORIGIN.pack(SNAPSHOT_VERSION, bytes.fromhex(digest)) + msgspec.msgpack.encode(body)
    return _ENVELOPE.pack(_MARK, zlib.crc32(content)) + content


def unseal(snapshot: bytes, kind: type[Body], digest: str) -> Body:
    """The body of `snapshot`, unless it is damaged, newer or another model's."""
    if not isinstance(snapshot, bytes | bytearray | memoryview) or snapshot[: len(_MARK)] != _MARK:
        raise TebError(
            "This is not a teb-deploy snapshot.", "Pass the bytes that one was saved as."
        )
    content = memoryview(snapshot)[_ENVELOPE.size :]
    if len(content) < _ORIGIN.size or _ENVELOPE.unpack_from(snapshot)[1] != zlib.crc32(content):
        raise TebError(
            "This snapshot is damaged or cut short.", "Use an earlier one, or start anew."
        )
    version, owner = _ORIGIN.unpack_from(content)
    if version > SNAPSHOT_VERSION:
        raise TebError(
            f"This snapshot has format {version}, and this release reads up to {SNAPSHOT_VERSION}.",
            "Upgrade teb-deploy.",
        )
    if owner.hex() != digest:
        raise TebError(
            f"This snapshot is of the model {owner.hex()[:12]}, not of {digest[:12]}.",
            "Load the file that it was taken with, or start anew.",
        )
    try:
        return msgspec.msgpack.decode(content[_ORIGIN.size :], type=kind)
    except msgspec.DecodeError as error:
        raise TebError(
            "This is another kind of snapshot.",
            "Restore a monitor's in a monitor, and a server's in a server.",
        ) from error
