"""Training the ranker: its examples, the linear start, its corrections, and new items."""
