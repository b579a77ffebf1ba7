"""A placement with five filters, three boosts and two pins, beside the same list without rules.

python -m benchmarks.placements HOME        (made on the first run; needs wrk)

One worker, wrk with 32 connections, a synthetic shop of 100,000 items. Runs alternate.
"""

import sys
import tempfile
import time
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.measure import print_header, print_row
from benchmarks.serving import run_wrk
from mgat import Shop
from mgat_trainer.synthetic.demo import generate_demo_shop
from mgat_trainer.synthetic.shop import generate_synthetic_shop
from tests.support.load import generate_load
from tests.support.processes import Service

ITEMS, USERS, HOT_USERS = 100_000, 30_000, 500
SECONDS, ROUNDS, CHANGES_PER_SECOND = 2, 3, 20
RULES = {
    "filter": {
        "colour": ["red", "blue", "green", "black"],
        "brand": {"not": ["Elm"]},
        "category": {"not": ["books"]},
        "margin": {"min": 0.1},
        "price": {"min": 5, "max": 200},
    },
    "boost": [
        {"filter": {"brand": ["Birch"]}, "factor": 2},
        {"filter": {"eco": True}, "factor": 1.5},
        {"filter": {"margin": {"max": 0.2}}, "factor": 0.5},
    ],
}
_SCRIPT = """
local at, count = 0, %d
request = function()
  at = at + 1
  return wrk.format("GET", "/lists/%s&user=" .. (at %% count))
end
"""


def prepare_shop(home: Path) -> Shop:
    shop = Shop(home)
    if not shop.versions():
        demo = generate_demo_shop(generate_synthetic_shop(USERS, ITEMS, 400_000))
        shop.import_events(demo.events, items=demo.items.drop("image"))
        shop.train(search=False, sequences="off", epochs=3, progress=True)
    pinned = shop.recommend([None], 50, filter=RULES["filter"], one_per_group=True)["item_id"][-2:]
    pins = [
        {"item": item, "position": position} for item, position in zip(pinned, (1, 5), strict=True)
    ]
    plain = {"kind": "for-you"}
    shop.put_placements({"plain": plain, "ruled": plain | RULES | {"pin": pins}})
    return shop


def toggle_availability(api: Service, rate: int) -> AbstractContextManager[object]:
    """Update `rate` random items per second. Each is unavailable for one second."""
    started, items = time.monotonic(), np.random.default_rng().permutation(ITEMS).tolist()

    def update_item(_: object, step: int) -> None:
        time.sleep(max(started + step / rate - time.monotonic(), 0))
        is_available = step % 2 == 1
        api.send(
            "PUT",
            "/items",
            [{"item_id": items[step // 2 - is_available * rate // 2], "available": is_available}],
        )

    return (
        generate_load(api, update_item, client_count=1, pause_seconds=0) if rate else nullcontext()
    )


def main(home: Path, model: str = "") -> None:
    prepare_shop(home)
    with tempfile.TemporaryDirectory() as directory, Service(home) as api:
        script, runs = Path(directory) / "lists.lua", count(1)

        def measure_throughput(name: str, is_cached: bool) -> float:
            """A run without the cache excludes an id that no earlier run has."""
            query = f"{name}?model={model}&exclude_items=none{0 if is_cached else next(runs)}"
            script.write_text(_SCRIPT % (HOT_USERS if is_cached else USERS, query))
            if is_cached:
                run_wrk(api.port, script, seconds=1)
            return run_wrk(api.port, script, seconds=SECONDS).rate

        print_header("Case", "Stock changes a second", "Without rules", "With rules", "Ratio")
        for is_cached in (False, True):
            for changes in (0, CHANGES_PER_SECOND):
                with toggle_availability(api, changes):
                    pairs = [
                        (
                            measure_throughput("plain", is_cached),
                            measure_throughput("ruled", is_cached),
                        )
                        for _ in range(ROUNDS)
                    ]
                plain_rate, rules_rate = map(median, zip(*pairs, strict=True))
                case = "cached" if is_cached else "uncached"
                print_row(
                    case,
                    changes,
                    f"{plain_rate:,.0f}",
                    f"{rules_rate:,.0f}",
                    f"{rules_rate / plain_rate:.2f}x",
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
