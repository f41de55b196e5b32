"""A pytest plugin with the Chromium and the Firefox that are on PATH.

A conftest.py here would hide the one that tests import from.
"""

import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
QUIET_FIREFOX = {"network.captive-portal-service.enabled": False, "network.proxy.type": 0}


def on_path(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, f"These tests need {names[0]} on PATH."
    return found


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def browser(playwright):
    chromium = on_path("chromium", "chromium-browser")
    return playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def firefox(playwright):
    """This channel drives Firefox as Mozilla releases it, and not Playwright's own build."""
    path = on_path("firefox", "firefox-esr")
    return playwright.firefox.launch(
        channel="moz-firefox", executable_path=path, firefox_user_prefs=QUIET_FIREFOX
    )
