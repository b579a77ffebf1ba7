from playwright.sync_api import expect

from tests.support.browser import (
    click_button,
    get_chart_series,
    get_form_field,
    get_panel,
    navigate_to,
    open_dashboard,
)
from tests.support.processes import extract_item_ids


def click_and_buy(api, placement, user, price):
    response = api.get(f"/lists/{placement}", user=user)
    event = {"user_id": user, "item_id": (extract_item_ids(response) or ["7"])[0]}
    click = event | {"behavior": "view", "list_id": response["list_id"]}
    api.send("POST", "/events", [click, event | {"behavior": "buy", "price": price}])


def test_revenue_and_events_reach_the_overview(page, api):
    api.send("PUT", "/placements/earning", {"kind": "trending"})
    click_and_buy(api, "earning", "spender", 1234.5)
    api.send("POST", "/events", [{"user_id": "spender", "item_id": "7", "behavior": "share"}])
    open_dashboard(page, api)
    expect(get_panel(page, "Serving")).to_contain_text(api.get("/health/ready")["version"])
    expect(page.get_by_text("Events named share are stored but not learned from")).to_be_visible()
    expect(get_panel(page, "Events arriving")).to_contain_text("1 share")
    expect(page.get_by_role("row", name="earning")).to_contain_text("1,234.50")

    page.get_by_role("link", name="earning", exact=True).click()
    assert list(get_chart_series(page, "Revenue by day").values()) == [1234.5]
    assert list(get_chart_series(page, "Click rate by position").values()) == [1] + [0] * 9
    get_form_field(page, "Chart").select_option("lists")
    page.reload()
    assert list(get_chart_series(page, "Lists by day").values()) == [1]


def test_an_experiment_is_started_read_and_ended(page, api):
    api.send("PUT", "/placements/tested", {"kind": "for-you", "k": 3})
    open_dashboard(page, api, "experiments")
    get_form_field(page, "Name").fill("trial")
    get_form_field(page, "Placement").select_option("tested")
    get_form_field(page, "Gets").last.select_option("The model Best sellers")
    click_button(page, "Start")
    expect(get_panel(page, "Conclusion")).to_contain_text("too early")

    for user in range(100, 124):
        click_and_buy(api, "tested", str(user), 10)
    result = api.get("/experiments/trial")
    assert [arm["changes"] for arm in result["arms"].values()] == [None, {"model": "popular"}]
    navigate_to(page, "Overview")
    get_panel(page, "Running experiments").get_by_role("link", name="trial").click()
    expect(page.get_by_role("row", name="Holdout")).to_contain_text(
        f"{result['arms']['control']['revenue']:.2f}"
    )
    expect(get_panel(page, "Conclusion")).to_contain_text(result["conclusion"].replace("`", ""))

    arm = api.get("/lists/tested", user="100")["arm"]
    page.goto(f"{api.url}/#storefront?placement=tested&user=100")
    expect(page.get_by_text(f"in the arm “{arm}”")).to_be_visible()
    page.go_back()
    click_button(page, "Make it the placement")
    click_button(page, "Confirm")
    expect(page.get_by_text("made the placement")).to_be_visible()
    assert api.get("/experiments/trial")["status"] == "stopped"
    assert api.get("/placements/tested")["model"] == "popular"
