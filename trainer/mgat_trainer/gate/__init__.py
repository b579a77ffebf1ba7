"""The quality gate for new versions."""
