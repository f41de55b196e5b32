"""The GPU paths against the CPU: always on a fake GPU, and on a real one where there is one."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import fake_gpu
import numpy as np
import onnx
import onnxruntime
import pytest
import real_gpu
import torch
from click.testing import CliRunner
from cuda_kernels import nodes_without_a_kernel
from runtime_rows import FORMAT_1, assert_same, part, random_rows, stack, step_through, take

from teb_deploy import Monitor, TebError, export_model, fit, load
from teb_deploy.cli import cli
from teb_deploy.registry.api import resolve
from teb_deploy.runtime.backends import onnx_cuda
from teb_deploy.runtime.backends.torchscript import TorchScriptDevice
from teb_deploy.runtime.comparison import TOLERANCES, difference, probe, probe_extras
from teb_deploy.runtime.gpu_engine import gpu_engines
from teb_deploy.schema import KINDS, NO_BOUNDS

TABLES = ["sites_model", "bounded_model"]
"""Between them they have all that a table's graph can hold."""
every_model = pytest.mark.parametrize("file", [*TABLES, "frame_model"], indirect=True)


@pytest.fixture(scope="module")
def bounded_model(table, tmp_path_factory):
    """Bounded targets over a pretrained prior, with a categorical source and a given column."""
    return fit(
        table[:400].assign(fill=table.flow.clip(9, 12), share=table.flow.clip(10, 12) - 10),
        source=["rain", "valve"],
        target=["fill", "share"],
        given="hour",
        kind={"fill": "9..12", "share": "0..2"},
        prior="series-prior",
        beta=3,
        output=tmp_path_factory.mktemp("bounded"),
    ).model


@pytest.fixture(params=["table_model", "frame_model"])
def file(request):
    """Unless a test asks for `every_model`, one that takes no time, series or values ahead."""
    return request.getfixturevalue(request.param)


@cache
def as_torchscript(file):
    return export_model(file.parent / "head", file.with_name("for-the-gpu.pt"))


@pytest.fixture(
    params=[
        "fake onnx",
        "fake torchscript",
        pytest.param("real onnx", marks=real_gpu.with_onnx),
        pytest.param("real torchscript", marks=real_gpu.with_torch),
    ]
)
def gpu_file(request, file, monkeypatch):
    """The file in each format, with a GPU to run it on."""
    kind, library = request.param.split()
    in_format = file if library == "onnx" else as_torchscript(file)
    if kind == "fake":
        getattr(fake_gpu, f"under_{library}")(monkeypatch)
    return in_format


@pytest.fixture
def models(gpu_file, file):
    """One file on the GPU, and on the CPU."""
    return load(gpu_file, "cuda"), load(file)


@pytest.fixture
def cuda(monkeypatch):
    return fake_gpu.under_onnx(monkeypatch)


@real_gpu.with_onnx
def test_a_real_gpu_starts():
    on_gpu, on_cpu = load(FORMAT_1, "cuda"), load(FORMAT_1)
    values = random_rows(on_cpu.schema, 5)
    assert_same(on_gpu.run(**values), on_cpu.run(**values))


def test_the_tables_have_every_feature_between_them(request):
    infos = [load(request.getfixturevalue(name)).info for name in TABLES]
    targets = [column for info in infos for column in info.schema.target.columns]
    assert {column.kind for column in targets} == {*KINDS}
    assert {column.bounds == NO_BOUNDS for column in targets} == {True, False}
    for feature in ("known_series", "ahead_columns", "calendar", "given"):
        assert any(getattr(info.schema, feature) for info in infos), feature
    assert any(info.sources_told_apart for info in infos)
    assert resolve("series-prior").digest in {info.prior_digest for info in infos}


@every_model
def test_a_capture_gives_every_output_of_the_file(gpu_file, file):
    device = onnx_cuda.OnnxDevice if gpu_file == file else TorchScriptDevice
    info, rng, width = load(file).info, np.random.default_rng(0), 16
    engine = gpu_engines(device(gpu_file.read_bytes(), 0), info)(width)
    on_cpu = fake_gpu.open_session(file.read_bytes(), fake_gpu.CPU)
    names = [output.name for output in on_cpu.get_outputs()]
    ticks = info.schema.warm_up + 5
    rows, extras = probe(info, ticks, width, rng), probe_extras(info, width, rng).numbers
    rows["target"][-3, 0] = rows["source"][-3, 1] = np.nan

    for tick in range(ticks):
        for name, values in (take(rows, tick) | extras).items():
            engine.inputs[name][...] = values
        wanted = on_cpu.run(names, engine.inputs | {"state": engine.read_state(slice(None))})
        engine.advance()
        found = engine.outputs | {"next_state": engine.read_state(slice(None))}
        for name, output in zip(names, wanted, strict=True):
            assert difference(name, found[name], output, info) <= TOLERANCES.get(name, 1e-2), name
    assert found["ready"].any()


@every_model
def test_the_cuda_provider_has_a_kernel_for_every_node(cuda, file):
    load(file, "cuda")
    for content in {file.read_bytes(), *cuda.files}:
        assert nodes_without_a_kernel(onnx.load_from_string(content)) == set()


def test_a_node_without_a_kernel_is_found():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 18]>
        step (double[2] angle, bool[2] flag) => (double[2] sine, double[2] arc, bool[2] chosen) {
            sine = Sin(angle)  arc = Atan(angle)  chosen = Where(flag, flag, flag)
        }"""
    )
    assert nodes_without_a_kernel(model) == {("Atan", "DOUBLE"), ("Where", "BOOL")}


def test_streams_that_share_a_graph_match_the_cpu_from_the_first_step(models):
    on_gpu, on_cpu = models
    values, streams = random_rows(on_cpu.schema, 12, 2), [on_gpu.stream(), on_gpu.stream()]
    values["target"][5, 0] = np.nan
    steps = [
        [s.step(**take(values, (tick, i))) for i, s in enumerate(streams)] for tick in range(12)
    ]
    for i, own in enumerate(zip(*steps, strict=True)):
        assert_same(stack(own), on_cpu.run(**take(values, (slice(None), i))))


def test_a_fleet_sits_out_resets_and_gives_scores_only(models):
    fleets, values = [m.streams(5) for m in models], random_rows(models[1].schema, 14, 5)
    active = np.random.default_rng(0).random((14, 5)) < 0.8
    for tick in range(14):
        if tick == 7:
            for fleet in fleets:
                fleet.reset([0, 3])
        options = {"active": active[tick] if tick % 2 else None}
        expected = fleets[1].step(**take(values, tick), **options)
        found = fleets[0].step(**take(values, tick), **options, scores_only=tick % 3 == 0)
        if tick % 3:
            assert_same(found, expected)
        np.testing.assert_allclose(found.kl, expected.kl, rtol=1e-4, atol=1e-4)


def test_state_moves_between_devices_and_whole_series_match(models):
    on_gpu, on_cpu = models
    values, stream = random_rows(on_cpu.schema, 60), on_cpu.stream()
    expected = on_cpu.run(**values)
    stream.run(**take(values, slice(10)))
    _, state = on_gpu.step(**take(values, [10] * 5), state=[stream.get_state()] * 5)
    stream = on_gpu.stream()
    stream.set_state(state[4])
    assert_same(stream.run(**take(values, slice(11, 59))), part(expected, slice(11, 59)))
    assert_same(stream.step(**take(values, 59)), part(expected, 59))


def test_threads_take_turns_on_one_graph(models):
    on_gpu, on_cpu = models
    series = [random_rows(on_cpu.schema, 8, seed=seed) for seed in range(2)]
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda values: step_through(on_gpu.stream(), values), series)
    for values, steps in zip(series, results, strict=True):
        assert_same(steps, on_cpu.run(**values))


def test_a_step_is_one_replay_and_one_copy_each_way(cuda, frame_model):
    model = load(frame_model, "cuda")
    fleet, tick = model.streams(64), random_rows(model.schema, 64)
    for scores_only, bytes_back in ((False, 3 * 64 * 784 * 4 + 768), (True, 768)):
        cuda.log.clear()
        fleet.step(**tick, scores_only=scores_only)
        events = [event for event, _ in cuda.log if event != "gpu to gpu"]
        assert events == ["host to gpu", "replay", "gpu to host"]
        assert cuda.log[-1][1] == bytes_back


def test_each_batch_size_is_captured_once_and_memory_is_given_back(cuda, table_model):
    model = load(table_model, "cuda")
    cuda.log.clear()
    fleets = [model.streams(width) for width in (7, 9, 7, 1, 9)]
    assert [event for event, _ in cuda.log].count("capture") == 2 * 2  # here, and by the deputy
    del model, fleets
    gc.collect()
    assert not cuda.memory


def test_loading_refuses_a_graph_that_replays_swapped_buffers(cuda, table_model, monkeypatch):
    capture = onnx_cuda.OnnxDevice.capture

    def stale(device, inputs, outputs):
        return capture(
            device,
            inputs | {"state": outputs["next_state"]},
            outputs | {"next_state": inputs["state"]},
        )

    monkeypatch.setattr(onnx_cuda.OnnxDevice, "capture", stale)
    with pytest.raises(TebError, match="differs from the CPU's"):
        load(table_model, "cuda")


def test_no_step_captures_at_any_width_or_on_any_thread(cuda, table_model):
    model, on_cpu = load(table_model, "cuda"), load(table_model)
    fleet, values = model.streams(7), random_rows(model.schema, 300)
    _, state = on_cpu.step(**values, state=np.full((300, model.info.state_size), 3.0))

    def work():
        fleet.step(**take(values, slice(7)))
        model.stream().step(**take(values, 0))
        assert_same(model.run(**values), on_cpu.run(**values))
        assert_same(model.step(**values, state=state)[0], on_cpu.step(**values, state=state)[0])

    cuda.log.clear()
    work()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
    events = {event for event, _ in cuda.log}
    assert "replay" in events and "capture" not in events


@pytest.mark.parametrize(
    ("release", "needed"), [("1.26.0", "CUDA 12.*from 525"), ("1.27.0", "CUDA 13.*from 580")]
)
def test_a_failure_names_the_cuda_and_driver_that_are_needed(
    cuda, table_model, monkeypatch, release, needed
):
    monkeypatch.setattr(onnxruntime, "__version__", release)
    with pytest.raises(TebError, match=f"{release} needs {needed}. This machine"):
        load(table_model, "cuda:3")


def test_a_graph_that_cannot_be_captured_is_not_called_a_bad_file(cuda, table_model, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("not all nodes are on CUDA")

    monkeypatch.setattr(onnx_cuda, "open_session", refuse)
    with pytest.raises(TebError, match=r"not all nodes are on CUDA\. Use the device 'cpu'"):
        load(table_model, "cuda")


def test_libraries_are_found_before_the_provider_is_looked_for(cuda, table_model, monkeypatch):
    listed = []
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [*listed, fake_gpu.CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: listed.append("CUDAExecutionProvider"))
    load(table_model, "cuda")
    assert ("capture", 3) in cuda.log


def test_torch_captures_without_tf32_and_leaves_the_host_s_choice(table_torchscript, monkeypatch):
    matmul, cudnn, seen = torch.backends.cuda.matmul, torch.backends.cudnn, set()

    def precisions():
        return matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision

    def capture(graph, **_):
        seen.add(precisions())
        return graph

    fake_gpu.under_torchscript(monkeypatch)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    before = precisions()[:2]
    matmul.fp32_precision, cudnn.conv.fp32_precision = "tf32", "ieee"
    try:
        load(table_torchscript, "cuda")
        assert (seen, precisions()) == ({("ieee",) * 3}, ("tf32", "ieee", "tf32"))
    finally:
        matmul.fp32_precision, cudnn.conv.fp32_precision = before


def test_a_gpu_that_is_not_there_is_named(cuda, table_model):
    with pytest.raises(TebError, match="cuda:3 with cudaErrorInvalidDevice"):
        load(table_model, "cuda:3")


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.skipif(real_gpu.ONNX_HAS_CUDA, reason="needs a machine without a GPU")
def test_a_silent_fall_back_to_the_cpu_is_refused(cuda, table_model, monkeypatch):
    monkeypatch.setattr(onnx_cuda, "open_session", fake_gpu.open_session)
    with pytest.raises(TebError, match="could not start on cuda"):
        load(table_model, "cuda")


def test_bench_says_when_the_cpu_is_faster(cuda, table_model):
    line = ["bench", str(table_model), "--device", "cuda", "--seconds", "0.001", "--json"]
    result = json.loads(CliRunner().invoke(cli, line, catch_exceptions=False).stdout)
    p50 = {(row["contender"], row["streams"]): row["p50_us"] for row in result["timings"]}
    wins = [n for n in (1, 64, 1024) if p50["teb-deploy on the CPU", n] < p50["teb-deploy", n]]
    assert result["cpu_is_faster_for"] == wins


@every_model
@pytest.mark.filterwarnings("ignore:.*torch.jit.load")
def test_torchscript_has_no_device_baked_in(file):
    """Loading moves the file's tensors, but not a device that its code names."""
    graph = torch.jit.load(as_torchscript(file)).inlined_graph
    kinds = {str(node.output().type()) for node in graph.findAllNodes("prim::Constant")}
    assert "Tensor" in kinds and "Device" not in kinds


def test_extra_inputs_and_distributions_pass_through_the_gpu(cuda, sites_model, sites):
    found, wanted = (load(sites_model, device).run(sites[:40]) for device in ("cuda", "cpu"))
    assert_same(found, wanted)
    np.testing.assert_allclose(found.surprise, wanted.surprise, atol=1e-3)


@pytest.mark.parametrize("file", ["table_model"], indirect=True)
def test_a_monitor_gives_the_cpu_s_band_and_alarms(gpu_file, file):
    on_cpu, on_gpu = (Monitor(each, sensitivity=20) for each in (file, load(gpu_file, "cuda")))
    for row in np.random.default_rng(0).normal([3, 10], 3, (40, 2)):
        wanted, found = on_cpu.step(*row), on_gpu.step(*row)
        np.testing.assert_allclose(found.quantile(0.95), wanted.quantile(0.95), atol=1e-3)
        assert found.alarms == wanted.alarms
    assert found.alarms
