"""Field types of events and items, and the storage types and request models derived from a
record."""

from datetime import UTC, datetime
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    StringConstraints,
    create_model,
)

from mgat import clock
from mgat.domain.behaviors import normalize_behavior
from mgat.domain.ids import MAX_ID_LENGTH, is_placeholder, placeholder_to_none

MAX_CLOCK_SKEW = clock.DAY
MAX_AMOUNT = 1e15
"""The maximum price or quantity, so that products and sums stay finite."""


def _coerce_int_to_str(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _to_millis(timestamp: datetime) -> int:
    millis = clock.to_millis(timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC))
    if millis > clock.now() + MAX_CLOCK_SKEW:
        raise ValueError("the time is more than a day in the future")
    return millis


def _validate_behavior(spelling: str) -> str:
    if not (name := normalize_behavior(spelling)):
        raise ValueError("the behaviour is blank")
    return name


def _reject_placeholder(text: str) -> str:
    if is_placeholder(text):
        raise ValueError(f"{text!r} is a placeholder for a missing value, not an id")
    return text


def build_text_constraints(max_length: int) -> StringConstraints:
    """Return constraints for text that may be empty or multiline. PostgreSQL cannot store NUL."""
    return StringConstraints(max_length=max_length, pattern=r"^[^\x00]*$")


Text = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00-\x1f]*$")
]
Id = Annotated[Text, BeforeValidator(_coerce_int_to_str, Text | StrictInt)]
RequiredId = Annotated[Id, AfterValidator(_reject_placeholder)]
"""A placeholder such as `undefined` is a validation error."""
OptionalId = Annotated[Id | None, AfterValidator(placeholder_to_none)]
"""A placeholder such as `undefined` becomes None."""
Behavior = Annotated[Text, AfterValidator(_validate_behavior)]
Timestamp = Annotated[datetime, AfterValidator(_to_millis)]
"""ISO 8601, or epoch seconds or milliseconds. Holds milliseconds once validated."""
Price = Annotated[float, Field(ge=0, le=MAX_AMOUNT, allow_inf_nan=False)]
Quantity = Annotated[float, Field(ge=-MAX_AMOUNT, le=MAX_AMOUNT, allow_inf_nan=False)]


class StoredType(NamedTuple):
    type: type
    """`str`, `int`, `float` or `bool`; or `object` for a field that is stored as JSON."""
    nullable: bool


def get_stored_types(record_type: type) -> dict[str, StoredType]:
    types = {}
    for name, hint in get_type_hints(record_type).items():
        members = set(get_args(hint)) if get_origin(hint) in (Union, UnionType) else {hint}
        non_null_types = members - {NoneType}
        is_scalar = len(non_null_types) == 1 and non_null_types <= {str, int, float, bool}
        types[name] = StoredType(non_null_types.pop() if is_scalar else object, NoneType in members)
    return types


def create_body_model(record_type: Any, exclude: tuple[str, ...] = ()) -> Any:
    """Return a request model base class with the `NamedTuple` fields that are not in `exclude`."""
    fields: dict[str, Any] = {
        name: (hint, record_type._field_defaults.get(name, ...))
        for name, hint in get_type_hints(record_type, include_extras=True).items()
        if name not in exclude
    }
    return create_model(
        f"{record_type.__name__}Fields", __config__=ConfigDict(extra="forbid"), **fields
    )
