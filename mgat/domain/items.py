"""The `Item` record. SQL columns, import roles and the request body derive from it."""

from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field, StrictBool, StrictInt, field_validator

from mgat.domain.fields import (
    MAX_AMOUNT,
    Id,
    OptionalId,
    Price,
    Text,
    build_text_constraints,
    create_body_model,
)

MAX_TITLE_LENGTH = 1000
MAX_DESCRIPTION_LENGTH = 5000
MAX_URL_LENGTH = 2000
MAX_ATTRIBUTES = 200
MAX_ATTRIBUTE_LENGTH = 1000
MAX_VALUES = 100
"""The maximum length of an item's categories, and of a list attribute."""

_AttributeText = Annotated[str, build_text_constraints(MAX_ATTRIBUTE_LENGTH)]
Attribute = (
    StrictBool
    | Annotated[StrictInt, Field(ge=-int(MAX_AMOUNT), le=int(MAX_AMOUNT))]
    | Annotated[float, Field(strict=True, allow_inf_nan=False)]
    | _AttributeText
    | Annotated[list[_AttributeText], Field(max_length=MAX_VALUES)]
)


class Item(NamedTuple):
    item_id: Id
    category: Id | Annotated[tuple[Id, ...], Field(max_length=MAX_VALUES)] | None = None
    """A string for one category, a tuple for several. `categories` is always a tuple."""
    brand: Id | None = None
    price: Price | None = None
    available: bool | None = None
    title: Annotated[str, build_text_constraints(MAX_TITLE_LENGTH)] | None = None
    description: Annotated[str, build_text_constraints(MAX_DESCRIPTION_LENGTH)] | None = None
    url: Annotated[str, build_text_constraints(MAX_URL_LENGTH)] | None = None
    image: Annotated[str, build_text_constraints(MAX_URL_LENGTH)] | None = None
    group: OptionalId = None
    """The product that this variant belongs to."""
    attributes: dict[Text, Attribute] | None = None

    # The store sets these three; files and requests cannot.
    seq: int = 0
    """The log position of the item's last change."""
    listed: bool = True
    """False once the item is deleted, or the import that added it is undone."""
    added_at: int | None = None
    """When it entered the catalogue, if that is known."""

    @property
    def categories(self) -> tuple[str, ...]:
        return (self.category,) if isinstance(self.category, str) else self.category or ()


_INTERNAL_FIELDS = ("seq", "listed", "added_at")
FIELDS = tuple(name for name in Item._fields if name not in ("item_id", *_INTERNAL_FIELDS))
"""The descriptive fields of an item."""


def parse_item_row(row: Any) -> Item:
    """Return the item in a SQL `row` whose columns are `Item._fields`."""
    item = Item._make(row)
    category: object = item.category
    return item._replace(category=tuple(category)) if isinstance(category, list) else item


def _validate_attribute_name(name: str) -> str:
    if name in ("item_id", *FIELDS):
        raise ValueError(f"{name} is a field of the item, and cannot also be an attribute")
    return name


class ItemIn(create_body_model(Item, exclude=(*_INTERNAL_FIELDS, "attributes"))):  # type: ignore[misc]
    """A field or an attribute that is left out keeps its value; null clears it."""

    attributes: (
        dict[Annotated[Text, AfterValidator(_validate_attribute_name)], Attribute | None] | None
    ) = Field(None, max_length=MAX_ATTRIBUTES)

    @field_validator("attributes", mode="before")
    @classmethod
    def _limit_attribute_count(cls, value: Any) -> Any:
        """Check the length first. Pydantic would validate every entry first."""
        if isinstance(value, dict) and len(value) > MAX_ATTRIBUTES:
            raise ValueError(f"an item has at most {MAX_ATTRIBUTES} attributes")
        return value
