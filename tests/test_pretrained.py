"""The built-in priors and `start_from`, on records that they have never seen."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import coupled_table

import teb_deploy as teb
from teb_deploy.registry.api import resolve
from teb_deploy.schema import Column, Schema, Signal
from teb_deploy.train.table.learner import Learner
from teb_deploy.workflow.inputs.arguments import Selection
from teb_deploy.workflow.inputs.loading import read_table

FORMAT_1 = Path(__file__).parent / "fixtures/format-1/table"


def made_up_river(days, seed=0):
    """A linear reservoir that showers fill, in litres a second."""
    rng = np.random.default_rng(seed)
    rain = rng.exponential(6, days) * (rng.random(days) < 0.45)
    flow = np.ones(days)
    for t in range(1, days):
        flow[t] = (0.85 * flow[t - 1] + 0.06 * rain[t - 1]) * np.exp(0.05 * rng.standard_normal())
    return pd.DataFrame({"rain": rain, "flow": 4000 * flow})


def test_series_prior_serves_several_targets_and_a_horizon(table, tmp_path):
    columns = {"source": "rain", "target": ["flow", "level"], "given": "hour"}
    fitted = teb.fit(table, **columns, horizon=2, beta=3, prior="series-prior", output=tmp_path)
    model = teb.load(fitted.model)
    assert model.info.prior_digest == resolve("series-prior").digest
    assert fitted.verdict == "transfer"
    scores = model.run(table)
    assert scores.prediction.shape[1:] == (2, 2)
    # The file's members have seen these rows, so it may do a little better than the figure says.
    assert -0.02 < scores.gain[fitted.trace.row].mean() - fitted.transfer_entropy < 0.06


def test_a_year_of_a_new_river_in_other_units_is_enough(tmp_path, capsys):
    river = made_up_river(1400)
    fitted = teb.fit(
        river[:365], source="rain", target="flow", prior="river-prior", output=tmp_path
    )
    assert "Starting from the built-in river-head" in capsys.readouterr().err
    assert fitted.verdict == "transfer"
    later = teb.evaluate(fitted.model, river[365:])
    assert later.rmse["model"] < 0.8 * later.rmse["persistence"]


def test_start_from_follows_a_changed_link_and_compares_old_with_new(table_fit, tmp_path):
    newer = coupled_table(seed=5)
    newer["rain"] = 6 - newer.rain
    options = {"source": "rain", "target": "flow", "export": False}
    fitted = teb.fit(newer, **options, start_from=table_fit.folder, output=tmp_path)
    assert fitted.comparison.rows == len(fitted.forward.row) == 180
    assert fitted.comparison.unseen_by_both
    assert fitted.comparison.rmse < 0.6 * fitted.comparison.earlier_rmse


def test_start_from_scores_no_row_that_the_earlier_model_trained_on(table, table_fit, tmp_path):
    later = coupled_table(70, seed=1)
    grown = pd.concat([table, later.assign(time=later.time + pd.Timedelta(hours=900))])
    fitted = teb.fit(grown, start_from=table_fit.folder, export=False, output=tmp_path)
    assert fitted.trace.row.tolist() == fitted.forward.row.tolist() == [*range(900, 970)]
    assert (fitted.comparison.rows, fitted.share_trained_on) == (70, 0)


def test_a_chain_of_refits_remembers_its_rows_and_keeps_link_lost(table, table_fit, tmp_path):
    newer = coupled_table(60, seed=5)
    newer["time"] += pd.Timedelta(days=100)
    refitted = teb.fit(newer, start_from=table_fit.folder, output=tmp_path)
    assert teb.evaluate(refitted.model, table).share_trained_on == 1
    assert refitted.alarms["link_lost"].armed


def test_start_from_without_new_rows_says_that_its_figures_flatter(table, table_fit, tmp_path):
    fitted = teb.fit(table[:790], start_from=table_fit.folder, export=False, output=tmp_path)
    assert fitted.reason.startswith("These rows were used in training")
    assert (fitted.comparison, fitted.share_trained_on) == (None, 1)


def test_a_stored_prior_works_in_other_units_and_with_a_new_given_column(table_fit, tmp_path):
    other = coupled_table(seed=6)
    other["flow"] = 1000 * other.flow - 5e4
    options = {"source": "rain", "target": "flow", "given": "hour", "export": False}
    fitted = teb.fit(other, **options, prior=table_fit.folder / "prior", output=tmp_path)
    assert fitted.transfer_entropy == pytest.approx(table_fit.transfer_entropy, abs=0.2)
    assert fitted.rmse["baseline"] < 1.03 * fitted.rmse["ar"]


def test_start_from_measures_a_link_that_has_grown_at_its_new_size(table_fit, tmp_path):
    newer = coupled_table(seed=7)
    shocks, flow = 0.03 * np.random.default_rng(0).standard_normal(900), np.zeros(900)
    for t in range(1, 900):
        flow[t] = 0.5 * flow[t - 1] + (newer.rain[t - 1] - 3) / 2 + shocks[t]
    newer["flow"] = 10 + flow
    fitted = teb.fit(newer, start_from=table_fit.folder, export=False, output=tmp_path)
    assert fitted.transfer_entropy == pytest.approx(0.5 * np.log(1 + 1 / 0.03**2), abs=0.4)


def test_an_earlier_head_that_cannot_follow_the_rows_gives_way_to_a_new_one(
    table_fit, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(Learner, "train_on", lambda *_: None)
    newer = coupled_table(seed=5).assign(rain=lambda rows: 6 - rows.rain)
    fitted = teb.fit(newer, start_from=table_fit.folder, export=False, output=tmp_path)
    assert "a new head is better" in capsys.readouterr().err
    assert fitted.transfer_entropy == pytest.approx(table_fit.transfer_entropy, abs=0.15)


def test_start_from_says_that_a_head_collapsed_under_the_users_beta(table_fit, tmp_path):
    options = {"start_from": table_fit.model, "beta": 0.001, "export": False}
    fitted = teb.fit(coupled_table(seed=8), **options, output=tmp_path)
    assert (fitted.verdict, "collapsed" in fitted.reason) == ("inconclusive", True)


def test_start_from_format_1_makes_no_claim_about_unseen_rows(tmp_path, capsys):
    newer = coupled_table(seed=9).replace({"valve": {"half": "open"}})
    fitted = teb.fit(newer, start_from=FORMAT_1, export=False, output=tmp_path)
    assert not fitted.comparison.unseen_by_both
    assert "neither" not in capsys.readouterr().err
    # The two classes that are left have kept their numbers, so the old file scores them alike.
    as_exported = teb.load(FORMAT_1 / "model.onnx").run(newer).gain[fitted.forward.row]
    assert fitted.comparison.earlier_gain == pytest.approx(as_exported.mean(), abs=1e-3)


def test_a_comparison_pools_targets_as_the_figures_do(mixed_fit, tmp_path):
    newer = coupled_table(seed=10)
    newer.loc[720:, "level"] *= 2
    fitted = teb.fit(newer, start_from=mixed_fit.folder, export=False, output=tmp_path)
    assert fitted.comparison.rmse == pytest.approx(fitted.rmse["model"])


def test_a_table_is_read_as_the_earlier_models_was(table):
    model = Schema(
        source=Signal.of(Column("rain", missing=(-7.0,), missing_words=("fault",))),
        target=Signal.of(Column("flow")),
        given=Signal.of(Column("wind", hold=3)),
        history=1,
        by="site",
        known_series=("a", "b"),
    )
    rows = table.assign(site=np.where(table.index < 450, "a", "b"), wind=table.wind[::4])
    rows = rows.astype({"rain": str})
    rows.loc[10:11, "rain"], rows.loc[10, "flow"] = ["fault", "-7"], -7

    def read(data, **keywords):
        return read_table(Selection.of(data, None, None, None, None, keywords), model)

    recording = read(rows)
    assert recording.series_names == ("a", "b")
    assert np.flatnonzero(np.isnan(recording.values["source"])).tolist() == [10, 11]
    assert recording.layout.source.columns[0].missing == (-7,)
    assert recording.layout.target.columns[0].missing == ()
    assert recording.layout.given.columns[0].hold == 3
    assert read(rows.drop(columns="site")).layout.by is None


def test_tags_are_read_as_the_earlier_models_were_with_no_look_at_the_header(table, monkeypatch):
    model = Schema(
        source=Signal.of(Column("rain", missing_words=("fault",))),
        target=Signal.of(Column("flow")),
        given=Signal.of(Column("gate", classes=("0", "2", "5"))),
        history=1,
    )
    wide = table[["time", "rain", "flow"]].assign(gate=np.resize([0, 2, 5], len(table)))
    long = wide.astype({"gate": str}).melt("time", var_name="tag").astype({"value": str})
    long.loc[10, "value"] = "fault"
    monkeypatch.delattr("teb_deploy.workflow.inputs.loading.open_table")
    recording = read_table(Selection.of(long, None, None, None, None, {}), model)
    assert np.flatnonzero(np.isnan(recording.column("rain"))).tolist() == [10]
    assert recording.layout.given == model.given


def test_kind_and_ahead_take_positions(table):
    keywords = {"kind": {6: "positive"}, "ahead": 2}
    layout = read_table(Selection.of(table, "rain", "flow", None, None, keywords)).layout
    assert (layout.source.columns[0].ahead, layout.target.columns[0].kind) == (True, "positive")


def test_a_new_prior_can_be_asked_for_where_series_prior_would_be_chosen(tmp_path, capsys):
    options = {"source": "rain", "target": "flow", "beta": 30, "export": False}
    for prior, is_pretrained in ((None, True), ("new", False)):
        folder = tmp_path / str(prior)
        teb.fit(made_up_river(120), **options, prior=prior, output=folder)
        is_series_prior = resolve(folder / "prior").digest == resolve("series-prior").digest
        assert is_series_prior == is_pretrained == ("series-prior" in capsys.readouterr().err)


@pytest.mark.parametrize("option", [{"prior": "river-prior"}, {"start_from": "river-head"}])
def test_hourly_rows_are_refused_by_a_model_of_daily_ones(option):
    hourly = made_up_river(400).assign(time=pd.date_range("2024-01-01", periods=400, freq="h"))
    with pytest.raises(teb.TebError, match=r"every 1 hour, but .* every 1 day"):
        teb.fit(hourly, source="rain", target="flow", **option)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "flow=real"}, "takes 'flow' as of the kind 'positive'"),
        ({"target": "anomaly"}, "holds a negative value. The earlier model needs"),
        ({"given": "anomaly"}, "`given` is nothing, and here it is 'anomaly'"),
        ({"ahead": 1}, "does not take 'rain' ahead"),
        ({"decoder": "dense"}, "`decoder` does not go with `start_from`"),
        ({"prior": "new"}, "does not go with `start_from`"),
        ({"source": None}, "no column 'Ptot'"),
    ],
)
def test_what_an_earlier_model_cannot_do_is_refused(change, message):
    river = made_up_river(400).assign(anomaly=lambda rows: rows.flow - rows.flow.mean())
    with pytest.raises(teb.TebError, match=message):
        teb.fit(river, **{"source": "rain", "target": "flow"} | change, start_from="river-head")


def test_an_exported_file_does_not_stand_for_another_head_beside_it(table, table_fit, tmp_path):
    shutil.copytree(table_fit.folder / "head", tmp_path / "head")
    shutil.copy(FORMAT_1 / "model.onnx", tmp_path)
    with pytest.raises(teb.TebError, match="does not lie beside it"):
        teb.fit(table, start_from=tmp_path / "model.onnx")
