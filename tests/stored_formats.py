"""What formats 2 and 3 stored, and what their releases answered. Never remake these files.

In each, `sites` is a model of `sites.FIT`, with every kind of target, and `short` is a head on
`series-prior`. The snapshot, the server and Spark had taken the first rows of each site. By then
`north` was healthy, `south` had no data, `west` was unusual, and `east` was a site that training
never saw.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from sites import as_dicts

NUMBERS = ("prediction", "scale", "baseline", "expected_gain", "surprise", "kl", "gain")
STATES = ("step", "ready", "alarm", "alarm_columns")
NUMBERS_BY_SOURCE = ("expected_gain_by_source", "gain_by_source")


@dataclass(frozen=True)
class Stored:
    version: int
    cut: int
    """How many rows of each site had been taken."""

    @property
    def folder(self):
        return Path(__file__).parent / f"fixtures/format-{self.version}"

    @property
    def model(self):
        return self.folder / "sites/model.onnx"

    @cached_property
    def rows(self):
        rows = pd.read_csv(self.folder / "rows.csv", parse_dates=["time"])
        return rows.assign(step=rows.groupby("site").cumcount())

    def live_rows(self, site):
        rows = as_dicts(self.rows[self.rows.site == site])
        return [row | {"time": row["time"].isoformat()} for row in rows]

    def monitor_lines(self, monitor, first_step=0):
        lines = []
        for site in self.rows.site.unique():
            for row in self.live_rows(site)[first_step:]:
                reading = monitor.step(row)
                quantiles = {"0.9": reading.quantile(0.9).tolist()}
                lines.append(reading.to_dict() | {"site": site, "quantiles": quantiles})
        return lines

    def assert_carries_on(self, lines, first_step):
        """`lines` are what this format's release gave for every site, from `first_step` on."""
        stored = map(json.loads, (self.folder / "expected.jsonl").read_text().splitlines())
        expected = {
            (line["site"], line["step"]): line for line in stored if line["step"] >= first_step
        }
        assert sorted((line["site"], line["step"]) for line in lines) == sorted(expected)
        for line in lines:
            assert_same_line(line, expected[line["site"], line["step"]])


FORMAT_2, FORMAT_3 = Stored(2, cut=10), Stored(3, cut=30)


def assert_same_line(line, as_stored):
    assert [line[field] for field in STATES] == [as_stored[field] for field in STATES]
    for field in NUMBERS:
        assert_close(line[field], as_stored[field])
    if as_stored["ready"]:
        assert_close(line["quantiles"]["0.9"], as_stored["quantiles"]["0.9"])
    if "alarms" in as_stored:  # Format 3 added these fields.
        assert line["alarms"] == as_stored["alarms"]
        for field in NUMBERS_BY_SOURCE:
            assert_close(
                [line[field][name] for name in as_stored[field]], [*as_stored[field].values()]
            )


def assert_close(found, expected):
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), 1e-3, 2e-3)
