"""The dashboard's HTML pages and the data that they display."""
