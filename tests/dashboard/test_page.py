"""Behavior common to all screens: keys, failures, slow responses and narrow viewports."""

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from tests.support.browser import (
    ADMIN_KEY,
    API_KEY,
    click_button,
    get_displayed_item_ids,
    get_form_field,
    get_panel,
    navigate_to,
    open_dashboard,
    wait_until_loaded,
)
from tests.support.processes import extract_item_ids
from tests.support.serving import start_service
from tests.support.shops import open_test_store

STOREFRONT_URL_PATTERN = "**/dashboard/storefront"


def sign_in(page, key):
    get_form_field(page, "Key").fill(key)
    click_button(page, "Use key")


def test_keys_are_rejected_accepted_and_cleared_on_sign_out(page, api):
    for wrong_key in ("wrong", f"{ADMIN_KEY}\N{RIGHT SINGLE QUOTATION MARK}"):
        page.goto("about:blank")
        page.goto(f"{api.url}/#storefront?user=42")
        sign_in(page, wrong_key)
        expect(get_panel(page, "Sign in")).to_contain_text("not accepted")
    sign_in(page, API_KEY)
    expect(get_panel(page, "Their history")).to_be_visible()
    navigate_to(page, "Placements")
    expect(get_panel(page, "Sign in")).to_contain_text("needs the admin key")
    sign_in(page, ADMIN_KEY)
    expect(get_panel(page, "All placements")).to_be_visible()
    click_button(page, "Sign out")
    expect(get_panel(page, "Sign in")).to_be_visible()
    expect(get_panel(page, "All placements")).to_have_count(0)
    assert page.evaluate("sessionStorage.length") == 0


def test_sign_in_link_validates_key_and_removes_it_from_history(page, api):
    page.goto(f"{api.url}/#key=wrong%E2%80%99")
    expect(get_panel(page, "Sign in")).to_contain_text("not accepted")
    page.goto(f"{api.url}/#key={ADMIN_KEY}")
    navigate_to(page, "Placements")
    expect(get_panel(page, "All placements")).to_be_visible()
    page.go_back()
    assert page.url.endswith("#overview")


def test_proxy_502_is_shown_inline(page, api):
    open_dashboard(page, api, "storefront")
    wait_until_loaded(page)
    page.route(
        STOREFRONT_URL_PATTERN, lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>")
    )
    get_form_field(page, "User").fill("42")
    click_button(page, "Show")
    expect(page.get_by_role("alert")).to_contain_text("HTTP 502")
    expect(get_form_field(page, "User")).to_have_value("42")
    page.unroute(STOREFRONT_URL_PATTERN)
    click_button(page, "Try again")
    expect(get_panel(page, "Their history")).to_be_visible()


def test_slow_response_shows_loading_state_and_overwrites_nothing(page, api):
    def intercept_request():
        routes = []
        page.route(STOREFRONT_URL_PATTERN, lambda route: routes.append(route), times=1)
        get_form_field(page, "User").fill("42")
        click_button(page, "Show")
        expect(page.get_by_text("Loading…").first).to_be_visible()
        while not routes:
            page.wait_for_timeout(20)
        return routes[0]

    def release_request(route):
        with page.expect_request_finished(lambda request: request == route.request):
            route.continue_()
        page.wait_for_timeout(100)

    open_dashboard(page, api, "storefront")
    wait_until_loaded(page)
    delayed_route = intercept_request()
    get_form_field(page, "User").fill("43")
    click_button(page, "Show")
    expect(get_panel(page, "for user 43")).to_be_visible()
    release_request(delayed_route)
    assert get_displayed_item_ids(page) == extract_item_ids(api.get("/lists/for-you", user="43"))

    delayed_route = intercept_request()
    navigate_to(page, "Report")
    expect(get_panel(page, "Conclusion")).to_be_visible()
    release_request(delayed_route)
    expect(get_panel(page, "Conclusion")).to_be_visible()
    assert get_displayed_item_ids(page) == []


def test_database_outage_affects_only_panels_that_need_it(page, api):
    def reject_connection(connection):
        connection.close()  # It is already checked out, and would leak from the pool.
        raise sa.exc.OperationalError("", None, OSError("The database is down."))

    sa.event.listen(api.store.engine, "engine_connect", reject_connection)
    try:
        api.get("/popular")
        open_dashboard(page, api)
        expect(page.locator("#health")).to_contain_text("Degraded: the database is down")
        expect(get_panel(page, "Events arriving").get_by_role("alert")).to_contain_text(
            "unavailable"
        )
        expect(get_panel(page, "Serving")).to_contain_text("Purchases")
        navigate_to(page, "Storefront")
        expect(page.locator(".item-grid li")).to_have_count(10)
    finally:
        sa.event.remove(api.store.engine, "engine_connect", reject_connection)
    api.get("/popular")
    navigate_to(page, "Overview")
    expect(page.locator("#health")).to_be_empty()


def test_every_screen_fits_a_phone(page, api):
    long_id, name = "W" * 256, "W" * 64
    api.send("PUT", "/items", [{"item_id": long_id, "title": "M" * 1000}])
    api.send("POST", "/events", [{"user_id": long_id, "item_id": long_id, "behavior": "cart"}])
    rules = {"kind": "for-you", "pin": [{"item": long_id, "position": 1}]}
    api.send("PUT", f"/placements/{name}", rules | {"filter": {"brand": {"not": [long_id]}}})
    design = {"placement": name, "arms": {name: {}, "other": {"exclude": ["view"]}}}
    api.send("PUT", f"/experiments/{name}", design)
    api.get(f"/lists/{name}", user=long_id)
    page.set_viewport_size({"width": 390, "height": 800})
    open_dashboard(page, api)
    for view in (
        *("overview", "revenue", "placements", "experiments", "report", "versions"),
        f"storefront?placement={name}&user={long_id}&why={long_id}",
        f"placements?name={name}",
        f"experiments?name={name}",
    ):
        page.goto(f"{api.url}/#{view}")
        expect(page.locator("[aria-current]")).to_have_text(view.split("?")[0].capitalize())
        wait_until_loaded(page)
        expect(page.get_by_role("alert")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, view


@pytest.mark.parametrize(("no_auth", "expected_status"), [(False, 401), (True, 403)])
def test_a_page_of_another_origin_can_neither_read_nor_write(
    page, tmp_path, no_auth, expected_status
):
    store = open_test_store(tmp_path / "home", no_auth=no_auth)
    (tmp_path / "other.html").write_text("<p>Another site</p>")
    with start_service(store) as api:
        page.goto((tmp_path / "other.html").as_uri())
        read_result = page.evaluate(
            "url => fetch(`${url}/versions`).then(() => 'read', () => 'blocked')", api.url
        )
        events = '[{"user_id": "u", "item_id": "1", "behavior": "buy"}]'
        page.evaluate(
            "([url, body]) => fetch(`${url}/events`, {method: 'POST', mode: 'no-cors', body})",
            [api.url, events],
        )
        assert read_result == "blocked"
        assert f'route="/events",status="{expected_status}"' in api.http.get("/metrics").text


def test_the_api_docs_need_no_internet(page, api):
    page.goto(f"{api.url}/docs")
    expect(page.get_by_text("/recommend/{user}")).to_be_visible()
