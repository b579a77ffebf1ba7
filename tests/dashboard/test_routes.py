"""The dashboard's routes, tested without a browser."""

from mgat import clock
from mgat.domain.events import Event
from mgat.storage import activity, job_queue, log_writer, title_search
from mgat.storage.catalogue import delete_item, put_items
from mgat_service.dashboard import overview, search
from tests.support.serving import start_service
from tests.support.shops import SHOP, load_live_state, open_test_store


def test_user_ids_and_histories_need_a_key_where_lists_need_none(tmp_path):
    with start_service(open_test_store(tmp_path, no_auth=True)) as api:
        for call in ("GET /users", "GET /key", "POST /storefront", "POST /explain"):
            method, path = call.split()
            assert api.http.request(method, f"/dashboard{path}").status_code == 401
        assert api.http.get("/dashboard/overview").status_code == 200


def test_recent_users_are_the_latest_that_are_not_deleted(shop_store):

    latest_user_ids = SHOP.events.sort("timestamp", descending=True)["user_id"].unique(
        maintain_order=True
    )
    log_writer.delete_user(shop_store, latest_user_ids[0])
    log_writer.append_events(shop_store, [[Event("newcomer", "7", "view", clock.now())]])
    posted_ids = activity.read_recent_user_ids(shop_store, search.RECENT_USER_COUNT)
    matches = search.find_recent_users(load_live_state(shop_store), posted_ids)
    assert [user.user for user in matches] == [
        "newcomer",
        *latest_user_ids[1 : search.RECENT_USER_COUNT],
    ]


def test_title_search_paginates_the_catalogue(any_store, monkeypatch):
    monkeypatch.setattr(title_search, "ITEMS_PER_CALL", 20)
    titles = {f"i{n}": "100% ÉTÉ tent" if n % 7 == 0 else "100 été tents" for n in range(100)}
    put_items(any_store, [{"item_id": item, "title": title} for item, title in titles.items()])
    delete_item(any_store, "i0")
    pages = [title_search.search_titles(any_store, "été 100%", "")]
    while pages[-1].next:
        pages.append(title_search.search_titles(any_store, "été 100%", pages[-1].next))
    assert len(pages) == 6
    matches = [match.item for page in pages for match in page.items]
    assert sorted(matches) == sorted(f"i{n}" for n in range(7, 100, 7))


def test_arrivals_are_counted_by_hour_and_more_finely_in_a_busy_shop(any_store, monkeypatch):
    def post_views(*minutes_ago):
        events = [
            Event("u", "i", "view", now - int(age_minutes * clock.MINUTE))
            for age_minutes in minutes_ago
        ]
        log_writer.append_events(any_store, [events])
        return overview.read_overview(any_store)

    now = clock.now()
    monkeypatch.setattr(clock, "now", lambda: now)
    job_queue.fail_job(any_store, job_queue.enqueue_job(any_store, "train", {}), "Out of memory.")
    job_warning, inactivity_warning = post_views(25 * 60).warnings
    assert "Out of memory." in job_warning
    assert "No event of the last 24 hours" in inactivity_warning
    assert post_views(90, 24, 1.5, -5).arrivals.counts == [0] * 22 + [1, 3]
    monkeypatch.setattr(activity, "MAX_COUNTED_EVENTS", 4)
    arrivals = post_views(0.5).arrivals
    assert (arrivals.step, arrivals.counts) == (clock.MINUTE, [1] + [0] * 21 + [1, 2])
