"""Served lists, the clicks and orders credited to them, and fatigue."""
