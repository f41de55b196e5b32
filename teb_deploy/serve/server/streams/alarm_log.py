"""Opens and closes one model's alarm episodes, and reports each in the log and the metrics."""

from collections.abc import Mapping
from datetime import UTC, datetime

from teb_deploy.serve.server.logs import log
from teb_deploy.serve.server.streams.episodes import Ending, Episode, History
from teb_deploy.serve.server.streams.excerpts import Excerpts, Finished
from teb_deploy.serve.server.streams.metrics import Meters
from teb_deploy.serve.server.streams.served import ServedStream


class AlarmLog:
    def __init__(self, model: str, meters: Meters, streams: Mapping[str, ServedStream]) -> None:
        self._model, self._meters = model, meters
        self.history = History()
        self.excerpts = Excerpts(streams)

    def follow(self, stream_id: str, stream: ServedStream, step: int) -> None:
        """Bring the episodes of `stream` into line with the alarms that are in force at `step`."""
        active = stream.alarms
        for alarm in [alarm for alarm in stream.episodes if alarm not in active]:
            self._close(stream, alarm, step, "cleared")
        for alarm, columns in active.items():
            episode = stream.episodes.get(alarm) or self._open(stream_id, stream, alarm, step)
            if episode.columns != columns:
                episode.columns = tuple(dict.fromkeys(columns + episode.columns))
            # An episode that was saved in format 2 comes without an excerpt, as a new one does.
            if stream.excerpt_in_force(alarm) is None:
                self.excerpts.begin(stream, episode)

    def close_all(self, stream: ServedStream, why: Ending) -> None:
        for alarm in list(stream.episodes):
            self._close(stream, alarm, stream.steps, why)
        self.excerpts.finish_all(stream)

    def unsaved_excerpts(self) -> dict[str, dict[int, Finished]]:
        """Those that are finished, by stream and then by number."""
        by_stream: dict[str, dict[int, Finished]] = {}
        for number, excerpt in list(self.excerpts.unsaved.items()):
            if episode := self.history.ended.get(number):
                by_stream.setdefault(episode.stream, {})[number] = excerpt
            else:  # The history has forgotten its episode already.
                del self.excerpts.unsaved[number]
        return by_stream

    def _open(self, stream_id: str, stream: ServedStream, alarm: str, step: int) -> Episode:
        columns, now = stream.monitored.active.get(alarm, ()), datetime.now(UTC)
        stream.episodes[alarm] = episode = Episode(
            model=self._model,
            stream=stream_id,
            alarm=alarm,
            columns=columns,
            start=stream.last_time or now,
            start_utc_offset=stream.last_utc_offset,
            start_step=step,
            raised_at=now,
        )
        self._meters.raised[alarm].inc()
        cause = {"silent": True} if stream.silent else {"columns": columns}
        log(
            "alarm", "warning", alarm=alarm, model=self._model, stream=stream_id, step=step, **cause
        )
        return episode

    def _close(self, stream: ServedStream, alarm: str, step: int, why: Ending) -> None:
        episode, now = stream.episodes.pop(alarm), datetime.now(UTC)
        episode.end, episode.end_utc_offset = stream.last_time or now, stream.last_utc_offset
        episode.end_step, episode.cleared_at, episode.ended = step, now, why
        self.history.add(episode)
        self.excerpts.end(stream, episode, self.history.last_number)
        facts = {"model": self._model, "stream": episode.stream, "step": step, "ended": why}
        log("alarm_cleared", alarm=alarm, **facts)
