"""Request models of the API, with their limits."""

from collections.abc import Sequence
from typing import Annotated, cast

from pydantic import BaseModel, ConfigDict, Field

from mgat import clock
from mgat.domain.events import EventIn
from mgat.domain.fields import Behavior, Id, RequiredId, Text, Timestamp
from mgat.domain.ids import is_placeholder
from mgat.domain.items import ItemIn
from mgat_service.schemas.responses import SkippedEntry

MAX_BATCH_SIZE = 10_000


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class VisitEvent(StrictModel):
    item_id: Id
    behavior: Behavior
    timestamp: Timestamp | None = None


def resolve_event_timestamps(events: Sequence[VisitEvent | EventIn]) -> list[int]:
    """Return the timestamp of each of `events`. Missing ones default to now, a millisecond apart
    for each user and item, so that a cart event and its removal keep their order."""
    now, timestamps = clock.now(), []
    next_timestamps: dict[tuple[str, str], int] = {}
    for event in events:
        pair = getattr(event, "user_id", ""), event.item_id
        timestamp = next_timestamps.get(pair, now)
        next_timestamps[pair] = timestamp + 1
        timestamps.append(timestamp if event.timestamp is None else cast(int, event.timestamp))
    return timestamps


def skip_placeholder_entries[Entry](
    entries: Sequence[Entry], *id_fields: str
) -> tuple[list[Entry], list[SkippedEntry]]:
    """Return the entries with no placeholder in `id_fields`, and a description of each other."""
    valid_entries, skipped = [], []
    for index, entry in enumerate(entries):
        for name in id_fields:
            if is_placeholder(value := getattr(entry, name)):
                reason = f"{name} {value!r} is a placeholder for a missing value, not an id"
                skipped.append(SkippedEntry(index=index, reason=reason))
                break
        else:
            valid_entries.append(entry)
    return valid_entries, skipped


# Only the first bad entry is described: thousands of errors would cost seconds.
EventBatch = Annotated[list[EventIn], Field(max_length=MAX_BATCH_SIZE, fail_fast=True)]
ItemBatch = Annotated[list[ItemIn], Field(max_length=MAX_BATCH_SIZE, fail_fast=True)]


class MergeBody(StrictModel):
    visitor: RequiredId


class TrainBody(StrictModel):
    cold: bool = False


class EvalBody(StrictModel):
    version: Text | None = None
