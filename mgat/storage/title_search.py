"""Paginated search of the catalogue by title or item id."""

import sqlalchemy as sa
from pydantic import BaseModel, Field

from mgat.storage.schema import items
from mgat.storage.store import Store

MAX_MATCHES = 8
ITEMS_PER_CALL = 10_000


class Match(BaseModel):
    item: str
    title: str | None


class Matches(BaseModel):
    items: list[Match]
    next: str | None = Field(description="The `after` from which to search on, if items are left.")


def search_titles(store: Store, text: str, after: str) -> Matches:
    """Scan `ITEMS_PER_CALL` items with ids above `after` for every word of `text`.

    Matching is done in Python, because SQLite's LIKE is case-sensitive outside ASCII.
    """
    query = sa.select(*items.c["item_id", "title", "listed"]).where(items.c.item_id > after)
    with store.engine.connect() as connection:
        rows = connection.execute(query.order_by(items.c.item_id).limit(ITEMS_PER_CALL)).all()
    words, matches = text.casefold().split(), []
    for item_id, title, is_listed in rows:
        searched_text = f"{title or ''} {item_id}".casefold()
        if is_listed and all(word in searched_text for word in words):
            matches.append(Match(item=item_id, title=title))
            if len(matches) == MAX_MATCHES:
                return Matches(items=matches, next=item_id)
    return Matches(items=matches, next=rows[-1].item_id if len(rows) == ITEMS_PER_CALL else None)
