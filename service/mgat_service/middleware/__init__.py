"""ASGI layers that run before a route: access, admission, uploads and the fast path."""
