"""Items as sparse TF-IDF vectors of their text and attributes."""
