"""What `mgat serve` prints at startup: a curl command and how to sign in to the dashboard."""

import shlex
from urllib.parse import quote

from mgat.settings import Settings
from mgat_service.http.keys import ADMIN_KEY_FILE, API_KEY_FILE, resolve_keys


def format_startup_message(settings: Settings) -> str:
    """If `settings` configure either key, the message contains no key, not even a generated one:
    such a deployment manages its secrets, and its output goes to logs."""
    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    base_url = f"http://{f'[{host}]' if ':' in host else host}:{settings.port}"
    list_url = f"'{base_url}/lists/for-you?user=42'"
    api_key_path, admin_key_path = settings.home / API_KEY_FILE, settings.home / ADMIN_KEY_FILE
    resolved = resolve_keys(settings)
    may_print_keys = not settings.api_key and not settings.admin_key

    if resolved.api_key is None:
        lines = ["No API key is required: every program on this host can read lists. Use no proxy."]
        lines.append(f"  curl {list_url}")
    elif settings.api_key:
        lines = ["Requests need the configured API key. With it in MGAT_API_KEY:"]
        lines.append(f'  curl -H "X-API-Key: $MGAT_API_KEY" {list_url}')
    else:
        key = f"$(cat {shlex.quote(str(api_key_path))})"
        if may_print_keys:
            key = resolved.api_key.get_secret_value()
        lines = [f"Requests need the API key, which is stored in {api_key_path}:"]
        lines.append(f'  curl -H "X-API-Key: {key}" {list_url}')

    if may_print_keys and resolved.admin_key:
        # A browser does not send the fragment, so the key stays out of a proxy's log.
        fragment = f"#key={quote(resolved.admin_key.get_secret_value())}"
        lines.append(f"Sign in to the dashboard: {base_url}/{fragment}")
        lines.append(f"That is the admin key, which is stored in {admin_key_path}.")
    elif settings.admin_key:
        lines.append(f"Sign in to the dashboard at {base_url}/ with the configured admin key.")
    else:
        lines.append(f"Sign in to the dashboard at {base_url}/ with the key in {admin_key_path}.")
    return "\n".join(lines)
