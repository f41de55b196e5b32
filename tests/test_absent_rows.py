"""A table that lacks a few rows gives what it would with those rows blank, by every way in."""

import asyncio

import numpy as np
import pandas as pd
import pytest
from runtime_rows import assert_same, stack
from server_support import as_rows, assert_lines, send, service_for
from sites import as_dicts
from test_live import monitor as command

import teb_deploy as teb
from teb_deploy.schema import LONGEST_BLANK

GONE = [20, 40, 41, 42, 43, 45, *range(70, 70 + LONGEST_BLANK)]


def blanked(rows, gone):
    blank = rows.astype(dict.fromkeys(rows.select_dtypes(int), float))
    blank.loc[gone, rows.columns.difference(["time", "site"])] = None
    return blank


@pytest.fixture(scope="module", params=["table", "sites"])
def case(request):
    """A model, rows with some gone, and the readings of those that remain among blank ones.

    The second model has a calendar, a column that is known ahead, and interleaved series.
    """
    rows, gone = request.getfixturevalue(request.param), GONE
    if "site" in rows:
        rows = rows.groupby("site").head(130).sort_values("time", kind="stable")
        gone = [*GONE, *(500 + row for row in GONE[:6]), 1041]
    else:
        rows = rows[:130][["time", "rain", "flow"]]
    path = request.getfixturevalue(f"{request.param}_model")
    expected = teb.Monitor(path).run(blanked(rows, gone)).take(~rows.index.isin(gone))
    assert expected.ready.mean() > 0.8
    return path, rows.drop(gone).reset_index(drop=True), expected


def one_by_one(rows):
    return as_dicts(rows) if "site" in rows else rows.to_dict("records")


def numbers_of(rows):
    return rows.groupby("site").cumcount().tolist() if "site" in rows else [*range(len(rows))]


def test_a_whole_table(case):
    path, rows, expected = case
    assert_same(teb.load(path).run(rows), expected)
    readings = teb.Monitor(path).run(rows)
    assert_same(readings, expected)
    assert readings.alarm.tolist() == expected.alarm.tolist()
    assert readings.step.tolist() == numbers_of(rows) and (readings.time == rows.time).all()


def test_row_by_row_with_a_snapshot_before_each(case):
    path, rows, expected = case
    model, readings = teb.load(path), []
    snapshot = teb.Monitor(model).snapshot()
    for row in one_by_one(rows):
        watcher = teb.Monitor(model)
        watcher.restore(snapshot)
        readings.append(watcher.step(row))
        snapshot = watcher.snapshot()
    assert_same(stack(readings), expected)
    assert [each.alarm for each in readings] == expected.alarm.tolist()
    assert [each.step for each in readings] == numbers_of(rows)


@pytest.mark.parametrize("size", [10, 13])
def test_in_chunks(case, size):
    path, rows, expected = case
    watcher, dicts = teb.Monitor(path), one_by_one(rows)
    for start in range(0, len(rows), size):
        part, ahead = slice(start, start + size), None
        if "site" in rows:
            ahead = np.array([row["ahead"]["sun"] for row in dicts[part]], float)
        assert_same(watcher.run(rows[part], ahead=ahead), expected.take(part))


@pytest.mark.parametrize("piped", [False, True])
def test_the_command(case, piped, tmp_path):
    path, rows, _ = case
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    lines = command(path, "-", input=file.read_text()) if piped else command(path, file)
    lines.sort(key=lambda line: (line["time"], line.get("series")))
    readings = teb.Monitor(path).run(rows)
    assert [line["step"] for line in lines] == numbers_of(rows)
    for score in ("kl", "gain"):
        found = np.array([line[score] for line in lines], float)
        np.testing.assert_allclose(found, getattr(readings, score), 1e-4, 1e-4)


def test_the_server_alone_and_in_a_batch(table, table_model):
    rows = table[:130].drop(GONE)

    async def main():
        service = service_for(table_model)
        alone = await send(service, "alone", as_rows(rows))
        tables = {"a": rows, "whole": table[:130], "b": rows}
        batch = await asyncio.gather(*(send(service, n, as_rows(t)) for n, t in tables.items()))
        return alone, batch[0], batch[2]

    for lines in asyncio.run(main()):
        assert_lines(lines, teb.Monitor(table_model).run(rows))


def test_a_bad_line_stands_for_one_of_the_missing_rows(table, table_model):
    rows = table[:60][["time", "rain", "flow"]]
    text = rows.drop([41, 42]).astype({"rain": object})
    text.loc[[20, 40], "rain"] = "4.1x"
    lines = command(table_model, "-", input=text.to_csv(index=False))
    expected = teb.Monitor(table_model).run(blanked(rows, [20, 40, 41, 42])).take(text.index)
    gains = np.array([line["gain"] for line in lines], float)
    np.testing.assert_allclose(gains, expected.gain, 1e-4, 1e-4)
    assert all(line["ready"] for line in lines[2:])


def test_a_refused_row_after_a_pause_leaves_the_stream_as_it_was(table, table_model):
    watcher = teb.Monitor(table_model)
    watcher.run(table[:20])
    before = watcher.snapshot()
    with pytest.raises(teb.TebError):
        watcher.step("text", 1.0, time=table.time[25])
    assert watcher.snapshot() == before


def test_training_and_evaluation(table, table_model):
    rows, settings = table[:400], {"source": "rain", "target": "flow", "prior": "new"}
    tables = rows.drop(GONE), blanked(rows, GONE)
    for lacking, blank in (
        [teb.fit(each, **settings, history=3, export=False) for each in tables],
        [teb.evaluate(table_model, each) for each in tables],
    ):
        assert lacking.transfer_entropy == pytest.approx(blank.transfer_entropy)
        assert (lacking.rows, lacking.rows_left_out) == (
            blank.rows,
            blank.rows_left_out - len(GONE),
        )


def test_a_counter_shows_absent_rows_too(table, table_model):
    rows = table[:130].assign(time=3600 * pd.RangeIndex(130))
    model, kept = teb.load(table_model), ~rows.index.isin(GONE)
    assert_same(model.run(rows[kept]), model.run(blanked(rows, GONE)).take(kept))
