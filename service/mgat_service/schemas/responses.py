"""Response models of the API."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from mgat.domain.events import Event
from mgat.domain.fields import create_body_model


class SkippedEntry(BaseModel):
    index: int = Field(description="In the batch, from 0.")
    reason: str


_Skipped = Annotated[
    list[SkippedEntry],
    Field(
        exclude_if=lambda entries: not entries,
        description="Entries with a placeholder id, which were not stored. Present if any.",
    ),
]


class EventReceipt(BaseModel):
    accepted: int
    duplicates: int = Field(description="Known event ids, and events from before a deletion.")
    undeclared_behaviors: list[str] = Field(description="Stored, but not learned from.")
    skipped: _Skipped = []


class ItemReceipt(BaseModel):
    accepted: int
    changed: int
    skipped: _Skipped = []


class PastEvent(BaseModel):
    item_id: str
    behavior: str
    timestamp: str | None


class History(BaseModel):
    user: str
    total: int
    events: list[PastEvent]


class StoredEvent(create_body_model(Event, exclude=("timestamp",))):  # type: ignore[misc]
    timestamp: str | None
    import_id: str | None = Field(description="Null for an event that was posted.")


class StoredEvents(BaseModel):
    user: str
    visitors: list[str]
    events: list[StoredEvent]
    next: str | None = Field(description="The `after` of the next page, if there is one.")


class Merged(BaseModel):
    user: str
    visitor: str


class Deleted(BaseModel):
    deleted: str


class Liveness(BaseModel):
    status: Literal["alive"] = "alive"


class Readiness(BaseModel):
    status: Literal["ready", "degraded", "no version"]
    version: str | None
    current_version_loaded: bool
    database: Literal["up", "read-only", "down"] = Field(
        description="read-only: writes fail, as on a full disk."
    )
    cache: str
    search: str | None
