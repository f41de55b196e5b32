"""The live page, in the Chromium that is on PATH."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from runtime_rows import random_rows
from server_support import Server, as_rows, with_broken_link

import teb_deploy as teb

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need Chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


def test_the_chart_moves_and_an_alarm_appears(page, tmp_path, table, table_model):
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    table.to_csv(tmp_path / "rows.csv", index=False)
    rows = as_rows(with_broken_link(table[:120], 60))
    with Server(tmp_path, table_model, "--replay", "rows.csv") as server:
        page.goto(server.url)
        for line in ("#forecast path.prediction", "#forecast path.truth", "path.kl", "path.gain"):
            expect(page.locator(f"{line}[d*=L]")).to_be_attached()
            drawn = page.locator(line).get_attribute("d")
            expect(page.locator(line)).not_to_have_attribute("d", drawn)

        server.lines("valve 7", rows[:60])
        page.get_by_role("button", name="valve 7").click()
        expect(page.locator("#name")).to_have_text("valve 7")
        expect(page.get_by_role("alert")).to_contain_text("No alarm")
        server.lines("valve 7", rows[60:])
        expect(page.get_by_role("alert")).to_contain_text("Link lost")
        expect(page.locator("#streams button").first).to_have_text("valve 7link lost")
        expect(page.locator("#forecast rect.link_lost").first).to_be_visible()
        assert not errors and all(url.startswith(server.url) for url in requests)
    expect(page.locator("#connection")).to_have_text("no connection")


def test_ids_stay_text_behind_a_token(page, tmp_path, table, table_model):
    ids = ["../../metrics", "<img src=x onerror=\"document.title='run'\">", "a&model=b#c"]
    with Server(tmp_path, table_model, env={"TEB_TOKEN": "open-sesame"}) as server:
        page.goto(server.url)
        page.get_by_label("This server needs its token.").fill("open-sesame")
        page.keyboard.press("Enter")
        expect(page.get_by_text("No streams yet")).to_be_visible()
        for stream in ids:
            server.lines(
                stream, as_rows(table[:9]), headers={"Authorization": "Bearer open-sesame"}
            )
        expect(page.locator("#streams bdi")).to_have_text(ids)
        for index, stream in enumerate(ids):
            page.locator("#streams button").nth(index).click()
            expect(page.locator("#name")).to_have_text(stream)
        expect(page.locator("img")).to_have_count(0)
        page.get_by_role("searchbox").fill("METRICS")
        expect(page.locator("#streams bdi")).to_have_text(ids[:1])


def test_an_image_model_shows_its_frames(page, tmp_path, frame_model):
    schema = teb.load(frame_model).schema
    frames = random_rows(schema, 3)["target"]
    with Server(tmp_path, frame_model) as server:
        server.lines("camera", [{schema.source.names[0]: 3, "target": f} for f in frames.tolist()])
        page.goto(server.url)
        expect(page.locator("canvas#prediction")).to_have_attribute("width", "28")
        read = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 28, 28).data]"
        reds = page.locator("canvas#truth").evaluate(read)[::4]
    assert reds == pytest.approx(255 * frames[-1].ravel(), abs=0.51)
