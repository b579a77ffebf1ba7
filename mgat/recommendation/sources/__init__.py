"""Candidate and feature sources, one module each."""
