"""Placements: named, stored list options. They are data and are never executed."""

from typing import Annotated, Any, get_args

from pydantic import Field, StringConstraints, TypeAdapter, ValidationError

from mgat.domain.filters import RuleModel
from mgat.domain.options import Kind, ListOptions
from mgat.errors import MgatError, format_validation_error

KINDS: tuple[Kind, ...] = get_args(Kind)
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


class Placement(RuleModel, ListOptions):
    """A list at one place in the shop."""

    kind: Kind = Field()

    @property
    def attributes(self) -> set[str]:
        """The item fields and attributes that the placement refers to."""
        filters = self.filter, *(boost.filter for boost in self.boost)
        return {*self.fields, *(name for item_filter in filters for name in item_filter.spec)}


def parse_placements(values: Any) -> dict[str, Placement | None]:
    """Validate `values`, a mapping from placement name to options or None."""
    try:
        return TypeAdapter(dict[Name, Placement | None]).validate_python(values)
    except ValidationError as error:
        raise MgatError(f"Bad placement: {format_validation_error(error)}") from None
