"""Experiment definitions, statistics and results."""
