"""ATRank and the GRU: models that read a history in order."""
