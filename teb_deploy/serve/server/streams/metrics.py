"""Prometheus metrics. No label holds anything that a client chose, so their number is fixed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from teb_deploy.schema import ALARMS
from teb_deploy.serve.server.streams.served import ServedStream

SAVE = "save"
"""The name of the chore that saves the state."""

_SECONDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)
_KL = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1000)
_GAIN = (-100, -10, -3, -1, -0.3, 0, 0.3, 1, 3, 10, 100)
_WIDTHS = (1, 4, 16, 64, 256, 1024)
_STATUSES = (400, 401, 403, 404, 409, 413, 429)
_REASONS_TO_CLOSE = ("deadline", "limit", "memory")

Streams = Mapping[str, ServedStream]


@dataclass(frozen=True)
class Meters:
    """One model's series."""

    steps: Counter
    batches: Histogram
    kl: Histogram
    gain: Histogram
    expired: Counter
    deploy_failures: Counter
    raised: dict[str, Counter]

    def observe(self, kls: list[float], gains: list[float]) -> None:
        self.steps.inc(len(kls))
        self.batches.observe(len(kls))
        for histogram, scores in ((self.kl, kls), (self.gain, gains)):
            for score in filter(math.isfinite, scores):
                histogram.observe(score)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        counter = partial(Counter, namespace="teb", registry=registry)
        gauge = partial(Gauge, namespace="teb", registry=registry)
        model, alarm = ["model"], ["model", "alarm"]
        self._steps = counter("steps", "Steps taken.", model)
        self._batches = self._histogram("batch_steps", "Steps in a batch.", "model", _WIDTHS)
        self._kl = self._histogram("kl_nats", "The kl of each step.", "model", _KL)
        self._gain = self._histogram("gain_nats", "The gain of each step.", "model", _GAIN)
        self._expired = counter("streams_expired", "Streams dropped as idle.", model)
        self._deploy_failures = counter("deploy_failures", "New model files refused.", model)
        self._raised = counter("alarms_raised", "Alarms raised.", alarm)
        self._streams = gauge("streams", "Streams held.", model)
        self._scoring = gauge("streams_scoring", "Streams whose rows are being scored.", model)
        self._silent = gauge("streams_silent", "Streams that have stopped sending.", model)
        self._limit = gauge("streams_limit", "The most streams that may be held.", model)
        self._alarmed = gauge("streams_in_alarm", "Streams with this alarm in force.", alarm)

        self.ready = gauge("ready", "0 while saving or other background work is failing.")
        self._save_failures = counter("save_failures", "Failed saves of the state.")
        self.task_failures = counter("task_failures", "Failed runs of background work.", ["task"])
        self.connections = gauge("connections", "Connections open.")
        self.connections_limit = gauge("connections_limit", "The most that may be open.")
        closed = counter("connections_closed", "Connections that the server cut.", ["reason"])
        self.connections_closed = {reason: closed.labels(reason) for reason in _REASONS_TO_CLOSE}
        self.refusals = counter("refusals", "Requests refused.", ["status"])
        for status in _STATUSES:  # a series that began at 1 would show no increase
            self.refusals.labels(status)
        latency = self._histogram("request_seconds", "Time to answer rows.", "route", _SECONDS)
        self.latency = {route: latency.labels(route) for route in ("json", "websocket", "infer")}

    def watch(self, model: str, streams: Streams, limit: int) -> Meters:
        self._streams.labels(model).set_function(streams.__len__)
        self._scoring.labels(model).set_function(lambda: sum(s.scoring for s in streams.values()))
        self._silent.labels(model).set_function(lambda: sum(s.silent for s in streams.values()))
        self._limit.labels(model).set(limit)
        for alarm in ALARMS:
            self._alarmed.labels(model, alarm).set_function(partial(_count, streams, alarm))
        return Meters(
            steps=self._steps.labels(model),
            batches=self._batches.labels(model),
            kl=self._kl.labels(model),
            gain=self._gain.labels(model),
            expired=self._expired.labels(model),
            deploy_failures=self._deploy_failures.labels(model),
            raised={alarm: self._raised.labels(model, alarm) for alarm in ALARMS},
        )

    def count_failure(self, chore: str) -> None:
        self.task_failures.labels(chore).inc()
        if chore == SAVE:
            self._save_failures.inc()

    def _histogram(self, name: str, about: str, label: str, bounds: Sequence[float]) -> Histogram:
        return Histogram(name, about, [label], "teb", registry=self.registry, buckets=bounds)


def _count(streams: Streams, alarm: str) -> int:
    return sum(alarm in stream.episodes for stream in streams.values())
