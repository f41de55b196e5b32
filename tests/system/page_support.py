"""What the live page's tests share. Each test that takes `page` runs in both browsers."""

from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect
from server_support import Server, as_rows

PHONE = {"width": 360, "height": 700}
LOW_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (value) => value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4;
  const light = (colour) => [0.2126, 0.7152, 0.0722]
    .reduce((sum, weight, at) => sum + weight * linear(channels(colour)[at]), 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return channels(colour)[3] === 0 ? behind(node.parentElement) : colour;
  };
  return [...document.querySelectorAll("body *")]
    .filter((node) => node.checkVisibility() && node.firstChild?.nodeValue?.trim())
    .filter((node) => {
      const style = getComputedStyle(node);
      const ratio = light(node.ownerSVGElement ? style.fill : style.color) / light(behind(node));
      return Math.max(ratio, 1 / ratio) < 4.5;
    })
    .map((node) => node.textContent);
}"""
expect.set_options(timeout=30_000)


@pytest.fixture(params=["browser", "firefox"], ids=["chromium", "firefox"])
def page(request):
    """It must log no error but a failed request, and ask only the server that it came from."""
    faults, hosts = [], set()
    with request.getfixturevalue(request.param).new_page() as page:
        page.on("request", lambda each: hosts.add(urlsplit(each.url).netloc))
        page.on("console", lambda each: each.type == "error" and faults.append(each.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        yield page
    assert [fault for fault in faults if not fault.startswith("Failed to load")] == []
    assert len(hosts - {""}) == 1


@pytest.fixture
def server(tmp_path, table_model):
    with Server(tmp_path, f"river={table_model}") as server:
        yield server


def trace(page, chart, name):
    """The places and values that plotly holds for a line. A gap is NaN."""
    plot = page.locator(f"#chart-{chart} .js-plotly-plot")
    found = plot.evaluate("(plot, name) => plot.data.find((each) => each.name === name)", name)
    return np.array([found["x"], found["y"]], float)


def read_off(page, chart):
    return page.locator(f"#chart-{chart} .legend b")


def number(text):
    return float(text.replace("−", "-").replace(",", "").removesuffix(" nats"))


def blanked(table):
    return as_rows(table.assign(rain=None))
