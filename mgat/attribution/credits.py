"""Computing one user's sales, credits and outcomes, independently of the actions' storage order."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from mgat import clock

ActionKind = Literal["click", "buy", "refund", "undone"]
_MAX_CLOCK_LAG = clock.HOUR
"""The maximum by which the shop's clock may be behind the server's."""


class ListSlot(NamedTuple):
    """An item's position in a served list."""

    list_id: str
    placement: str
    served_at: int
    position: int
    reason: str


class Credit(NamedTuple):
    slot: ListSlot
    clicks: int = 0
    orders: int = 0
    revenue: float = 0


def parse_credit(values: list[Any]) -> Credit:
    """Rebuild a credit from the JSON of the column `actions.credit`."""
    return Credit(ListSlot(*values[0]), *values[1:])


@dataclass(eq=False, slots=True)
class Action:
    person: str
    key: int
    import_id: str | None
    kind: ActionKind
    item_id: str
    time: int
    event_id: str | None = None
    order_id: str | None = None
    quantity: float | None = None
    price: float | None = None
    list_id: str | None = None
    list_price: float | None = None
    """The catalogue price, for an event without a price."""
    place: ListSlot | None = None
    """The item's slot in the list `list_id`. It is kept after the list expires."""
    credit: Credit | None = None
    """The credit that the totals currently include for this action."""

    def is_at_or_after(self, timestamp: int) -> bool:
        """Compare with `timestamp`, treating a time in whole seconds as the end of that second."""
        return self.time + (0 if self.time % clock.SECOND else clock.SECOND - 1) >= timestamp


@dataclass(slots=True)
class Sale:
    """An order line, net of refunds."""

    action: Action
    quantity: float
    revenue: float

    @property
    def order_key(self) -> str | int:
        return self.action.order_id or self.action.time

    @property
    def has_remainder(self) -> bool:
        return self.quantity > 0 or self.revenue > 0


class Outcome(NamedTuple):
    """A user's revenue before an exposure (`earlier`), and orders and revenue after it."""

    earlier: float
    orders: int
    revenue: float


def compute_sales(actions: Iterable[Action]) -> list[Sale]:
    """Return sales, oldest first. A refund applies to its `order_id`, or else to the latest
    sale."""
    sorted_actions = sorted(actions, key=lambda action: (action.time, action.key))
    sales, sales_by_item = [], defaultdict(list)
    for action in _deduplicate_actions(action for action in sorted_actions if action.kind == "buy"):
        price = action.list_price if action.price is None else action.price
        quantity = action.quantity or 1
        sales.append(Sale(action, quantity, quantity * (price or 0)))
        sales_by_item[action.item_id].append(sales[-1])
    for refund in _deduplicate_actions(
        action for action in sorted_actions if action.kind == "refund"
    ):
        if sale := _find_refunded_sale(refund, sales_by_item[refund.item_id]):
            quantity = min(refund.quantity or sale.quantity, sale.quantity)
            amount = sale.revenue * (quantity / sale.quantity)
            if refund.price is not None:
                amount = quantity * refund.price
            sale.quantity -= quantity
            sale.revenue = max(round(sale.revenue - amount, 6), 0)
    return sales


def compute_credits(actions: list[Action], sales: list[Sale], window: int) -> dict[Action, Credit]:
    """Return the credit by action. A list entry gets at most one click and one order."""
    credits: dict[Action, Credit] = {}
    clicks: dict[str, list[Action]] = defaultdict(list)
    clicked_entries, sold_entries, orders = set(), set(), set()
    for click in sorted(actions, key=lambda action: (action.time, action.key)):
        if click.kind == "click" and (slot := _get_slot_in_window(click, window)):
            clicks[click.item_id].append(click)
            if (slot.list_id, click.item_id) not in clicked_entries:
                clicked_entries.add((slot.list_id, click.item_id))
                credits[click] = Credit(slot, clicks=1)
    for sale in sales:
        purchase = sale.action
        click_slots = [
            action.place
            for action in clicks[purchase.item_id]
            if _is_attributable(action, purchase, window)
        ]
        # A click may have expired since it led to the sale.
        previous_slot = purchase.credit.slot if purchase.credit else None
        slot = _get_slot_in_window(purchase, window) or (
            click_slots[-1] if click_slots else previous_slot
        )
        if slot and (slot.list_id, purchase.item_id) not in sold_entries:
            sold_entries.add((slot.list_id, purchase.item_id))
            if sale.has_remainder:
                is_new_order = (slot.placement, sale.order_key) not in orders
                orders.add((slot.placement, sale.order_key))
                credits[purchase] = Credit(slot, orders=int(is_new_order), revenue=sale.revenue)
    return credits


def compute_outcome(sales: list[Sale], exposed_at: int) -> Outcome:
    later_sales = [
        sale for sale in sales if sale.action.is_at_or_after(exposed_at) and sale.has_remainder
    ]
    return Outcome(
        earlier=sum(sale.revenue for sale in sales if not sale.action.is_at_or_after(exposed_at)),
        orders=len({sale.order_key for sale in later_sales}),
        revenue=sum(sale.revenue for sale in later_sales),
    )


def _get_slot_in_window(action: Action, window: int) -> ListSlot | None:
    slot = action.place
    return slot if slot and -_MAX_CLOCK_LAG <= action.time - slot.served_at <= window else None


def _is_attributable(click: Action, purchase: Action, window: int) -> bool:
    return purchase.is_at_or_after(click.time) and purchase.time - click.time <= window


def _deduplicate_actions(sorted_actions: Iterable[Action]) -> list[Action]:
    """Keep the earliest copy of each event, and fill its missing fields from its duplicates."""
    actions_by_item: dict[str, list[Action]] = defaultdict(list)
    actions_by_event_id: dict[tuple[str, str | None], Action] = {}
    unique_actions = []
    for action in sorted_actions:
        original = (
            actions_by_event_id.get((action.item_id, action.event_id)) if action.event_id else None
        )
        for other in reversed(actions_by_item[action.item_id]):
            if original or action.time - other.time >= clock.DAY:
                break
            original = other if _is_duplicate(other, action) else None
        if original is None:
            original = action
            actions_by_item[action.item_id].append(action)
            unique_actions.append(action)
        for name in ("event_id", "order_id", "quantity", "price", "place"):
            if getattr(original, name) is None:
                setattr(original, name, getattr(action, name))
        actions_by_event_id[action.item_id, action.event_id] = original
    return unique_actions


def _is_duplicate(original: Action, candidate: Action) -> bool:
    """Compare two actions that have the same item and are less than a day apart."""
    if original.kind == "refund" and original.event_id and candidate.event_id:
        return False  # An order can be refunded in parts.
    if original.order_id and candidate.order_id:
        return original.order_id == candidate.order_id
    return original.is_at_or_after(candidate.time)


def _find_refunded_sale(refund: Action, sales: list[Sale]) -> Sale | None:
    """Return the sale that `refund` applies to.

    Some shops give refunds their own order ids, so an unknown id also selects the latest sale.
    """
    order_matches = [
        sale for sale in sales if refund.order_id and sale.order_key == refund.order_id
    ]
    candidates = order_matches or [
        sale for sale in sales if refund.is_at_or_after(sale.action.time)
    ]
    return next((sale for sale in reversed(candidates) if sale.quantity > 0), None)
