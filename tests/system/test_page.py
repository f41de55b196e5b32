"""The live page, in Chromium and Firefox."""

# ruff: noqa: F811  (imported fixtures)

import re
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from page_support import LOW_CONTRAST, PHONE, blanked, number, page, read_off, server, trace  # noqa: F401
from playwright.sync_api import expect
from runtime_rows import random_rows
from server_support import Server, as_rows, eventually
from sites import as_dicts

import teb_deploy as teb

pytest_plugins = ["browser_fixture"]

FORMAT_1_MODEL = Path(__file__).parents[1] / "fixtures/format-1/table/model.onnx"


def test_rows_have_times_and_values_a_pause_is_a_gap_and_a_wild_value_flattens_nothing(
    page, server, table
):
    rows = pd.concat([table[:60], table[108:168]], ignore_index=True)
    rows.loc[90, "flow"] = 1e6
    lines = server.lines("gauge", as_rows(rows))
    page.goto(server.url)
    expect(page.locator("#last-row")).to_contain_text("2024-01-07 23:00, step 119. It came")
    expect(page.locator("#values dt")).to_have_text(["rain (source)", "flow (target)"])
    expect(page.locator("#chart-target .xtick text").first).to_contain_text("2024-01-01")
    scores = page.locator("#charts .legend li:only-child span")
    expect(scores).to_have_text(["observed", "expected_gain", "gain", "surprise", "kl"])
    expect(page.locator("#chart-gain p")).to_contain_text("the source made the forecast")

    places, values = trace(page, "target", "observed")
    assert np.isnan(values[60]) and places[61] - places[59] > 10
    assert np.ptp(rows.flow[:60]) > 0.5 * (np.nanmax(values) - np.nanmin(values))
    assert trace(page, "target", "off the chart")[0].tolist() == [places[91]]

    frame = page.locator("#chart-target .frame")
    frame.hover(position={"x": 150, "y": 100})
    frame.press("ArrowRight")
    time, step = re.match(
        r"(.*), step (\d+)", page.locator("#chart-gain .when").inner_text()
    ).groups()
    row, line = rows.iloc[int(step)], lines[int(step) - 1]
    assert 5 < int(step) < 60 and pd.Timestamp(time) == row.time
    texts = [
        *read_off(page, "target").all_inner_texts()[:2],
        read_off(page, "source").inner_text(),
        read_off(page, "gain").inner_text(),
    ]
    expected = [row.flow, line["prediction"], row.rain, lines[int(step)]["gain"]]
    assert list(map(number, texts)) == pytest.approx(expected, abs=1e-3)

    server.lines("gauge", as_rows(table[168:170]))
    expect(page.locator("#last-row")).to_contain_text("step 121")
    assert len(trace(page, "target", "observed")[0]) == len(places) + 2


def test_a_young_stream_says_how_many_rows_it_needs(page, server, table):
    server.lines("gauge", as_rows(table[:1]))
    page.goto(server.url)
    expect(page.locator("#status")).to_contain_text("3 rows of every column")
    expect(page.locator("#status")).to_contain_text("a blank of more than about 24 rows")


def test_alarms_say_since_when_and_stay_findable_across_models_and_a_crash(
    page, tmp_path, table, table_model
):
    models = (f"north={FORMAT_1_MODEL}", f"south={table_model}", "--save-every=0.1")
    with Server(tmp_path, *models) as server:
        server.lines("calm", as_rows(table[:20]), "?model=north")
        server.lines("new", as_rows(table[:1]), "?model=north")
        lines = server.lines("weir", as_rows(table[:20]) + blanked(table[20:60]), "?model=south")
        start = table.time[[line["alarm"] for line in lines].index("no_data")]
        page.goto(f"{server.url}#stream=new")
        expect(page.locator("#status")).to_contain_text("Not scored")
        expect(page.locator("#status")).to_contain_text("2 complete rows after a start")
        tone = "link => getComputedStyle(link, '::before').borderColor"
        assert len({link.evaluate(tone) for link in page.locator("#streams a").all()}) == 2
        expect(page.locator("#armed")).to_contain_text("Not armed: no data and unusual.")
        expect(page.locator("#models a").last).to_have_text("southno data: 1")
        assert page.title().startswith("(1)")

        page.locator("#in_force a", has_text="south / weir").click()
        since = f"No data since {start:%Y-%m-%d %H:%M}"
        expect(page.locator("#status")).to_contain_text(re.compile(f"{since}.*Column: rain"))
        expect(page.locator("#armed")).to_contain_text("Armed for south: no data, link lost")
        assert np.isfinite(trace(page, "target", "alarm")).any()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            page.wait_for_function(f"() => !({LOW_CONTRAST})().length")

        server.lines("weir", as_rows(table[60:70]), "?model=south")
        expect(page.locator("#status")).to_contain_text("No alarm")
        eventually(lambda: server.call("GET", "/streams/weir?model=south")[1]["saved_step"] == 69)
        drawn = trace(page, "target", "forecast")
        server.stop(signal.SIGKILL)
    expect(page.locator("#connection")).to_have_text("no connection")

    with Server(tmp_path, *models, f"--port={server.address.split(':')[1]}"):
        page.goto("about:blank")
        page.goto(server.url)
        page.get_by_label("Find an alarm").fill("wind")
        expect(page.locator("#cleared + p")).to_have_text("Nothing matches “wind”.")
        page.get_by_label("Find an alarm").fill("no data RAIN")
        expect(page.locator("#cleared a")).to_contain_text("to 2024-01-03 12:00")
        page.locator("#cleared a").click()
        expect(page.locator("#name")).to_have_text("weir")
        np.testing.assert_equal(trace(page, "target", "forecast"), drawn)


def test_a_silent_stream_is_not_green(page, tmp_path, table, table_model):
    with Server(tmp_path, table_model, "--silence=0.5") as server:
        server.lines("logger", as_rows(table[:20]))
        page.goto(server.url)
        expect(page.locator("#status")).to_contain_text("gone silent")
        expect(page.locator("#streams a")).to_have_text("loggerno data")
        expect(page.locator("[data-state=healthy]")).to_have_count(0)


def test_the_address_names_what_is_shown(page, server, table):
    for name in ("pump 10", "pump 2", "Pump 1", "valve"):
        server.lines(name, as_rows(table[:9]))
    page.goto(server.url)
    expect(page.locator("#streams bdi")).to_have_text(["Pump 1", "pump 2", "pump 10", "valve"])
    expect(page).to_have_url(f"{server.url}#model=river&stream=Pump+1")

    search, name = page.get_by_label("Find a stream"), page.locator("#name")
    search.fill("fan")
    expect(page.locator("#listing")).to_contain_text("Nothing matches “fan”.")
    expect(name).to_have_text("Pump 1")
    search.fill("VALV")
    search.press("Enter")
    expect(name).to_have_text("valve")
    expect(page).to_have_url(re.compile("stream=valve$"))
    page.go_back()
    expect(name).to_have_text("Pump 1")

    page.evaluate("location.hash = 'stream=pump 2'")
    expect(name).to_have_text("pump 2")
    server.call("DELETE", "/streams/pump%202")
    expect(page.get_by_role("heading", name="There is no stream “pump 2”")).to_be_visible()
    expect(name).to_be_hidden()
    page.evaluate("location.hash = 'model=other&stream=valve'")
    expect(page.get_by_role("heading", name="There is no model “other”")).to_be_visible()


def test_enter_opens_the_stream_with_the_focus_though_the_list_reorders(page, server, table):
    for name in "abc":
        server.lines(name, as_rows(table[:9]))
    page.goto(server.url)
    page.locator("#streams a").nth(1).focus()
    server.lines("c", blanked(table[9:50]))
    expect(page.locator("#streams bdi")).to_have_text(["c", "a", "b"])
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_have_text("b")


def test_a_wrong_token_gets_a_message_and_ids_stay_text(page, tmp_path, table, table_model):
    ids = ["../../metrics", "<img src=x onerror=\"document.title='run'\">", "a&model=b#c+%41"]
    with Server(tmp_path, table_model, env={"TEB_TOKEN": "open-sesame"}) as server:
        page.goto(server.url)
        for token in ("open", "opén-sesame", "open-sesame"):
            page.get_by_label("This server needs its token.").fill(token)
            page.keyboard.press("Enter")
            if token != "open-sesame":
                expect(page.get_by_role("alert")).to_contain_text("That token is wrong")
        expect(page.get_by_text("No streams yet")).to_be_visible()
        for stream in ids:
            server.lines(
                stream, as_rows(table[:9]), headers={"Authorization": "Bearer open-sesame"}
            )
        expect(page.locator("#streams bdi")).to_have_text(ids)
        for index, stream in enumerate(ids):
            page.locator("#streams a").nth(index).click()
            expect(page.locator("#name")).to_have_text(stream)
        expect(page.locator("img")).to_have_count(0)


def test_markup_in_a_class_stays_text_on_an_axis(page, server, table):
    name = "<b>a</b>"

    def with_classes(route):
        live = route.fetch().json()
        live["chosen"]["source"] |= {"name": name, "classes": [name, "&amp;"], "observed": [0] * 9}
        route.fulfill(json=live)

    server.lines("gauge", as_rows(table[:9]))
    page.route("**/live?*", with_classes)
    page.goto(server.url)
    expect(page.locator("#chart-source .ytick text")).to_have_text([name, "&amp;"])
    expect(page.locator("#chart-source h3")).to_have_text(name)
    expect(read_off(page, "source")).to_have_text(name)
    page.unroute_all(behavior="wait")


def test_a_proxys_502_is_no_connection_and_shows_on_a_phone(page, server, table):
    server.lines("gauge with a very long name " * 5, as_rows(table[:40]))
    page.set_viewport_size(PHONE)
    page.goto(server.url)
    page.locator("#chart-kl .js-plotly-plot").scroll_into_view_if_needed()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.route("**/live?*", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    expect(page.locator("#connection")).to_have_text("no connection")
    expect(page.locator("#outage")).to_be_in_viewport(ratio=1)
    expect(page.locator("#login")).to_be_hidden()
    assert page.evaluate(LOW_CONTRAST) == []
    page.unroute_all()
    expect(page.locator("#outage")).to_be_hidden()


def test_each_target_lead_and_class_can_be_shown_and_linked(page, tmp_path, sites, sites_model):
    table = sites[sites.site == "north"][:30]
    readings = teb.Monitor(sites_model).run(table)
    with Server(tmp_path, sites_model) as server:
        server.lines("north", [row | {"time": row["time"].isoformat()} for row in as_dicts(table)])
        page.goto(f"{server.url}#target=flow&lead=2")
        expect(page.locator("#chart-target p")).to_contain_text("from 2 hours before")
        band = map(number, read_off(page, "target").last.inner_text().split(" to "))
        assert list(band) == pytest.approx(readings.quantile([0.05, 0.95])[:, -3, 1, 1], abs=0.01)

        page.get_by_role("combobox", name="Target").select_option("sky: chance of storm")
        expect(read_off(page, "target")).to_have_count(3)
        expect(page).to_have_url(re.compile("target=sky"))
        _, *chances = read_off(page, "target").all_inner_texts()
        storm = readings.chances()["storm"], readings.baseline_distribution.chance_above(1)[..., 3]
        assert list(map(number, chances)) == pytest.approx([c[-3, 1] for c in storm], abs=0.01)
        expect(page.locator("#values div", has_text="sky")).to_contain_text(table.sky.iloc[-1])

        page.get_by_role("combobox", name="Target").select_option("wind")
        expect(page.locator("#chart-target .ytick text")).to_have_text(
            ["0", "90", "180", "270", "360"]
        )
        page.get_by_role("combobox", name="Source").select_option("sun")
        expect(page.locator("#chart-source h3")).to_have_text("sun")


def test_a_model_of_frames_shows_them(page, tmp_path, frame_model):
    schema = teb.load(frame_model).schema
    frames = random_rows(schema, 4)["target"]
    with Server(tmp_path, frame_model) as server:
        server.lines("camera", [{schema.source.names[0]: 3, "target": f} for f in frames.tolist()])
        page.goto(server.url)
        expect(page.locator("canvas[data-frame=prediction]")).to_have_attribute("width", "28")
        expect(page.locator("#chart-gain .when")).to_contain_text("step 3")
        read = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 28, 28).data]"
        reds = page.locator("canvas[data-frame=observed]").evaluate(read)[::4]
    assert reds == pytest.approx(255 * frames[-1].ravel(), abs=0.51)


def test_each_source_has_a_line_of_its_own_scores(page, tmp_path, table, mixed_model):
    with Server(tmp_path, mixed_model) as server:
        lines = server.lines("gauge", as_rows(table[:40]))
        page.goto(server.url)
        names = page.locator("#chart-total-by-source .legend span")
        expect(names).to_have_text(["rain", "valve", "wind"])
        drawn = trace(page, "expected_gain-by-source", "wind")[1]
        totals = [*map(number, read_off(page, "total-by-source").all_inner_texts())]
    expected = [line["expected_gain_by_source"]["wind"] for line in lines if line["ready"]]
    assert drawn[np.isfinite(drawn)] == pytest.approx(expected)
    gains = pd.DataFrame([line["gain_by_source"] for line in lines])
    assert totals == pytest.approx(list(gains.sum()), abs=0.01)
