"""Request and response models of the list routes, with their limits."""

from itertools import filterfalse
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from mgat.attribution.exclusions import Reason
from mgat.domain.fields import Id, Price
from mgat.domain.filters import MAX_VALUES, Filter
from mgat.domain.ids import is_placeholder
from mgat.domain.options import MAX_ITEMS, MAX_K, Ids, Query, build_query, select_options
from mgat_service.schemas.requests import StrictModel, VisitEvent, resolve_event_timestamps

MAX_EXCLUDED_ITEMS = 10_000
MAX_SESSION_EVENTS = 1000


class PageOptions(select_options("k", "offset", "exclude_items", "fields")):  # type: ignore[misc]
    """Of every list. In a URL, repeat a parameter or put commas between its values."""

    exclude_items: Annotated[Ids, Field(max_length=MAX_EXCLUDED_ITEMS)] = ()
    category: Annotated[Ids, Field(max_length=MAX_VALUES)] = ()
    brand: Annotated[Ids, Field(max_length=MAX_VALUES)] = ()
    min_price: Price | None = None
    max_price: Price | None = None

    fixed_options: ClassVar[dict[str, str]] = {}
    """The options that the route sets and a caller cannot."""

    def to_query(self, **overrides: Any) -> Query:
        shorthand_filter = Filter(self.category, self.brand, self.min_price, self.max_price)
        item_filter = shorthand_filter.intersect(getattr(self, "filter", Query.filter))
        exclude = tuple(name for text in getattr(self, "exclude", ()) for name in text.split(","))
        return build_query(
            self, filter=item_filter, exclude=exclude, **self.fixed_options, **overrides
        )


class SimilarOptions(PageOptions):
    one_per_group: bool = True
    fixed_options: ClassVar = {"kind": "similar", "scenario": "similar"}


class TogetherOptions(SimilarOptions):
    fixed_options: ClassVar = {"kind": "similar", "scenario": "together"}


class PopularOptions(select_options("behavior", base=PageOptions)):  # type: ignore[misc]
    one_per_group: bool = False
    fixed_options: ClassVar = {"model": "popular"}


class ListOptions(select_options("model", "exclude", "diversity", base=PopularOptions)):  # type: ignore[misc]
    fixed_options: ClassVar[dict[str, str]] = {}


class Subject(BaseModel):
    user: Id | None = None
    item: Annotated[Ids, Field(max_length=MAX_ITEMS, description="What the list is about.")] = ()


class PlacementOptions(select_options("model", "exclude", base=PageOptions), Subject):  # type: ignore[misc]
    k: int = Field(Query.k, ge=1, le=MAX_K, description="The placement's by default.")

    def to_query(self) -> Query:
        query: Query = super().to_query(k=self.k if "k" in self.model_fields_set else 0)
        return query


class _SessionBody(select_options("filter", base=StrictModel)):  # type: ignore[misc]
    user: Id | None = None
    events: list[VisitEvent] = Field(
        [], max_length=MAX_SESSION_EVENTS, fail_fast=True, description="Not stored."
    )

    @property
    def session(self) -> tuple[tuple[str, str, int], ...]:
        timed_events = zip(self.events, resolve_event_timestamps(self.events), strict=True)
        return tuple((event.item_id, event.behavior, time) for event, time in timed_events)


class RecommendBody(select_options("candidates", base=ListOptions), _SessionBody):  # type: ignore[misc]
    @model_validator(mode="after")
    def _order_all_candidates(self) -> Self:
        if self.candidates:
            self.candidates: tuple[str, ...] = tuple(filterfalse(is_placeholder, self.candidates))
        if self.candidates and "k" not in self.model_fields_set:
            self.k = len(self.candidates)
        return self


class PlacementBody(PlacementOptions, _SessionBody):
    pass


class Recommended(BaseModel):
    """With the `fields` that were asked for."""

    model_config = ConfigDict(extra="allow")

    item: str
    score: float
    reason: str


class ListAnswer(BaseModel):
    user: str | None = None
    item: str | None = Field(None, description="In place of `user`, for lists about an item.")
    placement: str | None = None
    list_id: str | None = Field(None, description="Of a placement's answer; no two share one.")
    arm: str | None = Field(None, description="The user's, while an experiment runs here.")
    excluded: Reason | None = Field(
        None, description="Replaces `arm` if the request does not count in the experiment."
    )
    behavior: str
    model: str
    version: str
    items: list[Recommended]
    degraded: Literal[True] | None = Field(None, description="Present while the database is down.")
