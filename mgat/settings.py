"""Settings, in increasing precedence: `mgat.toml` in the home directory, `MGAT_*` variables,
flags."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from mgat.domain.behaviors import normalize_behavior
from mgat.errors import MgatError, format_validation_error

Behavior = Annotated[str, AfterValidator(normalize_behavior)]
# Settings are serialized only to pass them to the service's workers; their repr stays masked.
Secret = Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value)]
MAX_BEHAVIORS = 32
COLUMN_FLAGS = {"user": "user_id", "item": "item_id", "time": "timestamp", "order": "order_id"}
"""The role of each `--PREFIX-column` flag whose prefix differs from the role's name."""
_SERVICE_LINK = re.compile(
    r"\w+_(port=(tcp|udp|sctp)://|port_\d+_(tcp|udp|sctp)\w*=|service_(host|port\w*)=)"
)
"""Matches `name=value` of the variables that Kubernetes sets in a pod for each Service."""


class ImportSettings(BaseModel):
    """How to read files that mgat does not know by their columns. Each is also a flag."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    user_column: str | None = None
    item_column: str | None = None
    behavior_column: str | None = None
    time_column: str | None = None
    event_id_column: str | None = None
    category_column: str | None = None
    brand_column: str | None = None
    price_column: str | None = None
    available_column: str | None = None
    title_column: str | None = None
    order_column: str | None = None
    quantity_column: str | None = None
    group_column: str | None = None
    roles: dict[str, str] = {}
    """The column of any role of `layouts.toml`."""
    columns: list[str] | None = None
    """Column names, for a file without a header."""
    behavior: Behavior | None = None
    """The behaviour of every row, for a file without such a column."""
    behaviors: dict[Behavior, Behavior] = {}
    """The file's names or codes, and what each means."""
    date_order: Literal["day-first", "month-first"] | None = None
    time_format: str | None = None
    """A strftime pattern, or `epoch` or `excel` for numbers."""
    timezone: str = "UTC"
    """For times that name no zone."""
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    """For files without a byte order mark."""

    @property
    def columns_by_role(self) -> dict[str, str]:
        """The column names that the user specified, by role."""
        flag_columns = {
            COLUMN_FLAGS.get(prefix, prefix): name
            for key, name in self
            if name and (prefix := key.removesuffix("_column")) != key
        }
        return self.roles | flag_columns


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    home: Path = Path("mgat-home")
    database_url: Secret | None = None
    redis_url: Secret | None = None
    artifacts_url: str | None = None
    api_key: Secret | None = None
    admin_key: Secret | None = None
    no_auth: bool = False
    """Serve lists and accept events without the API key. Only on loopback."""

    target: Behavior = "buy"
    positive: list[Behavior] = ["view", "fav", "cart", "buy"]
    negative: list[Behavior] = ["remove_from_cart", "refund"]
    hide_purchased: bool | None = None
    """If None, it is inferred from the repurchase rate in the event log."""
    new_item_every: int = Field(0, ge=0)
    """Every nth position is reserved for a cold-start item. 0 reserves none."""

    window_days: int | None = Field(None, ge=1)
    """Train only on this many days at the end of the event log."""

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: int = Field(1, ge=1)
    max_pending: int = Field(256, ge=1)
    """The maximum of concurrent requests per worker. Further ones get status 503."""
    cache_seconds: int = Field(600, ge=1)
    cache_megabytes: int = Field(64, ge=0)
    access_log: bool = True
    keep_versions: int = Field(5, ge=1)
    retention_days: int | None = Field(None, ge=1)
    """Stored events older than this are permanently deleted. None keeps all."""
    attribution_days: int = Field(7, ge=1)
    """The attribution window from a list to a click, and from a click to an order."""
    list_days: int = Field(30, ge=1)
    """Served lists are deleted after this long, or after `retention_days` if that is shorter."""

    train: dict[str, Any] = {}
    """Training settings, which the trainer validates."""
    reading: ImportSettings = Field(ImportSettings(), alias="import")

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if overlap := set(self.positive_behaviors) & set(self.negative):
            raise ValueError(f"{', '.join(sorted(overlap))} cannot be both positive and negative")
        if len(self.positive_behaviors) + len(self.negative) > MAX_BEHAVIORS:
            raise ValueError(f"at most {MAX_BEHAVIORS} behaviours can be declared")
        if self.admin_key and self.admin_key == self.api_key:
            raise ValueError("admin_key must differ from api_key")
        if self.no_auth and self.api_key:
            raise ValueError("no_auth (--no-auth) and api_key are both set; remove one of them")
        return self

    @property
    def positive_behaviors(self) -> list[str]:
        """The behaviours in `positive`, and `target`."""
        return list(dict.fromkeys([*self.positive, self.target]))


class _Environment(BaseSettings, Settings):  # type: ignore[misc]
    """Exposes the fields of `Settings` to `EnvSettingsSource`."""


def load_settings(*flags: dict[str, Any], home: Path | None = None) -> Settings:
    home = home or Path(os.environ.get("MGAT_HOME") or "mgat-home")
    path = home.expanduser().absolute() / "mgat.toml"
    try:
        values = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
        for layer in (_read_environment(), *flags, {"home": path.parent}):
            values = _merge_layer(values, layer)
        return Settings.model_validate(values)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise MgatError(f"{path} is not valid TOML: {error}") from error
    except SettingsError as error:
        raise MgatError(f'{error}. Write lists as JSON, like ["view", "buy"].') from error
    except ValidationError as error:
        message = f"Bad setting (flags, MGAT_*, {path}): {format_validation_error(error)}"
        if any(problem["type"] == "extra_forbidden" for problem in error.errors()):
            message += ". This release has no such setting: remove it, or correct its name."
        raise MgatError(message) from error


def _read_environment() -> dict[str, Any]:
    """Return the `MGAT_*` settings. A Service named mgat sets an unrelated MGAT_PORT."""
    source = EnvSettingsSource(
        _Environment, env_prefix="MGAT_", env_nested_delimiter="__", env_ignore_empty=True
    )
    source.env_vars = {
        name: value
        for name, value in source.env_vars.items()
        if not _SERVICE_LINK.match(f"{name}={value}")
    }
    return source()


def _merge_layer(base: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        if isinstance(value, dict):
            base_value = merged.get(key)
            merged[key] = _merge_layer(base_value if isinstance(base_value, dict) else {}, value)
        elif value is not None:
            merged[key] = value
    return merged
