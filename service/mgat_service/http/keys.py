"""The API key and the admin key: configured, or generated once and stored in the home."""

import os
import secrets
import tempfile
from pathlib import Path

from filelock import FileLock
from pydantic import SecretStr

from mgat.settings import Settings

API_KEY_FILE, ADMIN_KEY_FILE = "api.key", "admin.key"


def resolve_keys(settings: Settings) -> Settings:
    """Return `settings` with the home's key in place of each key that is not configured.

    With `no_auth`, `api_key` stays unset.
    """
    keys = {}
    if not settings.api_key and not settings.no_auth:
        keys["api_key"] = _read_or_create_key(settings.home / API_KEY_FILE)
    if not settings.admin_key:
        keys["admin_key"] = _read_or_create_key(settings.home / ADMIN_KEY_FILE)
    return settings.model_copy(update=keys)


def _read_or_create_key(path: Path) -> SecretStr:
    """Concurrent callers get the same key. An interrupted write leaves no truncated key."""
    with FileLock(f"{path}.lock"):
        if not path.exists() or not path.read_text("utf-8").strip():
            # mkstemp creates the file with mode 0600.
            descriptor, temporary_path = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)
            with os.fdopen(descriptor, "w", encoding="utf-8") as file:
                file.write(secrets.token_hex(24) + "\n")
                file.flush()
                os.fsync(descriptor)
            Path(temporary_path).replace(path)
        return SecretStr(path.read_text("utf-8").strip())
