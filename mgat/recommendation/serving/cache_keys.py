"""Cache keys and validators, which decide whether a cached list is still valid.

The key covers everything that can change any item's rank: the version, the request, the user's
history, the items that pass the filter, and the new items. The validator covers the few items whose
attributes were read. Editing any other item does not invalidate the entry.
"""

import hashlib
import struct
from importlib.metadata import version
from itertools import pairwise

import numpy as np
import orjson

from mgat.domain.ids import hash_ids
from mgat.domain.options import Query
from mgat.recommendation.cache_dependencies import CacheDependencies, RowItemPairs
from mgat.recommendation.kinds import LIST_KINDS
from mgat.recommendation.live import LiveState
from mgat.recommendation.rules import RULES
from mgat.recommendation.serving.requests import Plan
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.fingerprints import Slots, compute_slots

MAX_VALIDATED_ITEMS = 4000
"""A list that depends on more items is invalidated by any catalogue edit."""
_RELEASE = version("mgat")
_HEADER = struct.Struct("<QQHH")
_EMPTY_PAIRS = np.zeros(0, np.int64), np.zeros(0, np.int32)


class CacheKeyBuilder:
    """Builds the keys of one batch of requests, during which the state must not change."""

    def __init__(self, live: LiveState) -> None:
        self._live = live
        self._key_by_query_digest: dict[str, str] = {}

    def build_key(self, plan: Plan) -> bytes:
        live, catalogue = self._live, self._live.catalogue
        if plan.query.digest not in self._key_by_query_digest:
            self._key_by_query_digest[plan.query.digest] = self._build_query_key(plan.query)
        revision = 0 if plan.user is None else live.get_history_revision(plan.user)
        text = f"{self._key_by_query_digest[plan.query.digest]} {plan.user!r} {revision}"
        if plan.ignored_counts:
            text += f" {orjson.dumps(plan.ignored_counts).decode()}"
        if plan.anchors or plan.session_events:
            text += f" {catalogue.hashes[list(plan.anchors)].tolist()} {plan.session_events}"
        if plan.anchors and max(plan.anchors) >= len(catalogue.known_items):
            text += f" {catalogue.fingerprints.categories}"
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest().encode()

    def _build_query_key(self, query: Query) -> str:
        live, catalogue = self._live, self._live.catalogue
        components: list[object] = [_RELEASE, live.manifest.id, query.digest]
        components.append(catalogue.fingerprints.new_items)
        components.append(LIST_KINDS[query.kind].build_cache_key(catalogue, live.trends))
        components += [
            rule.build_cache_key(query, catalogue) for rule in RULES if rule.is_active(query)
        ]
        return " ".join(map(str, components))


def build_cache_validators(
    catalogue: Catalogue, query: Query, dependencies: CacheDependencies
) -> list[bytes]:
    """Return each row's validator: the prefix of its cache entry that `validate_cache_entry`
    checks."""
    pinned_slots = compute_slots(hash_ids(pin.item for pin in query.pin))
    fingerprints, validators = catalogue.fingerprints, []
    for displayed, scored in zip(
        *(
            _get_slots_by_row(catalogue, dependencies, pairs)
            for pairs in (dependencies.displayed, dependencies.scored)
        ),
        strict=True,
    ):
        if query.pin:
            displayed = np.concatenate([displayed, pinned_slots])
        if len(displayed) + len(scored) > MAX_VALIDATED_ITEMS:
            validators.append(_HEADER.pack(fingerprints.total, 0, 0, 0))
        else:
            checksum = fingerprints.compute_checksum(displayed, scored)
            header = _HEADER.pack(fingerprints.total, checksum, len(displayed), len(scored))
            validators.append(header + displayed.tobytes() + scored.tobytes())
    return validators


def validate_cache_entry(catalogue: Catalogue, entry: bytes) -> bytes | None:
    """Return the body of `entry`, or None if its item checksum differs from `catalogue`'s."""
    total, checksum, displayed_count, scored_count = _HEADER.unpack_from(entry)
    if total != catalogue.fingerprints.total:
        slots = np.frombuffer(entry, np.uint16, displayed_count + scored_count, _HEADER.size)
        if (
            catalogue.fingerprints.compute_checksum(
                slots[:displayed_count], slots[displayed_count:]
            )
            != checksum
        ):
            return None
    return entry[_HEADER.size + 2 * (displayed_count + scored_count) :]


def _get_slots_by_row(
    catalogue: Catalogue, dependencies: CacheDependencies, pairs: RowItemPairs
) -> list[Slots]:
    rows, items = map(np.concatenate, zip(_EMPTY_PAIRS, *pairs, strict=True))
    order = rows.argsort(kind="stable")
    slots = compute_slots(catalogue.hashes.take(items.take(order)))
    indptr = rows.take(order).searchsorted(np.arange(len(dependencies.rows) + 1)).tolist()
    return [slots[start:end] for start, end in pairwise(indptr)]
