"""Opens and closes one model's alarm episodes, and reports each in the log and the metrics."""

from datetime import UTC, datetime, timedelta

from teb_deploy.serve.server.logs import log
from teb_deploy.serve.server.streams.episodes import Episode, History
from teb_deploy.serve.server.streams.metrics import Meters
from teb_deploy.serve.server.streams.served import ServedStream

_EPOCH = datetime(1970, 1, 1)


class AlarmLog:
    def __init__(self, model: str, meters: Meters) -> None:
        self._model, self._meters = model, meters
        self.history = History()

    def follow(self, stream_id: str, stream: ServedStream, step: int) -> None:
        """Bring the episodes of `stream` into line with the alarms that are in force at `step`."""
        active = stream.alarms
        for alarm in [alarm for alarm in stream.episodes if alarm not in active]:
            self._close(stream, alarm, step)
        for alarm, columns in active.items():
            episode = stream.episodes.get(alarm) or self._open(stream_id, stream, alarm, step)
            if episode.columns != columns:
                episode.columns = tuple(dict.fromkeys(columns + episode.columns))

    def close_all(self, stream: ServedStream) -> None:
        """`stream` has ended, expired or been started again."""
        for alarm in list(stream.episodes):
            self._close(stream, alarm, stream.steps)

    def _open(self, stream_id: str, stream: ServedStream, alarm: str, step: int) -> Episode:
        columns, now = stream.monitored.active.get(alarm, ()), datetime.now(UTC)
        stream.episodes[alarm] = episode = Episode(
            model=self._model,
            stream=stream_id,
            alarm=alarm,
            columns=columns,
            start=last_row_time(stream) or now,
            start_step=step,
            raised_at=now,
        )
        self._meters.raised[alarm].inc()
        cause = {"silent": True} if stream.silent else {"columns": columns}
        log(
            "alarm", "warning", alarm=alarm, model=self._model, stream=stream_id, step=step, **cause
        )
        return episode

    def _close(self, stream: ServedStream, alarm: str, step: int) -> None:
        episode, now = stream.episodes.pop(alarm), datetime.now(UTC)
        episode.end, episode.end_step, episode.cleared_at = last_row_time(stream) or now, step, now
        self.history.add(episode)
        log("alarm_cleared", alarm=alarm, model=self._model, stream=episode.stream, step=step)


def last_row_time(stream: ServedStream) -> datetime | None:
    microseconds = stream.monitored.last_time
    return None if microseconds is None else _EPOCH + timedelta(microseconds=microseconds)
