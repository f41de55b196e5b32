"""export/index.html, in the Chromium that is on PATH. `make setup-node` installs what it loads."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect
from runtime_rows import EXAMPLES, FORMAT_1, as_json, troubled_ticks

import teb_deploy as teb

pytest_plugins = ["browser_fixture"]

RAIN, FLOW = '<img src="x">, rain', "<b>flow</b> m³"
CELLS = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
PATIENT = {"timeout": 60_000}


@pytest.fixture(scope="module")
def address():
    handler = partial(SimpleHTTPRequestHandler, directory=EXAMPLES)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def page(browser, address):
    """It must log no error, and ask for nothing outside its folder."""
    faults = []
    with browser.new_page() as page:
        page.on("request", lambda each: address in each.url or faults.append(each.url))
        page.on("console", lambda each: each.type == "error" and faults.append(each.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(address)
        expect(page.get_by_role("status")).to_have_text("Choose both files.", **PATIENT)
        yield page
    assert not faults


def choose(page, model):
    page.get_by_label("Model").set_input_files(model)


def shown(page, rows, status):
    """The table's cells by heading, once the page has read `rows` and said `status`."""
    expect(page.get_by_label("Rows", exact=True)).to_be_enabled()
    page.get_by_label("Rows", exact=True).set_input_files(rows)
    expect(page.get_by_role("status")).to_contain_text(status, **PATIENT)
    columns = zip(*page.locator("tr").evaluate_all(CELLS), strict=True)
    return {heading: cells for heading, *cells in columns}


def assert_shows(cells, wanted, atol=2e-3):
    np.testing.assert_allclose([float(cell or "nan") for cell in cells], wanted, 2e-3, atol)


def assert_shows_readings(columns, readings):
    """Where there are several targets, `columns` holds the last one's."""
    assert_shows(columns["forecast"], readings.prediction[:, 0, -1])
    for level in (5, 50, 95):
        assert_shows(columns[f"{level}%"], readings.quantile(level / 100)[:, 0, -1])
    for score in ("gain", "expected_gain", "surprise"):
        assert_shows(columns[score], getattr(readings, score), atol=1e-2)
    assert columns["alarms"] == [
        "; ".join(f"{alarm}: {', '.join(names)}" for alarm, names in each.items())
        for each in readings.alarms
    ]


def test_a_csv_file_gets_the_monitors_answers_under_its_own_names(page, table, tmp_path):
    table = table.rename(columns={"rain": RAIN, "flow": FLOW})
    model = teb.fit(table, source=RAIN, target=FLOW, history=3, output=tmp_path / "fit").model
    rows = table[:60].copy()
    rows.loc[5:10, FLOW], rows.loc[20:35, RAIN] = np.nan, rows[RAIN][20]
    rows.to_csv(tmp_path / "rows.csv", index=False, lineterminator="\r\n", encoding="utf-8-sig")
    readings = teb.Monitor(model).run(rows)
    alarmed = sum(map(bool, readings.alarms))

    choose(page, model)
    columns = shown(page, tmp_path / "rows.csv", f"60 rows, {alarmed} with an alarm.")
    assert_shows(columns[FLOW], rows[FLOW])
    assert_shows_readings(columns, readings)
    assert (columns["alarms"][10], columns["alarms"][35]) == (
        f"no_data: {FLOW}",
        f"no_data: {RAIN}",
    )
    assert not page.locator("table img, table b").count()
    page.get_by_label("Only rows with an alarm").check()
    expect(page.locator("tbody tr:visible")).to_have_count(alarmed)


def test_a_model_with_further_inputs_takes_json_lines(page, sites, sites_model, tmp_path):
    sites[:5].to_csv(tmp_path / "rows.csv")
    choose(page, sites_model)
    assert not shown(page, tmp_path / "rows.csv", "its ahead, time, series. Use a")
    ticks, readings = troubled_ticks(teb.load(sites_model))
    (tmp_path / "rows.jsonl").write_text("".join(as_json(tick) + "\n" for tick in ticks))
    columns = shown(page, tmp_path / "rows.jsonl", "with an alarm")
    assert_shows_readings(columns, readings)


def test_an_earlier_format_reads_classes_and_says_what_it_lacks(page, table, tmp_path):
    table[:20].drop(columns="valve").to_csv(tmp_path / "lacking.csv")
    choose(page, FORMAT_1)
    assert not shown(page, tmp_path / "lacking.csv", 'no column "valve"')
    table[:20].to_csv(tmp_path / "rows.csv")
    columns = shown(page, tmp_path / "rows.csv", "export its head again")
    assert [*columns] == ["Row", "flow", "forecast", "gain"]
    assert_shows(columns["forecast"], teb.load(FORMAT_1).run(table[:20]).prediction.ravel())
