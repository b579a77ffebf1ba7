"""A seeded synthetic shop: preferences, sessions, a funnel, accessories and repeat purchases."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mgat.clock import DAY, HOUR, MINUTE, SECOND

GOODS = {
    "coffee": ("espresso beans", "filter coffee", "coffee capsules"),
    "tea": ("green tea", "black tea", "herbal infusion"),
    "kitchen": ("kettle", "frying pan", "chef's knife"),
    "bath": ("bath towel", "soap dish", "bathrobe"),
    "garden": ("watering can", "plant pot", "pruning shears"),
    "tools": ("cordless drill", "socket set", "hand saw"),
    "toys": ("building blocks", "jigsaw puzzle", "toy train"),
    "books": ("cookbook", "travel guide", "crime novel"),
    "shoes": ("running shoes", "hiking boots", "sandals"),
    "coats": ("rain jacket", "wool coat", "down parka"),
    "audio": ("headphones", "speaker", "turntable"),
    "cameras": ("camera lens", "tripod", "camera bag"),
    "cycling": ("bike helmet", "bike light", "pannier"),
    "camping": ("tent", "sleeping bag", "camping stove"),
    "pets": ("dog food", "cat litter", "bird seed"),
    "stationery": ("notebook", "fountain pen", "desk lamp"),
}
DEPARTMENTS = tuple(GOODS)
CONSUMABLES = ("coffee", "tea", "pets")
_BRANDS = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Rowan", "Willow")
_ITEMS_PER_NICHE = 25
_VIEWS_PER_SESSION = 5
END = 1_767_225_600_000
"""2026-01-01."""


@dataclass(frozen=True)
class SyntheticShop:
    events: pl.DataFrame
    items: pl.DataFrame
    n_niches: int
    """The item in row p is in niche p % n_niches, where the first rows are the most popular."""


def generate_synthetic_shop(
    n_users: int = 3000,
    n_items: int = 1200,
    n_views: int = 90_000,
    days: int = 60,
    seed: int = 0,
    skew: float = 0.8,
) -> SyntheticShop:
    """Items come in niches. A user has three, and a session stays in one. `skew` is the spread of
    the logarithm of the users' activity. Ids are the numbers from 0, as text."""
    rng = np.random.default_rng(seed)
    n_niches = max(n_items // _ITEMS_PER_NICHE, 2)
    size = n_items // n_niches
    item_ids = rng.permutation(n_items)  # Position p is in niche p % n_niches.
    department = np.arange(n_items) % n_niches % len(DEPARTMENTS)
    appeal = rng.beta(2, 14, n_items)

    def sample_niches(count: int | tuple[int, int]) -> np.ndarray:
        return (n_niches * rng.random(count) ** 1.5).astype(np.int64)

    def sample_items(niches: np.ndarray) -> np.ndarray:
        ranks = (size * rng.random(len(niches)) ** 2.2).astype(np.int64)
        return np.asarray(niches + n_niches * ranks)

    n_sessions = n_views // _VIEWS_PER_SESSION
    activity = rng.lognormal(0, skew, n_users)
    visitor = np.concatenate(
        [
            np.arange(n_users),
            rng.choice(n_users, max(n_sessions - n_users, 0), p=activity / activity.sum()),
        ]
    )
    tastes = sample_niches((n_users, 3))
    niche = tastes[visitor, rng.integers(3, size=len(visitor))]
    niche = np.where(rng.random(len(visitor)) < 0.2, sample_niches(len(visitor)), niche)
    start = END - (rng.random(len(visitor)) * days * DAY).astype(np.int64)
    session = np.repeat(
        np.arange(len(visitor)), rng.geometric(1 / _VIEWS_PER_SESSION, len(visitor))
    )
    view = np.stack(
        [
            visitor[session],
            sample_items(niche[session]),
            start[session] + rng.integers(30 * MINUTE, size=len(session)),
        ]
    )

    def sample_follow_ups(
        events: np.ndarray, probability: float | np.ndarray, delay: float
    ) -> np.ndarray:
        later = events[:, rng.random(events.shape[1]) < probability]
        later[2] += SECOND + np.asarray(delay * rng.lognormal(0, 1.5, later.shape[1]), np.int64)
        return later

    cart = sample_follow_ups(view, appeal[view[1]], MINUTE)
    cart_outcome = rng.random(cart.shape[1])
    buy = np.hstack(
        [sample_follow_ups(cart, cart_outcome < 0.5, HOUR), sample_follow_ups(view, 0.01, DAY)]
    )
    impulse = sample_follow_ups(
        view, 0.025, 10 * MINUTE
    )  # Straight from a listing, with no view of its own.
    impulse[1] = sample_items(impulse[1] % n_niches)
    accessory = sample_follow_ups(buy, 0.1, 2 * DAY)
    accessory[1] = sample_items((accessory[1] + 1) % n_niches)
    consumable = np.isin(np.array(DEPARTMENTS)[department], CONSUMABLES)
    buy = np.hstack(
        [buy, impulse, accessory, sample_follow_ups(buy, 0.3 * consumable[buy[1]], 14 * DAY)]
    )
    kinds = {
        "view": view,
        "fav": sample_follow_ups(view, 0.015, MINUTE),
        "cart": cart,
        "buy": buy,
        "remove_from_cart": sample_follow_ups(cart, cart_outcome > 0.8, HOUR),
    }
    events = pl.concat(
        pl.DataFrame({"user_id": user, "item_id": item_ids[item], "timestamp": time}).with_columns(
            behavior=pl.lit(name, pl.Enum(list(kinds)))
        )
        for name, (user, item, time) in kinds.items()
    )
    items = pl.DataFrame(
        {
            "item_id": item_ids,
            "category": np.array(DEPARTMENTS)[department],
            "brand": np.array(_BRANDS)[
                (np.arange(n_items) % n_niches + rng.integers(2, size=n_items)) % len(_BRANDS)
            ],
            "price": rng.lognormal(2.5 + department % 3, 0.5).round(2),
            "available": rng.random(n_items) > 0.03,
        }
    ).with_columns(title=pl.format("{} {} no. {}", "brand", "category", "item_id"))
    as_text = pl.selectors.by_name("user_id", "item_id", "behavior", require_all=False).cast(
        pl.String
    )
    return SyntheticShop(
        events.filter(pl.col("timestamp") < END)
        .sort("timestamp", maintain_order=True)
        .select("user_id", "item_id", "behavior", "timestamp")
        .with_columns(as_text),
        items.with_columns(as_text),
        n_niches,
    )
