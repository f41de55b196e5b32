"""Rows' times as figures and reports give them: on the data's own clock, which they name."""

import math
from datetime import timedelta, timezone

import numpy as np

from teb_deploy.data.recording import Array


def time_texts(time: Array, utc_offset: Array | None, rows: list[int]) -> list[str]:
    """Those of some rows, as in "2024-03-01 06:00", down to the smallest unit that any needs.

    A time that came with an offset has it again, as in "2024-03-01 06:00+01:00".
    """
    offsets = np.full(len(rows), np.inf) if utc_offset is None else utc_offset[rows]
    has_offset = np.isfinite(offsets)
    local = time[rows] + np.where(has_offset, offsets, 0).astype("m8[s]")
    units = ("m", "s", "ms") if has_offset.any() else ("D", "m", "s", "ms")
    unit = next((unit for unit in units if (local.astype(f"M8[{unit}]") == local).all()), "us")
    texts = (str(each).replace("T", " ") for each in local.astype(f"M8[{unit}]"))
    return [text + zone_text(offset) for text, offset in zip(texts, offsets, strict=True)]


def zone_text(offset: float) -> str:
    """What follows a time with this offset: "+01:00", " UTC", or nothing if it had none."""
    if not math.isfinite(offset):
        return ""
    return str(timezone(timedelta(seconds=offset))).removeprefix("UTC") or " UTC"


def period_of(time: Array | None, utc_offset: Array | None = None) -> tuple[str, str] | None:
    """The earliest and the latest of some times."""
    if time is None or np.isnat(time).all():
        return None
    ends = [int((time == end).argmax()) for end in (np.nanmin(time), np.nanmax(time))]
    first, last = time_texts(time, utc_offset, ends)
    return first, last
