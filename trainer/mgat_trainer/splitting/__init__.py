"""Splitting the event log into training data and evaluation requests."""
