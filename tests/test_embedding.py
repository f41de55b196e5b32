"""The programs in export/ give the runtime's numbers. `make test-node` runs the Node.js one."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from runtime_rows import EXAMPLES, as_numbers, assert_embeds, assert_same

import teb_deploy as teb
from teb_deploy.export.c import to_c
from teb_deploy.schema import Column, Signal, UsualRange

STORED = Path(__file__).parent / "fixtures/format-1/table"
STRICT = ["-std=c99", "-pedantic-errors", "-O1"]

needs_cc = pytest.mark.skipif(not shutil.which("c++"), reason="needs C and C++ compilers")


@pytest.mark.parametrize("fixture", ["table_model", "sites_model", "frame_model"])
def test_python_with_onnx_runtime_alone(request, fixture):
    assert_embeds([sys.executable, EXAMPLES / "step.py"], request.getfixturevalue(fixture))


@pytest.fixture(scope="module")
def source(mixed_fit, tmp_path_factory):
    return teb.export_model(mixed_fit.folder / "head", tmp_path_factory.mktemp("c") / "model.c")


@needs_cc
@pytest.mark.parametrize("memory", [[], ["-DTEB_STATIC_MEMORY"]], ids=["stack", "static"])
def test_c_with_libm_alone(source, mixed_model, memory):
    line = ["cc", *STRICT, *memory, "-I.", EXAMPLES / "step.c", "model.c", "-lm", "-o", "step"]
    subprocess.run(line, cwd=source.parent, check=True)
    assert_embeds([source.parent / "step"], mixed_model, as_numbers)


@needs_cc
def test_c_uses_no_heap_and_exports_only_its_own_names(source):
    subprocess.run(["cc", "-c", "model.c"], cwd=source.parent, check=True)
    listing = subprocess.check_output(["nm", "-gP", "model.o"], cwd=source.parent, text=True)
    kinds = dict(line.lstrip("_").split()[:2] for line in listing.splitlines())
    assert {name for name in kinds if kinds[name] != "U"} == {"teb_model_reset", "teb_model_step"}
    assert not {"malloc", "calloc", "free", "fopen"} & {*kinds}


@needs_cc
def test_static_memory_leaves_a_small_stack(source):
    def largest_frame(*options):
        line = ["cc", "-fstack-usage", *options, "-c", "model.c"]
        subprocess.run(line, cwd=source.parent, check=True)
        frames = source.with_suffix(".su").read_text().splitlines()
        return max(int(frame.split("\t")[1]) for frame in frames)

    assert largest_frame("-DTEB_STATIC_MEMORY") < 4096 < 40_000 < largest_frame()


@needs_cc
def test_fast_math_is_refused(source):
    line = ["cc", "-ffast-math", "-E", source]
    assert b"removes the guard" in subprocess.run(line, capture_output=True).stderr


@needs_cc
def test_a_cpp_host_reads_any_names_back_as_text(tmp_path):
    names = ['*/ "; int x; /* \\', "??/\n#error é\t%s7"]
    info = teb.load(STORED).info
    schema = replace(info.schema, source=Signal.of(Column(names[0]), Column("valve", (*names,))))
    files = to_c((STORED / "model.onnx").read_bytes(), replace(info, schema=schema), "my river")
    (tmp_path / "my river.h").write_text(files.header)
    (tmp_path / "model.c").write_text(files.source)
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
    subprocess.run(["cc", *STRICT, "-c", "model.c"], cwd=tmp_path, check=True)
    subprocess.run(["c++", "-trigraphs", "host.cpp", "model.o"], cwd=tmp_path, check=True)
    *texts, history, surge = subprocess.check_output([tmp_path / "a.out"]).decode().split("|")
    assert (texts, int(history), float(surge)) == (names, 2, info.thresholds.surge)


@needs_cc
def test_the_header_gives_the_newer_thresholds(tmp_path):
    info = teb.load(STORED / "model.onnx").info
    ranges = (None, None, UsualRange(1, 2, 0.25, 0.5))
    newer = {"blank_rows": (3, 3, 5, 3), "frozen_rows": (6, None, 9, 6), "usual_ranges": ranges}
    info = replace(info, thresholds=replace(info.thresholds, surprise=(12.5,), **newer))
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
    folder, file = tmp_path_factory.mktemp("two"), STORED / "model.onnx"
    for stem in ("model", "other"):
        files = to_c(file.read_bytes(), teb.load(file).info, stem)
        (folder / f"{stem}.h").write_text(files.header)
        (folder / f"{stem}.c").write_text(files.source)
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
def test_every_kind_and_extra_in_c(sites_fit, tmp_path):
    teb.export_model(sites_fit.folder / "head", tmp_path / "model.c")
    line = ["cc", *STRICT, "-I.", EXAMPLES / "step.c", "model.c", "-lm", "-o", "step"]
    subprocess.run(line, cwd=tmp_path, check=True)
    assert_embeds([tmp_path / "step"], sites_fit.model, as_numbers)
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
