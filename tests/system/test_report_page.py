"""The report, in the Chromium that is on PATH."""

import shlex
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from conftest import coupled_table
from playwright.sync_api import expect
from report_support import ORIGIN, Case, in_paris
from runtime_rows import random_rows

import teb_deploy as teb

pytest_plugins = ["browser_fixture"]

A4_WIDTH = 680
"""In pixels, less the page's margins."""
CUT_OFF = """() => [...document.querySelectorAll("td, th, dd, pre, samp, h1, h3, li, .main-svg")]
  .filter((each) => each.getBoundingClientRect().right > innerWidth + 1
    || (each.clientWidth && each.scrollWidth > each.clientWidth + 1))
  .map((each) => each.textContent)"""
expect.set_options(timeout=20_000)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report's HTML. It must log no error, and ask for nothing outside itself."""
    path, faults = tmp_path / "shown.html", []

    def opened(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        expect(page.locator("#shown")).not_to_be_empty()
        return page

    with browser.new_page() as page:
        page.on("request", lambda each: each.url.startswith("http") and faults.append(each.url))
        page.on("console", lambda each: each.type == "error" and faults.append(each.text))
        page.on("pageerror", lambda error: faults.append(error))
        yield opened
    assert not faults


def printed(page, tmp_path):
    """The text of a real PDF."""
    page.pdf(path=tmp_path / "printed.pdf", format="A4")
    command = ["pdftotext", "-enc", "UTF-8", tmp_path / "printed.pdf", "-"]
    return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout


def assert_fits_on_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")
    assert page.evaluate(CUT_OFF) == []


def test_the_charts_of_scores_follow_the_lead(show):
    case = Case(lag=6, history=6, horizon=6, first_lead=6)
    page, by_lead = show(case.page().html), case.evaluation().by_lead
    charts = {name: page.locator(".chart", has_text=name) for name in ("so far", "had to say")}
    highest = "plot => Math.max(...plot.data.at(-1).y)"
    for lead, words in ((1, "1 hour ahead"), (6, "6 hours ahead")):
        page.select_option("#lead", words)
        total, expected = (each.locator(".plot").evaluate(highest) for each in charts.values())
        assert total == pytest.approx(by_lead[lead - 1].gain * 590, rel=0.03, abs=0.01)
        assert (expected > 1) == (lead == 6)
        expect(charts["so far"].locator(".lead:visible")).to_have_text(words)


def test_a_print_has_every_series(show, tmp_path):
    text = printed(show(Case(rows=2400, series=60).page().html), tmp_path)
    assert {f"site {number}" for number in range(60)} <= set(text.splitlines())


def test_printed_commands_work_when_copied(show, tmp_path):
    folder = "/data/" + "the-pumping-station/" * 9 + "Jo's  own $HOME files/" * 4
    origin = replace(ORIGIN, data=(f"{folder}rows.csv",), model=f"{folder}model.onnx")
    report = Case().page(origin)
    text = printed(show(report.html), tmp_path)
    for command in ("".join(each.parts) for each in report.elements if each.tag == "pre"):
        words = shlex.split(command)
        lines = text[text.index(" ".join(words[:2])) :].splitlines()
        last = next(at for at, line in enumerate(lines) if not line.endswith("\\"))
        script = "printf '%s\\n' " + "\n".join(lines[: last + 1])
        echo = subprocess.run(["sh", "-c", script], capture_output=True, check=True, text=True)
        assert last > 1 and echo.stdout.splitlines() == words


def test_the_tables_of_series_and_leads_fit_on_a_phone(show):
    page = show(Case(series=3, lag=2, horizon=2).page().html)
    assert_fits_on_a_phone(page)
    heading = "cell => getComputedStyle(cell, '::before').content"
    assert page.locator(".grid td").last.evaluate(heading) == '"Verdict"'


def test_charts_keep_the_datas_clock_through_a_change_to_summer_time(show, table_model, tmp_path):
    rows = in_paris(coupled_table(400, seed=1))
    teb.evaluate(table_model, rows, output=tmp_path / "report.html")
    page = show((tmp_path / "report.html").read_text(encoding="utf-8"))
    expect(page.locator("#shown")).to_contain_text("20 00:00+01:00 to 2024-04-05 16:00+02:00")
    frame, plot = page.locator(".frame").first, page.locator(".plot").first
    for x, zone in ((200, "+01:00"), (750, "+02:00")):
        page.get_by_role("button", name="All rows").click()
        frame.hover(position={"x": x, "y": 100})
        pointed = page.locator("#pointed").inner_text()
        [flow] = rows.flow[rows.time == pointed]
        assert pointed.endswith(zone)
        assert float(page.locator(".chart output").first.inner_text()) == pytest.approx(flow, 1e-3)
        page.get_by_role("button", name="Zoom in").click()
        expect(plot.locator(".annotation-text")).to_have_text(f"UTC{zone}")
        line = dict(zip(*plot.evaluate("p => [p.data.at(-2).x, p.data.at(-2).y]"), strict=True))
        assert line[f"{pointed[:16]}:00.000"] == pytest.approx(flow, 1e-3)


def test_a_stretch_is_zoomed_and_read_off(show):
    case = Case(rows=5000, lag=2, horizon=2)
    page = show(case.page().html)
    frame = page.locator(".frame").first
    for _ in range(2):
        frame.hover(position={"x": 400, "y": 100})
        page.mouse.down()
        box = frame.bounding_box()
        page.mouse.move(box["x"] + 460, box["y"] + 100, steps=3)
        shown = page.locator("#shown").inner_text()
        page.mouse.up()
        expect(page.locator("#shown")).not_to_have_text(shown)
    frame.hover(position={"x": 300, "y": 100})
    frame.press("ArrowRight")
    page.select_option("#lead", "2 hours ahead")
    time = np.datetime64(page.locator("#pointed").inner_text().replace(" ", "T"))
    [row] = np.flatnonzero(case.recording.time == time)
    assert 2100 < row < 2550

    def read(chart, line):
        output = page.locator(".chart").nth(chart).locator("output").nth(line)
        return pytest.approx(float(output.inner_text().replace("−", "-")), abs=0.01)

    rain, flow = (case.recording.values[role][:, 0] for role in ("source", "target"))
    assert (flow[row], rain[row - 2], rain[row]) == (read(0, 0), read(0, 1), read(1, 0))
    points = "plot => plot.data.at(-1).x.length"
    assert all(20 < plot.evaluate(points) < 50 for plot in page.locator(".plot").all())
    page.get_by_role("button", name="All rows").click()
    expect(page.locator("#shown")).to_contain_text("2015-01-01 00:00 to 2015-07-28 07:00")


def test_trials_are_never_joined_and_their_names_stay_text(show):
    case = Case(rows=4800, series=600)
    names = ("<b>a</b>", *case.recording.series_names[1:])
    object.__setattr__(case.recording, "series_names", names)
    page = show(case.page().html)
    x, y = page.locator(".plot").first.evaluate("plot => [plot.data.at(-2).x, plot.data.at(-2).y]")
    trial = np.where(np.isnan(np.array(y, float)), np.nan, np.round(x) // 8)
    assert len(x) > 100 and np.nanmax(abs(np.diff(trial))) == 0
    expect(page.locator(".xtick text").first).to_have_text("<b>a</b>")
    page.select_option("#series", "site 599")
    expect(page.locator("#shown")).to_contain_text("site 599: 2015-01-01 00:00 to 2015-01-01 07:00")


def test_twelve_lags_and_four_kinds_of_target_fit_on_a4_and_on_a_phone(show):
    table, random = coupled_table(600), np.random.default_rng(0)
    long = "Pumping_station_north_discharge_line_pressure_transmitter_calibrated_"
    targets = {
        f"{long}A": table.flow,
        f"{long}B": random.poisson(3, 600),
        "heading": (350 + 20 * table.rain.shift(fill_value=3)) % 360,
        "valve": table.valve,
    }
    result = teb.fit(
        table.assign(**targets),
        source="rain",
        target=list(targets),
        kind={"heading": "angle"},
        history=12,
        beta=3,
        export=False,
    )
    page = show(result.report.read_text(encoding="utf-8"))
    assert_fits_on_a_phone(page)
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator(".lags dt").last).to_have_text("12")
    for name in targets:
        expect(page.locator(".chart", has_text=name).first.locator(".trace").last).to_be_visible()
    assert page.evaluate(CUT_OFF) == []


def test_a_model_of_frames_shows_them(show, frame_model, tmp_path):
    rows = random_rows(teb.load(frame_model).schema, 40)
    teb.evaluate(frame_model, rows, output=tmp_path / "report.html")
    page = show((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert page.locator(".pictures img").first.evaluate("image => image.naturalWidth") == 28
    expect(page.locator(".chart").first.locator(".trace").last).to_be_visible()


def test_a_backtest_marks_its_periods_and_fits_on_a_phone(show, tmp_path):
    columns = {"source": "rain", "target": "flow", "history": 2}
    rows = in_paris(coupled_table(500), "2024-01-01")
    result = teb.backtest(rows, **columns, initial=300, refit_every=100, output=tmp_path)
    page = show(result.report.read_text(encoding="utf-8"))
    marks = "plot => plot.data.find(trace => trace.opacity).x"
    for plot in page.locator(".plot").all():
        assert set(plot.evaluate(marks)) == {"2024-01-17 15:30:00.000"}
    page.locator(".frame").first.press("ArrowRight")
    shown = float(page.locator(".chart output").nth(1).inner_text())
    assert any(shown == pytest.approx(each.rmse["model"], rel=1e-3) for each in result.by_period)
    expect(page.locator(".period").first).to_contain_text("2024-01-13 12:00+01:00")
    expect(page.locator("#shown")).to_contain_text("2024-01-13 12:00+01:00")
    assert_fits_on_a_phone(page)
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate(CUT_OFF) == []
