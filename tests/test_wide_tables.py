"""Tables with many targets, as from an electrode array."""

import numpy as np
import pandas as pd
import pytest
from report_support import Case

import teb_deploy as teb
from teb_deploy.cli.summary import summarise
from teb_deploy.data.names import in_runs
from teb_deploy.nn.table.features import BlindFeatures, Lags
from teb_deploy.schema import Column, Schema, Signal

CHANNELS = [f"ch{number}" for number in range(40)]
LATE = 14
"""A delay that lies past the newest lags, so that it has to be searched for."""


def electrodes(rows=600):
    """A flash reaches ch20 to ch23 at once, and a tone ch37 late. ch5 only follows ch30."""
    random = np.random.default_rng(0)
    (flash, tone), values = random.normal(size=(2, rows)), random.normal(size=(rows, len(CHANNELS)))
    values[:, 20:24] += np.roll(flash, 1)[:, None]
    values[:, 37] += np.roll(tone, LATE)
    values[:, 5] += 2 * np.roll(values[:, 30], 2)
    return pd.DataFrame(values, columns=CHANNELS).assign(flash=flash, tone=tone)


def test_the_channels_that_respond_are_found_and_summed_up(tmp_path, capsys):
    result = teb.fit(electrodes(), source="flash,tone", target="ch*", output=tmp_path, export=False)
    assert result.verdict == "transfer"
    # Each of the five responses is as large as its channel's noise.
    assert result.transfer_entropy == pytest.approx(5 * np.log(2) / 2, rel=0.2)
    assert result.rmse_by_target["ch5"]["baseline"] == pytest.approx(1, abs=0.2)

    summarise(result.figures(), as_json=False)
    summary = capsys.readouterr().out
    assert "Linked, 5 of 40 targets: ch20 to ch23, ch37." in summary
    assert len(summary.splitlines()) < 30
    assert "| linked targets | 5 of 40 |" in (tmp_path / "head" / "README.md").read_text("utf-8")


def test_what_each_target_reads_of_the_others_does_not_grow_with_their_number():
    def shared_terms(count):
        target = Signal.of(*(Column(f"ch{number}") for number in range(count)))
        schema = Schema(target=target, history=8, recent=8)
        return len(BlindFeatures(schema, Lags(tuple(range(8)))).shared_weights)

    assert shared_terms(64) == shared_terms(128) == shared_terms(256)


def test_too_many_leads_of_many_targets_are_refused():
    with pytest.raises(teb.TebError, match=r"limit of 8,192 forecasts.*horizon=204"):
        teb.fit(electrodes(), source="flash,tone", target="ch*", horizon=205)


def test_a_report_names_the_linked_targets_and_draws_only_a_few():
    page = Case(targets=tuple(CHANNELS)).page()
    assert "The source is shown to inform ch0." in page.text
    drawn = [chart["name"] for chart in page.data["charts"] if chart["name"] in CHANNELS]
    assert len(drawn) == 12 and "ch0" in drawn
    assert sum(row.startswith("ch") for row in page.texts("tr")) == len(CHANNELS)


def test_neighbours_are_listed_by_their_ends():
    assert in_runs("abcdefghij", "abdefgj") == "a, b, d to g, j"
