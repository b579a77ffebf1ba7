"""Preview of a placement for one user. Previewed lists are not recorded as served."""

from pydantic import BaseModel, Field

from mgat.domain.fields import Id, Text
from mgat.domain.options import MAX_ITEMS, Query
from mgat.domain.rules import Placement
from mgat.errors import NotFoundError
from mgat.recommendation.live import LiveState
from mgat.recommendation.serving.entries import build_entries, get_item_fields
from mgat.recommendation.serving.explain import Explanation, explain_candidate
from mgat.recommendation.serving.requests import ListRequest, build_plan
from mgat_service.lists.experiment_assigner import Assignment
from mgat_service.lists.state import get_latest_events
from mgat_service.schemas.requests import StrictModel

MAX_HISTORY_EVENTS = 20


class PreviewBody(StrictModel):
    placement: Text
    user: Id | None = None
    item: list[Id] = Field([], max_length=MAX_ITEMS, description="What the list is about.")
    behavior: Text | None = None
    model: Text | None = None
    exclude: list[Text] = Field([], max_length=1)

    @property
    def request(self) -> ListRequest:
        query = Query(behavior=self.behavior, model=self.model, k=0, exclude=tuple(self.exclude))
        return ListRequest(query, self.user, tuple(self.item), placement=self.placement)


class StorefrontBody(PreviewBody):
    rules: Placement | None = Field(None, description="To try in place of the stored ones.")


class WhyBody(PreviewBody):
    candidate: Id


class Card(BaseModel):
    item: str
    title: str | None = None
    image: str | None = None
    price: float | None = None


class Listed(Card):
    reason: str


class Touched(Card):
    behavior: str
    timestamp: str | None


class Arm(BaseModel):
    experiment: str
    name: str
    holdout: bool


class Storefront(BaseModel):
    arm: Arm | None = None
    model: str | None
    behavior: str | None
    items: list[Listed]
    about: list[Card]
    n_events: int
    history: list[Touched]


class Why(BaseModel):
    explanation: Explanation
    cards: list[Card] = Field(description="The candidate, and then each driver.")


def describe_arm(assignment: Assignment) -> Arm | None:
    if assignment.experiment is None:
        return None
    name = list(assignment.experiment.arms)[assignment.arm]
    return Arm(experiment=assignment.experiment.name, name=name, holdout=assignment.is_holdout)


def build_storefront(live: LiveState, request: ListRequest) -> Storefront:
    """Return the list for `request` and the user's history.

    Raise NotFoundError for an unknown user or item. The list routes return best sellers for an
    unknown user, which would be misleading in a preview.
    """
    event_count, history = (
        get_latest_events(live, request.user, MAX_HISTORY_EVENTS) if request.user else (0, [])
    )
    if request.user and not event_count:
        raise NotFoundError(f"There is no user “{request.user}”: no event that counts has that id.")
    for item_id in request.items:
        if live.catalogue.find_index(item_id) < 0:
            raise NotFoundError(f"There is no item “{item_id}” in any event or in the catalogue.")
    plan = build_plan(live, request)
    live.refresh_trends(plan.query.kind)
    [entries] = build_entries(live, [plan])
    return Storefront(
        model=plan.query.model,
        behavior=plan.query.behavior,
        items=[
            Listed(**vars(_build_item_summary(live, entry["item"])), reason=entry["reason"])
            for entry in entries
        ],
        about=[_build_item_summary(live, item_id) for item_id in request.items],
        n_events=event_count,
        history=[
            Touched(**vars(_build_item_summary(live, event.pop("item_id"))), **event)
            for event in history
        ],
    )


def build_candidate_explanation(live: LiveState, request: ListRequest, candidate: str) -> Why:
    explanation = explain_candidate(live, request, candidate)
    item_ids = [candidate, *(driver.item for driver in explanation.drivers)]
    return Why(
        explanation=explanation, cards=[_build_item_summary(live, item_id) for item_id in item_ids]
    )


def _build_item_summary(live: LiveState, item_id: str) -> Card:
    item = live.catalogue.find_index(item_id)
    fields = get_item_fields(live.catalogue, item, ("title", "image", "price")) if item >= 0 else {}
    return Card(item=item_id, **fields)
