"""Readers that turn each file format, data frame or SQL query into a `Table`."""
