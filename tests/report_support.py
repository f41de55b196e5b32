"""Reports from a model that is written by hand, so that the answers are known and nothing trains.

It knows that the first target follows the first source at a fixed lag, and nothing else.
"""

import base64
import gzip
import json
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd

from teb_deploy.data.recording import Recording
from teb_deploy.data.windows import Windows
from teb_deploy.evidence.evaluation import summarise
from teb_deploy.evidence.links import Links
from teb_deploy.evidence.replay import replay_alarms
from teb_deploy.evidence.trace import Forecasts, observe, rows_to_score
from teb_deploy.report.origin import Origin, ScoredRows
from teb_deploy.report.page import render_report
from teb_deploy.runtime.results import Step
from teb_deploy.schema import COMPONENTS, Column, ModelInfo, Schema, Signal, Thresholds

NOISE = 0.5
THRESHOLDS = Thresholds(link_lost=20.0, gain_clip=5.0, surge=50.0, surge_release=20.0)
ORIGIN = Origin(
    scored=ScoredRows.LAST_FIFTH,
    report=Path("/results/river/report.html"),
    model="/results/river/model.onnx",
    data=("/data/river.csv",),
)


def in_paris(table, start="2024-03-20"):
    """Hourly rows on a clock that goes forward on 31 March."""
    return table.assign(time=pd.date_range(start, periods=len(table), freq="h", tz="Europe/Paris"))


@dataclass
class Case:
    rows: int = 600
    sources: tuple = ("rain",)
    targets: tuple = ("flow",)
    lag: int = 1
    history: int = 3
    horizon: int = 1
    first_lead: int = 1
    """Before this lead, the model makes no use of the source."""
    series: int = 1
    coupling: float = 1.0
    unlinked: slice = field(default_factory=lambda: slice(0))
    thresholds: Thresholds = THRESHOLDS
    seed: int = 0

    def __post_init__(self):
        self.schema = Schema(
            source=Signal.of(*map(Column, self.sources)),
            target=Signal.of(*map(Column, self.targets)),
            history=self.history,
            horizon=self.horizon,
            step_seconds=3600,
        )
        self.info = ModelInfo(
            schema=self.schema,
            beta=3.0,
            calibrated=True,
            thresholds=self.thresholds,
            centre={},
            spread={"target": (1.0,) * len(self.targets)},
            training_rows=2000,
            state_size=0,
            prior_digest="",
            head_digest="",
            freedom=(30.0,) * COMPONENTS["real"],
        )
        self.recording = self._recording()

    def _recording(self):
        random = np.random.default_rng(self.seed)
        source = random.normal(size=(self.rows, len(self.sources)))
        target = random.normal(0, NOISE, (self.rows, len(self.targets)))
        target[:, 0] += self.coupling * np.roll(source[:, 0], self.lag)
        source[self.unlinked] = random.normal(size=source[self.unlinked].shape)
        series, step = np.divmod(np.arange(self.rows, dtype=np.int32), self.rows // self.series)
        time = np.datetime64("2015-01-01T00", "us") + step * np.timedelta64(1, "h")
        names = tuple(f"site {number}" for number in range(self.series))
        several = (series, names) if self.series > 1 else ()
        values = {"source": source, "target": target}
        return Recording(self.schema, values, step == 0, time, *several)

    def score(self, recording, rows, places):
        return [Forecasts(np.arange(len(recording)), self.steps(recording))]

    def steps(self, recording):
        source, target = recording.values["source"][:, 0], recording.values["target"]
        # By row, forecaster, lead and target. The baseline is the second forecaster.
        mean = np.zeros((len(recording), 2, self.horizon, len(self.targets)))
        scale = np.full_like(mean, NOISE)
        scale[..., 0] = np.hypot(NOISE, self.coupling)
        for lead in range(self.first_lead - 1, min(self.lag, self.horizon)):
            mean[:, 0, lead, 0] = self.coupling * np.roll(source, self.lag - 1 - lead)
            scale[:, 0, lead, 0] = NOISE
        ready = np.zeros(len(recording), bool)
        ready[Windows.of(recording, self.history, 0).ends] = True
        mean[~ready] = np.nan
        misfit = ((target[1:, None] - mean[:-1, :, 0]) / scale[:-1, :, 0]) ** 2 / 2
        log_density = -(misfit + np.log(scale[:-1, :, 0])).sum(2)
        gain = np.append(np.nan, log_density[:, 0] - log_density[:, 1])
        gain[recording.breaks] = np.nan
        mixture = np.stack([np.full_like(mean, 1 / COMPONENTS["real"]), mean, scale], -1)
        parameters = mixture.repeat(COMPONENTS["real"], -1).reshape(*mean.shape[:3], -1)
        forecasts, kl = (mean[:, 0], scale[:, 0], mean[:, 1]), mean[:, 0, 0, 0] ** 2
        return Step(*forecasts, kl, gain, ready, info=self.info, parameters=parameters)

    def evaluation(self, share_trained_on=0.0):
        trace = observe(self.score, self.info, self.recording)
        links = Links.of(trace, self.score, self.info, self.recording)
        rows = rows_to_score(self.recording, self.schema)
        return summarise(links, self.schema, self.recording, rows, share_trained_on)

    def page(self, origin=ORIGIN, share_trained_on=0.0):
        evaluation = self.evaluation(share_trained_on)
        replay = replay_alarms(evaluation.trace, self.info.thresholds, self.recording)
        return Page(
            render_report(evaluation.with_replay(replay), self.info, self.recording, origin)
        )


@dataclass
class Element:
    tag: str
    attributes: dict
    parts: list = field(default_factory=list)

    @property
    def text(self):
        return " ".join("".join(self.parts).split())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.elements, self.open = html, [], []
        self.feed(html)
        self.text = self.texts("main")[0]
        [packed] = [e.text for e in self.elements if e.attributes.get("id") == "data"]
        self.data = json.loads(gzip.decompress(base64.b64decode(packed)))

    def handle_starttag(self, tag, attrs):
        self.elements.append(Element(tag, dict(attrs)))
        if tag not in ("meta", "img"):
            self.open.append(self.elements[-1])

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        for element in self.open:
            element.parts.append(data)

    def texts(self, tag):
        return [element.text for element in self.elements if element.tag == tag]

    def track(self, label, lead=0):
        lines = (line for chart in self.data["charts"] for line in chart["lines"])
        return np.array(next(x for x in lines if x["label"] == label)["tracks"][lead], float)
