"""The exported file is the whole monitor, and every way of running it gives the same answers."""

import copy
import hashlib
import multiprocessing
import pickle
import zipfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from runtime_rows import FORMAT_1
from tracing_support import in_numpy, in_onnx_runtime, in_torch

import teb_deploy as teb
from teb_deploy.answers.alarms.columns import watched_names
from teb_deploy.answers.alarms.lanes import by_array, follow_rows
from teb_deploy.answers.alarms.links import LinkScores
from teb_deploy.answers.alarms.rules import AlarmRules, Observed
from teb_deploy.answers.alarms.state import state_size
from teb_deploy.runtime import engine
from teb_deploy.runtime.backends.onnx import OnnxBackend
from teb_deploy.runtime.backends.onnx_file import OnnxFile
from teb_deploy.runtime.comparison import probe
from teb_deploy.schema import (
    GRAVEST_FIRST,
    Column,
    LinkLevel,
    Schema,
    Signal,
    Thresholds,
    UsualRange,
)


def faulty_rows(model, table, count=500):
    """By role. A few cells are blank, a sensor freezes, a value is wild, and the link is cut."""
    table = table.copy()
    table["valve"] = table["valve"].astype("category").cat.codes
    table.loc[[20, 31], "rain"] = table.loc[40:47, "flow"] = np.nan
    table.loc[90:110, "flow"] = table["flow"][90]
    table.loc[200, "rain"] = 500
    table.loc[300:, "rain"] = table["rain"][300:].to_numpy()[::-1]
    return {
        role: table[[*each.names]][:count].to_numpy(float)
        for role, each in model.schema.signals.items()
    }


def ticks(values):
    return (dict(zip(values, tick, strict=True)) for tick in zip(*values.values(), strict=True))


def in_runtime_alone(file, values):
    """Each output by row, from nothing but ONNX Runtime."""
    session = onnxruntime.InferenceSession(file)
    state = next(np.zeros((1, e.shape[1])) for e in session.get_inputs() if e.name == "state")
    names, rows = [each.name for each in session.get_outputs()], []
    for tick in ticks(values):
        inputs = {role: row[None] for role, row in tick.items()} | {"state": state}
        rows.append(dict(zip(names, session.run(None, inputs), strict=True)))
        state = rows[-1]["next_state"]
    return {name: np.concatenate([row[name] for row in rows]) for name in names}


def as_flags(model, by_row):
    names = watched_names(model.schema)
    return np.array(
        [[np.isin(names, each.get(alarm, ())) for alarm in GRAVEST_FIRST] for each in by_row]
    )


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("fixture", ["table_model", "mixed_model"])
def test_onnx_runtime_alone_gives_the_band_the_scores_and_the_alarms(request, table, fixture):
    file = request.getfixturevalue(fixture)
    model = teb.load(file)
    values = faulty_rows(model, table)
    outputs = in_runtime_alone(file, values)
    # So many rows go through the bare step, and get their answers from NumPy.
    readings = teb.Monitor(model).run(**values)
    assert readings.quantiles is None
    assert_close(outputs["quantiles"], readings.quantile([0.05, 0.5, 0.95]).swapaxes(0, 1))
    assert_close(outputs["expected_gain"], readings.expected_gain)
    assert_close(outputs["surprise"], readings.surprise)
    np.testing.assert_array_equal(outputs["alarms"], as_flags(model, readings.alarms))
    assert {"no_data", "link_lost", "surge"} <= set().union(*readings.alarms)


@pytest.mark.parametrize("sensitivity", [1, 3])
def test_every_format_and_way_of_stepping_agrees(
    table, table_model, table_torchscript, sensitivity
):
    model = teb.load(table_model)
    values = faulty_rows(model, table)
    wanted = teb.Monitor(model, sensitivity=sensitivity).run(**values)
    for each in (model, teb.load(table_torchscript), teb.load(table_model, compile=True)):
        monitor = teb.Monitor(each, sensitivity=sensitivity)
        readings = [monitor.step(**tick) for tick in ticks(values)]
        assert [reading.alarms for reading in readings] == wanted.alarms.tolist()
        assert_close([reading.quantile(0.95) for reading in readings], wanted.quantile(0.95))
        assert_close([reading.surprise for reading in readings], wanted.surprise)
        assert_close([reading.expected_gain for reading in readings], wanted.expected_gain)


@pytest.mark.parametrize("form", ["onnx", "compiled", "torchscript"])
def test_a_step_can_give_the_expected_gain_of_each_source(table, mixed_model, tmp_path, form):
    file = mixed_model
    if form == "torchscript":
        file = teb.export_model(mixed_model.parent / "head", tmp_path / "model.pt")
    model = teb.load(file, compile=form == "compiled")
    values = faulty_rows(model, table, 120)
    wanted = model.run(**values).expected_gain_by_source
    assert np.isnan(wanted[0]).all() and wanted[-1].max() > 0.01
    monitor = pickle.loads(pickle.dumps(teb.Monitor(model, by_source=True)))
    found = [vars(monitor.step(**tick))["expected_gain_by_source"] for tick in ticks(values)]
    assert_close(found, wanted)


def test_a_wide_fleet_steps_in_parts_that_count_each_source_left_out(
    table, mixed_model, monkeypatch
):
    model, widths, bind = teb.load(mixed_model), [], OnnxBackend.bind
    values = faulty_rows(model, table, 30)
    in_one, monitor = (
        teb.Monitor(model, by_source=True).streams(25),
        teb.Monitor(model, by_source=True),
    )

    def noting_width(backend, inputs, outputs):
        widths.append(len(inputs["state"]))
        return bind(backend, inputs, outputs)

    monkeypatch.setattr(engine, "_FORECASTS_AT_ONCE", 40)
    monkeypatch.setattr(OnnxBackend, "bind", noting_width)
    in_parts = monitor.streams(25)
    assert set(widths) == {10, 5}  # The model has three sources.
    for start in range(5):
        tick = {role: rows[start : start + 25] for role, rows in values.items()}
        found, wanted = (fleet.step(*tick.values()) for fleet in (in_parts, in_one))
    assert wanted.ready.all()
    assert_close(found.prediction, wanted.prediction)
    assert_close(found.expected_gain_by_source, wanted.expected_gain_by_source)


def test_the_whole_step_holds_each_weight_once(mixed_model):
    weights = [t for t in onnx.load(mixed_model).graph.initializer if len(t.raw_data) > 4096]
    assert len({(*tensor.dims, tensor.raw_data) for tensor in weights}) == len(weights) > 5


def test_a_recalibrated_file_raises_its_new_alarms_by_itself(table, table_model, tmp_path):
    shifted = table.assign(flow=table["flow"] + 5)
    file = teb.recalibrate(table_model, shifted, output=tmp_path / "new.onnx").path
    values = {"source": shifted[["rain"]].to_numpy(), "target": shifted[["flow"]].to_numpy()}
    before, after = (in_runtime_alone(each, values) for each in (table_model, file))
    np.testing.assert_array_equal(before["prediction"], after["prediction"])
    assert before["alarms"].any((1, 2)).mean() > 0.5 and after["alarms"].any((1, 2)).mean() < 0.02
    assert len(onnx.load(file).graph.node) < 1.05 * len(onnx.load(table_model).graph.node)


def test_export_takes_other_levels(table, table_fit, tmp_path):
    file = teb.export_model(table_fit.folder / "head", tmp_path / "m.onnx", quantile=[0.99, 0.2])
    model = teb.load(file)
    values = faulty_rows(model, table, 30)
    wanted = model.run(**values).quantile([0.99, 0.2]).swapaxes(0, 1)
    assert_close(in_runtime_alone(file, values)["quantiles"], wanted)
    with pytest.raises(teb.TebError, match="between 0 and 1"):
        teb.export_model(table_fit.folder / "head", tmp_path / "n.onnx", quantile=95)
    with pytest.raises(teb.TebError, match="reaches only"):
        teb.export_model(table_fit.folder / "head", tmp_path / "n.onnx", quantile=1e-9)
    assert teb.Monitor(model, quantiles=[1e-9, 0.5]).step(1, 1).info.quantile_levels == (0.5,)


def test_a_reading_answers_any_level(table, table_model):
    monitor = teb.Monitor(table_model, quantiles=[0.1, 0.9])
    *_, reading = (monitor.step(row.rain, row.flow) for row in table[:9].itertuples())
    assert reading.quantiles.shape == (2, 1, 1)
    for level in (0.9, 0.3, [0.9, 0.1], (0.1, 0.3), [[0.1], [0.9]], np.array([0.9]), []):
        wanted = reading.distribution.quantile(level)
        np.testing.assert_allclose(reading.quantile(level), wanted, atol=1e-4, strict=True)


def test_a_bare_step_holds_nothing_of_the_answers(mixed_model):
    info, file = teb.load(mixed_model).info, OnnxFile(mixed_model.read_bytes())

    def made_by_the_answers(wanted):
        graph = onnx.load_model_from_string(file.program(info, wanted)).graph
        return sum(node.output[0].startswith("answers_") for node in graph.node)

    without_band = made_by_the_answers(replace(info, quantile_levels=()))
    assert 0 == made_by_the_answers(info.bare) < without_band < made_by_the_answers(info)


def test_a_state_passes_whole_between_a_host_and_a_bare_stream(table, table_model):
    model = teb.load(table_model)
    values = faulty_rows(model, table, 100)
    outputs, stream, fleet = in_runtime_alone(table_model, values), model.stream(), model.streams(2)
    stream.set_state(outputs["next_state"][98])
    fleet.set_state(outputs["next_state"][97:99])
    np.testing.assert_array_equal(stream.get_state(), outputs["next_state"][98])
    np.testing.assert_array_equal(fleet.get_state(), outputs["next_state"][97:99])
    assert_close(stream.step(*(rows[99] for rows in values.values())).scale, outputs["scale"][99])


def made_up_evidence(rng, rows):
    """Of two sources and two targets, with slow changes, outages and wild values."""

    def wandering(*shape):
        return rng.normal(size=(rows, *shape)) + np.repeat(
            rng.normal(size=(rows // 50, *shape)), 50, 0
        )

    values, gain = wandering(4) / 2, wandering(1)
    for start, length in zip(rng.integers(rows, size=8), rng.geometric(1 / 80, 8), strict=True):
        values[start : start + length, rng.integers(4)] = rng.choice([np.nan, 0.3])
    links = LinkScores(gain, wandering(2, 2), wandering(2), wandering(2, 2))
    rejected = (rng.random((rows, 4)) < 0.001) * 1.0
    return Observed(values, rng.exponential(size=(rows, 1)), links, wandering(2) ** 2, rejected)


MADE_UP_RULES = AlarmRules(
    Schema(
        source=Signal.of(Column("a"), Column("b")),
        target=Signal.of(Column("y"), Column("z")),
        history=4,
        recent=4,
    ),
    Thresholds(
        link_lost=6,
        gain_clip=1.5,
        surge=6,
        surge_release=3,
        surprise=(9, 9),
        surprise_allowance=(3, 3),
        usual_ranges=(UsualRange(-0.5, 0.5, 0.5, 0.5), None) * 2,
        blank_rows=(5,) * 4,
        frozen_rows=(6, None) * 2,
        source_links=(LinkLevel(5, 1.3, 0), None),
    ),
)


def in_turn(evidence):
    """The state before each row and after the last, and the alarms on each."""
    states, alarms = [np.zeros((1, state_size(MADE_UP_RULES.schema)))], []
    for row in range(len(evidence.kl)):
        raised, state = MADE_UP_RULES.step(by_array(lambda x, r=row: x[[r]], evidence), states[-1])
        states.append(state)
        alarms.append(raised.alarms)
    return np.concatenate(states), np.concatenate(alarms)


@pytest.mark.parametrize("seed", range(3))
def test_alarms_in_lanes_equal_those_in_turn(seed):
    rng = np.random.default_rng(seed)
    by_series = [made_up_evidence(rng, rows) for rows in (900, 50, 400)]
    states, alarms = zip(*map(in_turn, by_series), strict=True)
    # The first series carries on from its row 100.
    rows = by_array(lambda *parts: np.concatenate(parts)[100:], *by_series)
    first_states = np.array([states[0][100], states[1][0], states[2][0]])
    is_first = np.isin(np.arange(1250), [0, 800, 850])
    raised, last_states = follow_rows(MADE_UP_RULES, rows, is_first, first_states)
    np.testing.assert_array_equal(raised.alarms, np.concatenate(alarms)[100:])
    np.testing.assert_allclose(last_states, [each[-1] for each in states], atol=1e-6)
    assert raised.alarms.any((0, 2)).all()


@pytest.mark.parametrize("run", [in_onnx_runtime, in_torch])
def test_the_alarms_are_the_same_in_a_graph(run):
    evidence = made_up_evidence(np.random.default_rng(3), 600)
    states, _ = in_turn(evidence)

    def step(state, values, kl, surprises, rejected, *links):
        row = Observed(values, kl, LinkScores(*links), surprises, rejected)
        raised, state = MADE_UP_RULES.step(row, state)
        return np.concatenate([state, *(each.reshape(-1, 16) for each in raised)], 1)

    arrays = states[:-1], evidence.values, evidence.kl, *evidence[3:5], *evidence.links
    np.testing.assert_allclose(run(step, *arrays), in_numpy(step, *arrays), atol=1e-12)


def test_a_host_s_unknown_class_is_a_blank_to_the_alarms(table, mixed_model):
    values = faulty_rows(teb.load(mixed_model), table, 18)
    values["source"][10:, 1] = [7, 0.5, -1, 3] * 2
    no_data = in_runtime_alone(mixed_model, values)["alarms"][:, 0]
    assert np.argwhere(no_data).tolist() == [[row, 1] for row in range(12, 18)]


def test_a_zeroed_tensor_is_refused(table_model, table_torchscript, tmp_path):
    graph = onnx.load(table_model)
    onnx.save(graph, tmp_path / "saved again.onnx")
    assert teb.load(tmp_path / "saved again.onnx").digest == teb.load(table_model).digest
    largest = max(graph.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    largest.raw_data = bytes(len(largest.raw_data))
    onnx.save(graph, tmp_path / "zeroed.onnx")
    del graph.metadata_props[-1]
    onnx.save(graph, tmp_path / "unsigned.onnx")
    with zipfile.ZipFile(table_torchscript) as old, zipfile.ZipFile(tmp_path / "0.pt", "w") as new:
        tensors = (entry for entry in old.infolist() if entry.filename.rpartition("/")[2].isdigit())
        largest, new.comment = max(tensors, key=lambda entry: entry.file_size), old.comment
        for entry in old.infolist():
            new.writestr(
                entry.filename, bytes(entry.file_size) if entry is largest else old.read(entry)
            )
    for name in ("zeroed.onnx", "unsigned.onnx", "0.pt"):
        with pytest.raises(teb.TebError, match=r"damaged.*checksum"):
            teb.load(tmp_path / name)
    with pytest.raises(teb.TebError, match="checksum"):
        teb.push(tmp_path / "zeroed.onnx", tmp_path / "registry")


def test_the_checksum_is_as_documented(table_model, table_torchscript):
    for content in (table_model.read_bytes(), table_torchscript.read_bytes()):
        assert content[-64:].decode() == hashlib.sha256(content[:-64]).hexdigest()


@pytest.mark.parametrize("fixture", ["mixed_model", "table_torchscript", "frame_model", None])
def test_a_pickle_carries_on_without_the_file(request, tmp_path, fixture):
    original = request.getfixturevalue(fixture) if fixture else FORMAT_1
    file = tmp_path / original.name
    file.write_bytes(original.read_bytes())
    model = teb.load(file)
    file.unlink()
    rows = [*ticks(probe(model.info, 12, 1, np.random.default_rng(0)))]
    lone_rows = [{role: values[0] for role, values in row.items()} for row in rows]
    monitor = teb.Monitor(model, sensitivity=50)
    for original, own in (
        (model.stream(), lone_rows),
        (monitor, lone_rows),
        (model.streams(1), rows),
        (monitor.streams(1), rows),
    ):
        for row in own[:8]:
            original.step(**row)
        twin = pickle.loads(pickle.dumps(original))
        for row in own[8:]:
            assert twin.step(**row).to_dict() == original.step(**row).to_dict()
    assert copy.deepcopy(model).digest == model.digest


def test_a_monitor_goes_on_in_another_process(table, table_model):
    monitor = teb.Monitor(table_model)
    monitor.run(table[:20])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(monitor.run, table[20:30]).result()
    assert found.to_dict() == monitor.run(table[20:30]).to_dict()


def test_a_long_outage_and_many_alarms_take_the_lanes_few_rounds(monkeypatch):
    evidence, calls = made_up_evidence(np.random.default_rng(0), 12_000), []
    evidence.values[3000:7000, 2] = evidence.links.gain[3000:7000] = np.nan
    evidence.surprises[3000:7000] = np.nan
    evidence.values[8000:, 0] = 0
    step = MADE_UP_RULES.step
    monkeypatch.setattr(MADE_UP_RULES, "step", lambda *row: calls.append(1) or step(*row))
    fresh = np.zeros((1, state_size(MADE_UP_RULES.schema)))
    follow_rows(MADE_UP_RULES, evidence, np.arange(12_000) == 0, fresh)
    assert len(calls) < 1000
