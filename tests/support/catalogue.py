"""Attributes and variants for the synthetic shop's items, and in-process placement requests."""

import numpy as np

from mgat.domain.options import Query
from mgat.domain.rules import Placement
from mgat.recommendation.serving.entries import build_entries
from mgat.recommendation.serving.requests import ListRequest, build_plan
from tests.support.shops import SHOP

COLOURS, SIZES = ["red", "green", "blue"], ["S", "M", "L"]


def _build_items():
    random, items = np.random.default_rng(0), {}
    for row in SHOP.items.iter_rows(named=True):
        attributes = {
            "colour": str(random.choice(COLOURS)),
            "margin": round(random.random(), 2),
            "sizes": [size for size in SIZES if random.random() < 0.5],
            "eco": bool(random.random() < 0.3),
            "pack": int(random.choice([1, 6, 12])),
        }
        items[row["item_id"]] = row | {
            "category": f"{row['category']}.{random.choice(['classic', 'modern'])}",
            "group": f"{row['category']}-{random.integers(8)}" if random.random() < 0.6 else None,
            "attributes": {
                name: value for name, value in attributes.items() if random.random() < 0.9
            },
        }
    return items


ITEMS = _build_items()


def get_placement_entries(live, rules, user=None, items=(), **query):
    """Return the list entries for `rules`, which is a placement's name or its definition."""
    name, placement = (rules, None) if isinstance(rules, str) else ("tried", Placement(**rules))
    request_query = Query(**{"k": 0} | query)
    plan = build_plan(
        live, ListRequest(request_query, user, tuple(items), placement=name, rules=placement)
    )
    live.trends.refresh_ranking(force=True)
    return build_entries(live, [plan])[0]


def get_placement_item_ids(*arguments, **query):
    return [entry["item"] for entry in get_placement_entries(*arguments, **query)]
