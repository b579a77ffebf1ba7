"""Top-k search over dense and sparse vectors."""
