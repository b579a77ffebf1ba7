"""Evaluating a version's recommendations on requests with known targets."""
