"""Run by test_new_fields.py, on a source tree with the fields `channel`, `tax` and `material`."""

from pathlib import Path

from mgat import clock
from mgat.attribution import served_lists
from mgat.attribution.recompute import update_attribution
from mgat.attribution.totals import read_stats
from mgat.domain.events import EventIn
from mgat.domain.ids import compute_digest
from mgat.domain.items import ItemIn
from mgat.ingestion.importer import ImportRequest, run_import
from mgat.maintenance.user_events import read_page
from mgat.settings import Settings
from mgat.storage.catalogue import put_items
from mgat.storage.event_log import read_snapshot
from mgat.storage.log_writer import append_events
from mgat.storage.store import open_store

store, served_at = open_store(Settings(home=Path("home"))), clock.now() - clock.HOUR
list_id = served_lists.ListIdGenerator().generate_id(served_at)
entries = served_lists.serialize_entries(0, ["a", "b"], ["popular", "popular"])
served_lists.write_lists(
    store, [served_lists.ServedList(list_id, served_at, 0, compute_digest("u"), "home", entries)]
)

click = EventIn(user_id="u", item_id="a", behavior="view", list_id=list_id, channel="app")
purchase = EventIn(user_id="u", item_id="a", behavior="buy", quantity=2, price=10, tax=1.5)
assert append_events(
    store, [[click.to_event(served_at + 1), purchase.to_event(served_at + 2)]]
) == [2]
item = ItemIn(item_id="a", category=["hats", "sale"], material="wool")
put_items(store, [item.model_dump(exclude_unset=True)])

Path("events.csv").write_text(
    "user_id,item_id,behavior,timestamp,price,list_id,sales_channel,vat\n"
    f"u,b,view,{served_at + 3},,{list_id},web,\n"
    f"u,b,buy,{served_at + 4},7,,web,0.25\n"
)
Path("items.csv").write_text("item_id,category,fabric\nb,shirts,linen\n")
run_import(store, ImportRequest(["events.csv"], ["items.csv"]))

events = [(event["channel"], event["tax"]) for event in read_page(store, "u", (0, 0), 9).events]
assert events == [("app", None), (None, 1.5), ("web", None), ("web", 0.25)], events
items = [(item.material, item.category) for item in read_snapshot(store).items]
assert items == [("wool", ("hats", "sale")), ("linen", "shirts")], items

update_attribution(store)
stats = read_stats(store)
assert (stats.clicks, stats.orders, stats.revenue) == (2, 2, 27), stats
