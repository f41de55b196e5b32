"""The GPU paths against the CPU: always on a fake GPU, and on a real one where there is one."""

import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import fake_gpu
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from runtime_rows import assert_same, part, random_rows, stack, step_through, take

from teb_deploy import TebError, export_model, load
from teb_deploy.cli import cli
from teb_deploy.runtime.backends import onnx_cuda
from teb_deploy.runtime.backends.interface import GPU_LOCK

NO_GPU = not torch.cuda.is_available()
NO_PROVIDER = NO_GPU or "CUDAExecutionProvider" not in onnxruntime.get_available_providers()

# As ONNX Runtime's table of kernels lists them for CUDA at opset 18; one node that it lacks rules
# out a CUDA graph. Check a new operator against that table before adding it.
ANY_TYPE = "Cast Concat Expand Flatten Gather Reshape Shape Slice Split Squeeze Transpose Unsqueeze"
FLOATS = """Abs Add Clip Div Equal Exp Floor Gemm Greater GreaterOrEqual Less Log MatMul Max Min Mul
Neg Pow Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu Sigmoid Softmax Sqrt Sub Where"""
CUDA_KERNELS = {
    onnx.TensorProto.FLOAT: {*ANY_TYPE.split(), *FLOATS.split()},
    onnx.TensorProto.DOUBLE: {*ANY_TYPE.split(), *FLOATS.split()},
    onnx.TensorProto.BOOL: {*ANY_TYPE.split(), "And", "Not", "Or"},
    onnx.TensorProto.INT64: {*ANY_TYPE.split(), "Add", "Equal", "Mul"},
}


@pytest.fixture(scope="module", params=["table_model", "mixed_model", "frame_model"])
def files(request, tmp_path_factory):
    file = request.getfixturevalue(request.param)
    script = export_model(file.parent / "head", tmp_path_factory.mktemp("script") / "model.pt")
    return {"onnx": file, "torchscript": script}


@pytest.fixture(
    params=[
        "fake onnx",
        "fake torchscript",
        pytest.param("real onnx", marks=pytest.mark.skipif(NO_PROVIDER, reason="needs a GPU")),
        pytest.param("real torchscript", marks=pytest.mark.skipif(NO_GPU, reason="needs a GPU")),
    ]
)
def models(request, files, monkeypatch):
    """One file on the GPU, and on the CPU."""
    kind, library = request.param.split()
    if kind == "fake":
        getattr(fake_gpu, f"under_{library}")(monkeypatch)
    return load(files[library], "cuda"), load(files["onnx"])


@pytest.fixture
def cuda(monkeypatch):
    return fake_gpu.under_onnx(monkeypatch)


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


def test_a_thread_s_session_is_freed_only_between_captures(cuda, table_model, monkeypatch):
    model, open_session, locked = load(table_model, "cuda"), onnx_cuda.open_session, []

    def watched(*arguments, **options):
        session = open_session(*arguments, **options)
        weakref.finalize(session, lambda: locked.append(GPU_LOCK._is_owned()))
        return session

    monkeypatch.setattr(onnx_cuda, "open_session", watched)
    with ThreadPoolExecutor(1) as pool:
        fleet = pool.submit(model.streams, 3).result()
    assert locked == [True]
    assert len(fleet.step(**random_rows(model.schema, 3)).kl) == 3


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
    with pytest.raises(TebError, match="not all nodes are on CUDA\nUse the device 'cpu'"):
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
@pytest.mark.skipif(not NO_PROVIDER, reason="needs a machine without a GPU")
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


def test_the_cuda_provider_has_a_kernel_for_every_node(files):
    graph = onnx.shape_inference.infer_shapes(onnx.load(files["onnx"])).graph
    values = (*graph.input, *graph.output, *graph.value_info)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    used = {(n.op_type, types[n.input[n.op_type == "Where"]]) for n in graph.node if n.input}
    assert [(op, dtype) for op, dtype in used if op not in CUDA_KERNELS[dtype]] == []


@pytest.mark.filterwarnings("ignore:.*torch.jit.load")
def test_torchscript_has_no_device_baked_in(files):
    """Loading moves the file's tensors, but not a device that its code names."""
    graph = torch.jit.load(files["torchscript"]).inlined_graph
    kinds = {str(node.output().type()) for node in graph.findAllNodes("prim::Constant")}
    assert "Tensor" in kinds and "Device" not in kinds


def test_extra_inputs_and_distributions_pass_through_the_gpu(cuda, sites_model, sites):
    found, wanted = (load(sites_model, device).run(sites[:40]) for device in ("cuda", "cpu"))
    assert_same(found, wanted)
    np.testing.assert_allclose(found.surprise, wanted.surprise, atol=1e-3)
