"""The synthetic shop as the demo shows it: with titles, variants, attributes and orders."""

from urllib.parse import quote

import numpy as np
import polars as pl

from mgat.clock import DAY
from mgat_trainer.synthetic.shop import (
    CONSUMABLES,
    DEPARTMENTS,
    GOODS,
    SyntheticShop,
    generate_synthetic_shop,
)

_LINES = ("Classic", "Nordic", "Urban", "Alpine", "Coastal", "Studio", "Heritage", "Summit", "Dawn")
_COLOURS = {
    "red": "#c8553d",
    "blue": "#3d6fc8",
    "green": "#4f9d69",
    "black": "#33373d",
    "yellow": "#e0b03a",
}
_SIZES = ("250 g", "500 g", "1 kg")
_VARIANTS = len(_SIZES)
_ADD_ON_PROBABILITY = 0.45
"""The chance that a purchase brings an item of the next niche into its order."""


def generate_demo_shop(shop: SyntheticShop | None = None, seed: int = 0) -> SyntheticShop:
    shop, rng = shop or generate_synthetic_shop(), np.random.default_rng(seed)
    items = _add_item_attributes(shop, rng)
    paid = pl.col("item_id").replace_strict(items["item_id"], items["price"])
    events = _add_orders(shop, rng).with_columns(price=pl.when(behavior="buy").then(paid))
    return SyntheticShop(events, items, shop.n_niches)


def _add_item_attributes(shop: SyntheticShop, rng: np.random.Generator) -> pl.DataFrame:
    """A niche is one kind of goods, and its items are products of up to three variants."""
    rows, products = [], {}
    for position, item in enumerate(shop.items.iter_rows(named=True)):
        rank, niche = divmod(position, shop.n_niches)
        (number, variant), department = divmod(rank, _VARIANTS), item["category"]
        goods = GOODS[department][niche // len(DEPARTMENTS) % len(GOODS[department])]
        if variant == 0:
            products[niche] = item | {"margin": round(rng.uniform(0.05, 0.6), 2)}
        product = products[niche]
        colour = list(_COLOURS)[(niche + number + variant) % len(_COLOURS)]
        by_weight = department in CONSUMABLES
        name = f"{product['brand']} {_LINES[number % len(_LINES)]} {goods}"
        rows.append(
            item
            | {
                "title": f"{name}, {_SIZES[variant] if by_weight else colour}",
                "category": f"{department} > {goods}",
                "brand": product["brand"],
                "price": round(product["price"] * (1.7**variant if by_weight else 1), 2),
                "group": f"p{product['item_id']}",
                "url": f"https://shop.example/items/{item['item_id']}",
                "image": _build_image_url(goods, _COLOURS[colour]),
                "colour": None if by_weight else colour,
                "size": _SIZES[variant] if by_weight else None,
                "margin": product["margin"],
                "eco": (niche + number) % 4 == 0,
            }
        )
    return pl.DataFrame(rows, infer_schema_length=None)


def _build_image_url(goods: str, colour: str) -> str:
    """A tile that holds its own picture, so that a page loads nothing from outside."""
    svg = (
        f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 96 96'><rect width='96' height='96'"
        f" fill='{colour}'/><text x='48' y='52' fill='white' font-size='11' text-anchor='middle'"
        f" font-family='sans-serif'>{goods}</text></svg>"
    )
    return f"data:image/svg+xml,{quote(svg, safe='/:=')}"


def _add_orders(shop: SyntheticShop, rng: np.random.Generator) -> pl.DataFrame:
    """A user's purchases of one day are one order, placed at the last of them."""
    item_ids, n_niches = shop.items["item_id"], shop.n_niches
    bought = shop.events.filter(behavior="buy")
    extra = bought.filter(rng.random(len(bought)) < _ADD_ON_PROBABILITY)
    niches = extra["item_id"].replace_strict(item_ids, np.arange(len(item_ids)) % n_niches)
    ranks = (len(item_ids) // n_niches * rng.random(len(extra)) ** 3).astype(np.int64)
    add_ons = item_ids.gather((niches.to_numpy() + 1) % n_niches + n_niches * ranks)
    order = "user_id", pl.col("timestamp") // DAY
    lines = (
        pl.concat([bought, extra.with_columns(item_id=add_ons)])
        .with_columns(pl.col("timestamp").max().over(order))
        .unique(maintain_order=True)
        .with_columns(order_id=pl.format("o{}", pl.struct("timestamp", "user_id").rank("dense")))
    )
    lines = lines.with_columns(quantity=rng.geometric(0.8, len(lines)))
    others = shop.events.filter(pl.col("behavior") != "buy")
    return pl.concat([others, lines], how="diagonal").sort("timestamp", maintain_order=True)
