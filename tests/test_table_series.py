"""Long tables and several files: which rows make a series."""

import gzip
import io
import sys
import tarfile
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from teb_deploy.data.table import TableOptions
from teb_deploy.data.table.open import formats as opening
from teb_deploy.data.table.reading import column_names, read_as, read_recording
from teb_deploy.data.table.split import tables
from teb_deploy.data.table.streaming import stream_as
from teb_deploy.errors import TebError

SITES = ("007", "site2", "site10")
DAYS = pd.date_range("2024-01-20", periods=40)


def long_table(names=SITES, days=DAYS):
    frame = pd.MultiIndex.from_product([names, days], names=["site", "date"]).to_frame(index=False)
    x, y = np.random.default_rng(0).normal(size=(2, len(frame))).round(3)
    return frame.assign(x=x, y=y)


LONG = long_table()


def read(data, **options):
    return read_recording(data, source="x", target="y", options=TableOptions(**options))


def saved(frame, path, **settings):
    path.parent.mkdir(exist_ok=True, parents=True)
    frame.to_csv(path, index=False, **settings)
    return path


def assert_sites(recording):
    assert recording.series_names == SITES
    assert_array_equal(recording.series, np.repeat([0, 1, 2], 40))
    assert_array_equal(recording.values["target"][:, 0], LONG["y"])
    assert_array_equal(recording.time, LONG["date"])
    assert np.flatnonzero(recording.breaks).tolist() == [0, 40, 80]
    assert recording.layout.step_seconds == 86400


ORDERS = {
    "by site": LONG,
    "by date": LONG.sort_values("date"),
    "newest first": LONG.sort_values("date", ascending=False),
    "shuffled": LONG.sample(frac=1, random_state=0),
}


@pytest.mark.parametrize("by", ["SITE", None])
@pytest.mark.parametrize("frame", ORDERS.values(), ids=ORDERS)
def test_any_order_gives_the_same_series(tmp_path, capsys, frame, by):
    recording = read(saved(frame, tmp_path / "a.csv"), by=by)
    assert_sites(recording)
    assert recording.layout.by == "site"
    assert ('by="site"' in capsys.readouterr().err) == (by is None)


def test_tables_in_memory_keep_their_names():
    for table in (LONG.set_index(["site", "date"]), pa.table(LONG), pa.table(LONG).to_reader()):
        assert_sites(read(table))


def test_polars():
    polars = pytest.importorskip("polars")
    frame = polars.from_arrow(pa.table(LONG))
    for table in (frame, frame.lazy(), frame.cast({"site": polars.Categorical})):
        assert_sites(read(table))


@pytest.mark.parametrize("counter", ["t", "step", "time_ms", "day"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_a_counter_that_restarts_shows_trials(counter, interleaved):
    trials = long_table(range(300), range(8)).rename(columns={"site": "trial", "date": counter})
    recording = read(trials.sort_values(counter, kind="stable") if interleaved else trials)
    assert recording.series_names == tuple(map(str, range(300)))
    assert_array_equal(recording.values["target"][:, 0], trials["y"])
    assert_array_equal(np.flatnonzero(recording.breaks), np.arange(0, 2400, 8))
    assert recording.time is None


def test_runs_without_a_name_still_break():
    recording = read(long_table(range(30), range(8)).rename(columns={"date": "t"}).iloc[:, 1:])
    assert_array_equal(np.flatnonzero(recording.breaks), np.arange(8, 240, 8))


def test_clock_times_that_repeat_show_sites():
    clocks = [f"10:{minute:02}:00" for minute in range(40)]
    assert read(long_table(days=clocks).sort_values("date")).series_names == SITES


def test_by_needs_no_time():
    recording = read(LONG.sort_values("date").drop(columns="date"), by="site")
    assert_array_equal(recording.values["target"][:, 0], LONG["y"])
    assert [(name, len(rows)) for name, rows in recording[30:].each_series()] == [
        *zip(SITES, [10, 40, 40], strict=True)
    ]


def test_two_columns_may_be_needed():
    shops = pd.concat([LONG.assign(item=item) for item in ("tea", "jam")]).sort_values("date")
    recording = read(shops)
    assert recording.layout.by == "site,item"
    assert recording.series_names[:2] == ("007/jam", "007/tea")
    assert read_as(shops, recording.layout).series_names == recording.series_names


def test_sites_with_periods_of_their_own():
    early = long_table(["b"], DAYS - pd.Timedelta(days=400))
    assert read(pd.concat([long_table(["a"]), early])).series_names == ("a", "b")


def test_sites_with_clocks_of_their_own():
    late = pd.to_timedelta(np.random.default_rng(0).integers(600, size=len(LONG)), "s")
    recording = read(LONG.assign(date=LONG["date"] + late).sort_values("date"))
    assert recording.series_names == SITES
    assert_array_equal(recording.values["target"][:, 0], LONG["y"])


def test_an_id_that_counts_round_a_cycle_is_one_series():
    assert read(long_table(["a"]).assign(cavity_no=np.arange(40) % 4)).series is None


@pytest.mark.parametrize(("name", "steps"), [("year", range(1990, 2010)), ("t", range(20))])
def test_a_panel_in_no_order(name, steps):
    panel = long_table(range(30), steps).rename(columns={"date": name})
    recording = read(panel.sample(frac=1, random_state=0), by="site")
    assert_array_equal(recording.values["target"][:, 0], panel["y"])


def test_a_historians_tags_are_series_and_its_milliseconds_are_not():
    assert read(ORDERS["by date"].rename(columns={"site": "Tag"})).series_names == SITES
    quick = long_table([0, 250, 500, 750]).sort_values("date").rename(columns={"site": "Millitm"})
    assert read(quick).series is None


def test_a_coarse_clock_is_one_series():
    rng = np.random.default_rng(0)
    frame = long_table(["a"], DAYS.repeat(3)).assign(
        count=rng.integers(0, 50, 120),
        state=rng.choice(["on", "off", "idle"], 120),
        period=np.tile([1, 2, 3], 40),
        record=range(120),
    )
    assert read(frame).series is None


def test_a_few_repeats_that_a_label_parts_by_luck_are_one_series():
    frame = long_table(["a"], DAYS.repeat(np.where(np.arange(40) < 6, 2, 1)))
    assert read(frame.assign(site=np.resize(["on", "off"], 46))).series is None


def test_no_message_advises_sorting_several_series():
    unnamed = ORDERS["shuffled"].drop(columns="site")
    with pytest.raises(TebError, match="`by`") as refusal:
        read(unnamed)
    assert "sort" not in str(refusal.value).lower()


def test_names_that_look_alike_get_a_note(capsys):
    assert read(long_table(["Ash", "ash"]), by="site").series_names == ("Ash", "ash")
    assert "'Ash' and 'ash' are two series" in capsys.readouterr().err


def test_a_row_needs_its_series():
    with pytest.raises(TebError, match="Row 6 of column 'site'"):
        read(LONG.assign(site=LONG["site"].mask(LONG.index == 5)), by="site")


def site_files(folder):
    return [
        saved(rows.drop(columns="site"), folder / f"{n}.csv") for n, rows in LONG.groupby("site")
    ]


def test_a_file_for_each_site(tmp_path):
    folder = tmp_path / "sites"
    paths = site_files(folder)
    (folder / "README.txt").write_text("Three gauges.")
    paths[0].with_suffix(".csv.gz").write_bytes(gzip.compress(paths[0].read_bytes()))
    paths[0].unlink()
    paths[0] = paths[0].with_suffix(".csv.gz")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, f"data/{path.name}")
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        archive.add(folder, "data")
    archives = [tmp_path / "all.zip", tmp_path / "all.tar.gz"]
    for data in (folder, f"{folder}/*", paths, tuple(map(str, paths[::-1])), *archives):
        assert_sites(read(data))
    assert read(folder, by="site").layout.by == "site"
    layout = read(folder).layout
    assert [chunk.series_names for chunk in stream_as(folder, layout)] == [(s,) for s in SITES]
    assert read_as(paths[0], layout).series_names == ("007",)
    assert read_as(LONG[:40].drop(columns="site"), layout).series is None


def test_files_that_continue_are_one_series(tmp_path):
    hours = long_table(["a"], pd.date_range("2024-02-10", periods=120, freq="h"))
    for name, (_, day) in zip("edcba", hours.groupby(hours["date"].dt.day), strict=True):
        columns = ["y", "date", "x"] if name == "c" else ["date", "x", "y"]
        saved(day[columns][::-1], tmp_path / f"{name}.csv", date_format="%d/%m/%Y %H:%M")
    recording = read(tmp_path)
    assert recording.series is None
    for chunks in ([recording], list(stream_as(tmp_path, recording.layout))):
        assert_array_equal(np.concatenate([chunk.time for chunk in chunks]), hours["date"])
        assert not any(chunk.breaks.any() for chunk in chunks)


def test_monthly_files_of_each_site_and_of_all(tmp_path):
    for month, rows in LONG.groupby(LONG["date"].dt.month):
        saved(rows, tmp_path / "all" / f"{month}.csv")
        for name, own in rows.groupby("site"):
            saved(own.drop(columns="site"), tmp_path / "each" / f"{name}_2024-0{month}.csv")
    assert_sites(read(tmp_path / "all"))
    assert_sites(read(tmp_path / "each"))


@pytest.mark.parametrize(
    "name", ["2024/0{month}/{site}", "0{month}_{site}", "{site}_20240{month}01_20240{month}28"]
)
def test_the_period_may_stand_anywhere_in_a_files_name(tmp_path, name):
    letters = LONG["site"].map(dict(zip(SITES, "abc", strict=True)))
    for (site, month), rows in LONG.groupby([letters, LONG["date"].dt.month]):
        saved(rows.drop(columns="site"), tmp_path / f"{name.format(site=site, month=month)}.csv")
    recording = read(tmp_path)
    assert recording.series_names == ("a", "b", "c")
    assert_array_equal(recording.values["target"][:, 0], LONG["y"])


def test_a_file_for_each_day_of_all_the_sites(tmp_path):
    for day, rows in LONG.groupby("date"):
        saved(rows, tmp_path / f"{day:%Y%m%d}.csv")
    assert_sites(read(tmp_path))


def test_an_empty_file_among_others_is_left_out(tmp_path, capsys):
    site_files(tmp_path)
    (tmp_path / "000.csv").write_text("")
    (tmp_path / "zeta.csv").write_text("date,x,y\n")
    assert_sites(recording := read(tmp_path))
    assert "zeta.csv has no rows" in capsys.readouterr().err
    assert sum(map(len, stream_as(tmp_path, recording.layout))) == len(LONG)
    with pytest.raises(TebError, match="no rows"):
        read([tmp_path / "000.csv", tmp_path / "zeta.csv"])


def test_a_fault_names_its_file(tmp_path):
    site_files(tmp_path)
    saved(LONG.drop(columns="y"), tmp_path / "zeta.csv")
    with pytest.raises(TebError, match=r"zeta\.csv: There is no column 'y'"):
        read(tmp_path)
    with pytest.raises(TebError, match="no table in"):
        read(tmp_path / "*.tsv")


@pytest.mark.parametrize("by", ["site", None])
def test_chunks_keep_a_clock_for_each_series(tmp_path, monkeypatch, by):
    monkeypatch.setattr(opening, "_BLOCK_BYTES", 500)
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 1)
    table = long_table(days=pd.date_range("2024", periods=200)).drop(index=350)
    path = saved(table.sort_values("date"), tmp_path / "a.csv")
    layout = read(LONG if by else LONG[:40]).layout
    chunks = list(stream_as(path, layout))
    assert len(chunks) > 5
    for name, whole in read_as(path, layout).each_series():
        parts = [rows for chunk in chunks for own, rows in chunk.each_series() if own == name]
        assert_array_equal(np.concatenate([part.time for part in parts]), whole.time)
        absent = np.flatnonzero(~np.concatenate([part.is_own() for part in parts]))
        assert absent.tolist() == ([150] if name == "site2" else [])


def test_a_pipe_of_several_series(monkeypatch):
    def pipe():
        text = io.BytesIO(ORDERS["by date"].to_csv(index=False).encode())
        buffer = SimpleNamespace(read=text.read, read1=lambda _: text.readline())
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=buffer))

    pipe()
    assert_sites(read("-"))
    pipe()
    with pytest.raises(TebError, match='by="site"'):
        list(stream_as("-", read(LONG[:40]).layout))


def test_lists_and_patterns(tmp_path, capsys):
    names = ["XMV1", "XMV2", "XMV10", "a*", "ab", "p,q", "p", "q"]
    values = np.random.default_rng(0).normal(size=(120, 8))
    path = saved(LONG.join(pd.DataFrame(values, columns=names)).assign(XMV3=1), tmp_path / "a.csv")

    def sources(source, **roles):
        return read_recording(path, source=source, **{"target": "y"} | roles).layout.source.names

    assert sources("xmv*", given="XMV2") == ("XMV1", "XMV10")
    assert "constant or empty: 'XMV3'" in capsys.readouterr().err
    assert sources("x, XMV?,q") == ("x", "XMV1", "XMV2", "q")
    assert sources(["a*", "p,q"]) == ("a*", "p,q")
    assert sources("*", target="XMV*") == ("x", "y", *names[3:])
    assert column_names(path, TableOptions(by="site"))[:2] == ["x", "y"]
    with pytest.raises(TebError, match=r"no column 'z\*'"):
        sources("z*")
