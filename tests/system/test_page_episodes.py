"""From an alarm to its rows, and the live page among many streams and behind a proxy."""

# ruff: noqa: F811  (imported fixtures)

import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from browser_fixture import on_path
from page_support import LOW_CONTRAST, PHONE, blanked, page, read_off, server, trace  # noqa: F401
from playwright.sync_api import expect
from server_support import STORED_MODEL, Server, as_rows, episodes, eventually
from sites import as_dicts
from websockets.sync.client import connect

pytest_plugins = ["browser_fixture"]

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path fastcgi; scgi_temp_path scgi; uwsgi_temp_path uwsgi;
  server {{
    listen 127.0.0.1:{port};
    location /plant/teb/ {{
      proxy_pass {upstream};
      proxy_http_version 1.1;
      proxy_set_header Host $http_host;
      proxy_set_header Upgrade $http_upgrade;
      proxy_set_header Connection upgrade;
    }}
  }}
}}
"""


def with_outage(table, rows):
    """Rain is blank on rows 100 to 139."""
    return as_rows(table[:100]) + blanked(table[100:140]) + as_rows(table[140:rows])


def drawn_values(page):
    values = trace(page, "target", "observed")[1]
    return values[np.isfinite(values)]


def test_an_episode_leads_to_its_rows_long_after_and_by_a_link_after_a_restart(
    page, tmp_path, table, table_model
):
    with Server(tmp_path, table_model) as server:
        server.lines("weir", with_outage(table, 600))
        [episode] = episodes(server, "?alarm=no_data")
        first, last = episode["start_step"] - 64, episode["end_step"] + 63
        page.goto(server.url)
        expect(page.locator("#chart-gain .when")).to_contain_text("step 599")
        page.locator("#cleared a", has_text="no data").click()
        expect(page.locator("#episode")).to_contain_text("It cleared. Column: rain.")
        expect(page.locator("#episode")).to_contain_text(f"steps {first} to {last}.")
        expect(page.locator("#chart-gain .when")).to_contain_text(
            f"step {episode['start_step']}: no data"
        )
        assert drawn_values(page) == pytest.approx(table.flow[first : last + 1])
        link = page.get_by_role("link", name="Link to this episode").evaluate("link => link.href")

        page.get_by_role("link", name="Show the present rows").click()
        expect(page.locator("#chart-gain .when")).to_contain_text("step 599")
        expect(page.locator("#episode")).to_be_hidden()
        server.call("DELETE", "/streams/weir")
        page.goto("about:blank")
        server.stop()

    with Server(tmp_path, table_model, f"--port={server.address.split(':')[1]}"):
        page.goto(link)
        expect(page.locator("#last-row")).to_have_text("This stream is no longer on the server.")
        assert drawn_values(page) == pytest.approx(table.flow[first : last + 1])
        page.goto(link.replace("start_step=", "start_step=1"))
        expect(page.get_by_role("heading", name="This episode is not kept")).to_be_visible()


def test_a_long_episode_shows_both_ends_and_says_what_it_leaves_out(page, server, table):
    server.lines("weir", as_rows(table[:100]) + blanked(table[100:500]) + as_rows(table[500:600]))
    start = episodes(server, "?alarm=no_data")[0]["start_step"]
    page.goto(server.url)
    page.locator("#cleared a", has_text="no data").click()
    expect(page.locator("#episode")).to_contain_text(f"Steps {start + 64} to 435 are left out.")
    page.locator("#chart-target .frame").scroll_into_view_if_needed()
    width = page.locator("#chart-target .frame").bounding_box()["width"]
    page.locator("#chart-target .frame").hover(position={"x": width - 80, "y": 100})
    expect(page.locator("#chart-target .when")).to_contain_text(re.compile(r"step 5\d\d"))
    step = int(re.search(r"step (\d+)", page.locator("#chart-target .when").inner_text())[1])
    observed = float(read_off(page, "target").first.inner_text())
    assert observed == pytest.approx(table.flow[step], abs=0.01)


def test_a_sensor_that_stays_dead_expires_in_alarm(page, tmp_path, table, table_model):
    with Server(tmp_path, table_model, "--silence=0.2", "--idle=0.6") as server:
        server.lines("logger", as_rows(table[:30]))
        page.goto(server.url)
        expect(page.locator("#cleared a")).to_contain_text("expired in alarm")
        expect(page.locator("#cleared a")).to_contain_text(re.compile(r"05:00\nto .* UTC"))
        page.locator("#cleared a").click()
        expect(page.locator("#episode")).to_contain_text("It never cleared")
        assert drawn_values(page) == pytest.approx(table.flow[:30])
        assert page.evaluate(LOW_CONTRAST) == []


@pytest.mark.parametrize("opens_episode", [False, True])
def test_nothing_reads_as_in_force_while_the_server_is_away(page, server, table, opens_episode):
    server.lines("weir", as_rows(table[:20]) + blanked(table[20:60]))
    page.goto(server.url)
    expect(page.locator("#in_force a")).to_contain_text("since")
    if opens_episode:
        page.locator("#in_force a").click()
        expect(page.locator("#episode")).to_contain_text("still in force")
    server.stop(signal.SIGKILL)
    expect(page.locator("#status")).to_contain_text("unknown. At the last contact: no data.")
    expect(page.locator("#in_force a")).to_contain_text("its end is unknown")
    assert not re.search("in force|since|just now| ago", page.inner_text("body"), re.IGNORECASE)


def test_among_thousands_a_whole_id_comes_first_and_a_click_shows_its_charts(page, tmp_path, table):
    with Server(tmp_path, STORED_MODEL) as server:
        rows = as_rows(table[:5])
        with ThreadPoolExecutor(8) as senders:
            # These all hold "pump 1", and are graver than it for want of a forecast.
            ids = (f"pump {number}" for number in range(10, 2010))
            list(senders.map(lambda stream: server.lines(stream, rows[:1]), ids))
        server.lines("pump 1", rows)
        page.set_viewport_size(PHONE)
        page.goto(server.url)
        page.get_by_label("Find a stream").fill("Pump 1")
        expect(page.locator("#streams bdi").first).to_have_text("pump 1")
        expect(page.locator("#chart-target .frame")).not_to_be_in_viewport(ratio=1)
        page.locator("#streams a").first.click()
        expect(page.locator("#name")).to_have_text("pump 1")
        expect(page.locator("#chart-target .frame")).to_be_in_viewport(ratio=1)


def test_a_search_of_alarms_takes_no_number_for_a_date(page, server, table):
    for stream in ("pump 1", "pump 2", "pump 12", "pump 20"):
        server.lines(stream, as_rows(table[:20]) + blanked(table[20:60]))
    page.goto(server.url)
    page.get_by_label("Find an alarm").fill("pump 2")
    expect(page.locator("#in_force bdi")).to_have_text(["pump 2"])
    page.get_by_label("Find an alarm").fill("pump 2024-01")
    expect(page.locator("#in_force bdi")).to_have_count(4)


def test_too_few_rows_for_a_lead_are_drawn_and_explained(page, tmp_path, sites, sites_model):
    table = sites[sites.site == "north"][:40]
    # Each of the two memories is as short as among a great many streams.
    crowded = (
        "from teb_deploy.serve.server.streams import drawings, retries; "
        "drawings._BYTES_FOR_A_MODEL = retries.RECENT_BYTES = 1"
    )
    with Server(tmp_path, sites_model, prelude=crowded) as server:
        rows = as_dicts(table)[:30]  # The last lack their values ahead.
        server.lines("north", [row | {"time": row["time"].isoformat()} for row in rows])
        page.goto(f"{server.url}#target=flow&lead=2")
        expect(page.locator("#shortage")).to_contain_text("Only the last 2 rows can be drawn")
        expect(page.locator("#chart-target p")).to_contain_text("No forecast from 2 hours before")
        assert drawn_values(page) == pytest.approx(table.flow[28:30], abs=1e-3)
        assert np.isfinite(trace(page, "target", "forecast")[1]).sum() == 3


def test_times_are_on_the_datas_own_clock_and_name_it(page, server, table):
    times = pd.date_range("2024-03-29", periods=70, freq="h", tz="Europe/Paris")
    rows = as_rows(table[:20]) + blanked(table[20:60]) + as_rows(table[60:70])
    for stream, zone in (("paris", "Europe/Paris"), ("utc", "UTC")):
        written = [time.isoformat() for time in times.tz_convert(zone)]
        server.lines(stream, [row | {"time": t} for row, t in zip(rows, written, strict=True)])
    start = times[episodes(server, "?alarm=no_data")[0]["start_step"]]
    page.goto(f"{server.url}#stream=paris")
    expect(page.locator("#last-row")).to_contain_text("2024-03-31 22:00 UTC+02:00, step 69")
    expect(page.locator("#cleared a", has_text="paris").filter(has_text="no data")).to_contain_text(
        f"from {start:%Y-%m-%d %H:%M} UTC+01:00\nto 2024-03-31 13:00 UTC+02:00"
    )
    page.locator("#streams a", has_text="utc").click()
    expect(page.locator("#chart-gain .when")).to_contain_text("2024-03-31 20:00 UTC, step 69")


@contextmanager
def behind_nginx(server, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX.format(port=port, upstream=server.url))
    command = [on_path("nginx", "/usr/sbin/nginx"), "-p", folder, "-c", "nginx.conf"]
    with subprocess.Popen([*command, "-e", "stderr"]) as nginx:
        try:
            eventually((folder / "nginx.pid").exists)
            yield f"127.0.0.1:{port}/plant/teb"
        finally:
            nginx.kill()


def test_the_page_works_behind_a_proxy_under_a_prefix(page, tmp_path, table, table_model):
    token = {"Authorization": "Bearer open-sesame"}
    with (
        Server(tmp_path, table_model, env={"TEB_TOKEN": "open-sesame"}) as server,
        behind_nginx(server, tmp_path) as address,
    ):
        page.goto(f"http://{address}")
        page.get_by_label("This server needs its token.").fill("open-sesame")
        page.keyboard.press("Enter")
        expect(page.locator("#example")).to_contain_text(f"POST http://{address}/streams/first")
        with connect(f"ws://{address}/streams/weir", additional_headers=token, proxy=None) as feed:
            feed.send(pd.DataFrame(with_outage(table, 300)).to_json(orient="records"))
            feed.recv()
        page.locator("#cleared a", has_text="no data").click()
        expect(page.locator("#episode")).to_contain_text("It cleared.")
        expect(page).to_have_url(re.compile(f"^http://{address}/#"))
        assert len(drawn_values(page)) > 128
        server.stop(signal.SIGKILL)
        expect(page.locator("#outage")).to_contain_text("status 502")
