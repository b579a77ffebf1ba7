"""Errors whose message is meant for the user."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class MgatError(Exception):
    """A user-facing error, shown without a traceback. It states the cause and the remedy."""


class NotFoundError(MgatError):
    pass


class ConflictError(MgatError):
    pass


class LockLostError(MgatError):
    """The database released a lock while its holder was still running."""


class BrokenVersionError(MgatError):
    pass


class QueryError(MgatError):
    """The list parameter `parameter` has a value that is unknown to this shop or version."""

    def __init__(self, parameter: str, message: str) -> None:
        super().__init__(message)
        self.parameter = parameter


def format_validation_error(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors()
    )
