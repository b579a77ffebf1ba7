"""Normalization of behaviour names in files and requests."""

import re
import unicodedata
from functools import lru_cache

PURCHASE = "buy"
REFUND = "refund"
REVERSALS = {PURCHASE: REFUND, "cart": "remove_from_cart"}
"""The behaviour that each behaviour becomes when its quantity is negative."""

_SPELLINGS = {
    "view": "pv click clicks clicked views viewed viewitem productviewed productview",
    "cart": "carts addtocart addedtocart addcart productadded",
    "fav": "collect favorite favourite wishlist addtowishlist productaddedtowishlist",
    "buy": "purchase purchases purchased order orders transaction ordercompleted",
    "remove_from_cart": "removefromcart productremoved",
}
_BEHAVIOR_BY_SPELLING = {
    word: name for name, words in _SPELLINGS.items() for word in [name, *words.split()]
}


@lru_cache(maxsize=1024)
def normalize_behavior(spelling: str) -> str:
    """Return the canonical name, e.g. `cart` for `Add To Cart`. Other names become snake case."""
    words = re.split(
        r"[\s_-]+", unicodedata.normalize("NFKC", spelling).strip().rstrip(".").lower()
    )
    return _BEHAVIOR_BY_SPELLING.get("".join(words), "_".join(words))
