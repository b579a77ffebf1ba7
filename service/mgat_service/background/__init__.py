"""A worker's background tasks."""
