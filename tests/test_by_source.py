"""Scores for each of several sources, and the alarms that tell them apart."""

import pickle

import numpy as np
import pandas as pd
import pytest
from report_support import Page
from scipy.signal import lfilter
from scipy.stats import norm

import teb_deploy as teb
from teb_deploy.monitor.stream import MonitoredStream, Stepper
from teb_deploy.runtime.rows import as_rows
from teb_deploy.schema import MAX_SOURCES_TOLD_APART

SOURCES = ["a", "b", "c", "idle"]
WEIGHTS, DELAYS = (1.0, -1.5, 0.8), (1, 2, 3)


def driven(sources, rng, noise, cut=()):
    """The rows, and each acting source's effect on them. `cut` links end at row 600."""
    acting = zip(WEIGHTS, sources.T, DELAYS, strict=False)
    effects = np.column_stack([weight * np.roll(x, delay) for weight, x, delay in acting])
    effects[600:, list(cut)] = 0
    target = lfilter([1], [1, -0.5], effects.sum(1) + noise * rng.standard_normal(len(sources)))
    return pd.DataFrame(sources, columns=SOURCES).assign(y=target), effects


def pulsed(rows, seed, cut=()):
    rng = np.random.default_rng(seed)
    return driven((rng.random((rows, 4)) < 0.08) * rng.uniform(1, 3, (rows, 4)), rng, 0.3, cut)


def normal(rows, seed, cut=()):
    """The idle source correlates with the first at 0.9."""
    rng = np.random.default_rng(seed)
    sources = rng.standard_normal((rows, 4))
    sources[:, 3] = 0.9 * sources[:, 0] + np.sqrt(1 - 0.9**2) * sources[:, 3]
    return driven(sources, rng, 0.5, cut)


@pytest.fixture(scope="module")
def pulsed_fit(tmp_path_factory):
    output = tmp_path_factory.mktemp("pulsed")
    return teb.fit(pulsed(2500, 0)[0], source=SOURCES, target="y", output=output)


@pytest.fixture(scope="module")
def pulsed_model(pulsed_fit):
    return teb.load(pulsed_fit.model)


@pytest.fixture(scope="module")
def normal_fit(tmp_path_factory):
    output = tmp_path_factory.mktemp("normal")
    return teb.fit(normal(2500, 0)[0], source=SOURCES, target="y", output=output)


def lost_links(model, rows):
    return [alarms.get("link_lost") for alarms in teb.Monitor(model).run(rows).alarms]


def test_the_source_that_is_informing_has_the_highest_score(pulsed_model):
    rows, effects = pulsed(1500, 1)
    steps = pulsed_model.run(rows)
    alone = np.flatnonzero((np.count_nonzero(effects, 1) == 1)[5:]) + 5
    informing = abs(effects[alone]).argmax(1)
    assert np.mean(steps.expected_gain_by_source[alone - 1].argmax(1) == informing) >= 0.95
    assert np.mean(steps.gain_by_source[alone].argmax(1) == informing) >= 0.95


def test_each_acting_source_has_its_verdict_and_delay(pulsed_fit):
    found = pulsed_fit.figures()["by_source"]
    assert [each["delay"] for each in found.values()] == [*DELAYS, None]
    assert [each["verdict"] == "transfer" for each in found.values()] == [True, True, True, False]
    (heading,) = Page(pulsed_fit.report.read_text(encoding="utf-8")).texts("h1")
    assert heading.startswith("Knowing b, ") and "idle" not in heading


def exact_gains(rows, effects):
    """The mean log-likelihood ratio of each source of `normal`, given the others, on these rows."""
    noise = (rows.y - 0.5 * rows.y.shift() - effects.sum(1)).to_numpy()[5:, None]
    news = np.column_stack([effects[:, 0] - 0.9 * np.roll(rows.idle, 1), effects[:, 1:]])[5:]
    spread = np.hypot(0.5, np.multiply(WEIGHTS, [np.sqrt(1 - 0.9**2), 1, 1]))
    return [*(norm.logpdf(noise, scale=0.5) - norm.logpdf(noise + news, scale=spread)).mean(0), 0]


def test_each_figure_is_the_transfer_entropy_given_the_others(normal_fit):
    later = normal(3000, 1)
    evaluated = teb.evaluate(normal_fit.model, later[0])
    for result, rows in ((normal_fit, normal(2500, 0)), (evaluated, later)):
        found = [each.transfer_entropy for each in result.by_source.values()]
        assert found == pytest.approx(exact_gains(*rows), abs=0.05) and abs(found[3]) < 0.005
        assert result.by_source["idle"].verdict != "transfer"
    expected = teb.load(normal_fit.model).run(later[0][:1000]).expected_gain_by_source
    assert np.nanmean(expected, 0) == pytest.approx(exact_gains(*later), abs=0.06)


def test_two_copies_of_a_source_each_add_nothing(tmp_path):
    x, noise = np.random.default_rng(0).standard_normal((2, 1000))
    rows = pd.DataFrame({"x": x, "twin": 2 * x + 1, "y": np.roll(x, 1) + noise})
    result = teb.fit(rows, source="x,twin", target="y", output=tmp_path, export=False)
    assert result.verdict == "transfer"
    for each in result.by_source.values():
        assert each.verdict != "transfer" and abs(each.transfer_entropy) < 0.01


@pytest.mark.parametrize("cut", [(), (0,), (1,), (2,), (1, 2)])
def test_link_lost_names_the_cut_sources_alone(pulsed_model, cut):
    lost = lost_links(pulsed_model, pulsed(1000, 2, cut)[0])
    assert not any(lost[:600])
    assert {name for columns in lost for name in columns or ()} == {SOURCES[at] for at in cut}


def test_one_cut_link_is_not_laid_on_the_sources_whose_forecasts_it_spoils(normal_fit):
    lost = lost_links(teb.load(normal_fit.model), normal(1000, 3, (1,))[0])
    assert np.mean([columns == ("b",) for columns in lost[650:]]) > 0.95


def test_a_reading_has_every_alarm_with_the_worst_column_first(normal_fit):
    rows = normal(300, 4)[0]
    rows.loc[200:, "a"] += 2.5
    rows.loc[200:, "c"] -= 4
    rows.loc[290:, "b"] = np.nan
    monitor = teb.Monitor(normal_fit.model)
    monitor.run(rows[:-1])
    reading = monitor.step(dict(rows.iloc[-1]))
    assert reading.alarms["no_data"] == ("b",) and reading.alarms["surge"] == ("c", "a")
    assert (reading.alarm, reading.alarm_columns) == next(iter(reading.alarms.items()))


def test_every_way_of_stepping_gives_the_same_scores(pulsed_fit, pulsed_model, tmp_path):
    rows = pulsed(40, 5)[0].mask(np.random.default_rng(0).random((40, 5)) < 0.05)
    sources, targets = rows[SOURCES].to_numpy(), rows[["y"]].to_numpy()
    stream, fleet = pulsed_model.stream(), pulsed_model.streams(1)
    restored, kept = [], np.zeros(pulsed_model.info.state_size)
    for row in zip(sources, targets, strict=True):
        fresh = pulsed_model.stream()
        fresh.set_state(kept)
        restored.append(pickle.loads(pickle.dumps(fresh.step(*row))))
        kept = fresh.get_state()
    stepped = [*map(stream.step, sources, targets)]
    batched = [*map(fleet.step, sources[:, None], targets[:, None])]
    scripted = teb.export_model(pulsed_fit.folder / "head", tmp_path / "model.pt")
    whole, in_torch = pulsed_model.run(rows), teb.load(scripted).run(rows)
    for name in ("expected_gain_by_source", "gain_by_source"):
        wanted = getattr(whole, name)
        assert np.isfinite(wanted[3:]).mean() > 0.8
        np.testing.assert_allclose(getattr(in_torch, name), wanted, atol=1e-3)
        for steps in (stepped, batched, restored):
            found = np.vstack([getattr(step, name) for step in steps])
            np.testing.assert_allclose(found, wanted, atol=1e-3)
    assert (np.isnan(whole.gain_by_source) == np.isnan(whole.gain)[:, None]).all()


def test_a_snapshot_keeps_the_evidence_against_each_source(pulsed_model):
    rows = pulsed(900, 2, (1,))[0]
    wanted, found, snapshot = (
        lost_links(pulsed_model, rows),
        [],
        teb.Monitor(pulsed_model).snapshot(),
    )
    for start in range(0, 900, 30):
        monitor = teb.Monitor(pulsed_model)
        monitor.restore(snapshot)
        found += [each.get("link_lost") for each in monitor.run(rows[start : start + 30]).alarms]
        snapshot = monitor.snapshot()
    assert found == wanted and wanted[-1] == ("b",)


def test_a_lone_source_has_the_whole_score(table, table_fit):
    steps = teb.load(table_fit.model).run(table[:20])
    np.testing.assert_equal(steps.gain_by_source, steps.gain[:, None])
    np.testing.assert_equal(steps.expected_gain_by_source, steps.expected_gain[:, None])
    assert table_fit.by_source["rain"].delay == 1


def test_too_many_sources_are_scored_only_together(tmp_path):
    sources = np.random.default_rng(0).standard_normal((200, MAX_SOURCES_TOLD_APART + 2))
    sources, target = sources[:, 1:], sources[:, 0]
    result = teb.fit(source=sources, target=target, history=1, output=tmp_path)
    assert not result.by_source
    with pytest.raises(teb.TebError, match="only together"):
        _ = teb.load(result.model).run(sources, target).gain_by_source


def test_a_sound_source_is_not_blamed_for_one_that_has_a_twin(tmp_path):
    def with_twin(rows):
        return rows.assign(idle=rows.a + 0.02 * rows.idle)

    model = teb.fit(with_twin(normal(800, 0)[0]), source=SOURCES, target="y", output=tmp_path).model
    rows, effects = normal(1200, 1, (0,))
    # The target follows something else of the same size, so that the whole link is lost.
    rows.loc[600:, "y"] += lfilter([1], [1, -0.5], 2 * effects[:600, 0])
    lost = [columns for columns in lost_links(model, with_twin(rows))[650:] if columns]
    assert len(lost) > 300 and np.mean(["a" in columns for columns in lost]) > 0.9
    assert np.mean([columns[0] == "b" for columns in lost]) < 0.1


def test_a_lost_link_stays_lost_under_a_new_model(pulsed_model):
    stream, stepper = (
        MonitoredStream.fresh(pulsed_model),
        Stepper(pulsed_model, pulsed_model.whole()),
    )
    rows, _ = as_rows(pulsed_model.schema, pulsed(950, 2, (1,))[0], None, None)
    stepper.run(rows[:900], lambda _: stream)
    carried = stream.under(pulsed_model)
    carried.state = stream.state
    later = stepper.run(rows[900:], lambda _: carried)
    assert {alarms["link_lost"] for alarms in later.alarms} == {("b",)}


def test_the_figures_leave_out_the_rows_of_a_broken_link(normal_fit):
    later = teb.evaluate(normal_fit.model, normal(1200, 5, (1,))[0])
    assert later.link_breaks
    for name in "abc":
        fitted = normal_fit.by_source[name].transfer_entropy
        assert later.by_source[name].transfer_entropy == pytest.approx(fitted, abs=0.12)
