"""The options of a list, with their limits. Each is declared once, here.

`Placement` stores `ListOptions`. HTTP and the library take a subset of `Query` by `select_options`.
"""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from types import GenericAlias
from typing import Annotated, Any, Literal, Self, get_args, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    create_model,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from mgat.domain.fields import Id, Text
from mgat.domain.filters import MAX_VALUES, Filter, FilterOption, RuleModel, limit_length

MAX_K, MAX_OFFSET = 1000, 10_000
MAX_BOOSTS, MAX_PINS, MAX_FIELDS = 20, 50, 50
MAX_FACTOR = 1e6
MAX_ITEMS = 100
"""The maximum number of anchor items in one request."""

Kind = Literal["for-you", "similar", "cart", "buy-again", "recently-viewed", "trending", "new"]
"""Each has a class in `mgat.recommendation.kinds`."""
Scenario = Literal["next", "cart", "together", "similar"]
"""The prediction task: the user's next order or click (`next`); or, for the anchor items, the rest
of the cart (`cart`), items bought with them (`together`) or similar items (`similar`)."""


def _default_to_utc(timestamp: datetime) -> datetime:
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _build_list_schema(source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    schema = handler.generate_schema(GenericAlias(list, get_args(source)[0]))
    serialization = core_schema.wrap_serializer_function_ser_schema(
        lambda values, serialize: serialize(list(values)), schema=schema
    )
    return core_schema.no_info_after_validator_function(tuple, schema, serialization=serialization)


_AS_LIST = GetPydanticSchema(_build_list_schema)
"""Validates a tuple as a list, so that errors about JSON name no tuple. It discards earlier
metadata: put limits after it in `Annotated`, and not in a `Field` default."""
UtcDatetime = Annotated[datetime, AfterValidator(_default_to_utc)]
_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Ids = Annotated[tuple[Id, ...], _AS_LIST, _ONE_OR_MANY]
_NO_FILTER = Filter()


class Boost(RuleModel):
    filter: FilterOption
    factor: float = Field(gt=0, le=MAX_FACTOR)
    """Divides an item's rank: 2 moves rank 20 to 10, and 0.5 moves it to 40."""


class Pin(RuleModel):
    item: Id
    position: int = Field(ge=1, le=MAX_K)
    start: UtcDatetime | None = Field(None, alias="from")
    until: UtcDatetime | None = None

    @model_validator(mode="after")
    def _validate_period(self) -> Self:
        if self.start and self.until and self.start >= self.until:
            raise ValueError("from must be before until")
        return self


@dataclass(frozen=True, kw_only=True)
class ListOptions:
    """The options that a placement can store. The annotations apply in Pydantic models only."""

    kind: Kind = "for-you"
    k: Annotated[int, Field(ge=1, le=MAX_K)] = 10
    filter: Annotated[FilterOption, Field(json_schema_extra={"default": {}})] = _NO_FILTER
    fields: Annotated[
        tuple[Text, ...],
        _AS_LIST,
        Field(max_length=MAX_FIELDS, description="Given in each entry."),
        limit_length(MAX_FIELDS, "fields"),
        _ONE_OR_MANY,
    ] = ()
    one_per_group: bool | None = None
    """In a placement, true by default, unless its kind lists the user's own items."""
    fatigue: bool | None = None
    """Whether items that a user ignores in several sessions are demoted. False by default."""
    diversity: Annotated[float, Field(ge=0, le=1)] = 0.0
    boost: Annotated[tuple[Boost, ...], _AS_LIST, limit_length(MAX_BOOSTS, "boosts")] = ()
    pin: Annotated[tuple[Pin, ...], _AS_LIST, limit_length(MAX_PINS, "pins")] = ()
    model: Text | None = None
    """Stays None after resolution if the kind or the scenario has its own default ranking."""
    behavior: Annotated[Text | None, Field(description="The version's target by default.")] = None
    exclude: Annotated[
        tuple[Text, ...],
        _AS_LIST,
        Field(
            max_length=MAX_VALUES,
            description="Behaviours whose items are hidden too, or all. none clears the default.",
        ),
        limit_length(MAX_VALUES, "behaviours"),
        _ONE_OR_MANY,
    ] = ()
    """After resolution, every behaviour whose items are hidden."""


@dataclass(frozen=True, kw_only=True)
class Query(ListOptions):
    """All options of one request, except the user and the anchor items."""

    offset: Annotated[int, Field(ge=0, le=MAX_OFFSET)] = 0
    exclude_items: Ids = ()
    candidates: Annotated[tuple[Id, ...], _AS_LIST, Field(max_length=MAX_K)] | None = None
    """Order these items instead of retrieving any."""
    scenario: Scenario = "next"
    new_item_every: int = 0

    @cached_property
    def digest(self) -> str:
        """A hash that is equal for equal queries, in every process."""
        return hashlib.blake2b(repr(self).encode(), digest_size=16).hexdigest()


def select_options(*names: str, base: type[BaseModel] = BaseModel) -> Any:
    """Return a subclass of `base` that validates the fields `names` of `Query`."""
    hints = get_type_hints(Query, include_extras=True)
    fields: dict[str, Any] = {name: (hints[name], getattr(Query, name)) for name in names}
    return create_model("SelectedOptions", __base__=base, **fields)


def build_query(options: BaseModel, **overrides: Any) -> Query:
    """Return a query with `overrides`, and with each other field that `options` has."""
    values = {name: value for name, value in options if name in Query.__dataclass_fields__}
    return Query(**values | overrides)
