"""Normalization of user-supplied server URLs."""

import re
from urllib.parse import quote

# The password runs to the last @ that is not part of the query.
_PASSWORD = re.compile(r"^([\w+]+://[^:/]*:)((?:(?!\?\w+=).)*)@")


def escape_password(url: str) -> str:
    """Percent-encode the password. Parsers end it at `/`, `#` or `@`, and leak the rest in
    errors."""
    return _PASSWORD.sub(lambda match: f"{match[1]}{quote(match[2], safe='%')}@", url)
