"""A worker's in-memory state: a version, the catalogue and the events since."""
