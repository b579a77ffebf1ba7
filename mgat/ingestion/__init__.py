"""Importing event and item files: formats, layouts, platform mappings and quality checks."""
