"""Compiled models against ONNX Runtime, what is refused, and the cache of builds."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from runtime_rows import assert_same, random_rows, step_through, take

import teb_deploy as teb
from teb_deploy.registry import cache
from teb_deploy.runtime import fastest, opened
from teb_deploy.runtime.c import compiler, source
from teb_deploy.runtime.engine import Engines
from teb_deploy.runtime.ports import Ports
from teb_deploy.runtime.results import Step

STORED = Path(__file__).parent / "fixtures/format-1/table/model.onnx"


@pytest.fixture
def only_c(monkeypatch):
    """C runs at every width, whichever engine is faster."""
    monkeypatch.setattr(opened, "fastest_of", lambda compiled, _: compiled)


@pytest.fixture(params=["stored", "table_model", "mixed_model", "frame_model"])
def pair(request, only_c):
    file = STORED if request.param == "stored" else request.getfixturevalue(request.param)
    return teb.load(file, compile=True), teb.load(file)


def tiny_model(folder, *nodes, **constants):
    """The stored file's ports around `nodes`, which make `kl` of `target`."""
    model = onnx.load(STORED)
    constants |= {"forecast": np.array([-1, 1, 1]), "flat": np.array([-1])}
    rest = [
        helper.make_node("Reshape", ["result", "flat"], ["kl"]),
        *(
            helper.make_node("Reshape", ["target", "forecast"], [o.name])
            for o in model.graph.output[:3]
        ),
        helper.make_node("Neg", ["kl"], ["gain"]),
        helper.make_node("Less", ["kl", "gain"], ["ready"]),
        helper.make_node("Neg", ["state"], ["next_state"]),
    ]
    weights = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    ends = model.graph.input, model.graph.output
    model.graph.CopyFrom(helper.make_graph([*nodes, *rest], "tiny", *ends, weights))
    onnx.save(model, folder / "tiny.onnx")
    return folder / "tiny.onnx"


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """A model that builds quickly, and an empty cache."""
    monkeypatch.setenv("TEB_CACHE", str(tmp_path / "cache"))
    return tiny_model(tmp_path, helper.make_node("Abs", ["target"], ["result"]))


def kl_of(model, target):
    return model.stream().step([0, 0], target, 0).kl


def test_compiled_equals_uncompiled_through_faults_resets_and_saved_states(pair):
    values = random_rows(pair[1].schema, 30)
    values["target"][6], values["source"][12], values["target"][18] = np.nan, np.nan, np.inf
    results = []
    for model, other in (pair, pair[::-1]):
        stream, resumed = model.stream(), other.stream()
        first = step_through(stream, take(values, slice(24)))
        resumed.set_state(stream.get_state())
        stream.reset()
        rest = take(values, slice(24, None))
        results.append([first, step_through(resumed, rest), step_through(stream, rest)])
    for found, wanted in zip(*results, strict=True):
        assert wanted.ready.any()
        assert_same(found, wanted)
    assert_same(pair[0].run(**values), pair[1].run(**values))


def after_unknown_classes(file):
    """An engine whose streams last had a class, three numbers that are none, and a blank."""
    # The runtime refuses such input, so it goes straight into the engine, as a C host's would.
    engine = teb.load(file, compile=True).batches.engines(5)
    for _ in range(3):
        engine.advance()
    engine.inputs["source"][:, 1] = 1, 3, -1, 0.5, np.nan
    engine.advance()
    return engine


def test_an_unknown_class_restarts_a_compiled_file_of_format_1(only_c):
    engine = after_unknown_classes(STORED)
    assert engine.outputs["ready"].tolist() == [True] + [False] * 4
    engine.inputs["source"][:, 1] = 1
    for is_ready in (False, True):  # Its history is 2.
        engine.advance()
        assert engine.outputs["ready"].tolist() == [True] + [is_ready] * 4


def test_an_unknown_class_is_a_blank_to_a_compiled_table(mixed_model, only_c):
    engine = after_unknown_classes(mixed_model)
    assert engine.outputs["ready"].all()
    is_as_blank = engine.read_state(slice(None)) == engine.read_state(slice(4, None))
    assert is_as_blank.all(1).tolist() == [False] + [True] * 4


def test_a_step_is_a_plain_frozen_step():
    step = teb.load(STORED).stream().step([0, 0], 0, 0)
    assert type(step) is Step
    with pytest.raises(AttributeError):
        step.kl = 0


@pytest.mark.parametrize("stack", [source.MAX_STACK_BYTES, 0])
def test_threads_do_not_share_working_memory(tmp_path, monkeypatch, only_c, stack):
    monkeypatch.setenv("TEB_CACHE", str(tmp_path))
    monkeypatch.setattr(source, "MAX_STACK_BYTES", stack)
    model = teb.load(STORED, compile=True)
    series = [random_rows(model.schema, 5000, seed=seed) for seed in range(2)]
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda values: model.run(**values), series)
    for values, steps in zip(series, results, strict=True):
        assert_same(steps, model.run(**values))


def test_each_width_gets_the_faster_engine(monkeypatch):
    spent = []
    monkeypatch.setattr(fastest, "time", SimpleNamespace(perf_counter=lambda: sum(spent) * 1e-6))

    def costing(name, fixed, each):
        return Engines(
            None,
            lambda n: SimpleNamespace(name=name, advance=lambda: spent.append(fixed + each * n)),
        )

    engines = fastest.fastest_of(costing("c", 0, 2), costing("onnx", 60, 1))
    assert [engines(n).name for n in (1, 59, 61, 10**6)] == ["c", "c", "onnx", "onnx"]
    # A table's two engines are about this close, so the fixed cost decides up to a large fleet.
    engines = fastest.fastest_of(costing("c", 0, 1.2), costing("onnx", 70, 1))
    assert [engines(n).name for n in (256, 1024, 10**6)] == ["c", "onnx", "onnx"]


def test_a_build_is_kept_for_its_model_and_processor_and_made_again_if_damaged(tiny, monkeypatch):
    builds, build = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda code: builds.append(code) or build(code))
    teb.load(tiny, compile=True)
    teb.load(tiny, compile=True)
    assert len(builds) == 1

    (library,) = cache.builds().glob("*/*.so")
    start = library.read_bytes()[:1000]
    library.unlink()  # this process has it mapped
    library.write_bytes(start)
    assert kl_of(teb.load(tiny, compile=True), -2) == 2 and len(builds) == 2

    monkeypatch.setattr(compiler, "identity", lambda: b"another processor")
    teb.load(tiny, compile=True)
    other = tiny_model(tiny.parent, helper.make_node("Neg", ["target"], ["result"]))
    assert kl_of(teb.load(other, compile=True), 2) == -2 and len(builds) == 4


def test_processes_that_start_together_build_once_with_no_system_compiler(tiny):
    program = (
        "import sys, teb_deploy; model = teb_deploy.load(sys.argv[1], compile=True);"
        "print(model.stream().step([0, 0], -2, 0).kl, 'emx_onnx_cgen' in sys.modules)"
    )
    line, env = [sys.executable, "-c", program, tiny], os.environ | {"PATH": ""}
    processes = [subprocess.Popen(line, env=env, stdout=subprocess.PIPE) for _ in range(2)]
    printed = sorted(process.communicate()[0].split() for process in processes)
    assert printed == [[b"2.0", b"False"], [b"2.0", b"True"]]


def test_no_text_from_a_file_reaches_the_source():
    model, mark = onnx.load(STORED), "*/ MARK"
    ports = Ports.of(teb.load(STORED).info)
    fixed = {"", *ports.graph_inputs, *ports.graph_outputs}
    for node in model.graph.node:
        node.name, node.doc_string = mark + node.name, mark
        for names in (node.input, node.output):
            names[:] = [name if name in fixed else mark + name for name in names]
    for value in (*model.graph.initializer, *model.graph.value_info):
        value.name = value.name if value.name in fixed else mark + value.name
    model.graph.name = model.graph.doc_string = model.producer_name = model.domain = mark
    model.metadata_props.add(key=mark, value=mark)
    step = source.translate(model.SerializeToString(), ports, "teb")
    text = (step.declarations + step.definitions).lower()
    assert "mark" not in text and "valve" not in text


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (helper.make_node("RandomNormalLike", ["target"], ["result"]), "'RandomNormalLike'"),
        (helper.make_node("Abs", ["target"], ["result"], __note="*/"), "attribute, '__note'"),
    ],
)
def test_what_cannot_be_compiled_is_refused_with_the_reason(tmp_path, node, reason):
    file = tiny_model(tmp_path, node)
    teb.load(file)
    with pytest.raises(teb.TebError, match=f"{reason}. Run it without compile=True"):
        teb.load(file, compile=True)


def test_too_many_weights_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TEB_CACHE", str(tmp_path))
    monkeypatch.setattr(source, "MAX_WEIGHTS", 1000)
    with pytest.raises(teb.TebError, match="weights, and the limit is 1,000"):
        teb.load(STORED, compile=True)


def test_a_lookup_stays_within_its_table(tmp_path, only_c):
    file = tiny_model(
        tmp_path,
        helper.make_node("Div", ["target", "scale_down"], ["zeroed"]),
        helper.make_node("Cast", ["zeroed"], ["index"], to=onnx.TensorProto.INT64),
        helper.make_node("Gather", ["table", "index"], ["result"]),
        table=np.array([5.0, 6.0, 7.0]),
        scale_down=np.array(100.0),
    )
    model = teb.load(file, compile=True)
    assert [kl_of(model, target) for target in (100, 1e12, -1e12)] == [6, 7, 5]


def test_a_sort(tmp_path, only_c):
    values = np.random.default_rng(0).normal(size=40)
    file = tiny_model(
        tmp_path,
        helper.make_node("Mul", ["target", "values"], ["scaled"]),
        helper.make_node("TopK", ["scaled", "all"], ["sorted", "places"], largest=0),
        helper.make_node("MatMul", ["sorted", "ranks"], ["result"]),
        values=values,
        all=np.array([40]),
        ranks=np.arange(40.0),
    )
    model = teb.load(file, compile=True)
    for target in (2, -3):
        assert kl_of(model, target) == pytest.approx(np.sort(target * values) @ np.arange(40))


@pytest.mark.parametrize(
    ("operator", "function"),
    [("Exp", np.exp), ("Log", np.log), ("Sin", np.sin), ("Pow", lambda x: x**x)],
)
def test_a_function_of_many_numbers_is_vectorised_and_keeps_nan(tiny, only_c, operator, function):
    values = np.linspace(0.1, 3, 101)
    file = tiny_model(
        tiny.parent,
        helper.make_node("Mul", ["target", "values"], ["scaled"]),
        helper.make_node(operator, ["scaled"] * (1 + (operator == "Pow")), ["each"]),
        helper.make_node("MatMul", ["each", "values"], ["result"]),
        values=values,
    )
    model = teb.load(file, compile=True)
    assert kl_of(model, 2) == pytest.approx(function(2 * values) @ values, rel=1e-12)
    assert np.isnan(kl_of(model, np.nan))
    (library,) = cache.builds().glob("*/*.so")
    assert (b"_ZGV" in library.read_bytes()) == compiler.load_vector_maths()


@pytest.mark.parametrize("outputs", [3, 14, 300])
def test_layers_of_any_width(tmp_path, only_c, outputs):
    random = np.random.default_rng(0)
    first, members, last = (random.normal(size=s) for s in [(outputs, 9), (2, outputs, 10), 10])
    file = tiny_model(
        tmp_path,
        helper.make_node("Mul", ["target", "ramp"], ["inputs"]),
        helper.make_node("Gemm", ["inputs", "first", "bias"], ["hidden"], transB=1, alpha=2.0),
        helper.make_node("MatMul", ["hidden", "members"], ["each"]),
        helper.make_node("ReduceSum", ["each", "axes"], ["total"], keepdims=0),
        helper.make_node("MatMul", ["total", "last"], ["result"]),
        **{"first": first, "members": members, "last": last, "bias": first[:, 0].copy()},
        ramp=np.arange(9.0),
        axes=np.array([0]),
    )
    wanted = ((2 * first @ np.arange(9) + first[:, 0]) @ members).sum(0) @ last
    assert kl_of(teb.load(file, compile=True), 1) == pytest.approx(wanted)
    step = source.translate(file.read_bytes(), Ports.of(teb.load(file).info), "teb")
    assert step.definitions.count("TEB_AS_WRITTEN for") == 2 + (outputs == 14)


def test_only_the_first_build_shows_progress(tiny, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    for is_first in (True, False):
        teb.load(tiny, compile=True)
        assert ("Compiling the model" in capsys.readouterr().err) == is_first


def test_the_compiler_keeps_its_own_cache_if_it_can(tiny, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "_LINKING", [])  # Support libraries are linked, as on Windows.
        compiler.build("int answer = 42;")
    assert any((cache.builds() / "zig").rglob("*compiler_rt*"))
    monkeypatch.setenv("TEB_CACHE", str(tiny))
    assert compiler.build("int answer = 42;")


def test_a_registry_reference_is_never_compiled(tmp_path):
    shutil.copy(STORED, tmp_path)
    (tmp_path / "registry").mkdir()
    teb.push(tmp_path / "model.onnx", reference := f"{tmp_path}/registry/river")
    teb.load(reference)
    with pytest.raises(teb.TebError, match="takes no registry reference"):
        teb.load(reference, compile=True)


def test_compiling_is_for_onnx_on_the_cpu(tmp_path):
    (tmp_path / "model.pt").touch()
    with pytest.raises(teb.TebError, match="is TorchScript"):
        teb.load(tmp_path / "model.pt", compile=True)
    with pytest.raises(teb.TebError, match="is for the CPU"):
        teb.load(STORED, "cuda", compile=True)


def test_a_missing_compiler_names_its_extra(monkeypatch):
    compiler.identity.cache_clear()
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(teb.TebError, match=r"\.\[compile\]"):
        teb.load(STORED, compile=True)


def test_a_cache_that_cannot_be_written_is_named(tiny, monkeypatch):
    monkeypatch.setenv("TEB_CACHE", str(tiny))
    with pytest.raises(teb.TebError, match="Set TEB_CACHE"):
        teb.load(tiny, compile=True)


def test_a_compiler_that_does_not_start_is_named(tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", SimpleNamespace(__file__=str(tiny)))
    with pytest.raises(teb.TebError, match="C compiler did not start"):
        teb.load(tiny, compile=True)
