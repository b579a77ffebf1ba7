"""A fit function for each source."""
