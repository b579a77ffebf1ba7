"""From a list request to its entries, for the library, exports and the API."""
