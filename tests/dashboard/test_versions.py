from playwright.sync_api import expect

from mgat.storage import registry
from tests.support.browser import click_button, get_panel, navigate_to, open_dashboard
from tests.support.serving import start_service
from tests.support.shops import republish_version


def test_a_hold_is_shown_and_lifted_only_when_confirmed(page, shop_store):
    version, report = registry.load_last_good(shop_store), registry.read_report(shop_store)
    republish_version(shop_store, version)
    first_id = registry.roll_back_version(shop_store)
    worse_version = version.with_updates(
        id=registry.generate_version_id(), created_at=version.manifest.created_at + 10**9
    )
    worse_id = worse_version.manifest.id
    report["slices"]["live"]["models"][report["model"]]["ndcg@10"] = 0.012
    report |= {"version": worse_id, "data": report["data"] | {"users": 98_765}}
    registry.publish_version(shop_store, worse_version, report, "worse", "It lost.", "never")

    with start_service(shop_store) as api:
        open_dashboard(page, api)
        expect(page.get_by_text("A rollback holds the current version")).to_be_visible()
        expect(page.get_by_text(f"{worse_id}, is not the current one")).to_be_visible()
        navigate_to(page, "Versions")
        row = page.get_by_role("row", name=worse_id)
        for text in ("never promoted", "0.012", "98,765 users"):
            expect(row).to_contain_text(text)
        expect(page.get_by_role("row", name=first_id)).to_contain_text("serving")

        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        click_button(row, "Promote")
        dialog = page.get_by_role("dialog")
        expect(dialog).to_contain_text("The gate found it worse. It lost.")
        expect(dialog).to_contain_text("lifts the hold")
        click_button(dialog, "Cancel")
        expect(dialog).to_have_count(0)
        assert registry.is_promotion_held(shop_store)
        click_button(row, "Promote")
        click_button(dialog, "Promote")
        expect(row).to_contain_text("serving")
        assert (registry.get_entry(shop_store).id, registry.is_promotion_held(shop_store)) == (
            worse_id,
            False,
        )


def test_damaged_version_is_not_shown_as_serving(page, shop_store):
    valid_id = registry.get_entry(shop_store).id
    damaged_id = republish_version(shop_store, registry.load_last_good(shop_store))
    files = shop_store.artifacts.fetch_directory(f"versions/{damaged_id}").rglob("*.*")
    max(files, key=lambda file: file.stat().st_size).write_bytes(b"damaged")
    with start_service(shop_store) as api:
        open_dashboard(page, api)
        expect(page.get_by_role("alert")).to_contain_text(f"Version {valid_id} serves instead")
        expect(get_panel(page, "Serving")).to_contain_text(valid_id)
        navigate_to(page, "Versions")
        expect(page.get_by_role("row", name=damaged_id)).to_contain_text("current, but not loaded")
        expect(page.get_by_role("row", name=valid_id)).to_contain_text("serving")


def test_an_empty_server_shows_the_first_steps(page, store):
    with start_service(store) as api:
        open_dashboard(page, api)
        for screen in ("Storefront", "Report", "Versions", "Overview"):
            navigate_to(page, screen)
            expect(page.locator("h1")).to_have_text(screen)
            expect(get_panel(page, "First steps")).to_contain_text("mgat import")
            expect(page.get_by_role("alert")).to_have_count(0)
