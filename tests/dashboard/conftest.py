"""One Chromium and one service for most of the dashboard's tests."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from mgat.storage.catalogue import put_items
from tests.support.browser import ADMIN_KEY, API_KEY, IMAGE_URL
from tests.support.catalogue import ITEMS
from tests.support.serving import start_service
from tests.support.shops import copy_store, skip_unless_installed


@pytest.fixture(scope="package")
def browser():
    """One profile, in which each test opens a tab."""
    skip_unless_installed(chromium := shutil.which("chromium"), "Chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        arguments = ["--disable-quic", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=chromium, args=arguments).new_context()


@pytest.fixture
def page(browser):
    """No test may raise an error in the page, open an alert, or load from outside."""
    with browser.new_page() as page:
        problems, allowed_prefixes = [], ("http://127.0.0.1:", "file:", "data:")
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog))
        page.on(
            "request",
            lambda request: request.url.startswith(allowed_prefixes) or problems.append(request),
        )
        yield page
        assert problems == []


@pytest.fixture(scope="package")
def api(trained_store, tmp_path_factory):
    """A service shared by all tests, so each test must write under unique names."""
    home = tmp_path_factory.mktemp("dashboard") / "home"
    store = copy_store(trained_store, home, api_key=API_KEY, admin_key=ADMIN_KEY, access_log=False)
    put_items(store, [item | {"image": IMAGE_URL} for item in ITEMS.values()])
    with start_service(store) as api:
        yield api
