"""Open a page in headless Chromium, with no network."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def opened(file):
    """The page. A script's error, a dialog or a request for another file fails the test."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-quic"], chromium_sandbox=os.getuid() != 0
        )
        page, mishaps = browser.new_context(offline=True).new_page(), []
        page.on("pageerror", lambda error: mishaps.append(error))
        page.on("dialog", lambda dialog: (mishaps.append(dialog), dialog.dismiss()))
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        yield page
        browser.close()
    assert not mishaps
    assert {url for url in requests if not url.startswith("data:")} == {file.as_uri()}
