"""Backup, erasure, retention and personal data requests."""
