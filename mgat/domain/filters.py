"""Item filters: the user-written specification, and its compiled conditions."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    TypeAdapter,
    ValidateAs,
    WrapSerializer,
    model_validator,
)

from mgat.domain.fields import Text, build_text_constraints
from mgat.domain.items import MAX_ATTRIBUTE_LENGTH

MAX_CONDITIONS, MAX_VALUES = 20, 100
_CATEGORY_SEPARATOR = re.compile(r"\s*>\s*")

Number = Annotated[float, Field(allow_inf_nan=False)]
Value = (
    StrictBool
    | Annotated[StrictInt, Field(gt=-(2**63), lt=2**63)]
    | Annotated[StrictFloat, Field(allow_inf_nan=False)]
    | Annotated[str, build_text_constraints(MAX_ATTRIBUTE_LENGTH)]
)


def _to_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def limit_length(limit: int, entry_name: str) -> BeforeValidator:
    """Return a validator that checks the length first. Pydantic would validate every entry
    first."""

    def validate_length(value: Any) -> Any:
        if isinstance(value, list | dict) and len(value) > limit:
            raise ValueError(f"at most {limit} {entry_name} are allowed")
        return value

    return BeforeValidator(validate_length)


Values = Annotated[list[Value], limit_length(MAX_VALUES, "values"), BeforeValidator(_to_list)]


class RuleModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def to_json_dict(self) -> dict[str, Any]:
        """Return the fields that were set, as JSON-compatible values."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)


class FilterCondition(RuleModel):
    """What one attribute must be. An item without it passes only `not` and `same: false`."""

    any: Values | None = None
    none: Values | None = Field(None, alias="not")
    min: Number | None = None
    max: Number | None = None
    same: StrictBool | None = None
    """Whether the item must share a value with one of the list's anchor items."""

    @model_validator(mode="after")
    def _validate_operators(self) -> Self:
        if all(value is None for value in vars(self).values()):
            raise ValueError("give values, or some of any, not, min, max and same")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self


def _coerce_condition(value: Any) -> Any:
    return value if isinstance(value, dict | FilterCondition) else {"any": value}


def _serialize_condition(condition: FilterCondition, serialize: Any) -> Any:
    serialized = serialize(condition)
    return serialized["any"] if list(serialized) == ["any"] else serialized


FilterSpec = Annotated[
    dict[
        Text,
        Annotated[
            FilterCondition,
            BeforeValidator(_coerce_condition, FilterCondition | list[Value] | Value),
            WrapSerializer(_serialize_condition, return_type=Any),
        ],
    ],
    limit_length(MAX_CONDITIONS, "attributes"),
]
"""A filter's condition for each attribute. Bare values are shorthand for `any`."""
_SPEC_ADAPTER: TypeAdapter[dict[str, FilterCondition]] = TypeAdapter(FilterSpec)


def normalize_term(name: str, value: Any) -> str:
    """Return `value` of attribute `name` as text, so that 42, 42.0 and "42" compare equal."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return _CATEGORY_SEPARATOR.sub(">", str(value)) if name == "category" else str(value)


class CompiledCondition(NamedTuple):
    """Matches an item with one of `any_of`, none of `none_of`, and a number from `low` to
    `high`."""

    name: str
    any_of: tuple[str, ...] | None = None
    none_of: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Filter:
    """An item passes if it meets every condition. The first four fields are shorthands."""

    categories: tuple[str, ...] = ()
    brands: tuple[str, ...] = ()
    min_price: float | None = None
    max_price: float | None = None
    conditions: tuple[CompiledCondition, ...] = ()
    same: tuple[tuple[str, bool], ...] = ()
    """Attributes that must equal (True) or differ from (False) those of the anchor items."""
    spec: dict[str, FilterCondition] = field(default_factory=dict, repr=False, compare=False)
    """The argument of `from_spec`."""

    @classmethod
    def from_spec(cls, spec: Mapping[str, FilterCondition]) -> Filter:
        conditions, same = [], []
        for name, condition in sorted(spec.items()):
            any_of = (
                None
                if condition.any is None
                else tuple(normalize_term(name, value) for value in condition.any)
            )
            none_of = tuple(normalize_term(name, value) for value in condition.none or ())
            conditions.append(
                CompiledCondition(name, any_of, none_of, condition.min, condition.max)
            )
            if condition.same is not None:
                same.append((name, condition.same))
        return cls(conditions=tuple(conditions), same=tuple(same), spec=dict(spec))

    @cached_property
    def all_conditions(self) -> tuple[CompiledCondition, ...]:
        shorthand_conditions = [
            CompiledCondition(name, tuple(normalize_term(name, value) for value in values))
            for name, values in (("category", self.categories), ("brand", self.brands))
            if values
        ]
        if self.min_price is not None or self.max_price is not None:
            shorthand_conditions.append(
                CompiledCondition("price", low=self.min_price, high=self.max_price)
            )
        return (*shorthand_conditions, *self.conditions)

    def intersect(self, other: Filter) -> Filter:
        return replace(
            self, conditions=self.conditions + other.all_conditions, same=self.same + other.same
        )

    def format_spec(self) -> str:
        """Return `spec` as JSON, with only the values that were set."""
        spec = _SPEC_ADAPTER.dump_python(
            self.spec, by_alias=True, exclude_unset=True, exclude_none=True
        )
        return json.dumps(spec, ensure_ascii=False)


FilterOption = Annotated[
    Filter,
    ValidateAs(FilterSpec, Filter.from_spec),
    WrapSerializer(lambda item_filter, serialize: serialize(item_filter.spec)),
]
"""A `Filter` that is validated from, and serialized as, a `FilterSpec`."""
