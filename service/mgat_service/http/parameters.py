"""Parameter parsing for the list routes.

FastAPI's parsing of a dozen parameters takes longer than serving a cached response. These routes
parse each distinct query string once, with the same Pydantic models.
"""

from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_plus

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter, ValidationError

from mgat.domain.fields import Text
from mgat.domain.ids import MAX_ID_LENGTH
from mgat.domain.options import Query
from mgat.recommendation.serving.requests import ListRequest
from mgat_service.schemas.lists import PageOptions, PlacementOptions, Subject

_MULTI_VALUE_PARAMETERS = ("exclude", "exclude_items", "category", "brand", "fields", "item")
_ALWAYS_SPLIT_PARAMETERS = ("exclude", "fields")
_SUBJECT_PARAMETERS = (b"user", b"item")
_MAX_CACHED_QUERY_BYTES = 500
_TEXT_ADAPTER: TypeAdapter[str] = TypeAdapter(Text)


def build_openapi_parameters(
    options_model: type[PageOptions], *path_parameters: str
) -> dict[str, Any]:
    """Return the `openapi_extra` argument of a list route."""
    parameters = [(name, "path", _TEXT_ADAPTER.json_schema()) for name in path_parameters]
    parameters += [
        (name, "query", schema)
        for name, schema in options_model.model_json_schema()["properties"].items()
    ]
    return {
        "parameters": [
            {"name": name, "in": location, "required": location == "path", "schema": schema}
            for name, location, schema in parameters
        ]
    }


def parse_path_id(request: Request, name: str) -> str:
    try:
        return _TEXT_ADAPTER.validate_python(request.scope["path_params"][name])
    except ValidationError as error:
        raise _to_request_validation_error(error, "path", name) from None


def parse_query(request: Request, options_model: type[PageOptions]) -> Query:
    return _get_query(request.scope["query_string"], options_model)


def parse_placement_request(request: Request, placement: str) -> ListRequest:
    """Parse a list request for `placement`. `user` and `item` differ in each request, so they are
    parsed separately from the cached options."""
    subject_pairs: list[bytes] = []
    option_pairs: list[bytes] = []
    for pair in request.scope["query_string"].split(b"&"):
        (subject_pairs if pair.partition(b"=")[0] in _SUBJECT_PARAMETERS else option_pairs).append(
            pair
        )
    try:
        subject = Subject.model_validate(_decode_query_string(b"&".join(subject_pairs)))
    except ValidationError as error:
        raise _to_request_validation_error(error, "query") from None
    query = _get_query(b"&".join(option_pairs), PlacementOptions)
    return ListRequest(query, subject.user, subject.item, placement=placement)


def reject_unknown_parameters(names: Iterable[str], allowed_names: Collection[str]) -> None:
    """Raise a validation error for a name not in `allowed_names`, so that a misspelt filter cannot
    return an unfiltered list."""
    for name in names:
        if name not in allowed_names:
            message = (
                f"There is no such parameter here. Allowed: {', '.join(allowed_names) or 'none'}."
            )
            problem = {"loc": ("query", name), "msg": message, "type": "extra_forbidden"}
            raise RequestValidationError([problem])


def _get_query(query_string: bytes, options_model: type[PageOptions]) -> Query:
    parse: Callable[..., Query] = (
        _parse_query_string_cached
        if len(query_string) <= _MAX_CACHED_QUERY_BYTES
        else _parse_query_string
    )
    return parse(query_string, options_model)


def _parse_query_string(query_string: bytes, options_model: type[PageOptions]) -> Query:
    values = _decode_query_string(query_string)
    reject_unknown_parameters(values, options_model.model_fields)
    try:
        options: PageOptions = options_model.model_validate(values)
    except ValidationError as error:
        raise _to_request_validation_error(error, "query") from None
    return options.to_query()


def _decode_query_string(query_string: bytes) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pair in query_string.decode(errors="replace").split("&"):
        name, _, value = pair.partition("=")
        name = unquote_plus(name)
        if name in _MULTI_VALUE_PARAMETERS:
            # Some clients percent-encode separator commas too. A single value is therefore kept
            # both whole and split. Among several values, an encoded comma is not a separator.
            segments = [unquote_plus(segment) for segment in value.split(",") if segment]
            if segments:
                values.setdefault(name, []).append(segments)
        elif value:
            values[name] = unquote_plus(value)
    for name in values.keys() & _MULTI_VALUE_PARAMETERS:
        all_values = [segment for segments in values[name] for segment in segments]
        if len(all_values) == 1 and "," in all_values[0]:
            unsplit_values = (
                all_values
                if len(all_values[0]) <= MAX_ID_LENGTH and name not in _ALWAYS_SPLIT_PARAMETERS
                else []
            )
            all_values = unsplit_values + [
                segment for segment in all_values[0].split(",") if segment
            ]
        values[name] = all_values
    return values


_parse_query_string_cached = lru_cache(maxsize=4096)(_parse_query_string)


def _to_request_validation_error(error: ValidationError, *location: str) -> RequestValidationError:
    return RequestValidationError(
        [{**detail, "loc": (*location, *detail["loc"])} for detail in error.errors()]
    )
