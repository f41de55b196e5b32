"""The exported files against PyTorch, and what they say about themselves."""

import copy
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from runtime_rows import FORMAT_1

import teb_deploy as teb
from teb_deploy.data.recording import Recording
from teb_deploy.evidence.trace import observe
from teb_deploy.export import writing
from teb_deploy.registry.api import resolve
from teb_deploy.runtime.backends.onnx_file import OnnxFile
from teb_deploy.runtime.backends.torchscript_file import open_module
from teb_deploy.runtime.comparison import probe
from teb_deploy.schema import FIELDS
from teb_deploy.train.scoring import scorer_of_network
from teb_deploy.workflow.stored.priors import load_model, prior_of
from teb_deploy.workflow.stored.storage import load_head


@pytest.fixture(scope="module", params=["table_model", "mixed_model", "frame_model"])
def exported(request, tmp_path_factory):
    """The head in memory, its ONNX file and its TorchScript file."""
    file = request.getfixturevalue(request.param)
    head = resolve(file.parent / "head")
    script = teb.export_model(head, tmp_path_factory.mktemp("script") / "model.pt")
    return load_head(head, prior_of(head, None).frozen(head.config.schema)), file, script


def test_pytorch_torchscript_and_onnx_agree(exported):
    head, *files = exported
    info = teb.load(files[0]).info
    values = {role: v[:, 0] for role, v in probe(info, 60, 1, np.random.default_rng(5)).items()}
    values["source"][30] = np.nan
    recording = Recording(info.schema, values, breaks=np.arange(60) == 45)
    [(rows, expected)] = scorer_of_network(head)(recording, np.arange(60), np.arange(60))
    trace = observe(scorer_of_network(head), info, recording)
    assert 40 < len(trace.row) < 60
    for file in files:
        found = teb.load(file).run(recording)
        assert np.flatnonzero(found.ready).tolist() == rows[expected.ready].tolist()
        assert np.flatnonzero(np.isfinite(found.gain)).tolist() == trace.row.tolist()
        np.testing.assert_allclose(found.gain[trace.row], trace.gain, atol=1e-4, rtol=1e-5)
        for name in ("prediction", "scale", "baseline", "kl"):
            unit = np.array(1 if name == "kl" else info.spread["target"])
            ours, theirs = getattr(found, name)[rows] / unit, getattr(expected, name) / unit
            np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-5, err_msg=name)


def stepped(file, streams):
    """The fields and the bare state after the last tick, from plain ONNX Runtime and zeros."""
    session, info = onnxruntime.InferenceSession(file), teb.load(file).info
    state = np.zeros((streams["target"].shape[1], info.state_size))
    for tick in zip(*streams.values(), strict=True):
        inputs = dict(zip(streams, tick, strict=True)) | {"state": state}
        *fields, state = session.run([*FIELDS, "next_state"], inputs)
    return dict(zip(FIELDS, fields, strict=True)), state[:, : info.bare.state_size]


def spoiled(info, classes=(3, -1, 0.5), target=np.inf, given=9.97e36):
    """Six streams. All but the first end in a value that is no measurement."""
    streams = probe(info, 5, 6, np.random.default_rng(0))
    streams["source"][-1, 1:4, 1] = classes
    streams["target"][-1, 4, 0], streams["given"][-1, 5] = target, given
    return streams


def test_plain_onnx_runtime_starts_from_zeros_and_takes_bad_input_for_a_blank(mixed_model):
    model, session = teb.load(mixed_model), onnxruntime.InferenceSession(mixed_model)
    assert [i.name for i in session.get_inputs()] == ["source", "target", "given", "state"]
    assert [o.name for o in session.get_outputs()] == [
        *FIELDS,
        "next_state",
        "distribution",
        "last_distribution",
        "stages",
        "last_stage",
        "rejected",
        "misses",
        "context",
        "last_context",
        "expected_gain",
        "surprise",
        "quantiles",
        "alarms",
        "blame",
        "gain_by_source",
    ]
    streams = spoiled(model.info)
    fields, state = stepped(mixed_model, streams)
    np.testing.assert_equal(
        (fields, state), stepped(mixed_model, spoiled(model.info, *[np.nan] * 3))
    )
    assert fields["ready"].all() and np.isfinite(fields["prediction"]).all()
    assert np.isfinite(state).all() and np.flatnonzero(np.isnan(fields["gain"])).tolist() == [4]
    alone = model.run(*(values[:, 0] for values in streams.values()))
    np.testing.assert_allclose(fields["prediction"][0], alone.prediction[-1], rtol=1e-5)


def test_a_head_of_format_1_is_still_exported_to_restart_on_bad_input(tmp_path):
    file = teb.export_model(FORMAT_1.parent / "head", tmp_path / "model.onnx")
    fields, state = stepped(file, spoiled(teb.load(file).info))
    assert fields.pop("ready").tolist() == [True] + [False] * 5
    assert all(np.isnan(field[1:]).all() for field in fields.values())
    assert not state[1:].any()


def test_files_stand_alone_and_hold_no_local_path(exported):
    _, file, script = exported
    graph = onnx.load(file, load_external_data=False).graph
    assert not any(tensor.external_data for tensor in graph.initializer)
    with zipfile.ZipFile(script) as archive:
        contents = [file.read_bytes(), *map(archive.read, archive.namelist())]
    for folder in (Path(teb.__file__).parent, Path(sys.prefix), file.parent):
        assert not any(str(folder).encode() in content for content in contents)


def test_torchscript_names_no_device_so_that_all_of_it_moves_to_a_gpu(exported):
    graph = str(open_module(exported[2].read_bytes()).inlined_graph)
    assert "aten::log" in graph and 'value="cpu"' not in graph


def test_metadata_names_the_prior_and_the_columns(mixed_fit):
    info = teb.load(mixed_fit.model).info
    assert info.prior_digest == resolve(mixed_fit.folder / "prior").digest
    assert info.schema.source.names == ("rain", "valve", "wind")
    assert info.schema.source.columns[1].classes == ("half", "open", "shut")
    assert (info.format_version, info.schema.history, info.beta) == (3, 2, 3)


def test_a_mismatch_leaves_no_file_and_spares_the_old_one(table_fit, tmp_path, monkeypatch):
    def drifted(step):
        other = copy.deepcopy(step)
        other.model.head.posterior.bias.data += 0.01
        return other

    monkeypatch.setattr(writing, "with_folded_decoders", drifted)
    (tmp_path / "old.pt").write_text("kept")
    for name in ("new.pt", "old.pt", "new.c"):
        with pytest.raises(teb.TebError, match="differs from the model"):
            teb.export_model(table_fit.folder / "head", tmp_path / name, force=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.pt": "kept"}


def test_a_head_refuses_any_other_prior(table_fit, mixed_fit, tmp_path):
    with pytest.raises(teb.TebError, match="was trained on the prior"):
        teb.export_model(
            table_fit.folder / "head", tmp_path / "m.pt", prior=mixed_fit.folder / "prior"
        )


def test_name_and_format_must_agree(table_fit, tmp_path):
    with pytest.raises(teb.TebError, match=r"must end in \.pt"):
        teb.export_model(table_fit.folder / "head", tmp_path / "m.onnx", format="torchscript")


def test_a_feature_that_hardly_varies_is_not_magnified(table, tmp_path):
    """Standardising it would magnify its rounding, which would fail the export check."""

    class Faint(torch.nn.Module):
        input_dtype = torch.float32

        def forward(self, window):
            return 1 + 1e-6 * window[:, -1]

    prior, roles = Faint(), {"source": "rain", "target": "flow", "history": 1, "beta": 30}
    head = teb.train_head(table[:200], **roles, prior=prior, output=tmp_path / "head")
    features = load_model(head, prior).control.features
    assert features.consultant.size == 1 and features.normaliser.factor[-1].abs() < 50


def test_a_default_table_graph_is_small_and_does_no_shape_arithmetic(table_model):
    operators = [node.op_type for node in onnx.load(table_model).graph.node]
    assert len(operators) < 1400 and "Shape" not in operators
    info = teb.load(table_model).info
    bare_step = OnnxFile(table_model.read_bytes()).program(info, info.bare)
    assert len(onnx.load_model_from_string(bare_step).graph.node) < 850
