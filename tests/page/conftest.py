import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.page.browsing import Visitor

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


# Playwright keeps an event loop running, which must have ended before the TUI's tests start theirs.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(viewport={"width": 1400, "height": 900}, offline=True)


@pytest.fixture
def visitor(tab):
    """It fails the test if a page logs an error or asks for anything."""
    visitor = Visitor(tab)
    yield visitor
    visitor.leave()
    assert not visitor.problems
