"""Normalizes the product and variant rows of Shopify, WooCommerce and Magento exports."""

import re
from collections.abc import Callable
from typing import Any

from mgat.ingestion.attributes import normalize_attribute_name, parse_availability, split_list
from mgat.ingestion.table import LIST_SEPARATOR

Product = dict[str, Any]
"""A row's non-null values by role, plus its `attributes` as strings."""
_INHERITED_ROLES = ("title", "description", "category", "brand", "image", "url")
_SHOPIFY_PRODUCT_ATTRIBUTES = ("tags", "gift_card", "google_shopping", "status", "published")


def _normalize_shopify(rows: list[Product]) -> list[Product]:
    """Return the variants. A product's first row describes it; later rows add variants or
    images."""
    products: dict[str, Product] = {}
    variants = []
    for row in rows:
        handle = row.get("group") or row["item_id"]
        is_first = handle not in products
        product = products.setdefault(handle, {**row, "attributes": dict(row["attributes"])})
        if row["item_id"] == handle:  # Without SKUs, the variants are one item.
            row.pop("group", None)
            row.pop("image", None)
            if not is_first and "price" not in row and "option1_value" not in row["attributes"]:
                continue
        for name, text in product["attributes"].items():
            if name.startswith(_SHOPIFY_PRODUCT_ATTRIBUTES) or re.fullmatch(r"option\d_name", name):
                row["attributes"].setdefault(name, text)
        for role in (*_INHERITED_ROLES, "published", "status"):
            if role in product:
                row.setdefault(role, product[role])
        # Stock counts only where Shopify tracks it and stops selling at 0.
        if "tracked" not in row or row.get("oversold", "").lower() in ("continue", "true"):
            row["available"] = "yes"
        _merge_name_value_columns(row, r"option(\d+)_name", "option{}_value")
        row["attributes"].pop("other_title", None)  # Placeholder option if there are no variants.
        variants.append(row)
    return variants


def _normalize_woocommerce(rows: list[Product]) -> list[Product]:
    """Resolve each variation's parent (a SKU, or `id:44`), and split comma-separated lists."""
    item_id_by_reference = {
        f"id:{row['number']}": row["item_id"] for row in rows if "number" in row
    }
    for row in rows:
        _merge_name_value_columns(
            row, r"attribute_(\d+)_name", "attribute_{}_value_s", separators=","
        )
        for role in {"category", "image", "brand"} & row.keys():
            row[role] = _encode_list(split_list(row[role], ","))
        if "description" in row:
            row["description"] = row["description"].replace("\\n", " ")
        if "group" in row:
            row["group"] = item_id_by_reference.get(row["group"], row["group"].removeprefix("id:"))
    return _inherit_from_parents(rows)


def _normalize_magento(rows: list[Product]) -> list[Product]:
    """Link variants to the configurable product that lists them. Drop store views
    (translations)."""
    default_view_ids = {row["item_id"] for row in rows if "store_view" not in row}
    rows = [
        row for row in rows if "store_view" not in row or row["item_id"] not in default_view_ids
    ]
    parents = {
        sku: row["item_id"]
        for row in rows
        for sku in re.findall(r"(?:^|\|)sku=([^,|]+)", row.get("variations", ""))
    }
    for row in rows:
        for name, text in re.findall(r"(\w+)=(.*?)(?=,\w+=|$)", row.get("pairs", ""), re.DOTALL):
            _add_attribute(row, name, text.strip('"'))
        if "category" in row:
            paths = (split_list(path, "/") for path in split_list(row["category"], ","))
            categories = [" > ".join(path[1:] or path) for path in paths]
            row["category"] = _encode_list(
                [category for category in categories if category != "Default Category"]
            )
        if row.get("published") == "2":
            row["published"] = "no"
        if row["item_id"] in parents:
            row["group"] = parents[row["item_id"]]
        elif row.get("status") == "Not Visible Individually":
            row["status"] = "hidden"
    return _inherit_from_parents(rows)


def _inherit_from_parents(rows: list[Product]) -> list[Product]:
    """Fill each variant's missing fields from its parent, and add the parent to the group.

    A parent without a price gets the lowest price of its variants.
    """
    by_id = {row["item_id"]: row for row in rows}
    prices: dict[str, list[float]] = {}
    for row in rows:
        if (parent := by_id.get(row.get("group"))) is None or parent is row:
            continue
        for role in _INHERITED_ROLES:
            if role in parent and not row.get(role):
                row[role] = parent[role]
        for role in ("published", "status"):
            if parse_availability(parent.get(role)) is False:
                row[role] = parent[role]
        row["attributes"] = parent["attributes"] | row["attributes"]
        prices.setdefault(parent["item_id"], []).extend([row["price"]] if "price" in row else [])
    for item_id, variant_prices in prices.items():
        by_id[item_id]["group"] = item_id
        if variant_prices and not by_id[item_id].get("price"):
            by_id[item_id]["price"] = min(variant_prices)
    return rows


def _merge_name_value_columns(
    row: Product, name_pattern: str, value_template: str, separators: str = ""
) -> None:
    """Replace each pair of a name column and a value column in `row` with one attribute."""
    cells = row["attributes"]
    for key in list(cells):
        if match := re.fullmatch(name_pattern, key):
            name, text = cells.pop(key), cells.pop(value_template.format(match[1]), None)
            if text is not None:
                elements = split_list(text, separators) if separators else []
                _add_attribute(row, name, _encode_list(elements) if len(elements) > 1 else text)


def _add_attribute(row: Product, name: str, text: str) -> None:
    if name.lower() in ("brand", "manufacturer") and "brand" not in row:
        row["brand"] = text
    elif text and (name := normalize_attribute_name(name)):
        row["attributes"][name] = text


def _encode_list(values: list[str]) -> str:
    return "".join(LIST_SEPARATOR + value for value in values)


NORMALIZERS_BY_LAYOUT: dict[str, Callable[[list[Product]], list[Product]]] = {
    "Shopify products": _normalize_shopify,
    "WooCommerce products": _normalize_woocommerce,
    "Magento products": _normalize_magento,
}
