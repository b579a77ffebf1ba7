"""Playwright helpers for the dashboard."""

from playwright.sync_api import expect

API_KEY, ADMIN_KEY = "shop-key", "admin-key"
IMAGE_URL = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg'/%3E"


def open_dashboard(page, api, view="overview"):
    """Open `view`, signed in with the admin key."""
    page.add_init_script(f"sessionStorage.setItem('key', '{api.admin_headers['X-API-Key']}')")
    page.goto(f"{api.url}/#{view}")


def get_panel(page, title):
    return page.get_by_role("region", name=title)


def get_form_field(container, name):
    return container.get_by_label(name, exact=True)


def click_button(container, name):
    container.get_by_role("button", name=name, exact=True).click()


def navigate_to(page, screen):
    page.get_by_role("navigation").get_by_role("link", name=screen).click()


def wait_until_loaded(page):
    expect(page.locator("main h1")).to_be_visible()
    expect(page.locator(".loading")).to_have_count(0)


def get_displayed_item_ids(page):
    """Return the ids of the items in the item grid."""
    wait_until_loaded(page)
    return page.locator(".item-grid li").evaluate_all(
        "tiles => tiles.map(tile => tile.dataset.item)"
    )


def get_chart_series(page, name):
    """Return the first series of the chart `name`, by label."""
    data = page.get_by_role("img", name=name).evaluate(
        "canvas => { const { labels, datasets } = Chart.getChart(canvas).data;"
        " return [labels, datasets[0].data]; }"
    )
    return dict(zip(map(str, data[0]), data[1], strict=True))
