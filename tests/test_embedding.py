"""The programs in export/ give a monitor's answers. `make test-node` runs the Node.js one."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from runtime_rows import EXAMPLES, FORMAT_1, FORMAT_2, as_numbers, assert_embeds, assert_same

import teb_deploy as teb
from teb_deploy.export.c import to_c
from teb_deploy.schema import Column, Signal, UsualRange

STORED = Path(__file__).parent / "fixtures/format-1/table"
STRICT = ["-std=c99", "-pedantic-errors"]
PYTHON = [sys.executable, EXAMPLES / "step.py"]
AWKWARD_NAMES = ['*/ "; int x; /* \\', "??/\n#error é\t%s7"]

needs_cc = pytest.mark.skipif(not shutil.which("c++"), reason="needs C and C++ compilers")


@pytest.mark.parametrize("fixture", ["sites_model", "frame_model"])
def test_python_with_onnx_runtime_alone(request, fixture):
    assert_embeds(PYTHON, request.getfixturevalue(fixture))


@pytest.mark.parametrize("file", [FORMAT_1, FORMAT_2], ids=["1", "2"])
def test_python_steps_earlier_formats(file):
    assert_embeds(PYTHON, file)


def write_c(file, folder, stem="model", info=None):
    """The C files of an exported graph, without the time that tracing and checking it take."""
    files = to_c(file.read_bytes(), info or teb.load(file).info, stem)
    (folder / f"{stem}.h").write_text(files.header)
    (folder / f"{stem}.c").write_text(files.source)


def linked(folder, host, *parts):
    line = ["cc", *STRICT, "-I.", host, *parts, "-lm", "-o", "host"]
    subprocess.run(line, cwd=folder, check=True)
    return folder / "host"


@pytest.fixture(scope="module")
def source(table_fit, tmp_path_factory):
    """A model that is small enough for the stack. Beside it lie stack.o and static.o."""
    path = teb.export_model(table_fit.folder / "head", tmp_path_factory.mktemp("c") / "model.c")
    for memory, options in (("stack", []), ("static", ["-DTEB_STATIC_MEMORY"])):
        line = ["cc", *STRICT, "-fstack-usage", *options, "-c", "model.c", "-o", f"{memory}.o"]
        subprocess.run(line, cwd=path.parent, check=True)
    return path


@needs_cc
@pytest.mark.parametrize("memory", ["stack", "static"])
def test_c_with_libm_alone(source, table_model, memory):
    program = linked(source.parent, EXAMPLES / "step.c", f"{memory}.o")
    assert_embeds([program], table_model, as_numbers)


@needs_cc
def test_c_uses_no_heap_and_exports_only_its_own_names(source):
    listing = subprocess.check_output(["nm", "-gP", "stack.o"], cwd=source.parent, text=True)
    kinds = dict(line.lstrip("_").split()[:2] for line in listing.splitlines())
    assert {name for name in kinds if kinds[name] != "U"} == {"teb_model_reset", "teb_model_step"}
    assert not {"malloc", "calloc", "free", "fopen"} & {*kinds}


@needs_cc
def test_static_memory_leaves_a_small_stack(source):
    def largest_frame(memory):
        frames = source.with_name(f"{memory}.su").read_text().splitlines()
        return max(int(frame.split("\t")[1]) for frame in frames)

    assert largest_frame("static") < 4096 < 40_000 < largest_frame("stack")


@needs_cc
def test_forgetting_the_history_keeps_the_alarms(source):
    """The flow goes blank, and is still blank after a long pause."""
    source.with_name("pause.c").write_text("""
        #include <stdio.h>
        #include "model.h"
        static teb_model_state state;
        static void take(int rows, double flow) {
            teb_model_output step;
            for (int row = 0; row < rows; row++) {
                teb_model_input tick = {{3 + row % 2}, {flow + row % 3}};
                teb_model_step(&state, &tick, &step);
            }
            bool has_no_flow = step.alarms[TEB_MODEL_ALARM_NO_DATA * TEB_MODEL_WATCHED_COUNT + 1];
            printf("%d%d ", step.ready, has_no_flow);
        }
        int main(void) {
            take(8, 10);
            take(8, NAN);
            teb_model_forget_history(&state);
            take(1, NAN);
            teb_model_reset(&state);
            take(1, NAN);
            return 0;
        }""")
    printed = subprocess.check_output([linked(source.parent, "pause.c", "stack.o")], text=True)
    assert printed.split() == ["10", "11", "01", "00"]


@needs_cc
@pytest.mark.parametrize("names", [AWKWARD_NAMES, ["flow", "flow"]], ids=["awkward", "twice"])
def test_the_c_program_prints_any_names_as_json_and_each_once(source, tmp_path, names):
    header = source.with_suffix(".h").read_text()
    literals = json.dumps(names).strip("[]").replace("?", r"\?")
    (tmp_path / "model.h").write_text(header.replace('"rain", "flow"', literals))
    program = linked(tmp_path, EXAMPLES / "step.c", source.with_name("stack.o"))
    last = subprocess.check_output([program], input=b"nan nan\n" * 8).splitlines()[-1]
    assert json.loads(last)["alarms_by_name"] == {"no_data": [*dict.fromkeys(names)]}


@needs_cc
def test_fast_math_is_refused(source):
    line = ["cc", "-ffast-math", "-E", source]
    assert b"removes the guard" in subprocess.run(line, capture_output=True).stderr


@needs_cc
def test_a_cpp_host_reads_any_names_back_as_text(tmp_path):
    names, info = AWKWARD_NAMES, teb.load(STORED).info
    schema = replace(info.schema, source=Signal.of(Column(names[0]), Column("valve", (*names,))))
    write_c(FORMAT_1, tmp_path, "my river", replace(info, schema=schema))
    (tmp_path / "host.cpp").write_text("""
        #include <cstdio>
        #include "my river.h"
        int main() {
            teb_my_river_state state;
            teb_my_river_reset(&state);
            const char *columns[] = TEB_MY_RIVER_SOURCE_COLUMNS;
            const char *classes[] = TEB_MY_RIVER_SOURCE_1_CLASSES;
            std::printf("%s|%s|%d|%.17g", columns[0], classes[1], TEB_MY_RIVER_HISTORY,
                        TEB_MY_RIVER_SURGE);
        }""")
    subprocess.run(["cc", *STRICT, "-c", "my river.c"], cwd=tmp_path, check=True)
    subprocess.run(["c++", "-trigraphs", "host.cpp", "my river.o"], cwd=tmp_path, check=True)
    *texts, history, surge = subprocess.check_output([tmp_path / "a.out"]).decode().split("|")
    assert (texts, int(history), float(surge)) == (names, 2, info.thresholds.surge)


@needs_cc
def test_the_header_gives_the_newer_thresholds(tmp_path):
    info = teb.load(STORED / "model.onnx").info
    ranges = (None, None, UsualRange(1, 2, 0.25, 0.5))
    newer = {"blank_rows": (3, 3, 5, 3), "frozen_rows": (6, None, 9, 6), "usual_ranges": ranges}
    thresholds = replace(info.thresholds, surprise=(12.5,), start_rows=8, **newer)
    info = replace(info, thresholds=thresholds)
    files = to_c((STORED / "model.onnx").read_bytes(), info, "model")
    (tmp_path / "model.h").write_text(files.header)
    (tmp_path / "host.c").write_text("""
        #include <stdio.h>
        #include "model.h"
        int main(void) {
            double ranges[1][3][4] = TEB_MODEL_USUAL_RANGES, frozen[] = TEB_MODEL_FROZEN_ROWS;
            double surprise[] = TEB_MODEL_SURPRISE;
            printf("%g %g %g %g", ranges[0][0][0], ranges[0][2][3], frozen[1], surprise[0]);
            return 0;
        }""")
    subprocess.run(["cc", *STRICT, "host.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]) == b"-inf 0.5 inf 12.5"
    assert "_WARM_UP 2\n" in files.header and "_LONGEST_BLANK 0\n" in files.header
    assert "_START_ROWS 8\n" in files.header


def test_a_header_is_not_written_over(tmp_path):
    (tmp_path / "model.h").write_text("mine")
    with pytest.raises(teb.TebError, match=r"model\.h already exists"):
        teb.export_model(STORED / "head", tmp_path / "model.c")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"model.h": "mine"}


def test_a_file_name_that_c_cannot_include_is_refused(tmp_path):
    with pytest.raises(teb.TebError, match="goes into the C source"):
        teb.export_model(STORED / "head", tmp_path / 'a"b.c')


@pytest.fixture(scope="module")
def two_models(tmp_path_factory):
    """A folder with the stored model as model.c and as other.c, and `step` built from both."""
    folder = tmp_path_factory.mktemp("two")
    for stem in ("model", "other"):
        write_c(FORMAT_1, folder, stem)
    sources = [EXAMPLES / "step.c", "model.c", "other.c"]
    subprocess.run(["c++", "-x", "c++", "-I.", *sources, "-o", "step"], cwd=folder, check=True)
    return folder


@needs_cc
def test_two_models_build_as_cpp_into_one_program(two_models):
    assert_embeds([two_models / "step"], STORED / "model.onnx", as_numbers)


@needs_cc
@pytest.mark.parametrize("line", ["1 0 10", "1 0 10 1 5", "1 0\n10 1", "1 open 10 1"])
def test_the_c_program_stops_at_a_line_that_is_not_one_tick(two_models, line):
    text = f"1 0 10 1\r\n\n{line}\n1 0 10 1\n"
    done = subprocess.run([two_models / "step"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("\n")) == (1, 1)
    assert "must hold 4 numbers" in done.stderr


def test_every_kind_and_extra_in_torchscript(sites_fit, sites, tmp_path):
    """Export itself compares each format with PyTorch."""
    scripted = teb.load(teb.export_model(sites_fit.folder / "head", tmp_path / "model.pt"))
    assert_same_forecasts(scripted.run(sites[:30]), teb.load(sites_fit.model).run(sites[:30]))


@needs_cc
def test_every_kind_and_extra_in_c(sites_model, tmp_path):
    write_c(sites_model, tmp_path)
    assert_embeds([linked(tmp_path, EXAMPLES / "step.c", "model.c")], sites_model, as_numbers)
    header = (tmp_path / "model.h").read_text()
    assert '_TARGET_KINDS {"real", "positive", "count", "class", "angle"}' in header
    assert "_TARGET_OFFSETS {0, 12, 24, 33, 36}" in header
    assert "_WARM_UP 2\n" in header and "_LONGEST_BLANK 24\n" in header


def test_every_kind_and_extra_compiled(sites_model, sites):
    streams = [teb.load(sites_model, compile=on).stream("south") for on in (True, False)]
    for _, row in sites[:4].iterrows():
        found, wanted = (s.step(row, row, ahead=[1, -1], time=row["time"]) for s in streams)
    assert_same_forecasts(found, wanted)


def assert_same_forecasts(found, wanted):
    assert np.any(wanted.ready)
    assert_same(found, wanted)
    np.testing.assert_allclose(found.chance_above(0.5), wanted.chance_above(0.5), atol=1e-3)
    np.testing.assert_allclose(found.surprise, wanted.surprise, atol=1e-2)


@pytest.mark.parametrize("series", ["north", "a new site"])
@pytest.mark.parametrize("compile", [False, True], ids=["onnx", "compiled"])
def test_a_dry_spell_has_forecasts_and_scores(sites, sites_model, series, compile):
    """A window of zeros has no size, by which the units of a new series are judged."""
    rows = sites[:12].assign(site=series)
    rows.loc[2:7, ["rain", "sun", "level", "flow", "calls", "wind"]] = 0
    steps = teb.load(sites_model, compile=compile).run(rows)
    for field in ("prediction", "scale", "baseline", "kl", "gain", "expected_gain", "surprise"):
        assert np.isfinite(getattr(steps, field)[2:10]).all(), field
