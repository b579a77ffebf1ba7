"""Conversion between `Shop`'s arguments and results, and the recommendation pipeline."""
