"""Conversion of exceptions to HTTP responses. Every body has `detail`: a message, or for a 422 a
list of validation errors."""

import logging
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel

from mgat.domain.options import MAX_K, MAX_OFFSET
from mgat.errors import BrokenVersionError, ConflictError, MgatError, NotFoundError, QueryError
from mgat.storage.database import UNAVAILABLE_ERRORS

logger = logging.getLogger(__name__)
EXPECTED_ERRORS = (MgatError, RequestValidationError, OSError, *UNAVAILABLE_ERRORS)
MAX_VALIDATION_ERRORS = 20
_RANGE_BY_PARAMETER = {"k": f"1 to {MAX_K}", "offset": f"0 to {MAX_OFFSET}", "diversity": "0 to 1"}
_DESCRIPTION_BY_STATUS = {
    401: "No valid key was sent.",
    403: "The call needs the admin key or, with --no-auth, a local caller.",
    404: "There is no such version, job or item.",
    408: "The body did not arrive in time.",
    409: "The call conflicts with what is stored.",
    413: "The body is too large.",
    422: "A value is bad or unknown.",
    503: "There is no version yet, too much load, or no storage. Retry.",
}


class UnavailableError(MgatError):
    pass


class Failure(BaseModel):
    detail: str


class Problem(BaseModel):
    loc: list[str | int]
    msg: str
    type: str


class InvalidRequest(BaseModel):
    detail: list[Problem]


def declare_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the `responses` argument of a route that can fail with `statuses`."""
    return {
        status: {
            "model": InvalidRequest if status == 422 else Failure,
            "description": _DESCRIPTION_BY_STATUS[status],
        }
        for status in statuses
    }


def build_error_response(status: int, detail: Any) -> Response:
    headers = {"retry-after": "1"} if status == 503 else None
    return Response(orjson.dumps({"detail": detail}), status, headers, "application/json")


def register_error_handlers(app: FastAPI) -> None:
    for error_type in EXPECTED_ERRORS:
        app.add_exception_handler(error_type, handle_error)
    app.add_exception_handler(400, _handle_unreadable_body)


async def handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return build_error_response(
            422,
            [_format_validation_error(detail) for detail in error.errors()[:MAX_VALIDATION_ERRORS]],
        )
    if isinstance(error, QueryError):
        location = "query" if request.method == "GET" else "body"
        return build_error_response(
            422, [{"loc": [location, error.parameter], "msg": str(error), "type": "enum"}]
        )
    if isinstance(error, NotFoundError):
        return build_error_response(404, str(error))
    if isinstance(error, (ConflictError, BrokenVersionError)):
        return build_error_response(409, str(error))
    if isinstance(error, MgatError):
        return build_error_response(503, str(error))
    logger.error("Storage failed: %s", getattr(error, "orig", error))
    return build_error_response(
        503, "The database or the artifact store is unavailable. Try again."
    )


async def _handle_unreadable_body(request: Request, error: Exception) -> Response:
    message = "The body is not UTF-8, or is nested too deeply."
    return build_error_response(422, [{"loc": ["body"], "msg": message, "type": "json_invalid"}])


def _format_validation_error(error: dict[str, Any]) -> dict[str, Any]:
    """Return `error` without its input, which may be very large or invalid text."""
    location = [
        segment if isinstance(segment, int) else ascii(segment)[1:-1][:80]
        for segment in error["loc"]
    ]
    message = error["msg"]
    if location[-1] in _RANGE_BY_PARAMETER and error["type"] != "extra_forbidden":
        message += f". Allowed: {_RANGE_BY_PARAMETER[location[-1]]}."
    return {"loc": location, "msg": message, "type": error["type"]}
