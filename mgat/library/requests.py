"""Builds a list request from keyword arguments."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mgat.domain.fields import OptionalId, Text
from mgat.domain.options import (
    MAX_ITEMS,
    Ids,
    build_query,
    select_options,
)
from mgat.errors import MgatError, format_validation_error
from mgat.recommendation.serving.requests import ListRequest


def to_python_list(values: Any) -> list[Any]:
    """Convert a scalar, list, array or series to a list of native Python values."""
    if hasattr(values, "to_list") or hasattr(values, "tolist"):
        values = values.to_list() if hasattr(values, "to_list") else values.tolist()
    is_collection = isinstance(values, Iterable) and not isinstance(values, str)
    return [
        value.item() if hasattr(value, "item") else value
        for value in (values if is_collection else [values])
    ]


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    users: Annotated[list[OptionalId], Field(fail_fast=True)] | None = None
    placement: Text | None = None
    items: Annotated[Ids, Field(max_length=MAX_ITEMS)] = ()


_Options = select_options(
    *("k", "offset", "filter", "fields", "exclude", "exclude_items"),
    *("model", "behavior", "one_per_group", "diversity"),
    base=_Arguments,
)
_SEQUENCE_OPTIONS = ("users", "items", "fields", "exclude", "exclude_items")


def build_request(**arguments: Any) -> tuple[ListRequest, list[str | None] | None]:
    """Validate `arguments`, and return the request and its user ids (None for all users)."""
    values = {name: value for name, value in arguments.items() if value is not None}
    values |= {name: to_python_list(values[name]) for name in _SEQUENCE_OPTIONS if name in values}
    try:
        options = _Options(**values)
    except ValidationError as error:
        option_names = ", ".join(_Options.model_fields)
        raise MgatError(
            f"Bad option: {format_validation_error(error)}. Options: {option_names}."
        ) from None
    if options.placement and (
        conflicting_options := {"one_per_group", "diversity"} & options.model_fields_set
    ):
        raise MgatError(
            f"{min(conflicting_options)} cannot be combined with placement."
            " Set it in the placement."
        )
    k = 0 if options.placement and "k" not in values else options.k
    query = build_query(options, k=k, fields=tuple(dict.fromkeys(options.fields)))
    users = options.users
    user = next(filter(None, users), None) if users is not None else "any"
    return ListRequest(query, user, options.items, placement=options.placement), users
