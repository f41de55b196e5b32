"""Every way in gives the same recording: a file, a streamed file, a pipe and a frame."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from grid_support import feed
from numpy.testing import assert_array_equal

from teb_deploy.data.table import TableOptions
from teb_deploy.data.table.open import formats
from teb_deploy.data.table.reading import read_as, read_recording
from teb_deploy.data.table.split import tables
from teb_deploy.data.table.streaming import stream_as
from teb_deploy.data.values import decode_cell
from teb_deploy.errors import TebError
from teb_deploy.schema import Column, Layout, Signal

LAYOUT = Layout(source=Signal.of(Column("x")), target=Signal.of(Column("y")), step_seconds=86_400)


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(formats, "_BLOCK_BYTES", 700)
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 20)


@pytest.fixture
def piped(monkeypatch):
    """Puts text on standard input, so many lines at a time."""

    def fill(text, at_a_time=1):
        feed(monkeypatch, text, at_a_time)
        return "-"

    return fill


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


def as_table(chunks):
    """All that a model is told, series after series. Whether a series opens with a break is not."""
    pieces = []
    for chunk in chunks:
        for name, rows in chunk.each_series():
            values = np.hstack([rows.values[role] for role in rows.layout.signals])
            marks = {"series": name, "break": rows.breaks, "own": rows.is_own()}
            pieces.append(pd.DataFrame(values).assign(time=rows.time, **marks))
    table = pd.concat(pieces).sort_values("series", kind="stable").reset_index(drop=True)
    table["break"] &= table["series"].duplicated()
    return table


def targets(chunks):
    return np.concatenate([chunk.values["target"][:, 0] for chunk in chunks])


def daily(rows, seed=0, **columns):
    rng = np.random.default_rng(seed)
    values = {name: rng.uniform(1, 2, rows).round(4) for name in "xy"}
    return pd.DataFrame({"date": pd.date_range("2024-01-13", periods=rows), **columns, **values})


def untidy_site(rng, name, rows):
    """With blanks, a code, classes, a slow column, a short pause and a long one."""
    steps = np.ones(rows, int)
    steps[rng.choice(np.arange(5, rows), 2, replace=False)] = 3, 200
    hours = np.cumsum(steps)
    site = pd.DataFrame({"time": pd.Timestamp("2024-03-13") + pd.to_timedelta(hours, "h")})
    site["site"], site["sky"] = name, rng.choice(["sun", "rain", "fog"], rows)
    site["slow"] = np.where(hours % 4 == 0, rng.normal(size=rows).round(2), np.nan)
    site["x"], site["y"] = rng.normal(size=(2, rows)).round(int(rng.integers(1, 6)))
    site.loc[rng.choice(rows, 4), "x"] = np.nan
    site.loc[rng.choice(rows, 2), "y"] = -999
    return site


@pytest.mark.parametrize("seed", range(12))
def test_every_way_in_gives_the_same_recording(saved, piped, tmp_path, seed):
    rng = np.random.default_rng(seed)
    names = "abc"[: 1 + seed % 3]
    sites = [untidy_site(rng, name, int(rng.integers(250, 300)) // len(names)) for name in names]
    frame = pd.concat(sites, ignore_index=True)
    if rng.random() < 0.5:
        frame = frame.sort_values("time", kind="stable", ignore_index=True)
    by = "site" if len(sites) > 1 else None
    roles = {"source": ["x", "sky", "slow"], "target": ["y"]}
    trained = read_recording(frame, **roles, options=TableOptions(by=by, hold="slow", missing=-999))
    expected = as_table([trained])
    assert expected["own"].sum() == len(frame) < len(expected)
    assert expected["break"].sum() == len(sites)

    sep, decimal = [(",", "."), (";", ","), ("\t", ".")][rng.integers(3)]
    dates = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%MZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p"]
    dialect = {"sep": sep, "decimal": decimal, "date_format": dates[seed % 4], "index": False}
    text, lines = (
        frame.to_csv(**dialect),
        frame.to_json(None, orient="records", lines=True, date_format="iso"),
    )
    frame.to_parquet(tmp_path / "table.parquet")
    stored = {
        "file": saved(text),
        "file, newest first": saved(frame[::-1].to_csv(**dialect), "turned.csv"),
        "JSON lines": saved(lines, "table.jsonl"),
        "Parquet": tmp_path / "table.parquet",
        "pandas": frame,
        "pandas, newest first": frame[::-1],
        "Polars": pl.from_pandas(frame),
    }
    layout = trained.layout
    found = {way: [read_as(data, layout)] for way, data in stored.items()}
    found |= {f"streamed {way}": list(stream_as(data, layout)) for way, data in stored.items()}
    found["pipe"] = list(stream_as(piped(text, 1 + 3 * seed), layout))
    found["pipe of JSON"] = list(stream_as(piped(lines, 25), layout))
    found["pipe, read whole"] = [read_as(piped(text, 50), layout)]
    assert len(found["streamed file"]) > 1
    for way, chunks in found.items():
        pd.testing.assert_frame_equal(as_table(chunks), expected, check_exact=True, obj=way)


def both_ways(data, layout=LAYOUT, **options):
    whole = as_table([read_as(data, layout, TableOptions(**options))])
    pd.testing.assert_frame_equal(as_table(stream_as(data, layout, TableOptions(**options))), whole)
    return whole


def test_a_file_for_each_day_keeps_its_sites_apart(tmp_path):
    table = pd.concat([daily(20, seed, site=site) for seed, site in enumerate("abc")])
    for day, rows in table.groupby("date"):
        rows.to_csv(tmp_path / f"{day:%Y-%m-%d}.csv", index=False)
    found = both_ways(tmp_path)
    assert_array_equal(found["series"], table["site"])
    assert_array_equal(found[1], table["y"])


def test_training_finds_the_sites_in_a_pipe(piped):
    table = pd.concat([daily(20, seed, site=site) for seed, site in enumerate("abc")])
    text = table.assign(note="").to_csv(index=False)
    text = text.replace(",\n", ',"1\n2"\n', 1)  # A live pipe takes such a cell for a bad line.
    recording = read_recording(piped(text, 9), source=["x"], target=["y"])
    assert recording.series_names == ("a", "b", "c")


@pytest.mark.parametrize("slip", ["NORTH", "north.", "\uff4eorth"])
def test_series_that_are_spelled_nearly_alike_get_a_note(capsys, slip):
    table = daily(30, site=[slip] + 29 * ["north"])
    read_recording(table, target=["y"], options=TableOptions(by="site"))
    assert "spell them alike" in capsys.readouterr().err


@pytest.mark.parametrize("lengths", [(300, 10), (10, 300), (100, 100)])
def test_each_series_is_turned_round_on_its_own(saved, lengths):
    first, second = daily(lengths[0], 1, site="a"), daily(lengths[1], 2, site="b")
    found = both_ways(saved(pd.concat([first, second[::-1]]).to_csv(index=False)), by="site")
    assert_array_equal(found[1], [*first["y"], *second["y"]])
    assert not found["break"].any()


def test_without_times_a_series_starts_afresh_in_each_file(saved, tmp_path):
    for name in ("one.csv", "two.csv"):
        saved(daily(60, site="a").drop(columns="date").to_csv(index=False), name)
    assert np.flatnonzero(both_ways(tmp_path, by="site")["break"]).tolist() == [60]


def with_totals(table, groups, total=pd.DataFrame.sum):
    """With a row below each group that has no date."""
    blocks = (rows for _, rows in table.groupby(groups))
    pairs = ((rows, total(rows[["x", "y"]]).round(2).to_frame().T) for rows in blocks)
    return pd.concat([rows for pair in pairs for rows in pair])


DAYS = daily(120)
WEEKDAYS = DAYS[DAYS["date"].dt.day_of_week < 5]
TOTALS = {
    "at the top": (pd.concat([DAYS[["x", "y"]].sum().to_frame().T, DAYS])[[*DAYS]], DAYS),
    "of each month": (with_totals(DAYS, DAYS["date"].dt.month), DAYS),
    "that are means": (with_totals(DAYS, DAYS["date"].dt.month, pd.DataFrame.mean), DAYS),
    "above weekends": (with_totals(WEEKDAYS, WEEKDAYS["date"].dt.isocalendar().week), WEEKDAYS),
}


@pytest.mark.parametrize("kind", TOTALS)
def test_totals_are_left_out_wherever_they_stand(saved, capsys, kind):
    table, data = TOTALS[kind]
    for source in (saved(table.to_csv(index=False)), table):
        assert_array_equal(both_ways(source)[1], data["y"])
    assert capsys.readouterr().err.count(f"no time: {len(table) - len(data)} row") == 4


def test_a_total_below_each_site_is_left_out(saved):
    table = pd.concat(
        [daily(40, seed, site=site) for seed, site in enumerate("abc")], ignore_index=True
    )
    found = both_ways(saved(with_totals(table, "site").to_csv(index=False)))
    assert_array_equal(found["series"], table["site"])
    assert_array_equal(found[1], table["y"])


def test_a_row_that_lost_its_date_is_no_total(saved):
    table = DAYS.assign(date=DAYS["date"].mask(DAYS.index.isin([0, 30, 31, 70, 119])))
    assert_array_equal(both_ways(saved(table.to_csv(index=False)))[1], DAYS["y"])


@pytest.mark.parametrize(
    "cells",
    [
        ["<0.8", "<0.8", "1.25", ">500"],
        ["0.8", "< 0.8", "1.25", ">=500"],
        ["≤0,8", "0,8", "1,25", "≥500"],
        ["<0.8 mg/l", "0.8 mg/l", "1.25 mg/l", ">500 mg/l"],
    ],
)
def test_a_value_past_a_limit_is_that_limit(saved, piped, capsys, cells):
    text = "x\ty\n" + "".join(f"{at}\t{cell}\n" for at, cell in enumerate(cells))
    trained = read_recording(saved(text), source=["x"], target=["y"])
    for chunks in ([trained], stream_as(saved(text), LAYOUT), stream_as(piped(text), LAYOUT)):
        assert_array_equal(targets(chunks), [0.8, 0.8, 1.25, 500])
    assert capsys.readouterr().err.count("'y' has values past a limit") == 3


def test_a_single_value_past_a_limit_is_read_as_in_a_table():
    assert [decode_cell(Column("y"), cell) for cell in ("<0.8", ">= −5")] == [0.8, -5]


def test_ranges_stay_classes():
    table = {"age": ["<18", "18-65", ">65"] * 3, "y": np.arange(9.0)}
    (column,) = read_recording(table, source=["age"], target=["y"]).layout.source.columns
    assert set(column.classes) == {"<18", "18-65", ">65"}


@pytest.mark.parametrize("columns", [("North", "South"), (2, 3)])
@pytest.mark.parametrize("times", [range(1990, 2020), range(1950, 2020, 10), DAYS["date"].dt.date])
def test_time_that_runs_across_is_named(saved, times, columns):
    values = np.random.default_rng(0).normal(size=(2, len(times)))
    table = pd.DataFrame(values, pd.Index(["North", "South"], name="Region"), times)
    path = saved('"Source","An office"\n\n' + table.to_csv())
    with pytest.raises(TebError, match="Time runs across this table: row 3 "):
        read_recording(path, source=[columns[0]], target=[columns[1]])


@pytest.mark.parametrize("refs", [["North", "South"], ["North"], ["N*"], ["2001"], [3]])
@pytest.mark.parametrize("years", [range(1990, 2020), range(2019, 1989, -1)])
def test_the_advice_for_time_across_works(saved, years, refs):
    values = np.random.default_rng(0).normal(size=(3, len(years))).round(3)
    table = pd.DataFrame(values, pd.Index(["North", "South", "West"], name="Region"), years)
    path = saved('"Source","An office"\n\n' + table.to_csv())
    with pytest.raises(TebError, match="Time runs across") as refusal:
        read_recording(path, target=refs)
    if refs in (["2001"], [3]):
        assert "header=3" in refusal.value.remedy
        assert len(read_recording(path, target=refs, options=TableOptions(header=3))) == 3
    else:
        assert "header" not in refusal.value.remedy
        rows = read_recording(saved(table.T.to_csv(index_label="year")), target=refs)
        assert_array_equal(targets([rows]), table.loc["North"].sort_index())


def test_columns_that_are_named_after_years_can_still_be_asked_for(saved):
    path = saved("month,2020,2021,2022,2023\nJan,1,2,3,4\nFeb,2,3,4,6\nMar,4,5,6,7\n")
    recording = read_recording(path, target=["2021"], options=TableOptions(header=1))
    assert_array_equal(targets([recording]), [2, 3, 5])


@pytest.mark.parametrize("mark", ["//", "#"])
def test_comments_among_json_lines_are_skipped(saved, piped, mark):
    rows, comment = ['{"x": 1, "y": 2}', '{"x": 3, "y": 4}'], f'{mark} from the "north gauge\n'
    text = f"{comment}{rows[0]}\n{comment}{rows[1]}\n"
    array = f"{comment}[{rows[0]},\n{comment}{rows[1]}]\n"
    assert_array_equal(both_ways(saved(text))[1], [2, 4])
    assert_array_equal(both_ways(saved(array))[1], [2, 4])
    assert_array_equal(targets(stream_as(piped(text), LAYOUT)), [2, 4])


@pytest.mark.parametrize(
    ("above", "name"),
    [
        ("# a title\n# x y\n# m/s deg\n", "y"),
        ("# x y\n# m/s deg\n# [%] [%]\n", "y"),
        ("# a title\n# x(m/s) y(%)\n", "y(%)"),
    ],
)
def test_a_commented_header_is_the_nearest_row_that_is_not_units(saved, above, name):
    recording = read_recording(saved(above + "1 2\n3 5\n4 7\n"), source=[1], target=[2])
    assert recording.layout.target.names == (name,)
