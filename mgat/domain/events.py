"""The `Event` record. SQL columns, Parquet columns, import roles and the request body derive from
it."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any, NamedTuple, Self

from pydantic import model_validator

from mgat.domain.behaviors import PURCHASE, REVERSALS
from mgat.domain.fields import (
    Behavior,
    Id,
    OptionalId,
    Price,
    Quantity,
    Timestamp,
    create_body_model,
)


class Event(NamedTuple):
    user_id: Id
    item_id: Id
    behavior: Behavior
    timestamp: int
    event_id: OptionalId = None
    """The lines of an order may share it: see `DEDUPLICATION_KEY`."""
    order_id: OptionalId = None
    quantity: Quantity | None = None
    """Always positive when stored, including for a refund."""
    price: Price | None = None
    """The unit price paid."""
    list_id: OptionalId = None
    """The id of the served list that led to the event."""


DEDUPLICATION_KEY = ("event_id", "item_id", "behavior")
_get_field_values = itemgetter(*Event._fields)


def build_event(values: Mapping[Any, Any]) -> Event:
    """Take the fields of `Event` from `values` by name, and ignore other keys."""
    return Event._make(_get_field_values(values))


class EventIn(create_body_model(Event, exclude=("timestamp",))):  # type: ignore[misc]
    """A negative quantity makes a purchase a refund, and a cart a removal from the cart."""

    timestamp: Timestamp | None = None

    @model_validator(mode="after")
    def _normalize_quantity(self) -> Self:
        values: dict[str, object] = self.__dict__
        quantity, behavior = values["quantity"], str(values["behavior"])
        if not isinstance(quantity, float) or quantity > 0:
            return self
        if quantity == 0 and behavior == PURCHASE:
            raise ValueError("a purchase cannot have quantity 0")
        if quantity < 0:
            values["behavior"] = REVERSALS.get(behavior, behavior)
        values["quantity"] = -quantity or None
        return self

    def to_event(self, timestamp: int) -> Event:
        """Return the event to store, with `timestamp` in milliseconds."""
        return build_event(self.__dict__ | {"timestamp": timestamp})
