"""The demo's synthetic shop."""

import polars as pl

from mgat import clock
from mgat.cli.demo.shoppers import EXPERIMENT_DAYS
from mgat_trainer.synthetic.demo import generate_demo_shop
from mgat_trainer.synthetic.shop import END, SyntheticShop, generate_synthetic_shop

EXAMPLE_USER_ID = "42"
"""The user id in the documentation's examples."""


def generate_demo_data() -> SyntheticShop:
    """Generate a shop whose event log ends just before the demo experiment starts."""
    base_shop = generate_synthetic_shop(n_users=1000, n_items=400, n_views=24_000)
    shop = generate_demo_shop(base_shop)
    offset_days = (clock.now() - END) // clock.DAY - EXPERIMENT_DAYS
    users_by_activity = shop.events.group_by("user_id").len().sort("len", "user_id")["user_id"]
    active_user = users_by_activity[len(users_by_activity) * 9 // 10]
    events = shop.events.with_columns(
        pl.col("timestamp") + offset_days * clock.DAY,
        pl.col("user_id").replace({active_user: EXAMPLE_USER_ID, EXAMPLE_USER_ID: active_user}),
    )
    return SyntheticShop(events, shop.items, shop.n_niches)
