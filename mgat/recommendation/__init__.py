"""The recommendation pipeline, from a version, user histories and a query to lists."""
