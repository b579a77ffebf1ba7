"""Events, items, ids, placements and request options, with their validation."""
