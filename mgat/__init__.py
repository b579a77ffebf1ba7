"""Recommendations from a shop's views, carts and purchases. Start with `mgat.Shop`."""

from typing import TYPE_CHECKING, Any

from mgat.errors import MgatError

if TYPE_CHECKING:
    from mgat.shop import Shop

__all__ = ["MgatError", "Shop"]


def __getattr__(name: str) -> Any:
    """`Shop` loads the database's libraries, so it is imported on first use."""
    if name != "Shop":
        raise AttributeError(f"module 'mgat' has no attribute {name!r}")
    from mgat.shop import Shop

    return Shop
