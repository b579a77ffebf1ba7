"""Histories and profiles of a batch of users."""
