"""Reading the state of format 1: one snapshot of all streams, named by the model's digest."""

from pathlib import Path

import msgspec
import numpy as np

from teb_deploy.monitor.snapshot import SavedStream, unseal
from teb_deploy.monitor.stream import MonitoredStream
from teb_deploy.serve.server.streams.layouts import Conversion
from teb_deploy.serve.server.streams.served import ServedStream
from teb_deploy.serve.server.streams.service import Service

SUFFIX = ".streams"


class Format1Entry(msgspec.Struct, frozen=True, gc=False):
    id: str
    memory: SavedStream
    recent: bytes
    numbered: int
    scores: bytes


def restore(path: Path, service: Service) -> None:
    layout, records = service.deployment.layout, service.records
    fields = tuple(field for field in layout.record if field[0] != "blamed")
    conversion = Conversion(msgspec.structs.replace(layout, record=fields), layout)
    for entry in unseal(path.read_bytes(), list[Format1Entry], service.model.digest):
        recent = conversion.records(bytearray(entry.recent))
        stream = ServedStream(
            service.deployment,
            MonitoredStream.from_saved(entry.memory, service.model.schema),
            recent=bytearray(entry.recent),
            numbered=entry.numbered,
            drawing=service.drawings.from_scores(entry.scores, bytes(recent)),
            ready=bool(np.any(records.unpack([recent])["ready"][-1:])),
        )
        service.restore(entry.id, stream, conversion)
