"""The pipeline from a list request to its response."""
